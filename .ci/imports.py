"""Checks that imports point one way between a crate's top modules, and that no files import each other in a circle."""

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
}

Module = tuple[str, ...]


def imports(module: Module, source: str, modules: set[Module]) -> Iterator[Module]:
    """The files that `source` names. Its comments may link to any, and its tests may use any."""
    code = re.sub(r"//.*", "", source.partition("\nmod tests {")[0])
    for root, rest in re.findall(r"\b(crate|super)((?:::\w+)+)", code):
        path = (*(module[:-1] if root == "super" else ()), *rest.split("::")[1:])
        while path and path not in modules:
            path = path[:-1]
        if path and path != module:
            yield path


def faults(crate: str, order: list[str]) -> Iterator[str]:
    folder = CRATES / crate / "src"
    files = {
        tuple(part for part in file.relative_to(folder).with_suffix("").parts if part != "mod"): file
        for file in folder.rglob("*.rs")
        if file.name != "lib.rs"
    }
    graph = {module: set(imports(module, file.read_text(), set(files))) for module, file in files.items()}
    for module, used in graph.items():
        if later := {other[0] for other in used} - set(order[: order.index(module[0]) + 1]):
            yield f"{crate}: `{'::'.join(module)}` may not use {sorted(later)}"
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        yield f"{crate}: these import each other: {['::'.join(module) for module in error.args[1]]}"


if __name__ == "__main__":
    sys.exit("\n".join(fault for crate, order in ORDERS.items() for fault in faults(crate, order.split())) or None)
