"""Models the inner loops of the NEON tiles with llvm-mca, for the table in docs/performance.md.

Usage: python bench/arm_model.py [--all]

It needs Rust's aarch64-unknown-linux-gnu target and Debian's llvm-19. It prints the largest tile of each way to multiply,
or with --all every tile. It fails if the loop of any tile touches the stack.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

LLVM = "19"
# The pipes that multiply 128 bits. The Neoverse N1 has the Cortex-A76's pipeline, of which LLVM has no model of its own.
PIPES = {"neoverse-n1": 2, "neoverse-n2": 2, "neoverse-v1": 4, "neoverse-v2": 4}
ITERATIONS = 300


@dataclass(frozen=True, order=True)
class Tile:
    dot: str
    rows: int
    vectors: int
    loop: tuple[str, ...]

    def spills(self) -> int:
        return sum("[sp" in line or "[x29" in line for line in self.loop)


def output(command: str, given: str = "") -> str:
    return subprocess.run(command.split(), input=given, stdout=subprocess.PIPE, text=True, check=True).stdout


def assembly() -> str:
    with tempfile.TemporaryDirectory() as folder:
        build = "cargo rustc --quiet --release --package recurra-kernels --target aarch64-unknown-linux-gnu"
        output(f"{build} -- --emit asm={folder}/kernels.s --codegen symbol-mangling-version=v0")
        return output(f"llvm-cxxfilt-{LLVM}", Path(folder, "kernels.s").read_text())


def products(loop: tuple[str, ...]) -> int:
    return sum(line.split()[0] in ("fmla", "sdot", "bfdot", "smull") for line in loop)


def inner_loops(function: str) -> Iterator[tuple[str, ...]]:
    """The basic blocks that end in a branch to their own start."""
    for label, block in re.findall(r"^(\.LBB\w+):\n((?:\t.*\n|\n)+)", function, re.MULTILINE):
        lines = [line for line in map(str.strip, block.splitlines()) if line and not line.startswith((".", "//", "/*"))]
        yield from (tuple(lines[: end + 1]) for end, line in enumerate(lines) if line.endswith(label))


def tiles(text: str) -> Iterator[Tile]:
    name = r"^<.*(tile|outer)::Tile<(?=[^,]*neon)(?:\w+::)*(\w+)[^,]*, (\d+), (?:(\d+), )?(\d+)>.*:\n"
    for module, dot, rows, panels, width, body in re.findall(name + r"((?s:.*?))^\.Lfunc_end", text, re.MULTILINE):
        # A function without loops only jumps to another.
        if loops := list(inner_loops(body)):
            product = dot if module == "tile" else f"{dot} gradient"
            yield Tile(product, int(rows), int(panels or 1) * int(width), max(loops, key=products))


def share_of_peak(tile: Tile, core: str) -> str:
    if core == "neoverse-n1" and "Bfdot" in tile.dot:
        return ""
    source = "\n".join((tile.loop[-1].split()[-1] + ":", *tile.loop))
    report = output(f"llvm-mca-{LLVM} -mtriple=aarch64 -mcpu={core} -iterations={ITERATIONS}", source)
    cycles = int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS
    return f"{products(tile.loop) / PIPES[core] / cycles:.0%}"


def main() -> None:
    found = sorted(tiles(assembly()))
    largest = {
        tile.dot: tile
        for tile in sorted(found, key=lambda tile: (tile.rows * tile.vectors, tile.vectors < 5, tile.vectors))
    }
    print("| Product | Tile | Multiplies | Instructions | Spills |", " | ".join(PIPES), "|")
    for tile in found if "--all" in sys.argv else largest.values():
        cells = [tile.dot, f"{tile.rows}x{tile.vectors}", products(tile.loop), len(tile.loop), tile.spills()]
        print("|", " | ".join(map(str, cells + [share_of_peak(tile, core) for core in PIPES])), "|")
    if spilling := [f"{tile.dot} {tile.rows}x{tile.vectors}" for tile in found if tile.spills()]:
        sys.exit(f"these tiles spill: {', '.join(spilling)}")


if __name__ == "__main__":
    main()
