"""Times the GPU back end beside cuDNN, through PyTorch, on the inference shapes of shapes.tsv.

Usage: python bench/cudnn.py PROGRAM

PROGRAM is a built `recurra`. Both sides are in f32 with TF32 off, read an input and an initial state that are on the
device, and are waited for after each call. It prints a Markdown table.
"""

import argparse
import json
import subprocess
import sys

import shapes
import torch
from timing import median_us


def theirs(shape: shapes.Shape, device: torch.device, seconds: float) -> float:
    """Microseconds a call."""
    make = getattr(torch.nn, str(shape.torch_class))
    layer = make(shape.input, shape.hidden, shape.layers, bidirectional=shape.dirs == 2, device=device).eval()
    x = torch.randn(shape.steps, shape.batch, shape.input, device=device)
    h = torch.randn(shape.layers * shape.dirs, shape.batch, shape.hidden, device=device)
    state = (h, h.clone()) if shape.cell == "lstm" else h

    def call() -> None:
        layer(x, state)
        if device.type == "cuda":
            torch.cuda.synchronize()

    with torch.inference_mode():
        return median_us(call, seconds)


def ours(shape: shapes.Shape, program: str, seconds: float) -> tuple[float, str]:
    """Microseconds a call, and the adapter and kernel."""
    sizes = {"input-size": shape.input, "hidden-size": shape.hidden, "layers": shape.layers}
    options = {"cell": shape.cell, **sizes, "batch": shape.batch, "steps": shape.steps, "seconds": seconds}
    command = [program, "bench", "--device=gpu", "--json", *(f"--{key}={value}" for key, value in options.items())]
    command += ["--bidirectional"] * (shape.dirs == 2)
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return result["median_us"], result["kernel"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="cases or groups")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3)
    parser.add_argument("--without-cuda", action="store_true", help="try the script, with PyTorch on the CPU")
    args = parser.parse_args()
    if not args.without_cuda and not (torch.cuda.is_available() and torch.backends.cudnn.enabled):
        sys.exit("this PyTorch has no CUDA device")
    device, peer = (torch.device("cpu"), "PyTorch's CPU") if args.without_cuda else (torch.device("cuda"), "cuDNN")
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False

    print(f"| Case | {peer}, us | Recurra, us | Speedup | Target | Kernel |\n|---|--:|--:|--:|--:|---|")
    for shape in shapes.read(args.only):
        if shape.group == "train":
            continue
        rounds = range(args.rounds)
        if shape.torch_class is None:
            time, kernel = min(ours(shape, args.program, args.seconds) for _ in rounds)
            print(f"| {shape.name} | no such cell | {time:.1f} | | | {kernel} |", flush=True)
            continue
        pairs = [(theirs(shape, device, args.seconds), ours(shape, args.program, args.seconds)) for _ in rounds]
        peer_time, (time, kernel) = min(pair[0] for pair in pairs), min(pair[1] for pair in pairs)
        figures = f"{peer_time:.1f} | {time:.1f} | {peer_time / time:.2f} | {1.0 if shape.hidden <= 128 else 0.5}"
        print(f"| {shape.name} | {figures} | {kernel} |", flush=True)


if __name__ == "__main__":
    main()
