"""Draws the speedups in a table of race.py's.

Usage: python bench/race/chart.py TITLE < table.md > docs/speedup.svg
"""

import math
import sys
from html import escape

WIDTH, LEFT, RIGHT, TOP, ROW = 720, 110, 150, 56, 20
FONT = 'font-family="sans-serif" font-size="12" fill="#222"'
WON, LOST = "#2a78b8", "#c8502c"


def read(lines: list[str]) -> list[tuple[str, str, float]]:
    """Each case's name, fastest peer and speedup."""
    header, _, *rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|")]
    peers = range(1, header.index("recurra"))
    return [
        (row[0], min((float(row[peer]), header[peer]) for peer in peers if row[peer] != "-")[1], float(row[-1]))
        for row in rows
        if row[-1] != "-"
    ]


def draw(title: str, cases: list[tuple[str, str, float]]) -> str:
    """Bars start at 1 on a logarithmic axis, so that a loss shows as plainly as a gain."""
    speedups = [speedup for _, _, speedup in cases]
    low, high = min(math.log2(min(speedups)), 0) - 0.1, max(math.log2(max(speedups)), 1)
    bottom = TOP + ROW * len(cases)

    def x(speedup: float) -> float:
        return round(LEFT + (math.log2(speedup) - low) / (high - low) * (WIDTH - LEFT - RIGHT), 1)

    def text(left: float, baseline: float, words: str, style: str = "") -> str:
        return f'<text x="{left:g}" y="{baseline:g}" {style}>{escape(words)}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 12}" width="{WIDTH}" {FONT}>',
        '<rect width="100%" height="100%" fill="white"/>',
        text(12, 22, title, 'font-size="14" font-weight="bold"'),
    ]
    for tick in (tick for tick in (0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16) if low <= math.log2(tick) <= high):
        parts.append(f'<path d="M{x(tick)} {TOP - 4}V{bottom}" stroke="{"#222" if tick == 1 else "#ddd"}"/>')
        parts.append(text(x(tick), TOP - 10, f"{tick}×", 'text-anchor="middle" fill="#666"'))
    for index, (name, peer, speedup) in enumerate(cases):
        top, (start, end) = TOP + ROW * index, sorted([x(1), x(speedup)])
        parts.append(
            f'<path d="M{start} {top + 10}H{end}" stroke-width="14" stroke="{WON if speedup >= 1 else LOST}"/>'
        )
        parts.append(text(LEFT - 8, top + 14, name, 'text-anchor="end"'))
        parts.append(text(end + 6, top + 14, f"{speedup:.2f}× {peer}"))
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(draw(sys.argv[1], read(sys.stdin.readlines())))
