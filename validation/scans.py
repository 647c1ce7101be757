"""Tables of many functions of one number, each refined wherever its grid may hide something."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Stands for infinity in differences.
_HUGE = 1e6
_NARROWEST = 1e-9


class Scan(NamedTuple):
    """Values at nodes `t` of [−1, 1], sorted by line and then by `t`. A gap joins two nodes."""

    line: np.ndarray
    t: np.ndarray
    value: np.ndarray

    @property
    def gaps(self):
        """Which neighbours lie on one line."""
        return self.line[1:] == self.line[:-1]

    def best(self):
        """The position of each line's least value."""
        starts = np.flatnonzero(np.append(True, ~self.gaps))
        return np.lexsort((self.value, self.line))[starts]


def scan(f: Callable, lines: int, nodes: int) -> Scan:
    """`f(line, t)` on an even grid."""
    line, t = np.repeat(np.arange(lines), nodes), np.tile(np.linspace(-1, 1, nodes), lines)
    return Scan(line, t, f(line, t))


def refine(f: Callable, table: Scan, doubtful: Callable, batch: int = 0) -> Scan:
    """Splits the gaps that `doubtful(table)` marks, until it marks none.

    A call of `f` costs about as much as `batch` more points, so few gaps are split in four.
    """
    while True:
        line, t, _ = table
        marked = np.flatnonzero(doubtful(table) & table.gaps & (np.diff(t) > _NARROWEST))
        if not len(marked):
            return table
        shares = np.array([0.25, 0.5, 0.75] if len(marked) < batch else [0.5])
        new = (t[marked, None] + np.diff(t)[marked, None] * shares).ravel()
        after = np.repeat(marked + 1, len(shares))
        added = line[after], new, f(line[after], new)
        table = Scan(*(np.insert(a, after, b) for a, b in zip(table, added, strict=True)))


def _floor(table: Scan, sign: float):
    """For each gap, the lesser end of `sign` × value, and how low it can go between the ends.

    A convex function stays above its neighbouring chords, prolonged. That holds at a kink too.
    """
    value, width = sign * np.minimum(table.value, _HUGE), np.diff(table.t)
    slope = np.where(table.gaps, np.diff(value) / width, np.nan)
    left = value[:-1] + np.minimum(np.append(np.nan, slope[:-1]), 0) * width
    right = value[1:] - np.maximum(np.append(slope[1:], np.nan), 0) * width
    return np.minimum(value[:-1], value[1:]), np.fmax(left, right)


def may_win(table: Scan, tolerance: float, ceiling: float = np.inf):
    """The gaps that may hold a value below the ceiling, and below their line's best."""
    best = np.minimum(table.value[table.best()], min(ceiling, _HUGE))
    return _floor(table, 1)[1] < best[table.line[1:]] - tolerance


def may_hide(table: Scan, level: float, tolerance: float):
    """The gaps whose ends are on one side of the level, and that may reach the other."""
    marked = False
    for sign in (1, -1):
        end, floor = _floor(table, sign)
        marked |= (end > sign * level) & (floor < sign * level) & (floor < end - tolerance)
    return marked


def crosses(table: Scan, level: float):
    """The gaps with one end on each side of the level."""
    return table.gaps & np.diff(table.value <= level)


def crossings(table: Scan, level: float):
    """Each crossing's line, its interpolated place, and 1 if the values rise there, or −1."""
    k, value = np.flatnonzero(crosses(table, level)), np.minimum(table.value, _HUGE)
    rise = value[k + 1] - value[k]
    return (
        table.line[k],
        table.t[k] + np.diff(table.t)[k] * (level - value[k]) / rise,
        np.sign(rise),
    )
