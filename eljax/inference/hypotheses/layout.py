"""The names of the parameters, and the map between the user's structure and a flat vector."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from eljax.base.pytree import Array, namespace


@dataclasses.dataclass(frozen=True)
class Layout:
    """An array of some `shape`, or a `container` of labelled `parts`, in the order written.

    It is static, so the order survives `jit`, which sorts the keys of a dict.
    """

    names: tuple[str, ...]
    shape: tuple[int, ...] = ()
    parts: tuple[tuple[Hashable, "Layout"], ...] = ()
    container: type | None = None
    title: str = ""  # what `which` may call the whole of it

    def __post_init__(self) -> None:
        if len(set(self.names)) < len(self.names):
            repeated = [name for name, count in Counter(self.names).items() if count > 1]
            raise ValueError(f"Parameters need distinct names, but {repeated} occur twice.")

    @classmethod
    def of(cls, init: Any, title: str = "") -> "Layout":
        """The layout of an array, or of nested dicts and tuples of arrays."""
        stem = title or "theta"
        dotted = f"{title}." if title else ""
        container: type = type(init)
        if isinstance(init, Mapping):
            container, items = dict, [(k, f"{dotted}{k}", v) for k, v in init.items()]
        elif hasattr(init, "_fields"):
            items = [(k, f"{dotted}{k}", getattr(init, k)) for k in init._fields]
        elif isinstance(init, tuple | list) and not _is_regular(init):
            items = [(k, f"{stem}[{k}]", v) for k, v in enumerate(init)]
        else:
            shape = real_numbers(init, stem).shape
            names = tuple(f"{stem}{list(index) if index else ''}" for index in np.ndindex(shape))
            return cls(names, shape, title=title)
        parts = tuple((key, cls.of(value, name)) for key, name, value in items)
        return cls(_names_of(parts), (), parts, container, title)

    @classmethod
    def vector(cls, names: Sequence[str], shape: tuple[int, ...] | None = None) -> "Layout":
        """Parameters that are one flat vector, or an array of `shape` named in row-major order."""
        return cls(tuple(map(str, names)), shape or (len(names),))

    @classmethod
    def keyed(cls, labels: Sequence[Hashable], names: Sequence[str] | None = None) -> "Layout":
        """Parameters that are a dict of scalars."""
        pairs = zip(labels, labels if names is None else names, strict=True)
        parts = tuple((label, cls((str(name),), title=str(label))) for label, name in pairs)
        return cls(_names_of(parts), (), parts, dict)

    @classmethod
    def join(cls, layouts: Mapping[Hashable, "Layout"]) -> "Layout":
        """Layouts side by side, in a dict.

        A name becomes `trt.mean`, or just `trt` in a part of one parameter, or `mean[2018]`
        under a label that is not text.
        """

        def relabel(label: Hashable, part: Layout) -> Layout:
            pattern = "{1}.{0}" if isinstance(label, str) else "{0}[{1}]"
            if isinstance(label, str) and part.size == 1:
                pattern = "{1}"
            return dataclasses.replace(part._renamed(pattern, label), title=str(label))

        parts = tuple((label, relabel(label, part)) for label, part in layouts.items())
        return cls(_names_of(parts), (), parts, dict)

    def _renamed(self, pattern: str, label: Hashable) -> "Layout":
        return dataclasses.replace(
            self,
            names=tuple(pattern.format(name, label) for name in self.names),
            parts=tuple((key, part._renamed(pattern, label)) for key, part in self.parts),
            title=self.title and pattern.format(self.title, label),
        )

    @property
    def size(self) -> int:
        return len(self.names)

    @functools.cached_property
    def positions(self) -> dict[str, int]:
        """The position of each name."""
        return {name: position for position, name in enumerate(self.names)}

    @functools.cached_property
    def entries(self) -> dict[str, "Layout"]:
        """The arrays and dicts within, at any depth, by their titles."""
        found = {part.title: part for _, part in self.parts if part.title}
        for _, part in self.parts:
            found = part.entries | found
        return found

    @functools.cached_property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """The shape of each array, in order."""
        if self.container is None:
            return (self.shape,)
        return tuple(shape for _, part in self.parts for shape in part.shapes)

    def flatten(self, params: Any) -> Array:
        """The flat float vector for parameters of this structure."""
        arrays = list(self._arrays(params))
        return namespace(arrays).concatenate(arrays) if arrays else np.zeros(0)

    def _arrays(self, params: Any) -> Iterator[Array]:
        what = self.title or "the parameters"
        if self.container is None:
            array = real_numbers(params, what)
            if array.size != self.size:
                raise ValueError(f"Expected shape {self.shape} for {what}, got {array.shape}.")
            yield array.reshape(-1)
            return
        keys = [key for key, _ in self.parts]
        if self.container is dict:
            if not isinstance(params, Mapping) or set(params) != set(keys):
                raise ValueError(f"Expected a dict with the keys {keys} for {what}.")
            params = [params[key] for key in keys]
        for (_, part), value in zip(self.parts, params, strict=True):
            yield from part._arrays(value)

    def split(self, theta: Array) -> list[Array]:
        """The arrays in a flat vector. Leading axes of `theta` stay in front."""
        arrays, start = [], 0
        for shape in self.shapes:
            stop = start + math.prod(shape)
            array = theta[..., start:stop].reshape(theta.shape[:-1] + shape)
            arrays.append(array[()] if isinstance(array, np.ndarray) else array)
            start = stop
        return arrays

    def assemble(self, arrays: Iterator[object]) -> Any:
        """The user's structure, filled with `arrays`."""
        if self.container is None:
            return next(arrays)
        filled = {key: part.assemble(arrays) for key, part in self.parts}
        if self.container is dict:
            return filled
        return getattr(self.container, "_make", self.container)(filled.values())

    def unflatten(self, theta: Array) -> Any:
        """The user's structure for a flat vector. Leading axes of `theta` stay in front."""
        return self.assemble(iter(self.split(theta)))


def _names_of(parts: Sequence[tuple[Hashable, Layout]]) -> tuple[str, ...]:
    return tuple(name for _, part in parts for name in part.names)


def _is_regular(items: Sequence[Any]) -> bool:
    """Whether a sequence spells out one array, and does not hold several."""
    if all(isinstance(item, tuple | list) and _is_regular(item) for item in items):
        return len({len(item) for item in items}) <= 1
    return all(np.isscalar(item) or getattr(item, "ndim", None) == 0 for item in items)


def has_labels(values: Any) -> bool:
    """Whether values go by name: a mapping, or a pandas object whose labels are not 0, 1, …."""
    keys = list(values.keys()) if hasattr(values, "keys") else []
    return isinstance(values, Mapping) or keys != list(range(len(keys)))


def coordinates(point: Any, names: Sequence[str]) -> Array:
    """Points with their coordinates on the last axis, in the order of `names` if labelled."""
    if not has_labels(point):
        return real_numbers(point, "the point")
    given = {str(key): real_numbers(value, f"`{key}`") for key, value in point.items()}
    if set(given) != set(names):
        raise ValueError(f"A point's keys must be {list(names)}, but they are {list(given)}.")
    xp = namespace(given)
    return xp.stack(xp.broadcast_arrays(*(given[name] for name in names)), axis=-1)


def real_numbers(values: Any, what: str) -> Array:
    """Parameter values as a float array, which is NumPy's unless they are traced."""
    try:
        array = namespace(values).asarray(values)
    except (TypeError, ValueError) as error:
        raise TypeError(f"Expected numbers for {what}, got {values!r:.80}.") from error
    if array.dtype.kind not in "biuf":
        raise TypeError(f"Expected real numbers for {what}, got {values!r:.80}.")
    return array.astype(float)
