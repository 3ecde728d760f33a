"""Checks that imports point one way between a crate's top modules, and in some crates between all its files."""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

CRATES = Path(__file__).resolve().parent.parent / "crates"

# Each module may use those before it.
ORDERS = {
    "kernels": "arithmetic memory simd threads gemm pack ops gates layer forward backward conformance",
    "recurra": "error spec weights batch workspace schedule driver run train paddle backend",
    "model": "text error array limits options encoding file framing layer_info port sequence inputs recurrent graph network"
    " formats model calibration stream session tuning",
    "gpu": "error device array equations geometry kernel layer options workspace context driver forward tuning"
    " race offload lstm_stages translation",
}
# A graph's operators call back into their planner, so the files of `model` are not held to this.
WITHOUT_CIRCLES = {"kernels", "recurra", "gpu"}

ItemPath = tuple[str, ...]


def paths(module: ItemPath, code: str) -> Iterator[ItemPath]:
    """The paths within the crate that `code` names, from the crate's root."""
    for root, middle, braced in re.findall(r"\b(crate|super|self)((?:::\w+)*)(?:::\{([^}]*)\})?", code):
        start = {"crate": (), "super": module[:-1], "self": module}[root]
        for last in braced.split(",") if middle or braced else []:
            yield (*start, *re.findall(r"\w+", f"{middle} {last}"))


def faults(crate: str, order: list[str]) -> Iterator[str]:
    folder = CRATES / crate / "src"
    # Comments may link to any file, and tests may use any.
    files = {
        tuple(part for part in file.relative_to(folder).with_suffix("").parts if part != "mod"): re.sub(
            r"//.*", "", file.read_text().partition("\nmod tests {")[0]
        )
        for file in folder.rglob("*.rs")
    }
    exports = {path[-1]: path for path in paths((), files.pop(("lib",)).replace("pub use ", "crate::"))}

    def file_of(path: ItemPath) -> ItemPath:
        path = exports.get(path[0], path) if path and path[:1] not in files else path
        return max((path[:length] for length in range(len(path) + 1) if path[:length] in files), key=len, default=())

    graph = {module: set(map(file_of, paths(module, code))) - {module, ()} for module, code in files.items()}
    for module, used in graph.items():
        if later := {other[0] for other in used} - set(order[: order.index(module[0]) + 1]):
            yield f"{crate}: `{'::'.join(module)}` may not use {sorted(later)}"
    try:
        TopologicalSorter(graph if crate in WITHOUT_CIRCLES else {}).prepare()
    except CycleError as error:
        yield f"{crate}: these import each other: {['::'.join(module) for module in error.args[1]]}"


if __name__ == "__main__":
    sys.exit("\n".join(fault for crate, order in ORDERS.items() for fault in faults(crate, order.split())) or None)
