"""What the tests of the layers share."""

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

import recurra.torch

KINDS = ["LSTM", "GRU", "RNN"]


def pair(kind, *sizes, **options):
    """PyTorch's layer and ours, with the same weights."""
    theirs, ours = getattr(nn, kind)(*sizes, **options), getattr(recurra.torch, kind)(*sizes, **options)
    ours.load_state_dict(theirs.state_dict())
    return theirs, ours


def flat(results):
    output, state = results
    output = output.data if isinstance(output, PackedSequence) else output
    return [output, *(state if isinstance(state, tuple) else [state])]


def is_ours(results):
    """Whether the engine computed them, which shows only where they need gradients."""
    node = flat(results)[0].grad_fn
    names = {type(one).__name__ for one in [node, *(before for before, _ in node.next_functions)]}
    return not names.isdisjoint({"RecurrenceBackward", "ShortBackward"})


def results_and_gradients(results, leaves):
    """The gradients are those of a fixed random projection of all the results."""
    generator, results = torch.Generator().manual_seed(1), flat(results)
    loss = sum((result.float() * torch.randn(result.shape, generator=generator)).sum() for result in results)
    return [*results, *torch.autograd.grad(loss, list(leaves), retain_graph=True)]


def assert_close(found, expected, tolerance=1e-4):
    """Each tensor to `tolerance` of its largest value, and in the same shape and type."""
    for one, other in zip(found, expected, strict=True):
        scale = float(other.detach().abs().max()) if other.numel() else 0.0
        torch.testing.assert_close(one, other, rtol=0, atol=tolerance * scale + 1e-7)


def assert_alike(theirs, ours, input, hx=None, leaves=(), tolerance=1e-4):
    found = ours(input, hx)
    assert is_ours(found)
    found = results_and_gradients(found, [*leaves, *ours.parameters()])
    assert_close(found, results_and_gradients(theirs(input, hx), [*leaves, *theirs.parameters()]), tolerance)


class Forecaster(nn.Module):
    def __init__(self, kind="LSTM", **options):
        super().__init__()
        self.rnn = getattr(nn, kind)(2, 16, batch_first=True, **options)
        self.head = nn.Linear(16, 1)

    def forward(self, x):
        output, _ = self.rnn(x)
        return self.head(output).squeeze(-1)


def delays(rows, seed):
    """Two signals, and the sum of one with the other's past."""
    x = torch.randn(rows, 12, 2, generator=torch.Generator().manual_seed(seed))
    return x, 0.5 * (x[..., 0] + nn.functional.pad(x[:, :-2, 1], (2, 0)))
