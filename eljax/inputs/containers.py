"""From the containers that users hold to arrays: lists, Series, frames and their dtypes."""

import decimal
import enum
import numbers
import sys
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.base.tracing.jaxprs import Tracer

_NUMBERS = (numbers.Real, np.bool_, decimal.Decimal)


def is_frame(value: Any) -> bool:
    """Whether `value` has named columns: a DataFrame of any library, or a structured array."""
    if isinstance(value, np.ndarray):
        return value.dtype.names is not None
    return hasattr(type(value), "columns")


def items_of(table: Any) -> list[tuple[Any, Any]]:
    """The names and columns of a frame or a mapping, each in its own library's container."""
    if not (isinstance(table, Mapping) or is_frame(table)):
        raise TypeError(f"The data must be a DataFrame or a dict, not {type(table).__name__}.")
    if hasattr(type(table), "collect"):
        raise TypeError("The data are a lazy frame. Compute them first, as with `.collect()`.")
    if hasattr(type(table), "items"):
        return list(table.items())
    if _library(table) == "pyarrow":
        return list(zip(table.column_names, table.columns, strict=True))
    names = table.dtype.names if isinstance(table, np.ndarray) else table.columns
    return [(name, table[name]) for name in names or ()]


def columns_of(table: Any) -> dict[Any, Any]:
    """The columns by name. A name that several share has an error, to raise if it is used."""
    columns: dict[Any, Any] = {}
    for name, column in items_of(table):
        problem = f"The data have several columns called `{name}`. Keep one."
        columns[name] = ValueError(problem) if name in columns else column
    return columns


def column_names(values: Any) -> list[str] | None:
    """The names of a frame's columns, and None for anything else."""
    return [str(name) for name, _ in items_of(values)] if is_frame(values) else None


def look_up(value: Any, data: Any, keyword: str) -> Any:
    """A keyword's values, which a string takes from the column of that name in `data`."""
    if not isinstance(value, str):
        return value
    columns = columns_of(data) if isinstance(data, Mapping) or is_frame(data) else {}
    if value not in columns:
        raise ValueError(f"`{keyword}` is {value!r}, but the data have no column of that name.")
    if isinstance(columns[value], ValueError):
        raise columns[value]
    return columns[value]


def _library(values: Any) -> str:
    return type(values).__module__.partition(".")[0]


def _to_pandas(column: Any, **options: Any) -> Any:
    """A Polars or Arrow column in pandas, which allows no null among a dictionary's values."""
    chunks = getattr(column, "chunks", [column])
    if any(hasattr(chunk, "dictionary") and chunk.dictionary.null_count for chunk in chunks):
        column = column.cast(column.type.value_type).dictionary_encode()
    return column.to_pandas(**options)


def as_numbers(values: Any, name: str) -> Array:
    """`values` as a float64 array, NumPy if concrete, with NaN for what is missing."""
    if isinstance(values, Tracer):
        return jnp.asarray(values, dtype=float)
    if is_frame(values):
        columns = [as_numbers(column, key) for key, column in items_of(values)]
        if not columns:
            raise ValueError(f"`{name}` has no columns.")
        return np.column_stack(columns)
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, as_numbers(values.data, name))
    try:
        # NumPy's view of an Arrow dictionary has a real value in place of each null.
        array = np.asarray(_to_pandas(values) if _library(values) == "pyarrow" else values)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(values, dtype=float)
    except ValueError as error:
        raise ValueError(f"The rows of `{name}` differ in length: {error}") from None
    if array.dtype.kind in "biuf" or jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(float, copy=False)
    if problem := why_not_numbers(array, name):
        raise TypeError(problem)
    import pandas

    return np.where(pandas.isna(array), np.nan, array.astype(object)).astype(float)


def why_not_numbers(array: np.ndarray, name: str) -> str | None:
    """What keeps `array` from being read as numbers, with the remedy. None if nothing does."""
    if array.dtype.kind in "biuf":
        return None
    import pandas

    items = pandas.Series(array.ravel()).dropna()
    if items.dtype.kind in "Mm":
        return f"`{name}` holds dates or durations. Convert them to numbers, such as days."
    others = [item for item in items if not isinstance(item, _NUMBERS)]
    if not others:
        return None
    if not isinstance(others[0], str | bytes):
        return f"`{name}` must hold real numbers, not values of type {type(others[0]).__name__}."
    words = np.isnan(pandas.to_numeric(others, errors="coerce"))
    if words.any():
        text = others[words.argmax()]
        return f"`{name}` holds text, such as {text!r}, and not numbers. Code it as numbers."
    return (
        f"`{name}` holds numbers stored as strings, such as {others[0]!r}. "
        "Convert them first, for example with `.astype(float)`."
    )


def as_series(values: Any, name: str) -> Any:
    """One concrete column as a pandas Series of its own type, with the index 0, 1, …."""
    import pandas

    if isinstance(values, Tracer):
        raise TypeError(f"`{name}` sets shapes, so it needs concrete values, not traced ones.")
    if is_frame(values) and len(items_of(values)) == 1:
        values = items_of(values)[0][1]
    if _library(values) in ("polars", "pyarrow"):
        # Polars' plain categoricals declare no order, and convert in the order of appearance.
        unordered = type(getattr(values, "dtype", None)).__name__ == "Categorical"
        values = _to_pandas(values, integer_object_nulls=True)
        values = values.astype(object).astype("category") if unordered else values
    elif isinstance(values, pandas.MultiIndex):
        values = values.to_numpy()
    elif isinstance(values, list | tuple) and not any(isinstance(x, list) for x in values[:1]):
        values = pandas.Series(values, dtype=object)
    elif _library(values) != "pandas":
        values = np.asanyarray(values)
        values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise ValueError(f"`{name}` must have one value for each row, not shape {values.shape}.")
    series = pandas.Series(values).reset_index(drop=True)
    first = next(iter(series.dropna()), None) if series.dtype == object else None
    if isinstance(first, enum.Enum):
        return series.astype(pandas.CategoricalDtype(list(type(first))))
    if isinstance(first, tuple):  # A label of several parts is missing where any of them is.
        return series.mask(series.explode().isna().groupby(level=0).any())
    return series


def as_labels(values: Any, name: str) -> tuple[np.ndarray, list[Any]]:
    """Each row's position among the labels that occur, NaN if missing, and those labels.

    They are in their declared order, or else sorted.
    """
    codes, distinct = as_series(values, name).factorize(sort=True)
    labels = distinct.tolist()
    # A missing value turns a column of integers into floats, which must not rename its labels.
    if all(isinstance(label, float) and label.is_integer() for label in labels):
        labels = [int(label) for label in labels]
    return np.where(codes < 0, np.nan, codes), labels


def aligned(named: Mapping[str, Any]) -> dict[str, Any]:
    """The values, with the rows of pandas objects matched by index where only that can be meant.

    An index of 0, 1, … is what pandas gives to bare values, so it may stand for positions.
    """
    result, pandas = dict(named), sys.modules.get("pandas")
    kinds = (pandas.Series, pandas.DataFrame) if pandas else ()
    indices = {name: values.index for name, values in named.items() if isinstance(values, kinds)}
    if len(indices) < 2:
        return result
    chosen = [name for name, x in indices.items() if not np.array_equal(x, np.arange(len(x)))]
    bare = [name for name, values in named.items() if values is not None and name not in chosen]
    for name, held in indices.items() if chosen else ():
        wanted = indices[chosen[0]]
        # Unequal lengths are refused later, by name.
        if len(held) != len(wanted) or held.equals(wanted):
            continue
        reordered = wanted.is_unique and wanted.isin(held).all()
        if reordered and not bare:
            result[name] = named[name].loc[wanted]
        elif reordered or name in chosen:
            raise ValueError(
                f"The indices of `{chosen[0]}` and `{name}` differ, so it is not clear which rows "
                "belong together. To match them by label, give them one index with `.loc` or "
                "`.reindex`. To match them by position, use `.to_numpy()`."
            )
    return result
