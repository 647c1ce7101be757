"""A crossed design: its factors, its cells, and the functions that take them."""

import hashlib
import inspect
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from eljax.base.tracing.pickling import Portable

# A label for each factor, in the grid's order.
Cell = tuple[Any, ...]

_MOST_CELLS = 10**5
_LONGEST_FOLDER_NAME = 100


class Grid:
    """`levels` has each factor's values by their labels."""

    def __init__(self, grid: Any) -> None:
        if not isinstance(grid, Mapping) or not all(isinstance(name, str) for name in grid):
            raise TypeError("`grid` must be a dict from names to levels, like {'n': [20, 50]}.")
        self._levels = Portable({name: _read_levels(name, given) for name, given in grid.items()})
        if np.prod([float(len(each)) for each in self.levels.values()]) > _MOST_CELLS:
            raise ValueError(f"`grid` has over {_MOST_CELLS:,} cells: give it fewer levels.")
        self.cells: list[Cell] = list(itertools.product(*self.levels.values()))

    @property
    def levels(self) -> dict[str, dict[Any, Any]]:
        return self._levels.value  # type: ignore[no-any-return]

    def labels(self, cell: Cell) -> dict[str, Any]:
        """By factor."""
        return dict(zip(self.levels, cell, strict=True))

    def values(self, cell: Cell) -> dict[str, Any]:
        """By factor."""
        return {name: self.levels[name][label] for name, label in self.labels(cell).items()}

    def describe(self, cell: Cell) -> str:
        """As `at` would take it."""
        return ", ".join(f"{name}={label!r}" for name, label in self.labels(cell).items())

    def find(self, labels: Mapping[str, Any]) -> Cell:
        """The cell with these labels. A factor with one level may be left out."""
        if unknown := [name for name in labels if name not in self.levels]:
            raise ValueError(f"{unknown[0]!r} is no factor. Choose from {list(self.levels)}.")
        cell = []
        for name, levels in self.levels.items():
            found = [k for k in levels if name not in labels or is_same(k, labels[name])]
            found = [k for k in found if k == labels.get(name)] or found
            if len(found) != 1:
                given = f", not {labels[name]!r}" if name in labels else ""
                raise ValueError(f"`{name}` must be one of {list(levels)}{given}.")
            cell.append(found[0])
        return tuple(cell)

    def named_by(self, function: Callable[..., Any], positional: int) -> list[str]:
        """The factors in a function's signature, after its first `positional` arguments."""
        parameters = inspect.signature(function).parameters
        given = [k for k, each in parameters.items() if each.kind < each.VAR_POSITIONAL][
            :positional
        ]
        takes_all = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
        return [k for k in self.levels if k not in given and (takes_all or k in parameters)]

    def folder_name(self, cell: Cell) -> str:
        """One that stays the same when levels are added, or factors change places."""
        labels = sorted(self.labels(cell).items())
        readable = re.sub(r"[^\w=,.+-]", "_", ",".join(f"{k}={v}" for k, v in labels), flags=re.A)
        digest = hashlib.sha256(repr(labels).encode()).hexdigest()
        return f"{readable[:_LONGEST_FOLDER_NAME]}-{digest[:8]}"


def _read_levels(name: str, given: Any) -> dict[Any, Any]:
    if isinstance(given, Mapping):
        labels, values = list(given), list(given.values())
    elif isinstance(given := _plain(given), Iterable) and not isinstance(given, str):
        values = list(map(_plain, given))
        labels = [getattr(value, "__name__", value) for value in values]
    else:
        raise TypeError(f"The factor {name!r} must be a list of levels, like [{given!r:.40}].")
    levels = list(zip(map(_plain, labels), values, strict=True))
    if not levels:
        raise ValueError(f"The factor {name!r} has no level.")
    if not all(_is_label(label) for label, _ in levels) or len(dict(levels)) < len(levels):
        raise ValueError(
            f"The levels of {name!r} need distinct labels, which are numbers or text. Give the "
            "factor as a dict from label to value."
        )
    return dict(levels)


def _plain(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_plain, value))
    is_scalar = isinstance(value, np.generic | np.ndarray | jax.Array) and value.shape == ()
    return value.item() if is_scalar else value


def _is_label(label: Any) -> bool:
    if isinstance(label, tuple):
        return all(map(_is_label, label))
    return label is None or (isinstance(label, str | int | float) and label == label)


def is_same(label: Any, asked: Any) -> bool:
    """`np.linspace` makes 0.30000000000000004, and that is asked for as 0.3."""
    if isinstance(label, float) and isinstance(asked, int | float):
        return bool(np.isclose(label, asked, rtol=1e-12, atol=1e-15))
    return bool(label == asked)
