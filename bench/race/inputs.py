"""Writes a model's inputs to an .npz file.

Usage: python inputs.py FILE INPUT...

An input is NAME:SHAPE for noise, NAME:SHAPE:text for printable bytes, or NAME=VALUE for one integer.
"""

import sys
from typing import Any

import numpy as np


def main() -> None:
    rng = np.random.default_rng(0)
    arrays: dict[str, Any] = {}
    for word in sys.argv[2:]:
        if "=" in word:
            name, value = word.split("=")
            arrays[name] = np.array(int(value))
            continue
        name, sizes, *text = word.split(":")
        shape = [int(size) for size in sizes.split("x")]
        arrays[name] = rng.integers(32, 127, shape, np.uint8) if text else rng.uniform(-0.3, 0.3, shape).astype("f4")
    np.savez(sys.argv[1], **arrays)


if __name__ == "__main__":
    main()
