"""From the containers that users hold to arrays: lists, Series, frames and their dtypes."""

import decimal
import numbers
import sys
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array

_NUMBERS = (numbers.Real, np.bool_, decimal.Decimal)


def is_frame(value: Any) -> bool:
    """Whether `value` has named columns: a DataFrame of any library, or a structured array."""
    if isinstance(value, np.ndarray):
        return value.dtype.names is not None
    return hasattr(type(value), "columns")


def columns_of(table: Any) -> dict[Any, Any]:
    """The columns of a frame or a mapping, each in its own library's container."""
    if isinstance(table, Mapping):
        return dict(table)
    if not is_frame(table):
        raise TypeError(f"The data must be a DataFrame or a dict, not {type(table).__name__}.")
    if isinstance(table, np.ndarray):
        return {name: table[name] for name in table.dtype.names or ()}
    import narwhals

    frame = narwhals.from_native(table)
    if isinstance(frame, narwhals.LazyFrame):
        raise TypeError("The data are a lazy frame. Compute them first, as with `.collect()`.")
    return {name: frame.get_column(name).to_native() for name in frame.columns}


def column_names(values: Any) -> list[str] | None:
    """The names of a frame's columns, and None for anything else."""
    return [str(name) for name in columns_of(values)] if is_frame(values) else None


def look_up(value: Any, data: Any, keyword: str) -> Any:
    """A keyword's values, which a string takes from the column of that name in `data`."""
    if not isinstance(value, str):
        return value
    columns = columns_of(data) if isinstance(data, Mapping) or is_frame(data) else {}
    if value not in columns:
        raise ValueError(f"`{keyword}` is {value!r}, but the data have no column of that name.")
    return columns[value]


def as_numbers(values: Any, name: str) -> Array:
    """`values` as a float64 array, NumPy if concrete, with NaN for what is missing."""
    if isinstance(values, jax.core.Tracer):
        return jnp.asarray(values, dtype=float)
    if is_frame(values):
        columns = columns_of(values)
        if not columns:
            raise ValueError(f"`{name}` has no columns.")
        return np.column_stack([as_numbers(column, key) for key, column in columns.items()])
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, as_numbers(values.data, name))
    try:
        array = np.asarray(values)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(values, dtype=float)
    except ValueError as error:
        raise ValueError(f"The rows of `{name}` differ in length: {error}") from None
    if array.dtype.kind in "biuf" or jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(float, copy=False)
    problem = why_not_numbers(array, name)
    if problem:
        raise TypeError(problem)
    return np.where(is_missing(array), np.nan, array.astype(object)).astype(float)


def why_not_numbers(array: np.ndarray, name: str) -> str | None:
    """What keeps `array` from being read as numbers, with the remedy. None if nothing does."""
    if array.dtype.kind in "biuf":
        return None
    if array.dtype.kind in "Mm":
        return f"`{name}` holds dates or durations. Convert them to numbers, such as days."
    items = array.astype(object).ravel()
    others = [item for item in items[~is_missing(items)] if not isinstance(item, _NUMBERS)]
    if not others:
        return None
    if not isinstance(others[0], str | bytes):
        return f"`{name}` must hold real numbers, not values of type {type(others[0]).__name__}."
    if all(map(reads_as_number, others)):
        return (
            f"`{name}` holds numbers stored as strings, such as {others[0]!r}. "
            "Convert them first, for example with `.astype(float)`."
        )
    text = next(item for item in others if not reads_as_number(item))
    return f"`{name}` holds text, such as {text!r}, where numbers are needed. Code it as numbers."


def reads_as_number(item: Any) -> bool:
    """Whether `item` is a number, or a string that spells one."""
    try:
        float(item)
    except (TypeError, ValueError):
        return False
    return True


def is_missing(array: np.ndarray) -> np.ndarray:
    """Where an array of any dtype holds None, NaN or pandas' NA."""
    import pandas

    return pandas.isna(array)


def as_labels(values: Any, name: str) -> tuple[np.ndarray, list[Any]]:
    """Each row's position among the sorted distinct labels, NaN if missing, and those labels."""
    if isinstance(values, jax.core.Tracer):
        raise TypeError(f"`{name}` sets shapes, so it needs concrete labels, not traced ones.")
    import pandas

    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1:
        raise ValueError(f"`{name}` must have one label for each row, not shape {array.shape}.")
    codes, labels = pandas.factorize(array, sort=True)
    plain = pandas.Index(labels).tolist()
    return np.where(codes < 0, np.nan, codes), plain


def aligned(named: Mapping[str, Any]) -> dict[str, Any]:
    """The values, with the rows of each pandas object matched by index to the first one's."""
    result = dict(named)
    if "pandas" not in sys.modules:
        return result
    kinds = sys.modules["pandas"].Series, sys.modules["pandas"].DataFrame
    names = [name for name, values in named.items() if isinstance(values, kinds)]
    for name in names[1:]:
        wanted, held = named[names[0]].index, named[name].index
        # Matching must drop no row and repeat none. Unequal lengths are refused later, by name.
        if len(held) != len(wanted) or held.equals(wanted):
            continue
        if wanted.is_unique and wanted.isin(held).all():
            result[name] = named[name].loc[wanted]
        elif not (_counts_rows(held) or _counts_rows(wanted)):
            raise ValueError(
                f"The indices of `{names[0]}` and `{name}` differ, so their rows cannot be "
                "matched. Give them one index, or use `.to_numpy()` to match them by position."
            )
    return result


def _counts_rows(index: Any) -> bool:
    """Whether an index is just 0, 1, …, as it is where nobody has chosen one."""
    return np.array_equal(index, np.arange(len(index)))
