"""The traced and compiled programs that a process keeps.

JAX would keep them all. Each holds megabytes and hundreds of memory maps, of which Linux allows
65,530. Both go with the number of its equations, so that is what the budget counts.
"""

import dataclasses
import itertools
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from eljax.base.collector import collector_paused

T = TypeVar("T")

# On a CPU an equation holds about 8 kB and at most 0.2 maps: in all, 0.8 GB and 20,000 maps.
BUDGET = 100_000
# What even the smallest program holds, in equations.
_OVERHEAD = 150
# However large they are, the programs of one analysis must not drive each other out.
_ALWAYS_KEPT = 12


@dataclasses.dataclass(slots=True)
class _Entry:
    value: Any
    size: int
    last_used: int


_entries: dict[Hashable, _Entry] = {}
_clock = itertools.count()
_lock = threading.Lock()


def cached(key: Hashable, make: Callable[[], tuple[T, int]]) -> T:
    """The program for `key`. `make` gives it and its size, and the longest unused make room."""
    entry = _entries.get(key)
    if entry is None:
        with collector_paused():
            value, size = make()
        entry = _Entry(value, _OVERHEAD + size, next(_clock))
        with _lock:
            _entries[key] = entry
            _make_room()
    entry.last_used = next(_clock)
    return entry.value  # type: ignore[no-any-return]


def clear() -> None:
    """Forget every program."""
    with _lock:
        _entries.clear()


def _make_room() -> None:
    excess = sum(entry.size for entry in _entries.values()) - BUDGET
    for key, entry in sorted(_entries.items(), key=lambda item: item[1].last_used)[:-_ALWAYS_KEPT]:
        if excess <= 0:
            return
        excess -= entry.size
        del _entries[key]
