"""`scan` against the plain loop."""

import copy
import logging
import random
import re
import runpy
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_close
from torch import nn
from torch.utils.checkpoint import checkpoint

import recurra.torch
from recurra.torch import ScanError, scan

sys.path.append(str(Path(__file__).parents[2] / "bench/cells"))
from cells import CELLS, LIF, LNLSTM, Spike


def leaves(tree):
    return (
        [own for part in tree for own in leaves(part)] if isinstance(tree, tuple | list) else [tree][: tree is not None]
    )


def loop(cell, xs, state):
    ys = []
    for x in zip(*xs) if isinstance(xs, tuple) else xs:
        y, state = cell(x, state)
        ys.append(y)
    return tuple(map(torch.stack, zip(*ys))) if isinstance(ys[0], tuple) else torch.stack(ys), state


def strict(*arguments, **options):
    return scan(*arguments, strict=True, **options)


def with_gradients(results, inputs):
    results = [result + 0.0 for result in leaves(results)]
    loss = sum(result.sin().sum() for result in results)
    return [*results, *torch.autograd.grad(loss, list(inputs), retain_graph=True, materialize_grads=True)]


def assert_as_loop(cell, xs, state, inputs, run=strict):
    """Twice, as the second call finds the program by its fingerprint."""
    expected = with_gradients(loop(cell, xs, state), inputs)
    for _ in range(2):
        assert_close(with_gradients(run(cell, xs, state), inputs), expected)


def randn(*shape):
    return torch.randn(*shape, requires_grad=True)


@pytest.mark.parametrize("kind", CELLS)
def test_the_raced_cells_give_the_loops_results_and_gradients(kind):
    cell = kind(13, 36).eval()
    for steps, rows in [(9, 5), (230, 1), (1, 7), (21, 40)]:
        xs = randn(steps, rows, 13)
        assert_as_loop(cell, xs, cell.init(rows), [xs, *cell.parameters()])
        with torch.inference_mode() if rows == 5 else torch.no_grad():
            assert_close(leaves(strict(cell, xs, cell.init(rows))), leaves(loop(cell, xs, cell.init(rows))))
        for parameter in cell.parameters():
            parameter.data.mul_(0.7)


def masked_write(a):
    a = a.clone()
    a[a < 0] = 0.3
    return a


# Each takes `[4, 12]` to that shape, and may use a matrix and a vector.
FUNCTIONS = {
    **{name: (lambda a, w, v, name=name: getattr(F, name)(3 * a)) for name in ["relu", "relu6", "elu", "selu", "celu", "gelu", "silu", "mish", "softplus", "softsign", "logsigmoid", "hardtanh", "hardsigmoid", "hardswish", "leaky_relu", "softshrink", "hardshrink", "tanhshrink", "normalize"]},
    **{name: (lambda a, w, v, name=name: getattr(torch, name)(a.abs() + 0.5)) for name in ["sin", "cos", "atan", "sinh", "exp", "expm1", "log", "log1p", "log2", "sqrt", "rsqrt", "reciprocal", "square", "erf", "sign", "floor", "neg", "tril"]},
    "gelu by tanh": lambda a, w, v: F.gelu(a, approximate="tanh"),
    "powers": lambda a, w, v: a**3 + (a * a + 1) ** -1.3 + 2**a + (a * a + 1) ** v,
    "softmax": lambda a, w, v: a.softmax(1) + a.log_softmax(0) + a.logsumexp(1, keepdim=True),
    "cumulative softmax": lambda a, w, v: a.softmax(-1).cumsum(-1),
    "extremes": lambda a, w, v: torch.maximum(a, v) - a.amax(1, keepdim=True) + torch.min(a, -a) + a.clamp(v - 1, v + 1),
    "moments": lambda a, w, v: (a - a.mean(-1, keepdim=True)) / a.std(-1, keepdim=True) + a.var(0) + a.norm(),
    "layer norm": lambda a, w, v: F.layer_norm(a, [12], v, v) + F.layer_norm(a.view(4, 3, 4), [3, 4]).flatten(1),
    "rms norm": lambda a, w, v: F.rms_norm(a, [12], v),
    "group norm": lambda a, w, v: F.group_norm(a, 3, v, -v),
    "batch norm": lambda a, w, v: F.batch_norm(a, None, None, v, v, True) + F.batch_norm(a, w[0].detach(), torch.ones(12), v),
    "glu": lambda a, w, v: F.glu(torch.cat([a, a @ w], 1)),
    "prelu": lambda a, w, v: F.prelu(a, v),
    "flags": lambda a, w, v: torch.where((a > 0) & ~(a >= v) | (a == v), a, 2.0) + a.masked_fill(a != a.round(), 0.5),
    "a masked write": lambda a, w, v: masked_write(a),
    "in place": lambda a, w, v: (a * v).add_(a).relu_(),
    "slices": lambda a, w, v: torch.stack([a[:, ::2], a[:, 1::2] * a[:, -1, None]], 2).flatten(1) + a[0],
    "moves": lambda a, w, v: a.roll(2, 1) + a.flip(0) + F.pad(a[:, 3:], (2, 1)) + a[:, :4].repeat(1, 3),
    "weights on the left": lambda a, w, v: (w @ a.T).T,
    "a weight used twice": lambda a, w, v: (a @ w).tanh() @ w.T,
    "parts of a weight": lambda a, w, v: a[:, :5] @ w[:5] + F.linear(a[:, 5:], w[:, 5:], v),
    "a computed weight": lambda a, w, v: a @ torch.matrix_exp(w - w.T) + a @ w,
    "blocks": lambda a, w, v: torch.einsum("bhi,hij->bhj", a.view(4, 3, 4), w[:4].view(3, 4, 4)).flatten(1),
    "a vector": lambda a, w, v: a * (a @ v)[:, None],
    "fast weights": lambda a, w, v: torch.bmm(a[:, :, None] * a[:, None], v.expand(4, 12)[..., None])[..., 0],
    "attention": lambda a, w, v: ((a @ w.T).softmax(-1)[:, None] @ w.expand(4, 12, 12))[:, 0],
    "a weight like the input": lambda a, w, v: a @ w.type_as(a) + v.expand_as(a) * torch.broadcast_tensors(a, v)[1],
    "no gradient": lambda a, w, v: a + (a.sign() - a).detach() + a.data * v.data,
    "a number in a tensor": lambda a, w, v: a * torch.tensor(0.5) * v.detach()[0].item(),
}  # fmt: skip


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_operator_forward_and_backward(name):
    w, v, xs, h = (0.3 * randn(12, 12)).detach().requires_grad_(), randn(12), randn(6, 4, 12), randn(4, 12)

    def cell(x, h):
        y = FUNCTIONS[name](x + h, w, v)
        return y, 0.5 * y.tanh()

    assert_as_loop(cell, xs, h, [xs, h, w, v])


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell, nn.LSTM, nn.GRU, recurra.torch.LSTM])
def test_stock_cells_are_parts_and_the_state_may_start_as_none(kind):
    part, xs = kind(3, 5), randn(7, 2, 3)

    def cell(x, state):
        if isinstance(part, nn.RNNBase):
            return part(x[None], state)
        state = part(x, state)
        return leaves(state)[0], state

    assert_as_loop(cell, xs, None, [xs, *part.parameters()])


def test_tuples_flags_and_captured_tensors_with_a_history():
    layer, xs, flags = nn.Linear(5, 5), randn(6, 3, 5), torch.rand(6, 3, 1) < 0.5
    context = layer(torch.ones(3, 5))

    def cell(x, state):
        h, older, was_set = state
        new = torch.where(x[1] | was_set, layer(older + x[0]), context * h).tanh()
        return (new, new > 0), (new, h, x[1])

    assert_as_loop(cell, (xs, flags), (context, context, flags[0]), [xs, *layer.parameters()])


def test_scripted_cells_and_weight_norm():
    cell, xs = LNLSTM(3, 8), randn(5, 2, 3)
    assert_as_loop(torch.jit.script(cell), xs, cell.init(2), [xs, *cell.parameters()])
    with torch.autograd.graph.save_on_cpu():
        assert_as_loop(torch.jit.script(cell), xs, cell.init(2), [xs, *cell.parameters()])
    nn.utils.parametrizations.weight_norm(cell.wh)
    with pytest.warns(FutureWarning):
        nn.utils.weight_norm(cell.wx)
    assert_as_loop(cell, xs, cell.init(2), [xs, *cell.parameters()])


@pytest.mark.parametrize("reverse", [False, True])
def test_lengths_and_resets_are_as_in_the_layers(reverse):
    layer, cell = recurra.torch.GRU(3, 5, bidirectional=True), nn.GRUCell(3, 5)
    for name, parameter in cell.named_parameters():
        parameter.data = getattr(layer, f"{name}_l0" + "_reverse" * reverse).data
    xs, h, lengths, resets = torch.randn(7, 4, 3), randn(4, 5), [7, 2, 0, 5], (torch.rand(7, 4) < 0.3).float()
    xs[2:, 1] = torch.nan
    ys, last = strict(lambda x, h: [cell(x, h)] * 2, xs, h, reverse=reverse, lengths=lengths, resets=resets)
    assert torch.equal(last[2], h[2])
    for row, length in enumerate(lengths):
        assert not ys[length:, row].any()
        if length:
            output, h_n = layer(xs[:length, row], h[row].expand(2, 5), resets=resets[:length, row])
            assert_close([ys[:length, row], last[row]], [output.chunk(2, 1)[reverse], h_n[int(reverse)]])
    assert all(own.isfinite().all() for own in torch.autograd.grad(ys.sum(), list(cell.parameters())))


GAIN = 0.5


def test_it_is_never_stale(monkeypatch):
    settings, xs = {"leak": 0.1}, randn(5, 2, 3)

    class Cell(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.scale, self.table = nn.Linear(3, 3), 1.0, np.ones(2)

        def forward(self, x, h):
            h = (self.layer(h) * self.scale + GAIN * x).tanh() * self.table[1] + settings["leak"] * h
            return h if self.training else -h, h

    cell = Cell()
    changes = [
        cell.eval,
        lambda: setattr(cell, "scale", 2),
        lambda: settings.update(leak=0.3),
        lambda: monkeypatch.setitem(globals(), "GAIN", -1.0),
        lambda: cell.table.fill(0.5),
        lambda: setattr(cell, "layer", nn.Linear(3, 3, bias=False)),
        lambda: cell.layer.register_forward_hook(lambda module, x, y: y + 1),
        lambda: cell.layer.weight.detach().numpy().fill(0.2),
    ]
    for change in [cell.train, *changes]:
        change()
        assert_as_loop(cell, xs, torch.zeros(2, 3), [xs, *cell.parameters()])


def test_a_custom_gradient_may_change(monkeypatch):
    cell, xs = LIF(3, 8), 3 * randn(9, 2, 3)
    assert_as_loop(cell, xs, cell.init(2), [xs, *cell.parameters()])
    monkeypatch.setattr(Spike, "backward", staticmethod(lambda ctx, g: g * (ctx.saved_tensors[0].abs() < 0.5)))
    assert_as_loop(cell, xs, cell.init(2), [xs, *cell.parameters()])


def test_noise_is_new_in_each_step_and_follows_the_seed():
    def cell(x, h):
        y = F.dropout(x, 0.25)
        return (y, torch.randn_like(h)), h + y

    xs, runs = torch.ones(200, 4, 25, requires_grad=True), []
    for _ in range(2):
        torch.manual_seed(3)
        (ys, noise), last = strict(cell, xs, torch.zeros(4, 25))
        runs.append([ys, noise, torch.rand(1)])
    assert_close(*runs, 0)
    assert abs((ys == 0).float().mean() - 0.25) < 0.02 and abs(noise.std(0).mean() - 1) < 0.02
    assert_close(torch.autograd.grad(last.sum(), xs, retain_graph=True), [ys.detach()])
    with pytest.raises(ScanError, match="second derivative"):
        torch.autograd.grad(last.sum(), xs, create_graph=True)
    (ys, _), last = scan(cell, xs[:5], torch.zeros(4, 25))
    with pytest.warns(UserWarning, match="second derivative"):
        assert_close([torch.autograd.grad(last.sum(), xs, create_graph=True)[0][:5]], [ys.detach()])


class Effects(nn.Module):
    def __init__(self, effect):
        super().__init__()
        self.effect, self.calls, self.history, self.last = effect, 0, [], torch.zeros(())
        self.layer, self.norm = nn.Linear(3, 3), nn.BatchNorm1d(3)
        self.norm.num_batches_tracked = None
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x, h):
        h = self.layer(x + h).tanh()
        match self.effect:
            case "branch on data":
                h = h if h.sum() > 0 else -h
            case "read of a tensor":
                h = h * h.tolist()[0][0]
            case "calls":
                self.calls += 1
                h = h * (self.calls % 3 > 0)
            case "history":
                self.history.append(h)
            case "last":
                self.last = self.last + 1
            case "writes to a tensor":
                self.total += h.detach().sum()
            case "running statistics":
                h = self.norm(h)
            case "generator":
                h = -h if random.random() < 0.1 else h
            case "register_hook":
                h.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
            case "sort":
                h = h.sort().values
        return h, h


@pytest.mark.parametrize(
    "effect",
    ["branch on data", "read of a tensor", "calls", "history", "last", "writes to a tensor", "running statistics", "generator", "register_hook", "sort"],
)  # fmt: skip
def test_what_cannot_be_compiled_runs_as_the_loop_with_one_notice(effect):
    ours, xs, h = Effects(None), randn(20, 4, 3), torch.zeros(4, 3)
    strict(ours, xs, h)
    ours.effect = effect
    theirs, results = copy.deepcopy(ours), []
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        for cell, run in 2 * [(ours, scan), (theirs, loop)]:
            random.seed(0)
            found = with_gradients(run(cell, xs, h), [xs, *cell.layer.parameters()])
            results.append([*found, *cell.history, cell.last, *(own.float() for own in cell.buffers())])
    assert_close(*results[2:])
    assert ours.calls == theirs.calls and len(notices) == 1 and effect in str(notices[0].message)
    with pytest.raises(ScanError, match=effect):
        strict(ours, xs, h)


def test_other_types_and_exports_run_as_the_loop():
    cell, xs = LNLSTM(3, 8).double(), randn(5, 2, 3).double()
    state = tuple(own.double() for own in cell.init(2))
    with pytest.warns(UserWarning, match="float64"):
        assert_as_loop(cell, xs, state, [xs, *cell.parameters()], scan)
    network, x = Network(), torch.randn(2, 5, 3)
    assert_close([torch.export.export(network, (x,)).module()(x)], [network(x)])
    assert_close([torch.compile(network, backend="eager")(x)], [network(x)])


@pytest.mark.filterwarnings("ignore:.*second derivative")
def test_second_derivatives_through_borrowed_parameters():
    network, x, results = Network(), torch.randn(2, 5, 3), []
    for network.run in scan, loop:
        borrowed = {name: 0.9 * own for name, own in network.named_parameters()}
        loss = torch.func.functional_call(network, borrowed, (x,)).sin().sum()
        penalty = sum(
            own.square().sum() for own in torch.autograd.grad(loss, list(borrowed.values()), create_graph=True)
        )
        results.append(torch.autograd.grad(penalty, list(network.parameters())))
    assert_close(*results, 1e-3)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpoints_hooks_and_threads(is_reentrant):
    network, x, seen = Network(96), randn(24, 30, 3), []
    network.cell.wh.weight.register_hook(seen.append)
    torch.set_num_threads(3)
    checkpoint(network, x, use_reentrant=is_reentrant).sin().sum().backward()
    assert len(seen) == 1
    network.run, inputs = loop, [x, *network.parameters()]
    assert_close([own.grad for own in inputs], with_gradients(network(x), inputs)[1:])


def test_a_cell_that_is_traced_again_within_a_backward_call():
    network, x = Network(kind=LIF), 3 * randn(2, 9, 3)
    found = with_gradients(checkpoint(network, x, use_reentrant=False), [x, *network.parameters()])
    network.run = loop
    assert_close(found, with_gradients(network(x), [x, *network.parameters()]))


def test_bad_arguments_are_named():
    xs, h = torch.zeros(5, 2, 3), torch.zeros(2, 3)

    def cell(x, h):
        return x + h, h

    assert scan(cell, xs[:0], h)[0].shape == (0, 2, 3)
    for error, text, arguments, options in [
        (TypeError, "pair", (torch.add, xs, h), {}),
        (ValueError, "one length", (cell, (xs, xs[1:]), h), {}),
        (ValueError, "0 to 5", (cell, xs, h), {"lengths": [6, 1]}),
        (ValueError, "resets", (cell, xs, h), {"resets": torch.zeros(2, 5)}),
    ]:
        with pytest.raises(error, match=text):
            scan(*arguments, **options)


class Network(nn.Module):
    def __init__(self, units=8, kind=LNLSTM, **options):
        super().__init__()
        self.cell, self.head, self.options, self.run = kind(3, units), nn.Linear(units, 2), options, scan

    def forward(self, x):
        ys, _ = self.run(self.cell, x.transpose(0, 1), self.cell.init(x.size(0)), **self.options)
        return self.head(ys).transpose(0, 1)


@pytest.mark.parametrize("kind", CELLS)
def test_a_module_that_scans_converts_and_streams(kind):
    network, x = Network(kind=kind).eval(), torch.randn(3, 40, 3)
    model, expected = recurra.torch.convert(network, (torch.randn(2, 6, 3),)), network(x).detach()
    assert_close([torch.from_numpy(model.run(x.numpy())["output"])], [expected])
    stream, steps = model.stream(3), x.transpose(0, 1).numpy()
    pieces = np.concatenate([stream.process(steps[:7]), stream.process(steps[7:])])
    assert_close([torch.from_numpy(pieces).transpose(0, 1)], [expected])


def test_a_reversed_scan_converts():
    network, x = Network(reverse=True).eval(), torch.randn(3, 11, 3)
    model = recurra.torch.convert(network, (torch.randn(2, 6, 3),))
    assert_close([torch.from_numpy(model.run(x.numpy())["output"])], [network(x).detach()])


def test_it_trains_under_distributed_data_parallel(tmp_path):
    network, x = Network(), torch.randn(2, 5, 3)
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        parallel = nn.parallel.DistributedDataParallel(network)
        for _ in range(2):
            parallel.zero_grad()
            parallel(x).sin().sum().backward()
        del parallel
    finally:
        torch.distributed.destroy_process_group()
    found, network.run = [own.grad for own in network.parameters()], loop
    assert_close(found, with_gradients(network(x), network.parameters())[1:])


def test_the_example_learns_and_its_model_streams(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "--updates", "60", "--folder", str(tmp_path)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/train_cell.py"), run_name="__main__")
    before, after = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out))
    assert after < 0.7 * before
    noisy = np.loadtxt(tmp_path / "noisy.csv", dtype="f4")
    assert recurra.load(tmp_path / "denoiser.recurra").stream().process(noisy).std() < noisy.std()


@pytest.mark.filterwarnings("ignore:.*batched gradient")
def test_batched_gradients():
    network, x, results = Network(), torch.randn(2, 4, 3), []
    for network.run in scan, loop:
        results.append([torch.autograd.functional.jacobian(network, x, vectorize=True)])
    assert_close(*results)


@pytest.mark.filterwarnings("ignore:`scan` runs")
def test_every_step_logs_and_writes(caplog, tmp_path):
    logger, path, xs, h = logging.getLogger("cell"), tmp_path / "steps", torch.randn(6, 2, 3), torch.zeros(2, 3)

    def logs(x, h):
        logger.debug("a step")
        return x, h + x

    def writes(x, h):
        with open(path, "a") as file:
            print("a step", file=file)
        return x, h + x

    for _ in range(3):
        recurra.torch.scan(logs, xs, h, strict=True)
    with caplog.at_level(logging.DEBUG, "cell"):
        recurra.torch.scan(logs, xs, h)
    recurra.torch.scan(writes, xs, h)
    assert len(caplog.records) == len(path.read_text().splitlines()) == 6


def test_a_converted_scan_streams_along_its_steps_though_it_remembers_no_input():
    class Ramp(nn.Module):
        def __init__(self):
            super().__init__()
            self.dense = nn.Linear(3, 2)

        def forward(self, x):
            return recurra.torch.scan(lambda x, h: (self.dense(x), h + 1), x.transpose(0, 1), x[:, 0])[0]

    model, x = recurra.torch.convert(Ramp(), torch.randn(4, 5, 3)), torch.randn(2, 7, 3)
    assert model.inputs[0].shape == ("N", "T", 3)
    assert model.stream(2).process(x.transpose(0, 1).numpy()).shape == (7, 2, 2)
