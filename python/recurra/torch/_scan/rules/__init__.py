"""PyTorch's operators, forward and backward, as formulas on [values](..values).

A rule has the operator's own arguments, and serves its form that writes in place too. Its result only needs the right
values: the caller reshapes or broadcasts it to the shape that PyTorch gave.
"""

from collections.abc import Callable
from typing import Any

from recurra.torch._scan.rules import layout, picks, pointwise, sums

RULES: dict[str, Callable[..., Any]] = layout.RULES | picks.RULES | pointwise.RULES | sums.RULES
# Those that only move values, and so are exact on integers.
MOVES = set(layout.RULES)
# Those whose integers are places along an axis.
PICKS = set(picks.RULES)
