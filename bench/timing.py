"""Timing Python calls as `recurra bench` times its own."""

import statistics
import time
from collections.abc import Callable, Sequence


def median_us(call: Callable[[], object], seconds: float) -> float:
    """The median time of a call over batches of at least 2 ms, after one that warms up."""
    call()
    times: list[float] = []
    calls, end = 1, time.perf_counter() + seconds
    while time.perf_counter() < end or len(times) < 3:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        elapsed = time.perf_counter() - start
        if elapsed < 0.002:
            calls *= 2
        else:
            times.append(elapsed / calls * 1e6)
    return statistics.median(times)


def race(calls: Sequence[Callable[[], object]], rounds: int, seconds: float) -> list[float]:
    """Each call's best median. They take turns, so that a drift in the machine's speed reaches all."""
    times = [[median_us(call, seconds) for call in calls] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]
