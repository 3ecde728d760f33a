"""Settings of the whole process that a step is watched under. Threads may watch steps at the same time."""

import contextlib
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch


class _Override:
    """An attribute that has another value from when the first thread enters until the last leaves."""

    def __init__(self, owner: object, name: str, replace: Callable[[Any], object]) -> None:
        self._owner, self._name, self._replace = owner, name, replace
        self._lock, self._users = threading.Lock(), 0

    @contextlib.contextmanager
    def __call__(self) -> Iterator[Any]:
        with self._lock:
            if self._users == 0:
                self._usual = getattr(self._owner, self._name)
                self._value = self._replace(self._usual)
                setattr(self._owner, self._name, self._value)
            self._users += 1
        try:
            yield self._value
        finally:
            with self._lock:
                self._users -= 1
                # The user may have set it meanwhile.
                if self._users == 0 and getattr(self._owner, self._name) is self._value:
                    setattr(self._owner, self._name, self._usual)


class _Echo:
    """Passes text on, and counts the writes of each thread."""

    def __init__(self, stream: Any) -> None:
        self._stream, self.writes = stream, Counter[int]()

    def write(self, text: str) -> int:
        self.writes[threading.get_ident()] += 1
        return len(text) if self._stream is None else int(self._stream.write(text) or 0)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


echoed_output = _Override(sys, "stdout", _Echo)
without_onednn = _Override(torch.backends.mkldnn, "enabled", lambda _: False)
