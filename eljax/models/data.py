"""Checking a sample's rows and weights, and padding them so that nearby sizes compile once."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.base.status import Status
from eljax.models.containers import aligned, as_labels, as_numbers, columns_of, is_frame

__all__ = ["Prepared", "as_column", "as_numbers", "as_samples", "bucket", "prepare"]

SMALLEST_BUCKET = 128


class Prepared(NamedTuple):
    """Finite columns and their weights. The first `rows` rows are data, and the rest padding.

    With `unit_weights`, the weights are ones followed by zeros.
    """

    columns: dict[str, Array]
    weights: Array
    rows: int
    unit_weights: bool
    status: Array


def bucket(rows: int) -> int:
    """The size that `rows` rows are padded to. There are four sizes to each doubling."""
    step = 1 << max((rows - 1).bit_length() - 3, 0)
    return max(SMALLEST_BUCKET, -(-rows // step) * step)


def as_column(values: Any, name: str) -> Array:
    """`values` as a vector of numbers. A table of one column counts as one."""
    array = as_numbers(values, name)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise ValueError(f"`{name}` must be one column of numbers, but has shape {array.shape}.")
    return array.reshape(-1)


def prepare(
    columns: Mapping[str, Any],
    *,
    freq_weights: Any = None,
    nan_policy: str = "raise",
    min_rows: int = 2,
    labels: Mapping[str, Sequence[str]] | None = None,
    size: int | None = None,
) -> Prepared:
    """Check columns that have a row for each observation, and pad them if they are concrete.

    Arrays keep their dtypes, and other containers become float64. `labels` names the columns
    of a matrix in messages. `size` is the padded size, where several samples must share one.
    """
    if nan_policy not in ("raise", "omit"):
        raise ValueError(f'`nan_policy` must be "raise" or "omit", not {nan_policy!r}.')
    given = aligned({**columns, "freq_weights": freq_weights})
    weights = given.pop("freq_weights")
    arrays = {
        name: values if type(values) is np.ndarray else _as_array(values, name)
        for name, values in given.items()
    }
    if weights is None:
        rows = common_length(arrays)
    else:
        title = getattr(weights, "name", None)
        weights = as_column(weights, "freq_weights")
        rows = common_length({**arrays, "freq_weights": weights})
    omit = nan_policy == "omit"
    if any(isinstance(array, jax.core.Tracer) for array in (*arrays.values(), weights)):
        return _prepare_traced(arrays, weights, rows, omit, min_rows)

    if weights is not None:
        _check_weights(weights, omit, f"`freq_weights` (`{title}`)" if title else "`freq_weights`")
    missing = _missing_rows(arrays, weights, omit, labels or {})
    if missing is not None:
        arrays = {name: array[~missing] for name, array in arrays.items()}
        weights = None if weights is None else weights[~missing]
        rows -= int(missing.sum())
    _require_rows(rows if weights is None else int(weights.sum()), min_rows, arrays)

    unit_weights = weights is None or bool((weights == 1).all())
    arrays, weights = pad(arrays, np.ones(rows) if weights is None else weights, size)
    return Prepared(arrays, weights, rows, unit_weights, np.int32(Status.CONVERGED))


def pad(
    arrays: Mapping[str, np.ndarray], weights: np.ndarray, size: int | None = None
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Copies of the arrays and weights, filled up to `size` or a bucket with weightless rows."""
    padded = np.zeros(size or bucket(len(weights)))
    padded[: len(weights)] = weights
    # Rows without weight repeat a real one, so that the equations are finite on them too.
    present = padded > 0
    source = np.where(present, np.arange(len(padded)), present.argmax())
    return {name: array.take(source, axis=0) for name, array in arrays.items()}, padded


def _as_array(values: Any, name: str) -> Array:
    return values if isinstance(values, jax.core.Tracer) else as_numbers(values, name)


def common_length(arrays: Mapping[str, Array]) -> int:
    """The number of rows, which all the arrays must share."""
    for name, array in arrays.items():
        if array.ndim == 0:
            raise ValueError(f"`{name}` must have a row for each observation, but it is a scalar.")
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"`{name}` has {length}" for name, length in lengths.items())
        raise ValueError(f"The columns differ in length: {listed} rows.")
    return next(iter(lengths.values()))


def _require_rows(count: int, least: int, names: Iterable[str]) -> None:
    if count < least:
        raise ValueError(
            f"Too few observations: this model needs at least {least}, and "
            f"`{next(iter(names))}` has {count} that can be used."
        )


def _are_counts(weights: Array) -> Array:
    return (weights >= 0) & (weights < np.inf) & (weights == weights.round())


def _check_weights(weights: np.ndarray, omit: bool, name: str) -> None:
    bad = weights[~_are_counts(weights)]
    if np.isnan(bad).any() and not omit:
        raise ValueError(f'{name} has missing values. Drop them with nan_policy="omit".')
    bad = bad[~np.isnan(bad)]
    if bad.size:
        raise ValueError(
            f"{name} must be whole numbers from 0, but it holds {bad[0]:g}. A weight of "
            "2 means that the row was seen twice. Survey or sampling weights are not counts: "
            "multiply the equations by them inside `el.fit` instead."
        )


def _missing_rows(
    arrays: Mapping[str, np.ndarray],
    weights: np.ndarray | None,
    omit: bool,
    labels: Mapping[str, Sequence[str]],
) -> np.ndarray | None:
    """The rows to omit, if any. Other values that are not finite are refused."""
    missing = [] if weights is None or not np.isnan(weights).any() else [np.isnan(weights)]
    for array in arrays.values():
        if np.isfinite(array).all():
            continue
        cells = array.reshape(len(array), -1)
        if weights is not None:
            cells = np.where((weights > 0)[:, None], cells, 0.0)
        missing.append(np.isnan(cells).any(axis=1))
    for name, array in arrays.items() if missing else ():
        cells = array.reshape(len(array), -1)
        refused = np.isinf(cells) if omit else ~np.isfinite(cells)
        if omit:
            refused[np.any(missing, axis=0)] = False
        if weights is not None:
            refused[weights == 0] = False
        if refused.any():
            row, column = np.argwhere(refused)[0]
            title = f"{name}[:, {column}]" if cells.shape[1] > 1 else name
            title = labels[name][column] if name in labels else title
            raise ValueError(_not_finite(title, cells[row, column], row))
    return np.any(missing, axis=0) if omit and missing else None


def _not_finite(name: str, value: float, row: int) -> str:
    if np.isnan(value):
        return (
            f"`{name}` has missing values (NaN), the first at position {row}. "
            'Fill them in, or drop those rows with nan_policy="omit".'
        )
    return (
        f"`{name}` must be finite, but it is {value} at position {row}. Correct it, or drop "
        "the row."
    )


def _prepare_traced(
    arrays: Mapping[str, Array], weights: Array | None, rows: int, omit: bool, min_rows: int
) -> Prepared:
    unit_weights = weights is None and not omit
    _require_rows(rows, min_rows if weights is None else 1, arrays)
    valid: Array = True
    if unit_weights:
        weights = np.ones(rows)
    else:
        weights = jnp.ones(rows) if weights is None else jnp.asarray(weights)
        # Shapes are fixed under a trace, so a row is omitted by giving it no weight.
        for array in (weights, *arrays.values()) if omit else ():
            weights = jnp.where(jnp.isnan(array).reshape(rows, -1).any(axis=1), 0.0, weights)
        valid = _are_counts(weights).all() & (weights.sum() >= min_rows)
        weights = jnp.where(valid, weights, 1.0)
        present = weights > 0
        source = jnp.where(present, jnp.arange(rows), present.argmax())
        arrays = {name: jnp.asarray(array)[source] for name, array in arrays.items()}
    finite = {}
    for name, array in arrays.items():
        valid &= jnp.isfinite(array).all()
        finite[name] = jnp.where(jnp.isfinite(array), array, jnp.ones((), array.dtype))
    status = jnp.where(valid, np.int32(Status.CONVERGED), np.int32(Status.INVALID_INPUT))
    return Prepared(finite, weights, rows, unit_weights, status)


def as_samples(
    samples: Any, by: Any = None, freq_weights: Any = None, nan_policy: str = "raise"
) -> dict[Any, tuple[Array, Array | None]]:
    """Each sample's values and weights, by label. `prepare` has yet to check them.

    `samples` is a dict, a list, or an array with the labels in `by`. `freq_weights` has the
    same form. `nan_policy` says what to do about a missing label.
    """
    if by is not None:
        return _split(samples, by, freq_weights, nan_policy)
    values = _by_label(samples, "samples")
    weights = dict.fromkeys(values)
    if freq_weights is not None:
        in_order = isinstance(freq_weights, list | tuple) and len(freq_weights) == len(values)
        weights = _by_label(freq_weights, "freq_weights")
        weights = dict(zip(values, weights.values(), strict=True)) if in_order else weights
        if set(weights) != set(values):
            raise ValueError(f"`freq_weights` must have an entry for each of {list(values)}.")
    result = {}
    for label in values:
        name = f"samples[{label!r}]"
        x, w = aligned({name: values[label], "freq_weights": weights[label]}).values()
        result[label] = as_numbers(x, name), None if w is None else as_column(w, "freq_weights")
    return result


def _by_label(samples: Any, name: str) -> dict[Any, Any]:
    if isinstance(samples, list | tuple):
        samples = dict(enumerate(samples))
    if not (isinstance(samples, Mapping) or is_frame(samples)):
        raise TypeError(
            f"`{name}` must be a dict or a list with an array for each sample, or one array "
            f"with the labels in `by=`, not {type(samples).__name__}."
        )
    columns = columns_of(samples)
    if not columns:
        raise ValueError(f"`{name}` is empty.")
    return columns


def _split(
    samples: Any, by: Any, freq_weights: Any, nan_policy: str
) -> dict[Any, tuple[Array, Array | None]]:
    given = aligned({"samples": samples, "by": by, "freq_weights": freq_weights})
    codes, labels = as_labels(given["by"], "by")
    arrays = {"samples": as_numbers(samples, "samples"), "by": codes}
    if freq_weights is not None:
        arrays["freq_weights"] = as_column(given["freq_weights"], "freq_weights")
    common_length(arrays)
    _missing_rows({"by": codes}, None, nan_policy == "omit", {})
    _require_rows(len(labels), 1, ["samples"])
    weights = arrays.get("freq_weights")
    members = {label: np.flatnonzero(codes == code) for code, label in enumerate(labels)}
    return {
        label: (arrays["samples"][rows], None if weights is None else weights[rows])
        for label, rows in members.items()
    }
