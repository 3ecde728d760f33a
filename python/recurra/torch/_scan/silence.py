"""The part of a step's way back that no gradient reaches, as the loss does not use some of its results.

Autograd would not run it. Running it on zeros is not the same, as zero times an infinite slope is NaN.
"""

from collections.abc import Collection

from recurra.torch._scan.recorder import Ref, refs_in
from recurra.torch._scan.trace import Trace


def silent_values(trace: Trace, unused: Collection[int]) -> frozenset[Ref]:
    """The gradients that are absent in every step, if the results at the `unused` places get none from the loss."""
    first_state, places = len(trace.ys), set(unused)
    while True:
        silent = _follow(trace, places)
        # A state also gets a gradient from the step after.
        of_states = enumerate(trace.found[len(trace.xs) :][: len(trace.states)], first_state)
        reached = {place for place, ref in of_states if ref is not None and ref not in silent}
        if places.isdisjoint(reached):
            return frozenset(silent)
        places -= reached


def _follow(trace: Trace, places: set[int]) -> set[Ref]:
    silent = {ref for place, ref in enumerate(trace.given) if ref is not None and place in places}
    live = {ref for ref in trace.given if ref is not None} - silent
    for index, call in enumerate(trace.calls):
        operands = refs_in((call.arguments, call.keywords))
        if not live.isdisjoint(operands) or not silent.isdisjoint(operands):
            (silent if live.isdisjoint(operands) else live).update(Ref(index, at) for at in range(len(call.results)))
    return silent
