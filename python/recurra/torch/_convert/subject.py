"""The module that is converted, with its example and its state."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from recurra.torch._convert.copying import as_f32, duplicate
from recurra.torch._convert.samples import Sampler
from recurra.torch._convert.signature import Signature
from recurra.torch._convert.state import find_states

Inputs = list[Tensor]
Outputs = dict[str, Tensor]


class Subject:
    """`module` stays as the user gave it: each series of calls runs on a new copy."""

    def __init__(self, module: nn.Module, signature: Signature) -> None:
        self.module, self.signature, self.sampler = module, signature, Sampler()
        self.example = [as_f32(tensor) for tensor in signature.example]
        self.has_script = any(isinstance(own, torch.jit.ScriptModule) for own in module.modules())
        self._shared: list[Tensor] = []
        # An error on the example is the user's to see.
        self.output_names = list(self.run([self.example])[0])

        series = [self.example, *(self.sampler.varied(self.example) for _ in range(2))]
        series = series if self.attempt(series) else [self.example] * 3
        calls = [functools.partial(signature.call, inputs=inputs) for inputs in series]
        self.states, self.warm = find_states(module, calls)
        written = {state.name for state in self.states}
        self._shared = [tensor for name, tensor in module.named_parameters() if name not in written]

    def run(self, series: Sequence[Inputs]) -> list[Outputs]:
        """The results of these calls, one after another, from the module's present state."""
        module = duplicate(self.module, self._shared)
        # A result may be a view of a buffer that the next call writes.
        return [{name: own.clone() for name, own in self.signature.call(module, inputs).items()} for inputs in series]

    def attempt(self, series: Sequence[Inputs]) -> list[Outputs] | None:
        """The same, or nothing if the module refuses such inputs or has no finite results for them."""
        try:
            results = self.run(series)
        except Exception:
            return None
        is_finite = not any(tensor.isnan().any() for outputs in results for tensor in outputs.values())
        return results if is_finite else None
