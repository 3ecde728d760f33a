"""A trace, compiled: its operators become the graph, and its tensors the ports of the engine's two passes."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch

from recurra._native import Scan
from recurra.torch._scan.errors import ScanError
from recurra.torch._scan.noise import RANDOM, Draw
from recurra.torch._scan.recorder import Call, Ref, refs_in
from recurra.torch._scan.rules import MOVES, PICKS, RULES
from recurra.torch._scan.silence import silent_values
from recurra.torch._scan.totals import Totals
from recurra.torch._scan.trace import Trace
from recurra.torch._scan.values import Graph, Shape, Source, Value

# Keywords that say no more than the type of the result does.
NEUTRAL = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_PRODUCTS = {"mm", "addmm"}
_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne", "bitwise_and", "bitwise_or", "bitwise_not", "bernoulli"}


class Program:
    """The engine takes flags and integers as floats."""

    def __init__(self, trace: Trace, silent: frozenset[Ref] = frozenset()) -> None:
        self._trace, self._variants = trace, dict[tuple[bool, ...], Program]()
        # The variant that the last way back took. A way forward fills its tape.
        self.expected = self
        lowering = _Lowering(trace, silent)
        graph, value, count = lowering.graph, lowering.value, len(trace.xs) + len(trace.states)
        self.noise, self.used = lowering.noise, lowering.used
        self.results = [(tuple(shape), dtype) for shape, dtype in map(lowering.kind, trace.ys + trace.nexts)]
        # Among a call's operands, where the sequence ends, and then the noise and the states.
        self.ends = len(trace.xs), len(trace.xs) + len(self.noise), count + len(self.noise)
        self.y_count = len(trace.ys)
        if any(dtype not in (torch.float32, torch.bool) for _, dtype in self.results):
            raise ScanError("a state or a result that is neither float32 nor bool")
        self.is_differentiable = [ref is not None for ref in trace.given]
        self.trains = any(self.is_differentiable)
        given, found = ([None if ref in silent else ref for ref in refs] for refs in (trace.given, trace.found))
        self.takes_gradient = [ref is not None for ref in given[: len(trace.ys)]]

        def ids(refs: Iterable[Ref | None]) -> list[int]:
            return [value(ref).id for ref in refs if ref is not None]

        carried = list(zip(ids(trace.states), ids(trace.nexts)))
        forward: Any = ids(trace.xs) + [own.id for own in lowering.noise_inputs], carried, ids(trace.ys), []

        # Every float state has a gradient that is carried, though the step may ignore it or give zeros for it.
        of_xs, of_states = found[: len(trace.xs)], found[len(trace.xs) : count]
        self.wanted = [index for index, ref in enumerate(of_xs) if ref is not None]
        floats = [index for index, ref in enumerate(trace.states) if lowering.kind(ref)[1].is_floating_point]
        self.carried = [index for index in floats if self.trains and trace.given[len(trace.ys) + index] not in silent]
        carried = []
        for index in self.carried:
            shape, after, before = value(trace.states[index]).shape, given[len(trace.ys) + index], of_states[index]
            state = graph.input(shape, Source.GRADIENT) if after is None else value(after)
            carried.append((state.id, (graph.lift(0).expand(shape) if before is None else value(before)).id))
        totals, of_fixed = Totals(), [found[count + index] for index in self.used]
        self.recipes = [None if ref is None else totals.of(value(ref)) for ref in of_fixed]
        self.total_shapes = totals.shapes
        backward = ids(given[: len(trace.ys)]), carried, ids(of_xs), totals.terms
        try:
            self.native = Scan(graph.native, forward, backward, trace.is_reversed)
        except ValueError as error:
            raise ScanError(f"a step that the engine refuses: {error}") from error

    def for_gradients(self, is_absent: tuple[bool, ...]) -> "Program":
        """The variant for a way back on which some results get no gradient. It takes the same operands."""
        if is_absent not in self._variants:
            silent = silent_values(self._trace, [place for place, own in enumerate(is_absent) if own])
            self._variants[is_absent] = Program(self._trace, silent) if silent else self
        self.expected = self._variants[is_absent]
        return self.expected


@functools.lru_cache(maxsize=64)
def program_of(trace: Trace) -> Program:
    return Program(trace)


class _Lowering:
    """The values of the calls that the results need."""

    def __init__(self, trace: Trace, silent: frozenset[Ref]) -> None:
        self.graph, self._calls = Graph(), trace.calls
        self._values: dict[Ref, Value | None] = {}
        needed, fixed = {ref for ref in trace.ys + trace.nexts + trace.found if ref is not None}, set(trace.fixed)
        calls = []
        for index, call in reversed(list(enumerate(trace.calls))):
            results = {Ref(index, result) for result in range(len(call.results))}
            if call.operator is not None and (results & needed - fixed or _is_random(call)):
                needed.update(refs_in((call.arguments, call.keywords)))
                calls.append(index)

        of_fixed = trace.found[len(trace.xs) + len(trace.states) :]
        # The places of the fixed tensors that it takes.
        self.used = [index for index, ref in enumerate(trace.fixed) if ref in needed or of_fixed[index] is not None]
        inputs = [(Source.NONE, [trace.fixed[index] for index in self.used]), (Source.INPUT, list(trace.xs))]
        inputs += (Source.STATE, list(trace.states)), (Source.GRADIENT, [ref for ref in trace.given if ref is not None])
        for source, refs in inputs:
            self._values |= {ref: self.graph.input(self.kind(ref)[0], source) for ref in refs if ref not in silent}
        tensors = (ref for ref in silent if trace.calls[ref.call].results[ref.result] is not None)
        self._values |= {ref: self.graph.lift(0).expand(self.kind(ref)[0]) for ref in sorted(tensors)}
        calls = [index for index in calls if Ref(index, 0) not in silent]
        self.noise: list[tuple[Draw, Shape]] = []
        self.noise_inputs: list[Value] = []
        first_gradient = min((ref.call for ref in trace.given if ref is not None), default=len(trace.calls))
        self._weights = _shared_products(trace, [index for index in reversed(calls) if index < first_gradient])
        # What is fixed comes first, so that a product finds the weights of its siblings.
        for index in sorted(calls, key=lambda index: (trace.calls[index].changes, index)):
            if index > first_gradient and _is_random(trace.calls[index]):
                raise ScanError("random numbers on the way back")
            self._lower(index)

    def value(self, ref: Ref) -> Value:
        value = self._values.get(ref)
        if value is None:
            raise ScanError(f"a result of `{self._calls[ref.call].operator}` that has no rule")
        return value

    def kind(self, ref: Ref) -> tuple[torch.Size, torch.dtype]:
        kind = self._calls[ref.call].results[ref.result]
        assert kind is not None
        return kind

    def _decode(self, argument: Any) -> Any:
        if isinstance(argument, Ref):
            return self.value(argument)
        return tuple(map(self._decode, argument)) if isinstance(argument, tuple) else argument

    def _rule(self, call: Call) -> Callable[..., Any]:
        name = call.operator.overloadpacket.__name__
        if call.operator.namespace == "aten" and name in RANDOM and call.results[0] is not None:
            (draw, formula), shape = RANDOM[name], tuple(call.results[0][0])
            self.noise.append((draw, shape))
            self.noise_inputs.append(self.graph.input(shape, Source.INPUT))
            return functools.partial(formula, self.noise_inputs[-1])
        name = name.removesuffix("_")
        takes_indices = name == "index_put" and any(
            self.kind(ref)[1] != torch.bool for ref in refs_in(call.arguments[1])
        )
        if call.operator.namespace != "aten" or name not in RULES or takes_indices:
            raise ScanError(f"the operator `{call.operator}`")
        return RULES[name]

    def _lower(self, index: int) -> None:
        call = self._calls[index]
        name = call.operator.overloadpacket.__name__.removesuffix("_")
        arguments = self._decode(call.arguments)
        keywords = {key: self._decode(own) for key, own in call.keywords if key not in NEUTRAL}
        if name in _PRODUCTS and (weights := self._weights.get(call.arguments[-2])):
            self.graph.siblings[arguments[-2]] = list(map(self.value, weights))
        try:
            results = self._rule(call)(*arguments, **keywords)
        except (TypeError, AttributeError, IndexError, ZeroDivisionError, OverflowError) as error:
            raise ScanError(f"these arguments of `{call.operator}`") from error
        types = {self.kind(ref)[1] for ref in refs_in(call.arguments)}
        for number, (result, kind) in enumerate(
            zip(results if isinstance(results, (list, tuple)) else [results], call.results)
        ):
            if result is None or kind is None:
                continue
            (shape, dtype), value = kind, self.graph.lift(result)
            # Floats count flags exactly.
            is_exact = name in MOVES or name in PICKS or types == {torch.bool} or dtype == torch.bool
            if dtype != torch.float32 and (not is_exact or dtype.is_floating_point and len(shape) > 0):
                raise ScanError(f"`{call.operator}` in {dtype}")
            if dtype == torch.bool and name not in MOVES and name not in _COMPARISONS:
                value = 1 - value.equals(0)
            value = value.reshape(shape) if math.prod(value.shape) == math.prod(shape) else value.expand(shape)
            self._values.setdefault(Ref(index, number), value)


def _shared_products(trace: Trace, calls: Iterable[int]) -> dict[Ref, list[Ref]]:
    """For each matrix that several of these `calls` multiply by fixed weights, those weights."""
    weights: dict[Ref, dict[Ref, None]] = {}
    for call in (trace.calls[index] for index in calls):
        if call.operator.overloadpacket.__name__ in _PRODUCTS:
            left, right = call.arguments[-2:]
            if trace.calls[left.call].changes and not trace.calls[right.call].changes:
                weights.setdefault(left, {})[right] = None
    return {left: list(rights) for left, rights in weights.items() if len(rights) > 1}


def _is_random(call: Call) -> bool:
    return torch.Tag.nondeterministic_seeded in call.operator.tags
