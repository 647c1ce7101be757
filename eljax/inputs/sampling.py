"""How the rows were sampled: from `weights`, `cluster`, `strata` and `lags` to units."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from eljax.base.pytree import Array, is_traced, namespace
from eljax.base.status import Status, first_status
from eljax.inputs.containers import as_labels, as_numbers
from eljax.inputs.options import Options
from eljax.inputs.rows import Prepared, as_column, bucket, common_length, prepare
from eljax.likelihoods.moments.units import Strata, Units, Windows

# The design's own columns have keys that no variable is likely to have, and these titles.
_TITLES = {f"{keyword}=": [keyword] for keyword in ("weights", "cluster", "strata")}


class Rows(NamedTuple):
    """Checked rows, with each one's position in the input, sampling weight and codes of labels."""

    data: Prepared
    positions: np.ndarray
    weights: Array | None
    cluster: np.ndarray | None
    strata: np.ndarray | None
    n_labels: int  # of `cluster`, in the whole input

    @property
    def in_domain(self) -> Array:
        """Each row's frequency, or 0 if it has no sampling weight."""
        return self.data.weights * (1.0 if self.weights is None else self.weights > 0)


def must_refuse(invalid: Any, data: Prepared) -> tuple[bool, Prepared]:
    """Whether to raise on a check. A traced one cannot, and sets the data's status instead."""
    if not is_traced(invalid):
        return bool(invalid), data
    status = first_status((invalid, Status.INVALID_INPUT), otherwise=data.status)
    return False, data._replace(status=status)


def read_rows(columns: Mapping[str, Any], options: Options, **checks: Any) -> Rows:
    """The rows that `prepare` keeps, given its `checks`, with what the design says of each."""
    arrays = {k: x if type(x) is np.ndarray else as_numbers(x, k) for k, x in columns.items()}
    own: dict[str, Any] = {}
    for keyword in ("cluster", "strata"):
        if (labels := getattr(options, keyword)) is not None:
            own[f"{keyword}="] = as_labels(labels, keyword)[0]
    if options.weights is not None:
        own["weights="] = as_column(options.weights, "weights")
    positions = np.arange(common_length(arrays | own))
    if options.weights is not None:
        if options.cluster is not None and options.strata is None and not is_traced(own):
            # Only a stratum counts its clusters, so a row that adds nothing needs no label.
            unlabelled = np.isnan(own["cluster="]) & (own["weights="] == 0)
            own["cluster="] = np.where(unlabelled, 0, own["cluster="])
        arrays = _within_domain(arrays, own, options.freq_weights)
    checks["labels"] = {**(checks.get("labels") or {}), **_TITLES}
    given = arrays | own | {"position=": positions}
    data = prepare(
        given, freq_weights=options.freq_weights, nan_policy=options.nan_policy, **checks
    )
    kept = data.columns.pop("position=")
    positions = positions if is_traced(kept) else np.asarray(kept)
    cluster, strata = (
        np.nan_to_num(own[key][positions]).astype(np.int32) if key in own else None
        for key in ("cluster=", "strata=")
    )
    *_, weights = (data.columns.pop(key, None) for key in ("cluster=", "strata=", "weights="))
    if weights is not None:
        weights, data = _scaled(weights, data)
    n_labels = int(np.nanmax(own.get("cluster=", 0), initial=0)) + 1
    return Rows(data, positions, weights, cluster, strata, n_labels)


def _within_domain(arrays: Any, own: Any, freq_weights: Any) -> dict[str, Array]:
    """Rows of weight 0 may hold anything, so each takes the values of a sound row."""
    weights = own["weights="]
    if not is_traced(weights) and weights.all():
        return arrays  # type: ignore[no-any-return]
    counted = {} if freq_weights is None else {"freq_weights": as_column(freq_weights, "")}
    xp, length = namespace(arrays, weights, counted), common_length(own | counted)
    sound = counted.get("freq_weights", 1) > 0
    for array in (arrays | own).values():
        sound &= xp.isfinite(array).reshape(length, -1).all(axis=1)
    source = xp.where(weights == 0, ((weights > 0) * (1 + sound)).argmax(), np.arange(length))
    return {name: xp.asarray(array)[source] for name, array in arrays.items()}


def _scaled(weights: Array, data: Prepared) -> tuple[Array | None, Prepared]:
    """The weights as shares of the largest, or None if they are known to be equal."""
    invalid = (weights.min() < 0) | (weights.max() <= 0)
    refused, data = must_refuse(invalid, data)
    if refused and weights.min() < 0:
        raise ValueError(
            f"`weights` must not be negative, but it holds {weights.min():g}. A sampling weight is "
            "the inverse of a probability. For signed weights, multiply the equations by them "
            "inside `el.fit`."
        )
    if refused:
        name = next(iter(data.columns))
        raise ValueError(f"`weights` is 0 in every row of `{name}` that can be used.")
    weights = namespace(weights).where(invalid, 1.0, weights)
    equal = not is_traced(weights) and weights.min() == weights.max()
    return None if equal else weights / weights.max(), data


def make_units(rows: Rows, options: Options, least: int) -> tuple[Units, Prepared]:
    """The units before any lags, of which at least `least` must have weight, and the data.

    The data's weights are then 0 outside the domain, while the units keep those rows.
    """
    data, codes, strata = rows.data, rows.cluster, rows.strata
    frequencies, in_domain = data.weights, rows.in_domain
    parts: dict[str, Any] = {"weights": rows.weights}
    size = bucket(rows.n_labels)
    if codes is not None and strata is not None:  # one label in two strata is two clusters
        pairs, codes = np.unique(strata.astype(np.int64) * size + codes, return_inverse=True)
        strata, size = pairs // size, bucket(len(pairs))
        strata = np.pad(strata, (0, size - len(pairs)))
    elif codes is None and options.has_lags and rows.positions.max() >= data.rows:
        codes, size = rows.positions, bucket(int(rows.positions.max()) + 1)  # omitted times stay
    if codes is None:
        counts, used, parts["once"] = frequencies, in_domain.sum(), data.unit_weights
    else:
        counts, seen = (1.0 * (_totals(codes, x, size) > 0) for x in (frequencies, in_domain))
        used = seen.sum()
        parts |= {"codes": codes.astype(np.int32), "frequencies": frequencies}
    refused, data = must_refuse(used < least, data)
    if refused:
        kind = "observations" if rows.cluster is None else "clusters"
        have = f"{used:.0f}" + " with a weight above 0" * (rows.weights is not None)
        raise ValueError(f"Too few {kind}: this model needs at least {least}, and has {have}.")
    if rows.weights is not None:
        whole = not is_traced(in_domain) and np.array_equal(in_domain, frequencies)
        data = data._replace(weights=in_domain, unit_weights=data.unit_weights and whole)
    if strata is None:
        return Units(counts, **parts), data
    sizes = _totals(strata, counts, int(strata.max()) + 1)
    refused, data = must_refuse((sizes == 1).any(), data)
    if refused:
        label = as_labels(options.strata, "strata")[1][np.argmax(sizes == 1)]
        raise ValueError(
            f"The stratum {label!r} has only one {'row' if codes is None else 'cluster'}, so its "
            "variance cannot be estimated. Merge it with a similar stratum. To analyse part of a "
            "sample, keep all the rows and give the others `weights` of 0."
        )
    return Strata(counts, strata.astype(np.int32), sizes, **parts), data


def _totals(codes: np.ndarray, amounts: Array, size: int) -> Array:
    if is_traced(amounts):
        return namespace(amounts).zeros(size).at[codes].add(amounts)  # type: ignore[no-any-return]
    return np.bincount(codes, amounts, size)


def most_lags(times: Array | int, n_equations: int) -> Array:
    """A window spans half the times at most, and (times + L) / (L + 1) exceeds the equations."""
    xp = namespace(times)
    by_equations = xp.ceil((times - n_equations) / max(n_equations - 1, 1)) - 1
    return xp.maximum(xp.minimum(xp.floor(times / 2) - 1, by_equations), 0.0)  # type: ignore[no-any-return]


def with_lags(times: Units, lags: Any, n_equations: int, data: Prepared) -> tuple[Units, Prepared]:
    """The windows of a number of lags, which may be traced, and the data with their status."""
    most = most_lags(times.size, n_equations)
    invalid = ~((lags >= 0) & (lags <= most) & (lags % 1 == 0))
    refused, data = must_refuse(invalid, data)
    if refused:
        raise ValueError(
            f"`lags` is {lags:g}, more than {times.size:.0f} times can bear: with {n_equations} "
            f"equation{'s' * (n_equations != 1)}, the most is {most:.0f}. Use fewer lags."
        )
    room = int(most_lags(len(times.counts), n_equations))
    if is_traced(lags):
        lags = namespace(lags).where(invalid, 0, lags).astype(int)
        return Windows.over(times, max(room, 1), lags), data
    return Windows.over(times, min(int(lags), max(room, 1))) if lags else times, data
