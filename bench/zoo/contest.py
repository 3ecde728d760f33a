"""Checks each ONNX model of a folder, and races it against ONNX Runtime and OpenVINO.

All are called from Python, so `recurra` must be importable, from a release build. No call has the input of an earlier
one. A model MODEL has MODEL.inputs.npz beside it. Its outputs must be ONNX Runtime's to 1e-4 of their peak, or to the
share in MODEL.tolerance.txt. If ONNX Runtime itself misses that once the input changes in its last bit, the model is
reported as one that cannot be checked.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import recurra

Arrays = dict[str, NDArray[Any]]
Run = Callable[[Arrays], Any]

# The new lengths in a round, and the shortest axis that is taken for one.
LENGTHS = 12
LEAST_LENGTH = 16


def ours(model: Path, threads: int) -> Run:
    return recurra.load(model, threads=threads).run


def onnxruntime(model: Path, threads: int) -> Run:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session = ort.InferenceSession(model, options)
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def openvino(model: Path, threads: int) -> Run:
    import openvino as ov

    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": 1}
    request = ov.Core().compile_model(model, "CPU", config).create_infer_request()
    return lambda feeds: request.infer(feeds, share_outputs=True)


def nudged(feeds: Arrays) -> Arrays:
    """Each float changes in its last bit."""
    return {
        name: np.asarray(np.nextafter(own, 0 * own)) if own.dtype.kind == "f" else own for name, own in feeds.items()
    }


def fault(model: Path, found: Arrays, expected: Arrays) -> str | None:
    note = Path(f"{model}.tolerance.txt")
    tolerance = float(note.read_text()) if note.exists() else 1e-4
    for name, value in expected.items():
        if name not in found or found[name].shape != value.shape:
            return f"no output `{name}` of shape {value.shape}"
        error = np.abs(found[name] - value).max(initial=0) / max(np.abs(value).max(initial=0), 1e-6)
        if not error <= tolerance:
            return f"`{name}` is off by {error:.1e} of its peak"
    return None


def timed(run: Run, feeds: Arrays) -> float:
    start = time.perf_counter()
    run(feeds)
    return time.perf_counter() - start


def on_one_shape(run: Run, feeds: Arrays) -> float:
    """The median of 0.1 s of calls."""
    floats = [array.reshape(-1) for array in feeds.values() if array.dtype.kind == "f" and array.size > 1]
    times: list[float] = []
    while sum(times) < 0.1:
        for array in floats:
            array[0] += 1e-6 * max(1, abs(array[0]))
        times.append(timed(run, feeds))
    return median(times)


def shorter_inputs(model: Path, feeds: Arrays) -> list[Arrays]:
    """The inputs with fewer and fewer places along each long axis that the file leaves open, if it has any."""
    ports = {port.name: port.type.tensor_type.shape.dim for port in onnx.load(model).graph.input}
    axes = {
        name: [
            axis for axis, size in enumerate(array.shape) if size >= LEAST_LENGTH and ports[name][axis].dim_value < 1
        ]
        for name, array in feeds.items()
    }

    def cut(name: str, places: int) -> NDArray[Any]:
        kept = [slice(-places if axis in axes[name] else None) for axis in range(feeds[name].ndim)]
        return np.array(feeds[name][tuple(kept)], order="C")

    return [{name: cut(name, 1 + places) for name in feeds} for places in range(LENGTHS) if any(axes.values())]


def race(model: Path, feeds: Arrays, args: argparse.Namespace) -> dict[str, float]:
    """The best time of each contender that can run the model."""
    series = shorter_inputs(model, feeds) if args.new_lengths else [feeds]
    runs, best = dict[str, Run](), dict[str, float]()
    for _ in range(args.rounds if series else 0):
        for load in (ours, onnxruntime, openvino):
            try:
                # A model that is loaded again has met no length but the first.
                if args.new_lengths or load.__name__ not in runs:
                    runs[load.__name__] = load(model, args.threads)
                # The last contender's threads stop spinning meanwhile.
                time.sleep(0.2 * (args.threads > 1))
                run = runs[load.__name__]
                run(feeds)
                seconds = median(timed(run, own) for own in series) if args.new_lengths else on_one_shape(run, feeds)
            except Exception:  # noqa: BLE001, S112 - one that cannot run the file is not in its race
                continue
            best[load.__name__] = min(seconds, best.get(load.__name__, seconds))
    return best


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a part of the names to take")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5, help="0 checks the results only")
    parser.add_argument("--new-lengths", action="store_true", help="give each call a length that no other has had")
    args = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"

    faults, speedups = 0, []
    print("| Model | Recurra, ms | Fastest peer | Its ms | Speedup |\n|---|--:|---|--:|--:|")
    for inputs in sorted(args.folder.glob(f"*{args.only}*.onnx.inputs.npz")):
        model, feeds = Path(str(inputs).removesuffix(".inputs.npz")), dict(np.load(inputs))
        try:
            reference = onnxruntime(model, 1)
            text = fault(model, ours(model, args.threads)(feeds), reference(feeds))
            if text and (own_fault := fault(model, reference(nudged(feeds)), reference(feeds))):
                print(
                    f"{model.stem} cannot be checked: {text}, and for ONNX Runtime itself {own_fault}", file=sys.stderr
                )
                text = None
        except (ValueError, NotImplementedError) as error:
            text = str(error)
        if text:
            faults += 1
            print(f"{model.stem}: {text}", file=sys.stderr)
        times = race(model, feeds, args)
        if (own := times.pop("ours", None)) and times:
            peer = min(times, key=times.__getitem__)
            speedups.append(times[peer] / own)
            print(
                f"| {model.stem} | {1e3 * own:.3f} | {peer} | {1e3 * times[peer]:.3f} | {speedups[-1]:.2f} |",
                flush=True,
            )
    if speedups:
        print(f"| Geometric mean | | | | {geometric_mean(speedups):.2f} |")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
