"""What the tests of `convert` share."""

import io

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree


class Of(nn.Module):
    """A module whose `forward` is a function of it and its input."""

    def __init__(self, function, buffers=None, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)
        for name, value in (buffers or {}).items():
            self.register_buffer(name, value)

    def forward(self, x):
        return self.function(self, x)


def reloaded(script):
    file = io.BytesIO()
    torch.jit.save(script, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def assert_near(found, expected):
    np.testing.assert_allclose(found, expected.detach().numpy(), rtol=1e-4, atol=2e-5, strict=True)


def assert_calls(run, model, module, *calls):
    """Each call is a tensor, or a tuple of arguments."""
    for arguments in calls:
        arguments = arguments if isinstance(arguments, tuple) else (arguments,)
        tensors = [leaf.numpy() for leaf in pytree.tree_leaves(arguments) if isinstance(leaf, Tensor)]
        found = run(dict(zip([port.name for port in model.inputs], tensors, strict=True)))
        with torch.no_grad():
            expected = pytree.tree_leaves(module(*arguments))
        for own, other in zip(found.values(), expected, strict=True):
            assert_near(own, other)


def assert_runs(model, module, *calls):
    assert_calls(model.run, model, module, *calls)


def assert_streams(model, module, *calls):
    assert_calls(model.stream().run, model, module, *calls)


def shapes(ports):
    return {port.name: port.shape for port in ports}


class Policy(nn.Module):
    def __init__(self, in_place):
        super().__init__()
        self.memory, self.actor, self.in_place = nn.LSTM(7, 8), nn.Linear(8, 3), in_place
        self.register_buffer("hidden_state", torch.randn(1, 1, 8))
        self.register_buffer("cell_state", torch.randn(1, 1, 8))

    def forward(self, x):
        out, (h, c) = self.memory(x.unsqueeze(0), (self.hidden_state, self.cell_state))
        if self.in_place:
            self.hidden_state[:] = h
            self.cell_state.copy_(c)
        else:
            self.hidden_state, self.cell_state = h, c
        return self.actor(out.squeeze(0))


def count(m, x):
    m.calls += 1
    return x * m.calls
