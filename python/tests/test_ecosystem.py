"""The layers among the rest of PyTorch."""

import copy
import io
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support import KINDS, Forecaster, assert_alike, assert_close, delays, flat, is_ours, pair, results_and_gradients
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint

import recurra.torch
from recurra.torch import _memory

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.usefixtures("either_path"),
]


def forecasters(kind="LSTM"):
    model = Forecaster(kind)
    return model, recurra.torch.accelerate(copy.deepcopy(model)), delays(4, 0)[0]


def gradients(model, output):
    return [output, *torch.autograd.grad(output.square().sum(), list(model.parameters()))]


WRITES = {
    "data": lambda layer: layer.weight_hh_l0.data[3, 1].add_(1),
    "numpy": lambda layer: layer.bias_ih_l0.detach().numpy().fill(0.5),
    "swapped data": lambda layer: setattr(layer.weight_ih_l0, "data", layer.weight_ih_l0.data.flip(0)),
    "new parameter": lambda layer: setattr(layer, "weight_hh_l0", torch.nn.Parameter(torch.eye(4, 16).T)),
    "pruning": lambda layer: prune.l1_unstructured(layer, "weight_hh_l0", 0.5),
    "weight norm": lambda layer: parametrizations.weight_norm(layer, "weight_hh_l0"),
}


@pytest.mark.parametrize("write", WRITES)
def test_packed_weights_are_never_stale(write):
    (theirs, ours), x = pair("LSTM", 3, 4), torch.randn(5, 2, 3)
    assert_alike(theirs, ours, x)
    for layer in (theirs, ours):
        WRITES[write](layer)
    assert_alike(theirs, ours, x)


def test_backward_notices_a_step_of_the_optimiser_since_forward():
    layer = recurra.torch.GRU(3, 4)
    output, _ = layer(torch.randn(5, 2, 3))
    with torch.no_grad():
        layer.weight_hh_l0.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        output.sum().backward()


@pytest.mark.parametrize("either_path", ["packed"], indirect=True)
def test_a_tape_lasts_until_backward_is_done_with_it():
    layer, before = recurra.torch.LSTM(3, 4), set(_memory._OWNERS)
    loss = layer(torch.randn(5, 2, 3))[0].sum()
    first = torch.autograd.grad(loss, list(layer.parameters()), retain_graph=True)
    assert len(set(_memory._OWNERS) - before) == 1
    assert_close(torch.autograd.grad(loss, list(layer.parameters())), first, 0)
    assert not set(_memory._OWNERS) - before


def through_a_file(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), through_a_file])
def test_a_copy_is_independent(clone):
    (theirs, ours), x = pair("GRU", 3, 4), torch.randn(5, 2, 3)
    ours(x)
    other = clone(ours)
    ours.weight_hh_l0.data.zero_()
    assert_alike(theirs, other, x)


def test_accelerate_keeps_parameters_and_hooks():
    model, calls = torch.nn.ModuleList([Forecaster(), torch.nn.RNN(2, 3)]), []
    model[0].rnn.register_forward_hook(lambda _, __, results: calls.append(is_ours(results)))
    parameters = list(map(id, model.parameters()))
    assert recurra.torch.accelerate(model) is model
    model[0](delays(1, 0)[0])
    assert calls == [True] and list(map(id, model.parameters())) == parameters
    assert type(model[1]) is recurra.torch.RNN


@pytest.mark.parametrize("kind", KINDS)
def test_compile(kind):
    theirs, ours, x = forecasters(kind)
    compiled = torch.compile(ours, backend="aot_eager")
    assert_close(gradients(ours, compiled(x)), gradients(theirs, theirs(x)))
    assert is_ours(torch.compile(ours.rnn, backend="aot_eager")(x))


EXPORTS = {
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
    "trace": torch.jit.trace,
    "script": lambda model, _: torch.jit.script(model),
    "fx": lambda model, _: torch.fx.symbolic_trace(model),
    "make_fx": lambda model, x: make_fx(model)(x),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:The tensor attributes")
@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("kind", KINDS)
def test_an_export_computes_on_new_input(kind, export):
    (theirs, ours, x), other = forecasters(kind), delays(4, 1)[0]
    assert_close([EXPORTS[export](ours, x)(other)], [theirs(other)])


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_onnx_export_of_a_bare_layer(kind):
    (theirs, ours), x = pair(kind, 3, 4), torch.randn(5, 2, 3)
    torch.onnx.export(ours, (x,), file := io.BytesIO(), dynamo=False, input_names=["x"])
    assert_close(map(torch.from_numpy, recurra.load(file.getvalue()).run(x).values()), flat(theirs(x)))


def test_an_export_keeps_hooks_and_subclasses():
    theirs, ours, x = forecasters("GRU")
    for model in (theirs, ours):
        model.rnn.register_forward_hook(lambda _, __, results: (results[0] * 2, results[1]))
    assert_close([torch.fx.symbolic_trace(ours)(x)], [theirs(x)])
    assert torch.equal(torch.jit.script(torch.nn.Sequential(Doubler(2, 2)))(x), 2 * x)


class Doubler(recurra.torch.GRU):
    def forward(self, x):
        return 2 * x


def test_a_parametrised_layer_is_accelerated_and_restored():
    theirs, x = parametrizations.weight_norm(torch.nn.GRU(3, 4), "weight_hh_l0"), torch.randn(5, 2, 3)
    ours = recurra.torch.accelerate(copy.deepcopy(theirs))
    assert_alike(theirs, ours, x)
    assert not is_ours(theirs(x)) and not is_ours(recurra.torch.restore(ours)(x))
    assert type(recurra.torch.restore(recurra.torch.RNN(2, 3))) is torch.nn.RNN


def test_rounded_saved_tensors_zero_tensors_and_inference_tensors():
    theirs, ours = pair("GRU", 3, 4, batch_first=True)
    with torch.inference_mode():
        x = torch.randn(2, 5, 3)
    assert_alike(theirs, ours, x)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.half().float() if t.dim() else t, lambda t: t):
        assert_alike(theirs, ours, x, tolerance=0.01)
    assert not torch.autograd.grad(ours(x)[0].sgn().sum(), ours.weight_hh_l0)[0].any()


def test_other_types_and_devices_go_to_pytorch():
    (theirs, ours), x = pair("LSTM", 3, 4, dtype=torch.float64), torch.randn(5, 2, 3, dtype=torch.float64)
    assert not is_ours(ours(x))
    assert_close(flat(ours(x)), flat(theirs(x)), 0)
    assert ours.float().to("meta")(x.float().to("meta"))[0].is_meta


def test_function_transforms_go_to_pytorch():
    theirs, ours, x = forecasters("GRU")
    assert_close(*([torch.func.grad(lambda x, model=model: model(x).sum())(x)] for model in (ours, theirs)))
    jacobian = torch.autograd.functional.jacobian
    assert_close(*([jacobian(model, x, vectorize=True)] for model in (ours, theirs)))


@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_gradient_penalty_over_two_calls(kind, packs):
    def penalty(layer):
        input = pack_padded_sequence(x, [2, 5, 3], enforce_sorted=False) if packs else x
        loss = sum((result * result).sum() for result in flat(layer(input, layer(input)[1])))
        slopes = torch.autograd.grad(loss, [x, *layer.parameters()], create_graph=True)
        return [*slopes, *gradients(layer, slopes[0])]

    (theirs, ours), x = pair(kind, 3, 4, 2, bidirectional=True), torch.randn(5, 3, 3, requires_grad=True)
    assert_close(penalty(ours), penalty(theirs))


def test_second_derivatives_with_dropout_are_refused():
    x = torch.randn(5, 2, 3, requires_grad=True)
    with pytest.raises(NotImplementedError, match="dropout"):
        torch.autograd.grad(recurra.torch.GRU(3, 4, 2, dropout=0.5)(x)[0].sum(), x, create_graph=True)


def test_checkpoints_and_hooks_on_saved_tensors_repeat_the_dropout():
    def with_copies(x):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
            return layer(x)

    layer, x, found = recurra.torch.LSTM(3, 8, 2, dropout=0.5), torch.randn(5, 2, 3), []
    for run in [layer, with_copies, lambda x: checkpoint(layer, x, use_reentrant=False)]:
        torch.manual_seed(1)
        found.append(results_and_gradients(run(x), layer.parameters()))
    assert_close(found[1] + found[2], found[0] * 2, 0)


@pytest.mark.parametrize("threads", [1, 2])
def test_forked_workers_after_threads_have_run(threads):
    def collate(inputs):
        torch.set_num_threads(threads)
        with torch.no_grad():
            return layer(inputs[0])[0].numpy().tobytes()

    layer, inputs = recurra.torch.LSTM(64, 128), list(torch.randn(4, 20, 16, 64))
    torch.set_num_threads(2)
    expected = [layer(x)[0].detach().numpy().tobytes() for x in inputs]
    loader = torch.utils.data.DataLoader(
        inputs, collate_fn=collate, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    assert list(loader) == expected


def test_python_threads_share_a_layer():
    def step(x):
        torch.set_num_threads(2)
        return gradients(ours, ours(x)[0])

    (theirs, ours), inputs = pair("GRU", 64, 128), torch.randn(12, 20, 16, 64)
    with ThreadPoolExecutor(3) as pool:
        for x, found in zip(inputs, list(pool.map(step, inputs))):
            assert_close(found, gradients(theirs, theirs(x)[0]))


@pytest.mark.skipif(
    not torch.backends.openmp.is_available() or not Path("/proc").exists(), reason="needs OpenMP on Linux"
)
def test_it_starts_no_threads_beside_pytorchs():
    torch.set_num_threads(2)
    torch.randn(1 << 20).exp()
    before = set(Path("/proc/self/task").iterdir())
    recurra.torch.LSTM(128, 256)(torch.randn(20, 32, 128))[0].sum().backward()
    assert set(Path("/proc/self/task").iterdir()) <= before


class Mixin(nn.RNNBase):
    def forward(self, x, hx=None, gain=1):
        output, state = super().forward(gain * x, hx)
        return output, state


class Gained(Mixin, nn.GRU):
    pass


class Explicit(nn.GRU):
    def forward(self, x):
        return nn.GRU.forward(self, x)


def test_accelerate_takes_subclasses_that_call_their_parent_and_names_the_rest():
    model, x = nn.ModuleList([Gained(2, 3), Explicit(2, 3), nn.RNNCell(2, 3)]), torch.randn(4, 2, 2)
    expected = flat(model[0](x, gain=2))
    with pytest.warns(UserWarning, match="`1` has a `forward` that does not call.*`2` is an `RNNCell`"):
        assert recurra.torch.accelerate(model) is model
    for layer in model[0], pickle.loads(pickle.dumps(model[0])), copy.deepcopy(model[0]):
        assert isinstance(layer, Gained) and is_ours(layer(x))
        assert_close(flat(layer(x, gain=2)), expected)
    assert type(recurra.torch.restore(model)[0]) is Gained


def test_a_batch_first_output_has_pytorchs_strides():
    theirs, ours = pair("LSTM", 2, 3, batch_first=True)
    assert ours(torch.zeros(4, 5, 2))[0].stride() == theirs(torch.zeros(4, 5, 2))[0].stride()


@pytest.mark.parametrize("either_path", ["packed"], indirect=True)
def test_a_missing_private_function_leaves_the_call_to_pytorch(monkeypatch):
    (theirs, ours), x = pair("GRU", 2, 3), torch.randn(4, 2, 2)
    monkeypatch.delattr(torch._C, "_has_storage")
    with pytest.warns(UserWarning, match="lacks `_has_storage`"):
        assert_close(flat(ours(x)), flat(theirs(x)), 0)


@pytest.mark.parametrize("either_path", ["short"], indirect=True)
def test_the_package_works_without_dispatch_modes():
    program = """
import torch
del torch.utils._python_dispatch
import recurra.torch
x = torch.ones(3, 1, 2)
assert recurra.torch.scan(lambda x, h: (x, h + x), x, x[0])[1].tolist() == [[4, 4]]
assert recurra.torch.GRU(2, 5)(x)[0].shape == (3, 1, 5)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "lacks `TorchDispatchMode`" in done.stderr


def test_a_parameters_hook_runs_under_checkpointing():
    layer, x, seen = recurra.torch.GRU(2, 3), torch.randn(4, 2, 2), []
    layer.weight_hh_l0.register_hook(seen.append)
    for _ in range(2):
        checkpoint(layer, x, use_reentrant=False)[0].sum().backward()
    assert len(seen) == 2
