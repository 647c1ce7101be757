"""Checking a sample's rows and weights, and padding them so that nearby sizes compile once."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from eljax.base.pytree import Array, is_traced, namespace
from eljax.base.status import Status
from eljax.inputs.containers import aligned, as_labels, as_numbers, is_frame, items_of

# All small samples share one program: compiling another costs far more than the padding.
SMALLEST_BUCKET = 128
_CHECKED = np.asarray(Status.CONVERGED, np.int32)[()]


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
    keep: Collection[str] = (),
    quiet: bool = False,
) -> Prepared:
    """Check columns that have a row for each observation, and pad them if they are concrete.

    Arrays keep their dtypes, and other containers become float64. `labels` names the columns
    of a matrix in messages. `size` is the padded size, where several samples must share one.
    The columns in `keep` may hold NaN. If `quiet`, a bad value in a column only sets the status.
    """
    if nan_policy not in ("raise", "omit"):
        raise ValueError(f'`nan_policy` must be "raise" or "omit" here, not {nan_policy!r}.')
    given = aligned({**columns, "freq_weights": freq_weights})
    weights = given.pop("freq_weights")
    arrays: dict[str, Array]
    arrays = {k: x if type(x) is np.ndarray else as_numbers(x, k) for k, x in given.items()}
    checked = arrays
    if weights is not None:
        weights = as_column(weights, "freq_weights")
        checked = {**arrays, "freq_weights": weights}
    rows, omit = common_length(checked), nan_policy == "omit"
    if is_traced(list(checked.values())):
        return screen(arrays, weights, omit, min_rows, keep)

    if weights is not None and (bad := ~are_counts(weights) & ~np.isnan(weights)).any():
        raise ValueError(
            f"`freq_weights` must be whole numbers from 0, but it holds {weights[bad][0]:g}. A "
            "weight of 2 means that the row was seen twice. Survey or sampling weights are not "
            "counts: pass them as `weights=`."
        )
    if quiet:
        found = screen(arrays, weights, omit, min_rows, keep)
        arrays, weights = pad(found.columns, found.weights, size)
        return found._replace(columns=arrays, weights=weights)
    missing = _missing_rows(checked, omit, labels or {}, keep)
    if missing is not None:
        arrays = {name: array[~missing] for name, array in arrays.items()}
        weights = None if weights is None else weights[~missing]
        rows -= int(missing.sum())
    _require_rows(rows if weights is None else int(weights.sum()), min_rows, arrays)

    unit_weights = weights is None or bool((weights == 1).all())
    arrays, weights = pad(arrays, np.ones(rows) if weights is None else weights, size)
    return Prepared(arrays, weights, rows, unit_weights, _CHECKED)


def pad(
    arrays: Mapping[str, Array], weights: Array, size: int | None = None
) -> tuple[dict[str, Array], Array]:
    """Copies of the arrays and weights, filled up to `size` or a bucket with weightless rows."""
    padded = np.zeros(size or bucket(len(weights)))
    padded[: len(weights)] = weights
    # Rows without weight repeat a real one, so that the equations are finite on them too.
    present = padded > 0
    source = np.where(present, np.arange(len(padded)), present.argmax())
    return {name: array.take(source, axis=0) for name, array in arrays.items()}, padded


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
        have = f"`{next(iter(names))}` has {count} that can be used"
        raise ValueError(f"Too few observations: this model needs at least {least}, and {have}.")


def are_counts(weights: Array) -> Array:
    """Which values are whole numbers from 0."""
    return (weights >= 0) & (weights < np.inf) & (weights == weights.round())


def _missing_rows(
    arrays: Mapping[str, Array], omit: bool, labels: Mapping[str, Any], keep: Collection[str]
) -> np.ndarray | None:
    """The rows to omit, if any. Other values that are not finite are refused."""
    faulty = {k: x.reshape(len(x), -1) for k, x in arrays.items() if not np.isfinite(x).all()}
    if not faulty:
        return None
    counted = arrays.get("freq_weights", 1) != 0
    missing = omit & counted & np.isnan(np.hstack([*faulty.values()])).any(axis=1)
    for name, cells in faulty.items():
        refused = np.isinf(cells) if name in keep else ~np.isfinite(cells)
        for row, column in np.argwhere(refused & (counted & ~missing)[:, None]):
            title = f"{name}[:, {column}]" if cells.shape[1] > 1 else name
            title = labels[name][column] if name in labels else title
            raise ValueError(
                f"`{title}` must be finite, but it is {cells[row, column]} at position {row}. "
                "Correct it, or drop the row."
                if np.isinf(cells[row, column])
                else f"`{title}` has missing values (NaN), the first at position {row}. Fill them "
                'in, or drop those rows with nan_policy="omit". If your own equations mask them '
                'in a column of floats, use nan_policy="keep".'
            )
    return missing


def screen(
    arrays: Any, weights: Array | None, omit: bool, least: int, keep: Collection[str]
) -> Prepared:
    """What `prepare` does under a trace: bad values set the status, and no shape changes."""
    xp, rows = namespace(arrays, weights), common_length(arrays)
    unit_weights = weights is None and not omit
    _require_rows(rows, least if weights is None else 1, arrays)
    weights, valid = np.ones(rows) if weights is None else weights, xp.ones((), bool)
    if not unit_weights:
        # Shapes are fixed under a trace, so a row is omitted by giving it no weight.
        for array in (weights, *arrays.values()) if omit else ():
            weights = xp.where(xp.isnan(array).reshape(rows, -1).any(axis=1), 0.0, weights)
        valid = are_counts(weights).all() & (weights.sum() >= least)
        weights = xp.where(valid, weights, 1.0)
        source = xp.where(weights > 0, xp.arange(rows), (weights > 0).argmax())
        arrays = {name: xp.asarray(array)[source] for name, array in arrays.items()}
    finite = {}
    for name, array in arrays.items():
        allowed = ~xp.isinf(array) if name in keep else xp.isfinite(array)
        valid = valid & allowed.all()
        finite[name] = xp.where(allowed, array, xp.ones((), array.dtype))
    status = xp.where(valid, np.int32(Status.CONVERGED), np.int32(Status.INVALID_INPUT))
    return Prepared(finite, weights, rows, unit_weights, status)


def as_samples(
    samples: Any,
    by: Any = None,
    freq_weights: Any = None,
    nan_policy: str = "raise",
    keyword: str = "freq_weights",
) -> dict[Any, tuple[Array, Array | None]]:
    """Each sample's values and weights, by label. `prepare` has yet to check them.

    `samples` is a dict, a list, or an array with the labels in `by`. The weights have the same
    form, and messages call them `keyword`. `nan_policy` says what to do about a missing label.
    """
    if by is not None:
        given = aligned({"samples": samples, "by": by, keyword: freq_weights})
        codes, labels = as_labels(given["by"], "by")
        x, w = _numbers("samples", samples, given[keyword], keyword)
        common_length({"samples": x, "by": codes} | ({} if w is None else {keyword: w}))
        counted = True if w is None or is_traced(w) else w != 0
        _missing_rows({"by": np.where(counted, codes, 0.0)}, nan_policy == "omit", {}, ())
        _require_rows(len(labels), 1, ["samples"])
        members = {label: np.flatnonzero(codes == code) for code, label in enumerate(labels)}
        return {k: (x[rows], None if w is None else w[rows]) for k, rows in members.items()}
    values = _by_label(samples, "samples")
    unweighted = dict.fromkeys(values)
    weights = unweighted if freq_weights is None else _by_label(freq_weights, keyword)
    if isinstance(freq_weights, list | tuple) and len(weights) == len(values):
        weights = dict(zip(values, freq_weights, strict=True))
    if set(weights) != set(values):
        raise ValueError(f"`{keyword}` must have an entry for each of {list(values)}.")
    return {k: _numbers(f"samples[{k!r}]", values[k], weights[k], keyword) for k in values}


def _numbers(name: str, values: Any, weights: Any, keyword: str) -> tuple[Array, Array | None]:
    x, w = aligned({name: values, keyword: weights}).values()
    return as_numbers(x, name), None if w is None else as_column(w, keyword)


def _by_label(samples: Any, name: str) -> dict[Any, Any]:
    samples = dict(enumerate(samples)) if isinstance(samples, list | tuple) else samples
    if not isinstance(samples, Mapping) and not is_frame(samples):
        raise TypeError(
            f"`{name}` must be a dict or a list with an array for each sample, or one array "
            f"with the labels in `by=`, not {type(samples).__name__}."
        )
    items = items_of(samples)
    if not 0 < len(items) == len(dict(items)):
        raise ValueError(f"`{name}` is empty, or has a label twice.")
    return dict(items)
