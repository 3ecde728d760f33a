"""Times the Python package beside torch.nn and ONNX Runtime, in one process.

python bench/bindings.py train ragged steps --threads 1 2
python bench/bindings.py silero --model silero_vad.onnx
"""

import argparse
import copy
import itertools
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
import shapes
import timing
import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

import recurra
import recurra.torch

OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}


def training_step(
    layer: torch.nn.Module, input: torch.Tensor | PackedSequence, optimiser_name: str
) -> Callable[[], None]:
    """Forward, a loss, backward to the input and the weights, and an update, after which the weights are repacked."""
    optimiser = OPTIMISERS[optimiser_name](layer.parameters(), lr=1e-3)
    is_packed = isinstance(input, PackedSequence)
    leaf: Any = input.data if is_packed else input
    target = torch.randn_like(layer(input)[0].data)

    def step() -> None:
        optimiser.zero_grad()
        leaf.grad = None
        output = layer(input)[0]
        torch.autograd.backward(torch.nn.functional.mse_loss(output.data if is_packed else output, target))
        optimiser.step()

    leaf.requires_grad_()
    return step


def race_training(arguments: argparse.Namespace, ragged: bool, threads: int) -> None:
    torch.set_num_threads(threads)
    print(f"\n{'ragged' if ragged else 'train':<10} torch.nn, ms  Recurra, ms  speedup   ({threads} threads)")
    speedups = []
    for shape in shapes.read(arguments.only):
        if shape.torch_class is None:
            continue
        torch.manual_seed(0)
        theirs = getattr(torch.nn, shape.torch_class)(
            shape.input, shape.hidden, shape.layers, bidirectional=shape.dirs > 1
        )
        ours, dense = (
            recurra.torch.accelerate(copy.deepcopy(theirs)),
            torch.randn(shape.steps, shape.batch, shape.input),
        )
        lengths = torch.randint(1, shape.steps + 1, (shape.batch,))
        input = pack_padded_sequence(dense, lengths, enforce_sorted=False) if ragged else dense
        steps = [training_step(layer, input, arguments.optimiser) for layer in (theirs, ours)]
        peer, own = timing.race(steps, arguments.rounds, arguments.seconds)
        speedups.append(peer / own)
        print(f"{shape.name:<10} {peer / 1e3:>12.1f} {own / 1e3:>12.1f} {peer / own:>8.2f}", flush=True)
    print(f"{'geometric mean':<36} {statistics.geometric_mean(speedups):>8.2f}")


def unrolled(module: torch.nn.Module, xs: torch.Tensor, trains: bool) -> Callable[[], None]:
    """A call for each step of `xs`, as a policy or a decoder makes them. Training goes back through all."""
    steps, is_layer = list(xs), isinstance(module, torch.nn.RNNBase)
    steps = [x[None] for x in steps] if is_layer else steps

    def call() -> None:
        state = None
        with torch.set_grad_enabled(trains):
            for x in steps:
                state = module(x, state)[1] if is_layer else module(x, state)
        if trains:
            h: Any = state[0] if isinstance(state, tuple) else state
            torch.autograd.grad(h.sum(), list(module.parameters()))

    return call


def race_steps(arguments: argparse.Namespace, threads: int) -> None:
    torch.set_num_threads(threads)
    print(f"\nSpeedups over torch.nn's cell ({threads} threads)\n{'':<18} {'inference':>20} {'training':>20}")
    print(f"{'units, rows':<18}" + f" {'us':>8}  cell layer" * 2)
    for kind, units, rows in itertools.product(["LSTM", "GRU", "RNN"], [8, 64, 256, 1024], [1, 16, 64]):
        makers = [
            getattr(*own) for own in [(torch.nn, f"{kind}Cell"), (recurra.torch, f"{kind}Cell"), (recurra.torch, kind)]
        ]
        modules, xs, line = [make(units, units) for make in makers], torch.randn(8, rows, units), ""
        for trains in False, True:
            calls = [unrolled(module, xs, trains) for module in modules]
            peer, cell, layer = timing.race(calls, arguments.rounds, arguments.seconds / 10)
            line += f" {peer / len(xs):>8.1f} {peer / cell:>5.2f} {peer / layer:>5.2f}"
        print(f"{f'{kind} {units}, {rows}':<18}{line}", flush=True)


def frames(run: Callable[[dict[str, Any]], Any]) -> Callable[[], None]:
    """One frame a call, through a function from Silero's inputs to its next state."""
    audio = np.random.default_rng(0).uniform(-0.1, 0.1, (1, 576)).astype(np.float32)
    state, rate = np.zeros((2, 1, 128), np.float32), np.array(16000)

    def frame() -> None:
        nonlocal state
        state = run({"input": audio, "state": state, "sr": rate})

    return frame


def hollow_silero() -> bytes:
    """A graph with Silero's inputs and outputs that computes nothing, so that a call is all overhead."""
    from onnx import TensorProto, helper

    def ports(*all: tuple[str, list[int]]) -> list[Any]:
        kinds = {"sr": TensorProto.INT64}
        return [helper.make_tensor_value_info(name, kinds.get(name, TensorProto.FLOAT), shape) for name, shape in all]

    nodes = [
        helper.make_node("Constant", [], ["output"], value=helper.make_tensor("", TensorProto.FLOAT, [1, 1], [0.5])),
        helper.make_node("Identity", ["state"], ["stateN"]),
    ]
    inputs = ports(("input", [1, 576]), ("state", [2, 1, 128]), ("sr", []))
    graph = helper.make_graph(nodes, "hollow", inputs, ports(("output", [1, 1]), ("stateN", [2, 1, 128])))
    return bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString())


def race_silero(arguments: argparse.Namespace) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(arguments.model, options, ["CPUExecutionProvider"])
    model, hollow = recurra.load(arguments.model), recurra.load(hollow_silero())
    calls = {
        "ONNX Runtime": frames(lambda inputs: session.run(None, inputs)[1]),
        "Recurra": frames(lambda inputs: model.run(inputs)["stateN"]),
        "Recurra, hollow graph": frames(lambda inputs: hollow.run(inputs)["stateN"]),
        "the loop alone": frames(lambda inputs: inputs["state"]),
    }
    peer, own, overhead, loop = times = timing.race(list(calls.values()), arguments.rounds, arguments.seconds)
    print()
    for name, time in zip(calls, times, strict=True):
        print(f"{name:<22} {time:>7.2f} us")
    print(f"speedup {peer / own:.2f}, with {overhead - loop:.2f} us of overhead a call")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("races", nargs="+", choices=["train", "ragged", "steps", "silero"])
    parser.add_argument("--only", nargs="+", default=["train"], help="cases or groups of shapes.tsv")
    parser.add_argument("--threads", nargs="+", type=int, default=[1])
    parser.add_argument("--optimiser", choices=OPTIMISERS, default="sgd")
    parser.add_argument("--model", help="Silero VAD's ONNX file")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each contender in each round")
    arguments = parser.parse_args()
    if "silero" in arguments.races and not arguments.model:
        parser.error("silero needs --model")
    for race in arguments.races:
        if race == "silero":
            race_silero(arguments)
        elif race == "steps":
            for threads in arguments.threads:
                race_steps(arguments, threads)
        else:
            for threads in arguments.threads:
                race_training(arguments, race == "ragged", threads)


if __name__ == "__main__":
    main()
