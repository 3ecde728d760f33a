"""Writes `modules.zip`: whole PyTorch modules, TorchScript archives and parametrised state dicts, with PyTorch's answers.

It needs a release of PyTorch that has `torch.jit.script`. A case's name starts with what should become of it.
"""

import io
import zipfile

import torch
from archive import save
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

X = torch.linspace(-2, 2, 24).sin().view(4, 2, 3)


class Doubled(nn.GRU):
    def forward(self, x):
        return 2 * super().forward(x)[0]


class Last(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(3, 2, batch_first=True)

    def forward(self, x):
        return self.rnn(x)[0][:, -1]


class Output(Last):
    def forward(self, x):
        return self.rnn(x)[0]


class Unpacked(Last):
    def forward(self, x):
        y, (h, c) = self.rnn(x)
        return y, (h, c)


class Hidden(Last):
    def forward(self, x):
        return self.rnn(x)[1][0]


class Scaled(Last):
    def forward(self, x):
        return self.rnn(2 * x)[0]


class Negative(nn.Module):
    def forward(self, weight):
        return -weight


def pickled(content, **options):
    file = io.BytesIO()
    torch.save(content, file, **options)
    return file.getvalue()


def archived(script):
    """Without the debugging entries, which hold the paths of this machine."""
    whole, clean = io.BytesIO(), io.BytesIO()
    torch.jit.save(script, whole)
    with zipfile.ZipFile(whole) as old, zipfile.ZipFile(clean, "w") as new:
        for name in old.namelist():
            if not name.endswith(".debug_pkl"):
                new.writestr(zipfile.ZipInfo(name), old.read(name))
    return clean.getvalue()


def case(file, stack):
    """`stack` gives the answer."""
    is_cell = isinstance(stack, nn.RNNCell)
    with torch.no_grad():
        y = (
            stack.eval()(X[0])[None]
            if is_cell
            else (nn.GRU if isinstance(stack, nn.GRU) else type(stack)).forward(stack, X)[0]
        )
    return file, [({"input": (X[:1] if is_cell else X).numpy()}, {"output": y.numpy()})]


def trained(stack):
    """After a step, any copy of a weight that a hook has computed is stale."""
    stack(X)[0].sum().backward()
    torch.optim.SGD(stack.parameters(), 0.3).step()
    stack.eval()


def modules():
    stacks = {
        "lstm-batch-first": nn.LSTM(3, 2, batch_first=True),
        "gru-time-major": nn.GRU(3, 2, 2, bidirectional=True),
        "relu-batch-first": nn.RNN(3, 2, nonlinearity="relu", batch_first=True),
        "tanh": nn.RNN(3, 2),
        "relu-cell": nn.RNNCell(3, 4, nonlinearity="relu"),
        "tanh-cell": nn.RNNCell(3, 2),
    }
    for name, stack in stacks.items():
        yield f"runs:pickled-{name}", case(pickled(stack), stack)
        yield f"runs:legacy-{name}", case(pickled(stack, _use_new_zipfile_serialization=False), stack)
        yield f"runs:scripted-{name}", case(archived(torch.jit.script(stack)), stack)
        yield f"runs:traced-{name}", case(archived(torch.jit.trace(stack, X[0] if "cell" in name else X)), stack)
    stack = stacks["lstm-batch-first"]
    yield "runs:contained", case(pickled({"model": nn.Sequential(stack), "criterion": nn.MSELoss()}), stack)
    yield "batch-first:state-dict", case(pickled(stack.state_dict()), stack)

    doubled, last, hooked = Doubled(3, 2, batch_first=True), Last(), nn.GRU(3, 2)
    hooked.register_forward_hook(print)
    yield "prefix=:subclass", case(pickled(doubled), doubled)
    yield "prefix=:traced-subclass", case(archived(torch.jit.trace(doubled, X)), doubled)
    yield "prefix=:hooked", case(pickled(hooked), hooked)
    doubling, cell = nn.GRU(3, 2), nn.RNNCell(3, 3)
    doubling.register_forward_pre_hook(lambda _, inputs: (2 * inputs[0],))
    yield "prefix=:traced-hook", case(archived(torch.jit.trace(doubling, X)), doubling)
    yield "prefix=0:called-twice", case(pickled(nn.Sequential(cell, cell)), cell)
    yield "prefix=rnn:wrapper", case(pickled(last), last.rnn)
    yield "prefix=rnn:scripted-wrapper", case(archived(torch.jit.script(last)), last.rnn)
    for wrapper, fate in {Output(): "runs", Unpacked(): "runs", Hidden(): "prefix=rnn", Scaled(): "prefix=rnn"}.items():
        name = type(wrapper).__name__.lower()
        yield f"{fate}:scripted-{name}", case(archived(torch.jit.script(wrapper)), wrapper.rnn)
        yield f"{fate}:traced-{name}", case(archived(torch.jit.trace(wrapper, X)), wrapper.rnn)
    yield "prefix=0:weightless-head", case(pickled(nn.Sequential(stack, nn.Tanh())), stack)


def state_dicts():
    stack = nn.GRU(3, 2)
    own, optimiser = {f"rnn.{name}": x for name, x in stack.state_dict().items()}, torch.optim.Adam(stack.parameters())
    stack(X)[0].sum().backward()
    optimiser.step()
    training = {
        "model": own | {"steps_seen": torch.tensor(7)},
        "optimizer": optimiser.state_dict(),
        "wer": torch.tensor(0.2),
        "train_losses": torch.ones(3),
        "best_val": torch.ones(1),
        "torch_state": torch.ones(8, dtype=torch.uint8),
        "generator": {"rng_state": torch.ones(8, dtype=torch.uint8)},
    }
    yield "runs:training", case(pickled(training), stack)
    quantised = torch.quantize_per_tensor(torch.ones(2, 2), 0.1, 0, torch.qint8)
    for name, extra in {"head": torch.ones(2, 2), "scalar": torch.tensor(2.0), "quantised": quantised}.items():
        yield f"prefix=rnn:{name}", case(pickled(own | {"score.weight" if name == "head" else "gain": extra}), stack)
    for name, extra in {"opt_head.bias": torch.ones(2), "w_score": torch.ones(2), "scale": torch.tensor(9)}.items():
        yield f"prefix=rnn:{name}", case(pickled(own | {name: extra}), stack)
    yield "prefix=rnn:numpy", case(pickled(own | {"head": torch.ones(2).numpy()}), stack)
    apart = {"rnn": stack.state_dict(), "head": nn.Linear(2, 1).state_dict()}
    yield "prefix=rnn:head-apart", case(pickled(apart), stack)
    yield "runs:negated", case(pickled({name: (-x)._neg_view() for name, x in own.items()}), stack)


def parametrised():
    def pruned(stack, name):
        prune.l1_unstructured(stack, name, 0.5)

    def pruned_direction(stack, name):
        nn.utils.weight_norm(stack, name)
        pruned(stack, f"{name}_v")
        # The direction must be computed before the weight is.
        stack._forward_pre_hooks.move_to_end(next(iter(stack._forward_pre_hooks)))

    hooks = {
        "weight-norm": nn.utils.weight_norm,
        "weight-norm-columns": lambda stack, name: nn.utils.weight_norm(stack, name, 1),
        "weight-norm-whole": lambda stack, name: nn.utils.weight_norm(stack, name, None),
        "spectral-norm": nn.utils.spectral_norm,
        "spectral-norm-columns": lambda stack, name: nn.utils.spectral_norm(stack, name, dim=1),
        "pruned": pruned,
        "pruned-direction": pruned_direction,
    }
    for dim in [0, 1]:
        square = nn.RNN(3, 3)
        nn.utils.spectral_norm(square, "weight_hh_l0", dim=dim)
        with torch.no_grad():
            square(X)
            run = [({"input": X.numpy()}, {"output": square.eval()(X)[0].numpy()})]
        yield f"runs:square-spectral-norm-{dim}", (pickled(square), run)
    classes = {"new-weight-norm": parametrizations.weight_norm, "new-spectral-norm": parametrizations.spectral_norm}
    for name, apply in (hooks | classes).items():
        # No tensor of the second layer keeps its name.
        stack = nn.GRU(3, 2, 2, bias=False)
        for weight in ["weight_hh_l0", "weight_ih_l1", "weight_hh_l1"]:
            apply(stack, weight)
        trained(stack)
        with torch.no_grad():
            y = stack(X)[0]
        run = [({"input": X.numpy()}, {"output": y.numpy()})]
        yield f"runs:{name}", (pickled(stack.state_dict()), run)
        if name in hooks:
            stack.weight_hh_l0 = torch.zeros(6, 2)
            yield f"runs:pickled-{name}", (pickled(stack), run)
        else:
            yield f"runs:traced-{name}", (archived(torch.jit.trace(stack, X)), run)

    orthogonal = parametrizations.orthogonal(nn.GRU(3, 2), "weight_hh_l0")
    custom = parametrize.register_parametrization(nn.GRU(3, 2), "weight_hh_l0", Negative())
    chained = parametrizations.weight_norm(nn.GRU(3, 2), "weight_hh_l0")
    parametrize.register_parametrization(chained, "weight_hh_l0", Negative())
    raw = {name.replace("weight_hh_l0", "weight_hh_l0_raw"): x for name, x in nn.GRU(3, 2).state_dict().items()}
    yield "refused:orthogonal", (pickled(orthogonal.state_dict()), [])
    yield "refused:custom", (pickled(custom.state_dict()), [])
    yield "refused:chained", (archived(torch.jit.trace(chained, X)), [])
    yield "refused:raw", (pickled(raw), [])


if __name__ == "__main__":
    torch.manual_seed(0)
    # The legacy form would store the path and the source of each module's class.
    torch.serialization.get_source_lines_and_file = lambda _: ([], 0, "module.py")
    save("modules", dict([*modules(), *state_dicts(), *parametrised()]))
