"""Making a model of a PyTorch module.

| File | Job |
|---|---|
| `signature`, `copying`, `quantized`, `state`, `subject` | A private copy, as a function of flat inputs and a state |
| `samples`, `axes` | Other inputs, and the axes that the module takes at other sizes |
| `tracing`, `script`, `stacks`, `exporters`, `loops`, `graph` | PyTorch's exporters, and their graph as a model |
| `rules`, `nodes`, `cells`, `infinities`, `packing`, `pooling`, `projection` | What the exporter of TorchScript lacks or gets wrong |
| `check`, `search` | The comparison with the module, which picks among those |
"""

import contextlib
import importlib.util
import itertools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

import recurra
from recurra.torch._convert.errors import ConversionError

__all__ = ["ConversionError", "convert"]


def convert(
    module: nn.Module | torch.export.ExportedProgram,
    example: tuple[Any, ...] | Tensor,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dtype: str | None = None,
    threads: int = 1,
    device: Literal["cpu", "gpu", "auto"] = "cpu",
    tolerance: float = 1e-4,
) -> recurra.Model:
    """Makes a model that computes what `module` does in `eval()` mode. The module is left as it is.

    Axes stay open where the module takes other sizes. Tensors that `forward` updates become the state of the model's
    streams, and start from their present values.

    Args:
        module: Any that can be traced, scripted or exported, or that `torch.jit.load` or `torch.export.load` gave.
        example: The arguments of one call. Its tensors become the inputs, and all else keeps its value.
        kwargs: The keyword arguments of that call.
        dtype: As for `recurra.load`. The model is checked in f32, before its weights are rounded.
        threads: As for `recurra.load`.
        device: As for `recurra.load`.
        tolerance: How far an output may be from the module's, as a fraction of its largest value.

    Raises:
        ConversionError: If no exporter captures the module, or if the model's results differ from the module's.
    """
    module = _callable(module)
    arguments = (example,) if isinstance(example, Tensor | PackedSequence) else example
    if not isinstance(arguments, tuple):
        raise TypeError(f"the example: expected a tuple of arguments, found {type(example).__name__}")
    if not 0 <= tolerance < 1:
        raise ValueError(f"the tolerance: expected a number from 0 to below 1, found {tolerance}")
    if importlib.util.find_spec("onnx") is None:
        raise ModuleNotFoundError("`convert` needs the packages `onnx` and `onnxscript`", name="onnx")
    # These need ONNX and private parts of PyTorch, without which the rest of the package still works.
    from recurra.torch._convert.copying import for_inference
    from recurra.torch._convert.quantized import dequantized
    from recurra.torch._convert.search import Search
    from recurra.torch._convert.signature import Signature
    from recurra.torch._convert.subject import Subject

    with _isolated():
        signature = Signature(module, arguments, kwargs or {})
        tensors = itertools.chain(module.parameters(), signature.example)
        if dtype is None and any(tensor.dtype == torch.float64 for tensor in tensors):
            raise ConversionError('the module computes in f64, and a model in f32; pass `dtype="f32"` to accept that')
        plain, rounds_input = dequantized(for_inference(module))
        search = Search(Subject(plain, signature), tolerance, dtype is not None)
        model = search.run()
    rounding = "the model has the module's int8 weights, but does not round their inputs as PyTorch does"
    for warning in filter(None, [search.warning, rounding if rounds_input else None]):
        warnings.warn(warning, stacklevel=2)
    return model._with_options(dtype, threads, device)


class _Overloaded(nn.Module):
    """A scripted stack has a method for tensors and one for packed sequences, and no `forward`."""

    def __init__(self, stack: torch.jit.ScriptModule) -> None:
        super().__init__()
        self.stack: Any = stack

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        return self.stack.forward__0(input, hx)


def _callable(module: object) -> nn.Module:
    """The module that computes what this does."""
    module = module.module() if isinstance(module, torch.export.ExportedProgram) else module
    # `torch.compile` wraps the module that it is given.
    module = getattr(module, "_orig_mod", module)
    if not isinstance(module, nn.Module):
        raise TypeError(f"the module: expected a torch.nn.Module, found {type(module).__name__}")
    if isinstance(module, torch.jit.ScriptModule) and module._c._has_method("forward__0"):
        return _Overloaded(module)
    return module


@contextlib.contextmanager
def _isolated() -> Iterator[None]:
    """Plain inference, whatever the caller's modes are, which leaves the random generator as it was."""
    mkldnn: Any = torch.backends.mkldnn
    # A trace has no checks of shapes, and oneDNN's LSTM writes out of bounds when it is tried on others.
    was_enabled, mkldnn.enabled = mkldnn.enabled, False
    try:
        with (
            torch.random.fork_rng(devices=[]),
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            torch.jit.optimized_execution(False),  # type: ignore[attr-defined]
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        mkldnn.enabled = was_enabled
