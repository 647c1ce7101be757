"""The data that a user's `g` sees: which columns it reads, and as which types."""

import contextlib
import dataclasses
import itertools
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, is_traced, replace
from eljax.inputs.containers import as_numbers, columns_of, is_frame, items_of, why_not_numbers
from eljax.inputs.functions.equations import UserEquations, trace_equations


@jax.tree_util.register_pytree_with_keys_class
class Row(dict):
    """A dict of columns that keeps their order, and has them as attributes too."""

    def __missing__(self, key: Any) -> NoReturn:
        raise UnusableColumn(f"The column {key!r} is read, but the data have only {list(self)}.")

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"A row has no column {name!r}. Its columns are {list(self)}.")
        return self[name]

    def tree_flatten_with_keys(self) -> Any:
        return [(jax.tree_util.DictKey(key), value) for key, value in self.items()], tuple(self)

    @classmethod
    def tree_unflatten(cls, keys: Any, values: Any) -> "Row":
        return cls(zip(keys, values, strict=True))


class UnusableColumn(ValueError):
    """`g` read a column that is not there, or is not numbers."""


@jax.tree_util.register_static
class Unusable:
    """Stands for a column that is not numbers. Any use raises, where `== "a"` would be False."""

    def __init__(self, problem: str) -> None:
        self.problem = problem

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UnusableColumn(f"A column is read that cannot be used. {self.problem}")

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, Unusable) else self._refuse()

    __hash__ = object.__hash__
    __array__ = __jax_array__ = __bool__ = __float__ = __index__ = __getitem__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = __neg__ = __abs__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __rmatmul__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse


@dataclasses.dataclass(frozen=True)
class Column:
    """A leaf of the data. `row` has the shape and the dtype in which `g` sees one row of it."""

    name: str
    values: Any
    row: Any
    read: Any = True

    def numbers(self, values: Any) -> Array:
        """The aligned `values` as float64, with zeros in the places that `g` does not read."""
        if np.all(self.read):
            return as_numbers(values, self.name)
        if is_frame(values):
            parts = zip(items_of(values), self.read, strict=True)
            blank = np.zeros(len(values))
            return np.column_stack([as_numbers(x, k) if read else blank for (k, x), read in parts])
        if is_traced(values):
            return jnp.where(self.read, as_numbers(values, self.name), 0.0)
        kept = np.array(values, dtype=object if isinstance(values, list) else None, subok=True)
        kept[:, ~self.read] = 0
        return as_numbers(kept, self.name)

    def typed(self, values: Array) -> Array:
        """The checked values, in the shape and the dtype that `g` was traced with."""
        return values.reshape(len(values), *self.row.shape).astype(self.row.dtype, copy=False)


Traced = tuple[UserEquations, list[Column]]
Tracer = Callable[[Any, int], UserEquations]


def read_data(g: Callable[..., Any], layout: Any, data: Any, args: Any) -> Traced:
    """Trace `g` on a row of `data`. Its rows are then a list of the columns that it reads."""
    found = read_columns(lambda row, _: trace_equations(g, layout, row, args), data)
    if not found[1]:
        raise ValueError("`g(p, row)` does not depend on `row`, so the data cannot inform it.")
    return found


def read_columns(tracer: Tracer, data: Any) -> Traced:
    """What `tracer` makes of the shapes of a row and the number of rows, and the columns read."""
    if not is_frame(data):
        return _read_tree(tracer, Row(data) if type(data) is dict else data)
    try:
        return _read_tree(tracer, Row(columns_of(data)))
    except (TypeError, UnusableColumn):
        # `g` may take a frame's row for a vector, as in `row - p`.
        with contextlib.suppress(Exception):
            return _read_tree(tracer, data)
        raise


def _read_tree(tracer: Tracer, data: Any) -> Traced:
    paths, structure = jax.tree.flatten_with_path(data, is_leaf=_is_table)
    if not paths:
        raise TypeError(f"`data` must be an array, a dict of arrays or a DataFrame, not {data!r}.")
    leaves = [_inspect(_name(path), values) for path, values in paths]
    columns = [leaf for leaf in leaves if isinstance(leaf, Column)]

    def attempt(rows: list[Any]) -> UserEquations:
        given = iter(rows)
        filled = [next(given) if isinstance(leaf, Column) else leaf for leaf in leaves]
        length = len(columns[0].values) if columns else 0
        return tracer(jax.tree.unflatten(structure, filled), length)

    equations, rows = _trace_as_floats(attempt, [column.row for column in columns])
    masks = equations.elements_read()[1:]
    used = [
        dataclasses.replace(column, row=row, read=mask.reshape(-1, *column.row.shape).any(0))
        for column, row, mask in zip(columns, rows, masks, strict=True)
        if mask.any()
    ]
    unread = tuple(position for position, mask in enumerate(masks) if not mask.any())
    return replace(equations, unread=unread), used


def _trace_as_floats(
    attempt: Callable[[list[Any]], UserEquations], own: list[Any]
) -> tuple[UserEquations, list[Any]]:
    """Trace with every column as float64, but for those that `g` needs as integers or bools."""
    first_error = None
    for rows in _readings(own):
        try:
            equations = attempt(rows)
            break
        except (TypeError, ValueError, IndexError) as error:
            first_error = first_error or error
    else:
        raise first_error  # type: ignore[misc]
    # Arithmetic on bools is logic, or single precision, so as few as possible stay as they are.
    for position, mask in enumerate(equations.elements_read()[1:] if first_error else ()):
        if mask.any() and rows[position].dtype != float:
            trial = [*rows[:position], _as_float(rows[position]), *rows[position + 1 :]]
            with contextlib.suppress(TypeError, ValueError, IndexError):
                equations, rows = attempt(trial), trial
    return equations, rows


def _readings(own: list[Any]) -> Iterator[list[Any]]:
    """Ways to present a row: all floats first, and (n, 1) columns as vectors before numbers."""
    flat = [jax.ShapeDtypeStruct((), row.dtype) if row.shape == (1,) else row for row in own]
    tried = []
    for rows, kinds in itertools.product((own, flat), ("", "i", "b", "ib")):
        reading = [row if row.dtype.kind in kinds else _as_float(row) for row in rows]
        if reading not in tried:
            tried.append(reading)
            yield reading


def _as_float(row: Any) -> Any:
    return jax.ShapeDtypeStruct(row.shape, float)


def _is_table(node: Any) -> bool:
    """Whether a list is an array written out, and not a container of arrays."""
    if type(node) not in (list, tuple):
        return False
    rows = (list, tuple) if type(node) is list else ()
    return not node or isinstance(node[0], (numbers.Number, np.generic, str, type(None), *rows))


def _name(path: Any) -> str:
    named = len(path) == 1 and isinstance(getattr(path[0], "key", None), str)
    # `prepare` and `read_rows` have columns of their own by such names.
    if named and path[0].key != "freq_weights" and not path[0].key.endswith("="):
        return path[0].key
    return "data" + jax.tree_util.keystr(path)


def _inspect(name: str, values: Any) -> Column | Unusable:
    """A column's shape and type, from its first rows only, since `g` may never read it."""
    if isinstance(values, ValueError):
        return Unusable(str(values))
    has_rows = getattr(values, "ndim", hasattr(values, "__len__"))
    if isinstance(values, jax.Array) and has_rows:
        head = np.zeros((0, *values.shape[1:]), values.dtype)
    elif isinstance(values, str | Mapping) or not has_rows:
        return Unusable(f"`{name}` has no row for each observation. Keep constants out of `data`.")
    else:
        try:
            head = np.asarray(getattr(values, "iloc", values)[:8])
        except ValueError:
            return Unusable(f"The rows of `{name}` differ in length.")
    problem = why_not_numbers(head, name) if head.ndim == 1 else None
    if problem:
        return Unusable(problem)
    # pandas' nullable dtypes have a kind, which the array of their values may lose.
    kind = getattr(getattr(values, "dtype", None), "kind", "O")
    kind = head.dtype.kind if kind == "O" else kind
    dtype = {"b": bool, "i": np.int64, "u": np.int64}.get(kind, float)
    return Column(name, values, jax.ShapeDtypeStruct(head.shape[1:], dtype))
