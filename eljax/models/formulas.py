"""From a formula and a frame to matrices, by formulaic, with no row dropped unasked."""

import warnings
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from eljax.models.containers import (
    aligned,
    as_labels,
    as_numbers,
    columns_of,
    is_missing,
    reads_as_number,
    why_not_numbers,
)
from eljax.models.data import as_column, prepare
from eljax.models.formula_syntax import variables
from eljax.models.options import Options
from eljax.models.sample import align

# Rows are written out as often as their weights say, for transforms to see, up to about this many.
_MOST_REPEATS = 10**6


class Matrix(NamedTuple):
    """A row for each row of the data, NaN where that is omitted, and each column's term."""

    values: np.ndarray
    names: list[str]
    terms: list[Any]


def materialise(
    sides: Mapping[str, Any], data: Any, scope: Mapping[str, Any], offset: Any, options: Options
) -> tuple[dict[str, Matrix], Any, Options]:
    """The matrix of each parsed formula, and the offset and options aligned with their rows.

    Rows are left out first, so that levels and transforms come from the rows that are used.
    """
    import pandas

    table = {str(name): values for name, values in columns_of(data).items()}
    roles = variables(*sides.values())
    for name, role in variables(sides["y"]).items():
        roles[name] |= {"response"} if "category" not in role else set()
    used = {name: table[name] for name in roles if name in table}
    used |= _callers_columns(roles, table, scope, len(next(iter(used.values()), ())))
    if not used:
        raise ValueError(f"The formula uses none of the data's columns, which are {list(table)}.")
    extra = {} if offset is None else {"offset=": offset}
    given, options = align({**used, **extra}, options)
    offset = as_column(given.pop("offset="), "offset") if extra else None
    arrays = {name: _as_array(values, name) for name, values in given.items()}
    kept, length = _rows_to_keep(arrays, offset, options)

    others = {name: scope.get(name) for name in roles if name not in used}
    tables = {
        k: x for k, x in others.items() if isinstance(x, pandas.DataFrame) and len(x) == length
    }
    tables = aligned({**given, **tables}) if tables else {}

    def of_rows(rows: np.ndarray) -> dict[str, Matrix]:
        tidy = {name: _tidy(x[rows], given[name], name, roles[name]) for name, x in arrays.items()}
        frame = pandas.DataFrame({k: x for k, x in tidy.items() if x.ndim == 1}, range(len(rows)))
        tidy |= {k: x.iloc[rows].reset_index(drop=True) for k, x in tables.items() if k in others}
        matrices = _evaluate(sides, frame, ChainMap(tidy, scope), options.nan_policy)  # type: ignore
        return {key: _spread(matrices[key], rows, length) for key in sides}

    if options.freq_weights is None or not any("operand" in role for role in roles.values()):
        return of_rows(kept), offset, options
    counts = as_column(options.freq_weights, "freq_weights")[kept]
    return _with_repeats(of_rows, kept, counts), offset, options


def _with_repeats(
    of_rows: Callable[[np.ndarray], dict[str, Matrix]], kept: np.ndarray, counts: np.ndarray
) -> dict[str, Matrix]:
    """The matrices of the rows written out in full, on which a centre or a knot depends."""
    share = min(1.0, (_MOST_REPEATS + 4 * len(kept)) / counts.sum())
    matrices = of_rows(np.repeat(kept, np.ceil(share * counts).astype(int)))
    for key, once in of_rows(kept).items() if share < 1 else ():
        same = np.isclose(once.values, matrices[key].values, 1e-12, 0, equal_nan=True).all(axis=0)
        if not same.all():
            raise ValueError(
                f"`{once.names[same.argmin()]}` depends on all the rows, and `freq_weights` stands "
                "for too many to write out. Make that column before the fit, with the weights."
            )
    return matrices


def _callers_columns(
    roles: Mapping[str, set[str]], table: Mapping[str, Any], scope: Mapping[str, Any], length: int
) -> dict[str, Any]:
    """Those of the caller's variables that have a row for each observation."""
    found = {}
    for name, role in roles.items():
        values = None if name in table else scope.get(name)
        shape = getattr(values, "shape", None)
        sized = isinstance(values, list) or (isinstance(shape, tuple) and len(shape) in (1, 2))
        if sized and ("term" in role or len(values) == length):  # type: ignore[arg-type]
            if not hasattr(values, "columns") or "term" in role:
                found[name] = values
        elif name not in table and "term" in role:
            raise ValueError(
                f"The formula uses `{name}`, but the data's columns are {list(table)}. Put "
                "backticks around a name with spaces or symbols."
            )
    return found


def _as_array(values: Any, name: str) -> np.ndarray:
    if isinstance(values, jax.core.Tracer):
        raise TypeError(
            f"A formula needs concrete data, but `{name}` is traced. Under `jit`, `vmap` or "
            "`simulate`, pass arrays, as in `el.lm(y, X)`."
        )
    if isinstance(values, np.ma.MaskedArray):
        return as_numbers(values, name)
    array = np.asarray(values)
    array = np.asarray(values, dtype=object) if array.dtype.kind in "US" else array
    return array[:, 0] if array.shape[1:] == (1,) else array


def _rows_to_keep(
    arrays: Mapping[str, np.ndarray], offset: Any, options: Options
) -> tuple[np.ndarray, int]:
    """The positions of the rows that are complete and have weight, and the number of all rows."""
    columns = {name: np.where(is_missing(array), np.nan, 0.0) for name, array in arrays.items()}
    if offset is not None:
        columns["offset="] = offset
    if options.cluster is not None:
        columns["cluster="] = as_labels(options.cluster, "cluster")[0]
    weights = options.freq_weights
    labels = {"offset=": ["offset"], "cluster=": ["cluster"]}
    # Called for its checks, whose messages name the user's own columns.
    prepare(columns, freq_weights=weights, nan_policy=options.nan_policy, labels=labels)
    length = len(next(iter(arrays.values())))
    keep = np.ones(length, bool) if weights is None else as_column(weights, "freq_weights") > 0
    for column in columns.values():
        keep &= ~np.isnan(column).reshape(length, -1).any(axis=1)
    return np.flatnonzero(keep), length


def _tidy(array: np.ndarray, source: Any, name: str, roles: set[str]) -> Any:
    """A column without missing values, in the dtype that gives the clean data's design."""
    import pandas

    if array.ndim > 1:
        return as_numbers(array, name)
    levels = _declared_levels(source)
    if levels is not None and ("response" not in roles or why_not_numbers(array, name)):
        return pandas.Categorical(array, levels, _is_ordered(source)).remove_unused_categories()
    if array.dtype == object and pandas.api.types.infer_dtype(array) == "boolean":
        return array.astype(bool)
    problem = why_not_numbers(array, name)
    if problem is None and array.dtype != bool:
        numbers = as_numbers(array, name)
        # Levels are named 1 and 2 whatever the dtype, and arithmetic on floats cannot overflow.
        whole = "category" in roles and _holds_integers(source, array)
        return array.astype(np.int64) if whole else numbers
    if problem and "term" in roles:
        distinct = pandas.unique(array)
        if array.dtype != object or 2 * sum(map(reads_as_number, distinct)) > len(distinct):
            raise TypeError(f"{problem} For a category with a level for each, write `C({name})`.")
    return array


def _declared_levels(source: Any) -> Any:
    """The levels of a categorical column, in the order that its dtype gives, or None."""
    dtype = getattr(source, "dtype", None)
    if str(dtype) == "category" or type(dtype).__name__ == "Enum":
        return list(dtype.categories)  # type: ignore[union-attr]
    if type(dtype).__name__ == "Categorical" or hasattr(getattr(source, "type", None), "ordered"):
        return source.to_pandas().cat.categories if hasattr(source, "type") else _sorted(source)
    return None


def _sorted(source: Any) -> list[Any]:
    return as_labels(source, "a category")[1]


def _is_ordered(source: Any) -> bool:
    return bool(getattr(getattr(source, "dtype", None), "ordered", False))


def _holds_integers(source: Any, array: np.ndarray) -> bool:
    """Whether a column is of integers, which missing values may have turned into floats."""
    declared = str(getattr(source, "dtype", getattr(source, "type", "")))
    return "int" in declared.lower() or isinstance(array.flat[0], int | np.integer)


def _evaluate(
    sides: Mapping[str, Any], frame: Any, scope: Mapping[str, Any], nan_policy: str
) -> Any:
    import formulaic

    action = "drop" if nan_policy == "omit" else "raise"
    try:
        # What is not finite after a transform is refused by name, which says more than a warning.
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("error", formulaic.errors.DataMismatchWarning)
            formula = formulaic.Formula(**sides)
            return formula.get_model_matrix(frame, context=scope, na_action=action)
    except (formulaic.errors.FormulaicError, formulaic.errors.DataMismatchWarning) as error:
        raise ValueError(f"Cannot evaluate the formula: {error}") from error
    except ValueError as error:
        if "null values" not in str(error):
            raise
        raise ValueError(
            f'{error} They are NaN: mend the transform, or drop those rows with nan_policy="omit".'
        ) from None


def _spread(matrix: Any, kept: np.ndarray, length: int) -> Matrix:
    values = np.full((length, matrix.shape[1]), np.nan)
    values[kept[matrix.index]] = matrix.to_numpy(dtype=float)
    terms = [term for term, columns in matrix.model_spec.term_indices.items() for _ in columns]
    return Matrix(values, [str(name) for name in matrix.columns], terms)
