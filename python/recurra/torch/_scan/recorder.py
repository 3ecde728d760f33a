"""Recording the operators of a step, as PyTorch runs them below autograd.

The record is functional: an operator that writes in place gives its tensor a new value.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from recurra.torch._obstacles import DispatchMode
from recurra.torch._scan.errors import ScanError
from recurra.torch._scan.fingerprint import Fingerprint

# The functions that read values without an operator, and those that put Python on the way back.
_READS = {"tolist", "numpy", "__array__", "__repr__", "__format__", "__dlpack__", "data_ptr", "untyped_storage"}
_EFFECTS = {"register_hook", "retain_grad", "backward", "__set__"}


class Ref(NamedTuple):
    """A result of a call."""

    call: int
    result: int


class Call(NamedTuple):
    """An operator with its arguments, in which each tensor is a `Ref`. Without an operator it is a tensor that was given."""

    operator: Any
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]
    results: tuple[tuple[torch.Size, torch.dtype] | None, ...]
    # Whether it differs from step to step.
    changes: bool


def refs_in(value: object) -> list[Ref]:
    if isinstance(value, Ref):
        return [value]
    return [ref for part in value for ref in refs_in(part)] if isinstance(value, tuple) else []


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _layout(tensor: Tensor) -> tuple[object, ...]:
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _overlaps(a: Tensor, b: Tensor) -> bool:
    marks = torch.zeros(a.untyped_storage().nbytes(), dtype=torch.bool)
    marks.as_strided(a.shape, a.stride(), a.storage_offset()).fill_(True)
    return a.dtype != b.dtype or bool(marks.as_strided(b.shape, b.stride(), b.storage_offset()).any())


class Recorder(DispatchMode):
    """It never disturbs the step, which is a real one. It only notes the first `obstacle`."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.obstacle: str | None = None
        self.fingerprint: Watcher | None = None
        # Whether an operator ran that the fingerprint did not see.
        self.has_hidden_calls = False
        # The tensors that came from outside, by their calls.
        self.given: dict[int, Tensor] = {}
        # For each storage, its tensors by identity, each with its value. It has none once a part of it is overwritten.
        self._storages: dict[int, dict[int, tuple[Tensor, Ref | None]]] = {}

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        self.has_hidden_calls |= self.fingerprint is not None and not self.fingerprint.is_in_function
        with torch._C.DisableTorchFunction():  # type: ignore[no-untyped-call]
            if torch.is_inference_mode_enabled():
                # Autograd would have taken an operator such as `linear` apart.
                with self:
                    if (result := operator.decompose(*arguments, **keywords)) is not NotImplemented:
                        return result
            result = operator(*arguments, **keywords)
            try:
                if self.obstacle is None:
                    self._record(operator, arguments, keywords, result)
            except ScanError as error:
                self.obstacle = str(error)
        return result

    def give(self, tensor: Tensor, changes: bool) -> Ref:
        self.given[len(self.calls)] = tensor
        self.calls.append(Call(None, (), (), ((tensor.shape, tensor.dtype),), changes))
        return self._define(tensor, Ref(len(self.calls) - 1, 0))

    def ref(self, tensor: Tensor) -> Ref:
        """The value that a tensor has now."""
        if not tensor.is_cpu or tensor.layout != torch.strided or type(tensor) not in (Tensor, torch.nn.Parameter):
            raise ScanError("a tensor that is not plain, dense and on the CPU")
        known = self._storages.get(_storage(tensor), {})
        entry = known.get(id(tensor))
        if entry is None:
            # Autograd makes new objects of saved tensors. Two that come from outside may part on another day.
            twins = [own for own in known.values() if _layout(own[0]) == _layout(tensor)]
            twins = [own for own in twins if self.fingerprint is None or own[1] is None or self.changes(own[1])]
            if not twins and any(ref is None or self.changes(ref) for _, ref in known.values()):
                raise ScanError("a view that no operator made")
            entry = twins[-1] if twins else (tensor, self.give(tensor, changes=False))
        if entry[1] is None:
            raise ScanError("a write to a part of a tensor")
        return entry[1]

    def known_ref(self, tensor: Tensor) -> Ref | None:
        """Its value, if an operator has met this very object."""
        is_plain = tensor.is_cpu and tensor.layout == torch.strided and type(tensor) in (Tensor, torch.nn.Parameter)
        return self._storages.get(_storage(tensor), {}).get(id(tensor), (None, None))[1] if is_plain else None

    def changes(self, ref: Ref | None) -> bool:
        return ref is not None and self.calls[ref.call].changes

    def _define(self, tensor: Tensor, ref: Ref) -> Ref:
        if tensor.layout != torch.strided:
            raise ScanError("a sparse tensor")
        self._storages.setdefault(_storage(tensor), {})[id(tensor)] = tensor, ref
        return ref

    def _encode(self, value: Any) -> Any:
        if isinstance(value, torch.Generator):
            raise ScanError("a random generator of its own")
        if isinstance(value, (list, tuple)):
            return tuple(map(self._encode, value))
        return self.ref(value) if isinstance(value, Tensor) else value

    def _record(self, operator: Any, arguments: Any, keywords: dict[str, Any], result: Any) -> None:
        encoded, named = self._encode(arguments), tuple((name, self._encode(own)) for name, own in keywords.items())
        changes = torch.Tag.nondeterministic_seeded in operator.tags or any(
            map(self.changes, refs_in((encoded, named)))
        )
        if changes and torch.Tag.data_dependent_output in operator.tags:
            raise ScanError("a branch on data, or another read of a tensor's values")
        results = list(result) if isinstance(result, (tuple, list)) else [result]
        kinds = tuple((own.shape, own.dtype) if isinstance(own, Tensor) else None for own in results)
        self.calls.append(Call(operator, encoded, named, kinds, changes))

        refs = {id(own): Ref(len(self.calls) - 1, index) for index, own in enumerate(results)}
        if operator._schema.is_mutable and torch.Tag.inplace_view not in operator.tags:
            for index, formal in enumerate(operator._schema.arguments):
                if formal.alias_info is not None and formal.alias_info.is_write:
                    written = arguments[index] if index < len(arguments) else keywords.get(formal.name)
                    self._overwrite(written if isinstance(written, list) else [written], refs)
        for own in results:
            if isinstance(own, Tensor):
                self._define(own, refs[id(own)])

    def _overwrite(self, tensors: Iterable[Tensor | None], refs: dict[int, Ref]) -> None:
        for written in (own for own in tensors if own is not None):
            if any(_storage(own) == _storage(written) for own in self.given.values()):
                raise ScanError("a side effect: it writes to a tensor that it was given")
            known = self._storages.get(_storage(written), {})
            for key, (other, _) in known.items():
                if _layout(other) == _layout(written):
                    known[key] = other, refs.get(id(written))
                elif _overlaps(written, other):
                    known[key] = other, None


class Watcher(Fingerprint):
    """A fingerprint that also tells a recorder of what no operator shows."""

    def __init__(self, inputs: Iterable[Tensor], recorder: Recorder) -> None:
        super().__init__(inputs)
        self._recorder, recorder.fingerprint = recorder, self
        # Whether a function is running. An operator that runs at another time is hidden from the fingerprint.
        self.is_in_function = False
        # For each call, the lengths of the record and of the tensors with its arguments, those, and its result.
        self.calls: list[tuple[int, int, Any, Any]] = []

    def call(self, function: Any, arguments: Any, keywords: Any) -> Any:
        name, recorder = getattr(function, "__name__", ""), self._recorder
        if name in _EFFECTS:
            recorder.obstacle = recorder.obstacle or f"a side effect: `{name}` on a tensor"
        elif name in _READS and recorder.changes(recorder.known_ref(arguments[0])):
            recorder.obstacle = recorder.obstacle or "a branch on data, or another read of a tensor's values"
        self.is_in_function, lengths = True, (len(self.record), len(self.tensors))
        try:
            result = super().call(function, arguments, keywords)
        finally:
            self.is_in_function = False
        self.calls.append((*lengths, (arguments, keywords), result))
        return result
