"""Checks `recurra.torch.scan` against a Python loop, and races its training step on one core.

The peers are that loop, the loop over a scripted cell and, for the cells of twins.py, JAX's compiled scan.
A step is forward, a loss and the gradients of the parameters and the input. Times are milliseconds.
"""

import argparse
import importlib
import os
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
warnings.simplefilter("ignore")

import torch
import twins
from cells import unroll

from recurra.torch import scan

SHAPES = [(100, 1, 64), (128, 16, 64), (64, 16, 256)]  # steps, rows, units


def results(scan: Any, cell: Any, xs: Any) -> list[Any]:
    ys, state = scan(cell, xs, cell.init(xs.shape[1]))
    outputs = [ys, *(state if isinstance(state, tuple) else [state])]
    loss = torch.stack([output.sin().sum() for output in outputs]).sum()
    return [*outputs, *torch.autograd.grad(loss, [xs, *cell.parameters()])]


def agrees(kind: Any) -> bool:
    torch.manual_seed(0)
    cell = kind(13, 36).eval()
    for steps, rows in [(9, 5), (23, 1), (1, 7)]:
        xs = torch.randn(steps, rows, 13, requires_grad=True)
        for got, want in zip(results(scan, cell, xs), results(unroll, cell, xs), strict=True):
            if got.shape != want.shape or not (got - want).abs().max() <= 1e-4 * max(1, want.abs().max()):
                return False
        for parameter in cell.parameters():
            parameter.data.mul_(0.9)  # the next call must see this
    return True


def training_step(scan: Any, step: Any, cell: Any, xs: Any) -> Callable[[], Any]:
    def call() -> Any:
        loss = scan(step, xs, cell.init(xs.shape[1]))[0].square().sum()
        torch.autograd.grad(loss, [xs, *cell.parameters()])
        return loss.detach()

    return call


def milliseconds(call: Callable[[], Any]) -> float:
    times: list[float] = []
    while sum(times) < 0.1 or len(times) < 3:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * median(times)


def race(kind: Any, shape: tuple[int, int, int], rounds: int) -> float:
    torch.manual_seed(0)
    cell, xs = kind(shape[2], shape[2]).eval(), torch.randn(*shape, requires_grad=True)
    calls = {"loop": training_step(unroll, cell, cell, xs)}
    try:
        calls["script"] = training_step(unroll, torch.jit.script(cell), cell, xs)
    except RuntimeError:  # TorchScript has no custom gradients
        pass
    if kind.__name__ in twins.STEPS:
        calls["jax"] = twins.training_step(cell, xs)
        assert abs(float(calls["jax"]()) / float(calls["loop"]()) - 1) < 1e-3, "the twin computes something else"
    calls["recurra"] = training_step(scan, cell, cell, xs)
    for call in 3 * list(calls.values()):  # TorchScript optimises on its first calls
        call()
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for who, call in calls.items():
            best[who] = min(best[who], milliseconds(call))
    text = ", ".join(f"{who} {ms:.2f}" for who, ms in best.items())
    ours = best.pop("recurra")
    ratio = min(best.values()) / ours
    print(f"{kind.__name__:12}{shape!s:16}{text}: {ratio:.2f}", flush=True)
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cells", type=Path, default=Path(__file__).with_name("cells.py"), help="a file that lists CELLS"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--min-geomean", type=float, default=0.0, help="over the cells that JAX also runs")
    parser.add_argument("--min-each", type=float, default=0.0)
    parser.add_argument("--min-geomean-others", type=float, default=0.0, help="over the other cells")
    args = parser.parse_args()
    torch.set_num_threads(1)
    sys.path.append(str(args.cells.parent))
    kinds = importlib.import_module(args.cells.stem).CELLS
    if wrong := [kind.__name__ for kind in kinds if not agrees(kind)]:
        print("differs from the loop:", *wrong)
        return 1
    ratios = {(kind.__name__, shape): race(kind, shape, args.rounds) for kind in kinds for shape in SHAPES}
    worst = min(ratios, key=ratios.__getitem__)
    summary, short = f"worst {worst} {ratios[worst]:.2f}", ratios[worst] < args.min_each
    for name, twinned, least in [("with JAX", True, args.min_geomean), ("others", False, args.min_geomean_others)]:
        if group := [ratio for (cell, _), ratio in ratios.items() if (cell in twins.STEPS) == twinned]:
            summary += f"; {name}: geomean {geometric_mean(group):.2f}"
            short |= geometric_mean(group) < least
    print(summary)
    return int(short)


if __name__ == "__main__":
    sys.exit(main())
