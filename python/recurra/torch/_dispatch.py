"""Decides who computes a call, and brings its arguments into the one form that the engine takes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.utils.rnn import PackedSequence

from recurra.torch._autograd import run
from recurra.torch._call import Call
from recurra.torch._loops import parameters_of, run_in_pytorch
from recurra.torch._obstacles import mode_obstacle, tensor_obstacle, untraced
from recurra.torch._short import MOST_STEPS, MOST_TOKENS, ShortCall, is_barred, stack_of

_TYPES = (torch.float32, torch.bfloat16)


def forward(
    module: nn.RNNBase,
    cell: str,
    pytorch_forward: Callable[[Any, Any], tuple[Any, Any]] | None,
    input: object,
    hx: object,
    resets: object,
    attention: object = None,
) -> tuple[Any, Any]:
    """The module's results: the engine's if it can give them, and otherwise PyTorch's."""
    if attention is None and (results := _try_short(module, cell, input, hx, resets)):
        return results
    result = "export" if torch.compiler.is_exporting() else _try_engine(module, cell, input, hx, resets, attention)
    if not isinstance(result, str):
        return result
    # A strict export cannot follow the `forward` of PyTorch's layer from within a subclass.
    is_strict_export = result == "export" and torch.compiler.is_dynamo_compiling()
    if pytorch_forward is None or resets is not None or is_strict_export:
        return run_in_pytorch(module, cell, input, _states(cell, hx), resets, attention)
    return pytorch_forward(input, hx)


def _try_short(module: nn.RNNBase, cell: str, input: Any, hx: Any, resets: Any) -> tuple[Any, Any] | None:
    """The results of a plain call that has too few tokens to repay packing the weights."""
    if is_barred() or type(input) is not Tensor or module.bidirectional or module.proj_size:
        return None
    shape, layers, size = input.shape, module.num_layers, module.hidden_size
    batch_first = module.batch_first and len(shape) == 3
    if not 1 < len(shape) < 4 or shape[-1] != module.input_size or module.dropout and module.training and layers > 1:
        return None
    steps, *batch = (shape[1], shape[0]) if batch_first else shape[:-1]
    rows = batch[0] if batch else 1
    if steps * rows > MOST_TOKENS or steps > (MOST_STEPS if torch.is_grad_enabled() else 1):
        return None
    if resets is not None:
        flags = _of_tokens("the resets", resets, input, None)
        if flags.shape != shape[:-1]:
            return None
        # Backward reads the flags again, by which time a rollout may have written the next ones there.
        resets = (flags.t() if batch_first else flags) != 0
    stack, has_bias = stack_of(cell, module.input_size, size, layers, bool(module.bias)), bool(module.bias)
    call = ShortCall(cell, stack, has_bias, steps, rows, (layers, *batch, size), (steps, *batch, size), resets)
    results = call.run(
        input.transpose(0, 1) if batch_first and steps > 1 else input, _states(cell, hx), parameters_of(module)
    )
    if results is None:
        return None
    output = results[-1].transpose(0, 1) if batch_first else results[-1]
    return output, (results[0], results[1]) if cell == "lstm" else results[0]


@untraced
def _try_engine(
    module: nn.RNNBase, cell: str, input: object, hx: object, resets: object, attention: object
) -> tuple[Any, Any] | str:
    """The results, or what stands in their way."""
    if obstacle := "a tracer" if isinstance(input, fx.Proxy) else mode_obstacle():
        return obstacle

    packed = input if isinstance(input, PackedSequence) else None
    data = _tensor("the input", input if packed is None else packed.data)
    parameters = [_tensor("a parameter", value) for value in parameters_of(module)]
    states = _states(cell, hx)
    flags = None if resets is None else _of_tokens("the resets", resets, data, packed)
    scores = None if attention is None else _of_tokens("the attention", attention, data, packed)
    floats = [data, *states, *parameters] if scores is None else [data, scores, *states, *parameters]
    if obstacle := _obstacle(floats):
        return obstacle

    autocast = torch.is_autocast_enabled("cpu")
    if not autocast and any(tensor.dtype != data.dtype for tensor in floats):
        found = " and ".join(sorted({str(tensor.dtype) for tensor in floats}))
        raise TypeError(f"the input, state and parameters: expected one type, found {found}")

    unbatched = packed is None and data.dim() == 2
    if unbatched:
        if any(state.dim() != 2 for state in states):
            raise ValueError(f"the state of unbatched input: expected 2 axes, found {[s.dim() for s in states]}")
        data, states = data.unsqueeze(1), [state.unsqueeze(1) for state in states]
        flags, scores = (None if tensor is None else tensor.unsqueeze(1) for tensor in (flags, scores))

    types = _autocast_types(module, (data, *states)[-1].dtype, packed) if autocast else (data.dtype, data.dtype)
    # As in PyTorch, a batch-first output is a view of a time-major one.
    batch_first = module.batch_first and packed is None and not unbatched and data.dim() == 3
    if batch_first:
        data = data.transpose(0, 1)
        flags, scores = (own.t() if own is not None and own.dim() == 2 else own for own in (flags, scores))
    call = Call.of(module, cell, autocast or data.dtype == torch.bfloat16, types, packed, flags)
    output, *last = run(call, data, scores, states, parameters)
    output = output.transpose(0, 1) if batch_first else output

    if unbatched:
        output, last = output.squeeze(1), [state.squeeze(1) for state in last]
    return output if packed is None else PackedSequence(output, *packed[1:]), tuple(last) if last[1:] else last[0]


def _obstacle(tensors: list[Tensor]) -> str | None:
    """What keeps the engine from a call, if anything does."""
    if torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") != torch.bfloat16:
        return f"autocast to {torch.get_autocast_dtype('cpu')}"
    obstacle = tensor_obstacle(tensors, _TYPES)
    for tensor in tensors if obstacle else ():
        if not tensor.is_floating_point() and not tensor.is_complex():
            raise TypeError(f"the input and state: expected floating-point values, found {tensor.dtype}")
    return obstacle


def _autocast_types(
    module: nn.RNNBase, carried: torch.dtype, packed: PackedSequence | None
) -> tuple[torch.dtype, torch.dtype]:
    """The types that PyTorch gives `h` and `c`: bf16 after a product or a fused kernel, else that of the state."""
    is_ragged = packed is not None and bool(packed.batch_sizes[0] != packed.batch_sizes[-1])
    if module.proj_size:
        return torch.bfloat16, carried
    if module.mode == "GRU" or (module.mode == "LSTM" and is_ragged):
        return carried, carried
    return torch.bfloat16, torch.bfloat16


def _tensor(what: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{what}: expected a tensor, found {type(value).__name__}")
    return value


def _states(cell: str, hx: object) -> list[Tensor]:
    if hx is None:
        return []
    if cell != "lstm":
        return [_tensor("the state", hx)]
    # PyTorch indexes it, so a tensor that stacks the two serves as well.
    if not isinstance(hx, (tuple, list, Tensor)) or len(hx) != 2:
        raise TypeError(f"an LSTM's state: expected the pair (h_0, c_0), found {type(hx).__name__}")
    return [_tensor("h_0", hx[0]), _tensor("c_0", hx[1])]


def _of_tokens(what: str, value: object, data: Tensor, packed: PackedSequence | None) -> Tensor:
    """A value for each token, laid out as the input is. It may have a last axis of 1."""
    if packed is not None:
        if not isinstance(value, PackedSequence):
            raise TypeError(f"{what}: expected a PackedSequence, as the input is, found {type(value).__name__}")
        if not torch.equal(value.batch_sizes, packed.batch_sizes) or _order(value) != _order(packed):
            raise ValueError(f"{what}: expected the input's lengths and order of rows, found others")
        value = value.data
    tensor = _tensor(what, value)
    return tensor.squeeze(-1) if tensor.dim() == data.dim() else tensor


def _order(packed: PackedSequence) -> list[int]:
    indices = packed.sorted_indices
    return list(range(int(packed.batch_sizes[0]))) if indices is None else indices.tolist()
