from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Final, Literal, TypeAlias, final

from numpy.typing import ArrayLike, NDArray

__all__ = [
    "VERSION",
    "Model",
    "Port",
    "Recording",
    "Scan",
    "ScanTape",
    "Stack",
    "StepGraph",
    "Stream",
    "UnpackedStack",
    "layer",
    "load",
    "share_openmp_threads",
]

_Device: TypeAlias = Literal["cpu", "gpu", "auto"]
_Inputs: TypeAlias = Mapping[str, ArrayLike | None] | ArrayLike

VERSION: Final[str]

def load(
    source: str | PathLike[str] | bytes | bytearray,
    *,
    dtype: str | None = None,
    threads: int = 1,
    device: _Device = "cpu",
    prefix: str | None = None,
    relu: bool = False,
    tanh: bool = False,
    batch_first: bool = False,
    architecture: str | PathLike[str] | None = None,
    keras_options: str | None = None,
    keras_backend: str | None = None,
    keras_version: str | None = None,
) -> Model: ...
def layer(
    cell: str,
    input_size: int | None,
    hidden_size: int,
    weights: dict[str, Any],
    *,
    convention: str,
    layers: int = 1,
    direction: str = "forward",
    independent: bool = False,
    projection: int | None = None,
    peepholes: bool = False,
    activations: dict[str, Any] | None = None,
    gate_clip: float | None = None,
    cell_clip: float | None = None,
    coupling: str | None = None,
    dtype: str = "f32",
    threads: int = 1,
    device: _Device = "cpu",
) -> Model: ...

@final
class Model:
    def run(self, inputs: _Inputs) -> dict[str, NDArray[Any]]: ...
    def stream(
        self,
        rows: int | None = None,
        *,
        feedback: dict[str, str] | None = None,
        window: int | None = None,
        hop: int | None = None,
        constants: dict[str, float] | None = None,
        sample_rate: float | None = None,
        model_rate: float | None = None,
    ) -> Stream: ...
    @classmethod
    def _unpickle(cls, file: bytes, format: str, threads: int, device: _Device) -> Model: ...
    def __copy__(self) -> Model: ...
    def __deepcopy__(self, _memo: object, /) -> Model: ...
    def _with_states(
        self, states: Sequence[tuple[str, str, ArrayLike]], time: tuple[str, int, int | None] | None
    ) -> Model: ...
    def _with_options(self, dtype: str | None, threads: int, device: _Device) -> Model: ...
    def save(self, path: str | PathLike[str]) -> None: ...
    @property
    def inputs(self) -> list[Port]: ...
    @property
    def outputs(self) -> list[Port]: ...
    @property
    def layers(self) -> list[str]: ...
    @property
    def format(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def sample_rate(self) -> float | None: ...
    @property
    def is_amp(self) -> bool: ...
    @property
    def metadata(self) -> dict[str, str]: ...

@final
class Port:
    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> tuple[int | str | None, ...] | None: ...
    @property
    def dtype(self) -> Literal["float32", "int64"]: ...
    @property
    def required(self) -> bool: ...
    @classmethod
    def _unpickle(cls, name: str, shape: tuple[Any, ...] | None, dtype: str, required: bool, text: str) -> Port: ...

@final
class Stream:
    def process(self, inputs: _Inputs, *, rows: Sequence[int] | None = None) -> NDArray[Any]: ...
    def run(self, inputs: _Inputs, *, rows: Sequence[int] | None = None) -> dict[str, NDArray[Any]]: ...
    def finish(self) -> NDArray[Any]: ...
    def reset(self, row: int | None = None) -> None: ...
    @property
    def delay(self) -> int: ...
    @property
    def input_delay(self) -> int: ...
    def output_steps(self, steps: int, row: int = 0) -> int | None: ...
    @property
    def rate(self) -> tuple[int, int] | None: ...
    @property
    def rows(self) -> int | None: ...
    @property
    def input_size(self) -> int | None: ...
    @property
    def output_size(self) -> int | None: ...
    @property
    def state(self) -> dict[str, NDArray[Any]]: ...
    @state.setter
    def state(self, arrays: dict[str, NDArray[Any]]) -> None: ...
    def get_state(self, row: int | None = None) -> dict[str, NDArray[Any]]: ...
    def set_state(self, arrays: dict[str, NDArray[Any]], row: int | None = None, *, source: int = 0) -> None: ...
    def save_state(self, row: int | None = None) -> bytes: ...
    def load_state(self, state: bytes | bytearray, row: int | None = None, *, source: int = 0) -> None: ...
    def __setstate__(self, state: tuple[bytes, Sequence[bool]], /) -> None: ...
    def copy(self) -> Stream: ...
    def __copy__(self) -> Stream: ...
    def __deepcopy__(self, _memo: object, /) -> Stream: ...

# The rest serves `recurra.torch` alone.

_Capsule: TypeAlias = object
_Sequences: TypeAlias = tuple[_Capsule, _Capsule | None, _Capsule | None, _Capsule | None, _Capsule | None]

def share_openmp_threads() -> bool: ...

@final
class Stack:
    def __new__(cls) -> Stack: ...
    def forward(
        self,
        description: tuple[str, int, int, int, bool, bool, int],
        parameters: Sequence[_Capsule],
        in_bf16: bool,
        sequences: _Sequences,
        initial: Sequence[_Capsule | None],
        output: _Capsule,
        last: Sequence[_Capsule | None],
        record: tuple[float, int] | None,
        threads: int,
    ) -> Recording | None: ...

_ShortOperands: TypeAlias = tuple[int, int, _Capsule, _Capsule | None, Sequence[_Capsule]]

@final
class UnpackedStack:
    def __new__(cls, cell: str, input_size: int, hidden_size: int, layers: int, has_bias: bool) -> UnpackedStack: ...
    def tape_len(self, tokens: int) -> int: ...
    def forward(
        self,
        operands: _ShortOperands,
        initial: Sequence[_Capsule],
        last: Sequence[_Capsule],
        others: Sequence[_Capsule | None],
        threads: int,
    ) -> None: ...
    def backward(
        self,
        recorded: tuple[_ShortOperands, _Capsule],
        given: Sequence[_Capsule | None],
        wanted: tuple[_Capsule | None, Sequence[_Capsule], Sequence[_Capsule]],
        threads: int,
    ) -> None: ...

@final
class Recording:
    def backward(
        self,
        sequences: _Sequences,
        given: Sequence[_Capsule | None],
        wanted: Sequence[_Capsule | None],
        parameters: Sequence[_Capsule] | None,
        threads: int,
    ) -> None: ...

_Ports: TypeAlias = tuple[
    Sequence[int], Sequence[tuple[int, int]], Sequence[int], Sequence[tuple[bool, int, int | None]]
]
_Tensors: TypeAlias = Sequence[Sequence[_Capsule]]

@final
class StepGraph:
    def __new__(cls) -> StepGraph: ...
    def input(self, shape: Sequence[int]) -> int: ...
    def number(self, value: float) -> int: ...
    def integers(self, values: Sequence[int]) -> int: ...
    def node(self, operator: str, inputs: Sequence[int], attributes: Sequence[tuple[str, object]]) -> int: ...

@final
class ScanTape: ...

@final
class Scan:
    def __new__(cls, graph: StepGraph, forward: _Ports, backward: _Ports, reverse: bool) -> Scan: ...
    def forward(self, steps: int, reads: _Tensors, writes: _Tensors, threads: int) -> ScanTape: ...
    def backward(self, tape: ScanTape, steps: int, reads: _Tensors, writes: _Tensors, threads: int) -> None: ...
