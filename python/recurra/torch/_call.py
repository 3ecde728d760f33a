"""One call of the engine, forward and backward, on tensors that autograd does not follow."""

import os
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from recurra._native import Recording, Stack, share_openmp_threads
from recurra.torch._memory import capsule

# Packed weights are kept beside a module, not in it, so that copies and pickles know nothing of them.
_STACKS: WeakKeyDictionary[nn.Module, Stack] = WeakKeyDictionary()

if hasattr(os, "register_at_fork"):
    # Another thread may have held the lock of one.
    os.register_at_fork(after_in_child=_STACKS.clear)
if torch.backends.openmp.is_available():  # type: ignore[no-untyped-call]
    share_openmp_threads()


class Description(NamedTuple):
    """A module's sizes, as `torch.nn` names them."""

    cell: str
    input_size: int
    hidden_size: int
    num_layers: int
    bias: bool
    bidirectional: bool
    proj_size: int


class Operands(NamedTuple):
    """The arguments that have gradients. The engine writes them, and autograd takes them, in this order."""

    input: Tensor
    attention: Tensor | None
    h_0: Tensor | None
    c_0: Tensor | None
    parameters: Sequence[Tensor]


class Call(NamedTuple):
    """All else that a call depends on."""

    stack: Stack
    description: Description
    in_bf16: bool
    types: tuple[torch.dtype, torch.dtype]  # of `h` and of `c`
    batch_sizes: Tensor | None
    sorted_indices: Tensor | None
    resets: Tensor | None
    dropout: float
    seed: int

    @staticmethod
    def of(
        module: nn.RNNBase,
        cell: str,
        in_bf16: bool,
        types: tuple[torch.dtype, torch.dtype],
        packed: PackedSequence | None,
        resets: Tensor | None,
    ) -> "Call":
        """A call of `module` as it is now. With dropout, this draws a seed from PyTorch's generator."""
        stack = _STACKS.get(module) or _STACKS.setdefault(module, Stack())
        sizes = module.input_size, module.hidden_size, module.num_layers
        description = Description(cell, *sizes, bool(module.bias), bool(module.bidirectional), module.proj_size)
        counts, order = (None, None) if packed is None else (packed.batch_sizes, packed.sorted_indices)
        order = None if order is None else order.long()
        dropout = module.dropout if module.training and module.num_layers > 1 else 0.0
        seed = int(torch.randint(2**63 - 1, (), device="cpu")) if dropout else 0
        # Backward reads the flags again, by which time a rollout may have written the next ones there.
        resets = None if resets is None else resets != 0
        return Call(stack, description, in_bf16, types, counts, order, resets, dropout, seed)

    def rows(self, input: Tensor) -> int:
        """The size of the batch. The engine names the fault in an input of the wrong rank."""
        if self.batch_sizes is not None:
            return int(self.batch_sizes[0])
        return input.shape[1] if input.dim() == 3 else 0

    def forward(self, operands: Operands, records: bool) -> tuple[list[Tensor], Recording | None]:
        """The output and the final states, and what backward needs if it `records`."""
        cell, _, hidden_size, layers, _, bidirectional, proj_size = self.description
        input, directions, state_size = operands.input, 1 + bidirectional, proj_size or hidden_size
        rows = self.rows(input)
        output = input.new_empty((*input.shape[:-1], directions * state_size), dtype=self.types[0])
        h_n = input.new_empty((layers * directions, rows, state_size), dtype=torch.float32)
        c_n = h_n.new_empty((layers * directions, rows, hidden_size)) if cell == "lstm" else None
        recording = self.stack.forward(
            self.description,
            [_read(parameter) for parameter in operands.parameters],
            self.in_bf16,
            self._sequences(operands),
            (_read_f32(operands.h_0), _read_f32(operands.c_0)),
            capsule(output),
            (_read(h_n), _read(c_n)),
            (self.dropout, self.seed) if records or self.dropout else None,
            torch.get_num_threads(),
        )
        last = [state.to(dtype) for state, dtype in zip((h_n, c_n), self.types) if state is not None]
        return [output, *last], recording

    def backward(
        self, recording: Recording, operands: Operands, given: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        """From the gradients of the results, those of the operands that are `wanted`, in float32."""
        gradients = [
            _blank(tensor) if want and tensor is not None else None for tensor, want in zip(operands[:4], wanted)
        ]
        of_parameters = [_blank(parameter) for parameter in operands.parameters] if any(wanted[4:]) else None
        recording.backward(
            self._sequences(operands),
            [_read_f32(gradient) for gradient in (*given, None)[:3]],
            [_read(gradient) for gradient in gradients],
            of_parameters and [capsule(gradient) for gradient in of_parameters],
            torch.get_num_threads(),
        )
        return [*gradients, *of_parameters] if of_parameters else gradients + [None] * len(operands.parameters)

    def _sequences(self, operands: Operands) -> tuple[object, object, object, object, object]:
        of_rows = _read(self.batch_sizes), _read(self.sorted_indices)
        return _read(operands.input), *of_rows, _read(self.resets), _read_f32(operands.attention)


def forget(module: nn.Module) -> None:
    """Frees its packed weights and its idle tapes."""
    _STACKS.pop(module, None)


def _read(tensor: Tensor | None) -> object:
    return None if tensor is None else capsule(tensor)


def _read_f32(tensor: Tensor | None) -> object:
    return None if tensor is None else _read(tensor.float())


def _blank(like: Tensor) -> Tensor:
    return like.new_empty(like.shape, dtype=torch.float32)
