"""The Python objects that a cell can reach, and whether a step has changed any.

A compiled loop runs no Python, so it would lose such a side effect. The walk follows only the attributes and globals that
the cell's code names, and does not enter libraries.
"""

import collections
import contextlib
import dis
import functools
import io
import itertools
import logging
import queue
import random
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

from recurra.torch._scan.overrides import echoed_output

_LIBRARIES = {*sys.stdlib_module_names, "numpy", "torch"} - {"__main__"}
_CALLED = {"forward", "backward", "setup_context", "__call__", "__getattr__", "__getitem__", "training"}
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_STORES = {
    f"{verb}_{place}" for verb in ("STORE", "DELETE") for place in ("ATTR", "GLOBAL", "DEREF", "SUBSCR", "SLICE")
}
_IMPURE = {
    "append",
    "appendleft",
    "extend",
    "insert",
    "add",
    "update",
    "pop",
    "popleft",
    "clear",
    "remove",
    "setdefault",
}
_IMPURE |= {"random", "rand", "randn", "randint", "uniform", "normal", "gauss", "choice", "shuffle"}
_IMPURE |= {"setattr", "next", "print", "write", "put"}
# Code with one of these names may send something out, which leaves nothing to compare.
_OUTPUTS = {"open", "stderr", "writerow", "write_text", "write_bytes"}
_LEVELS = {name.lower(): getattr(logging, name) for name in ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")}
# Of a longer container, only the length and so many items are watched.
_MOST_ITEMS = 256


def _is_library(name: object) -> bool:
    return isinstance(name, str) and name.partition(".")[0] in _LIBRARIES


@functools.lru_cache(maxsize=1024)
def _read(code: CodeType) -> tuple[frozenset[str], bool]:
    """The names in some code, and whether it may have a side effect."""
    inner = [_read(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    strings = (constant for constant in code.co_consts if isinstance(constant, str))
    names = frozenset(code.co_names).union(strings, *(own for own, _ in inner))
    stores = any(line.opname in _STORES or line.argrepr == "+=" for line in dis.get_instructions(code))
    return names, stores or not names.isdisjoint(_IMPURE) or any(may for _, may in inner)


class Surroundings:
    def __init__(self, cell: object) -> None:
        self._names, count = set(_CALLED), 0
        while count < len(self._names):
            count = len(self._names)
            self._seen: dict[int, object] = {}
            # Each gives some objects that must stay the same ones, or a value that must stay equal.
            self._views: list[tuple[str, Callable[[], list[object]]]] = []
            self._values: list[tuple[str, Callable[[], object]]] = []
            # Whether the code could have a side effect on another day, and the places where a hook would give it one.
            self.is_suspect = False
            self._outputs: set[str] = set()
            self.hooks: list[Mapping[Any, Any]] = []
            self.modules: list[nn.Module] = []
            self._visit(cell, "the cell")
        self._values += ("Python's generator", random.getstate), ("NumPy's generator", _numpy_state)
        self._values += [(f"a file or a socket, by `{name}`", object) for name in self._outputs]
        self.replaced: list[tuple[str, Tensor | None, Tensor]] = []
        self.change: str | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Finds the `change` that is made within it, apart from the tensors that are `replaced`."""
        views, values = [view() for _, view in self._views], [value() for _, value in self._values]
        with echoed_output() as output:
            writes = output.writes[threading.get_ident()]
            yield
        changes = [name for (name, value), old in zip(self._values, values) if value() != old]
        for (name, view), before in zip(self._views, views):
            for old, new in itertools.zip_longest(before, view(), fillvalue=self):
                if old is not new and isinstance(new, Tensor) and (old is None or isinstance(old, Tensor)):
                    self.replaced.append((name, old, new))
                elif old is not new:
                    changes.append(name)
        self.change = next(iter(changes), None) if output.writes[threading.get_ident()] == writes else "the output"

    def _visit(self, value: Any, name: str) -> None:
        if value is None or isinstance(value, (Tensor, int, float, str)) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, (MethodType, functools.partial, property, staticmethod, classmethod)):
            for part in "__self__", "__func__", "func", "args", "keywords", "fget":
                self._visit(getattr(value, part, None), name)
        elif isinstance(value, (list, tuple, set, dict, collections.deque)):
            items = value.values() if isinstance(value, dict) else value
            self._values.append((name, value.__len__))
            self._watch(name, lambda: list(itertools.islice(items, _MOST_ITEMS)))
        elif value is logging or isinstance(value, (logging.Logger, logging.LoggerAdapter)):
            self._visit_logger(logging.root if value is logging else value)
        elif isinstance(value, (io.IOBase, socket.socket)):
            self._outputs.add(name.strip("`"))
            self.is_suspect = True
        elif isinstance(value, (queue.Queue, queue.SimpleQueue)):
            self._values.append((name, value.qsize))
        elif isinstance(value, np.ndarray):
            self._values.append((name, value.tobytes))
        elif isinstance(value, (random.Random, np.random.RandomState, np.random.Generator, itertools.count)):
            self._values.append((name, functools.partial(_state_of, value)))
        elif isinstance(value, Iterator) and "next" in self._names:
            # It does not show how far it has come.
            self._values.append((name, object))
        elif isinstance(value, ModuleType):
            self._visit_names({} if _is_library(value.__name__) else vars(value))
        elif isinstance(value, type):
            for base in value.__mro__:
                self._visit_names({} if _is_library(base.__module__) else vars(base))
        else:
            self._visit_instance(value)

    def _visit_function(self, function: FunctionType) -> None:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            self._watch(f"`{name}`", functools.partial(contents, cell))
        if not _is_library(function.__globals__.get("__name__")):
            names, is_suspect = _read(function.__code__)
            self._names |= names
            self._outputs |= _OUTPUTS.intersection(function.__code__.co_names)
            self.is_suspect |= is_suspect or bool(self._outputs)
            self._visit((function.__defaults__, function.__kwdefaults__), "a default argument")
            self._visit_names(function.__globals__, names)
            self._visit_names(vars(function))

    def _visit_logger(self, logger: Any) -> None:
        # A line that is not logged today may be after a change of level.
        self.is_suspect = True
        if any(name in self._names and logger.isEnabledFor(level) for name, level in _LEVELS.items()):
            self._values.append(("a log", object))

    def _visit_instance(self, value: object) -> None:
        attributes = getattr(value, "__dict__", {})
        self._visit(type(value), "")
        self._visit_names(attributes)
        for slot in self._names.intersection(getattr(value, "__slots__", ())):
            self._watch(f"`{slot}`", functools.partial(_entry, functools.partial(getattr, value), slot))
        if isinstance(value, nn.Module):
            shared = [] if self.modules else [getattr(nn.modules.module, f"_global{name}", {}) for name in _HOOKS]
            self.modules.append(value)
            for hooks in [*shared, *(attributes[name] for name in _HOOKS if name in attributes)]:
                self.hooks.append(hooks)
                self._visit(hooks or None, "a hook")
            takes_all = _is_library(type(value).__module__) or not self._names.isdisjoint({"children", "modules"})
            for name, child in value.named_children():
                self._visit(child if takes_all or name in self._names or name.isdigit() else None, f"`{name}`")
            self._visit_names(attributes.get("_buffers", {}))
            self._visit_names(attributes.get("_parameters", {}))

    def _visit_names(self, namespace: Any, names: frozenset[str] | None = None) -> None:
        if isinstance(namespace, Mapping) and len(namespace):
            self._values.append(("its attributes", namespace.__len__))
            for name in (self._names if names is None else names).intersection(namespace):
                self._watch(f"`{name}`", functools.partial(_entry, namespace.get, name))

    def _watch(self, name: str, view: Callable[[], list[object]]) -> None:
        self._views.append((name, view))
        for value in view():
            self._visit(value, name)


class Inertness:
    """The finding that a cell's code can have no side effect. It lasts while no hook or other code is put in its way."""

    def __init__(self, parts: object, surroundings: Surroundings) -> None:
        self._parts, self._hooks = parts, surroundings.hooks
        functions = ([name for name, own in vars(module).items() if callable(own)] for module in surroundings.modules)
        self._modules = [
            (weakref.ref(module), names, _code_in(module, names))
            for module, names in zip(surroundings.modules, functions)
        ]

    def holds(self, parts: object) -> bool:
        if parts != self._parts or any(self._hooks):
            return False
        for reference, names, code in self._modules:
            if (module := reference()) is None or _code_in(module, names) != code:
                return False
        return True


def _code_in(module: nn.Module, functions: list[str]) -> list[int]:
    """What changes when a module is given another child, or another attribute that it can call."""
    attributes = module.__dict__
    return [len(attributes), *map(id, attributes["_modules"].values()), *map(id, map(attributes.get, functions))]


def _entry(get: Callable[[str, None], object], name: str) -> list[object]:
    return [get(name, None)]


def contents(cell: Any) -> list[object]:
    """What a variable of a closure holds, which may be nothing yet."""
    try:
        return [cell.cell_contents]
    except ValueError:
        return [None]


def _numpy_state() -> object:
    state: Any = np.random.get_state()
    return state[1].tobytes(), *state[2:]


def _state_of(source: Any) -> object:
    if isinstance(source, np.random.Generator):
        return repr(source.bit_generator.state)
    if isinstance(source, np.random.RandomState):
        return repr(source.get_state())
    return repr(source) if isinstance(source, itertools.count) else source.getstate()
