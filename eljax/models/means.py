"""Means, variances and correlations."""

import dataclasses
import functools
import numbers
from typing import Any, Unpack

import numpy as np

from eljax.base.pytree import is_traced, namespace
from eljax.inference.fit import Fit, make_fit
from eljax.inference.hypotheses.layout import Layout
from eljax.inputs.columns import CheckedInput, align, has_failed
from eljax.inputs.containers import as_labels, as_numbers, column_names
from eljax.inputs.diagnosis import first_dependent, refuse_collinear, refuse_constant
from eljax.inputs.functionals import fit_spearman
from eljax.inputs.options import Keywords, Options, shows_options
from eljax.inputs.rows import as_column, as_samples, bucket
from eljax.likelihoods.join.joined import Joined
from eljax.likelihoods.moments.catalogue import Correlation, LeastSquares, Mean, Variance

# Padding a small group up to this many rows costs less than compiling for its own size.
_SHARED_ROWS = 4096


@shows_options
def mean(x: Any, **options: Unpack[Keywords]) -> Fit:
    """The mean of a sample, or of each column of a table. `options` are those of `el.fit`.

    The parameters are named `mean`, or `mean[0]`, `mean[1]`, …, or after a frame's columns.

    >>> fit = el.mean([0.0, 1, 3, 4, 9, 15, 16, 40])
    >>> fit.names, float(fit.estimate[0])
    (('mean',), 11.0)
    """
    given, chosen = align({"x": x}, Options.of(options))
    values = as_numbers(given["x"], "x")
    if values.ndim not in (1, 2) or values.shape[1:] == (0,):
        raise ValueError(
            f"`x` must be a vector, or a table with a row for each observation, but it has shape "
            f"{values.shape}."
        )
    values = values if values.ndim == 2 else values[:, None]
    width, columns = values.shape[1], column_names(x)
    labels = columns or (["x"] if width == 1 else [f"x[:, {j}]" for j in range(width)])
    sample = CheckedInput.of({"x": values}, chosen, width, {"x": labels})
    rows = sample["x"]
    likelihood = sample.likelihood(Mean(), rows, np.zeros(width))
    layout = Layout.vector(tuple(columns)) if columns else _unnamed_means(width)
    return sample.fit(likelihood, layout, lambda: _refuse_dependent(np.asarray(rows), labels), rows)


@functools.cache
def _unnamed_means(width: int) -> Layout:
    return Layout.vector(("mean",) if width == 1 else tuple(f"mean[{j}]" for j in range(width)))


def _refuse_dependent(rows: np.ndarray, names: list[str]) -> None:
    refuse_constant(rows, names)
    refuse_collinear(rows - rows.mean(axis=0), names, "columns")


@shows_options
def variance(x: Any, **options: Unpack[Keywords]) -> Fit:
    """The `mean` and the `variance` (divisor n) of a sample. `options` are those of `el.fit`.

    >>> round(float(el.variance([0.0, 1, 3, 4, 9, 15, 16, 40]).params["variance"]), 6)
    152.5
    """
    given, chosen = align({"x": x}, Options.of(options))
    sample = CheckedInput.of({"x": as_column(given["x"], "x")}, chosen, 2)
    rows = sample["x"]

    def diagnose() -> None:
        refuse_constant(np.asarray(rows)[:, None], ["x"])
        if len(np.unique(rows)) == 2:
            raise ValueError(
                "`x` takes only two values, so its mean fixes its variance and the equations are "
                "singular. Use `el.mean(x)`, with a function of the mean as the quantity."
            )

    likelihood = sample.likelihood(Variance(), rows, np.zeros(2))
    return sample.fit(likelihood, Layout.keyed(("mean", "variance")), diagnose, rows)


@shows_options
def correlation(x: Any, y: Any, *, method: str = "pearson", **options: Unpack[Keywords]) -> Fit:
    """Pearson's `correlation`, with `mean_x`, `mean_y`, `variance_x` and `variance_y`.

    `options` are those of `el.fit`. With `method="spearman"` the one parameter is the `correlation`
    of the mid-ranks, and they are those of `el.functional`.

    >>> fit = el.correlation([0.0, 2, 3, 5, 6, 4, 2, 1], [0.0, 0, 2, 4, 7, 5, 3, 1])
    >>> round(float(fit.params["correlation"]), 3)
    0.896
    """
    if method == "spearman":
        return fit_spearman(x, y, options)
    if method != "pearson":
        raise ValueError(f'`method` must be "pearson" or "spearman", not {method!r}.')
    given, chosen = align({"x": x, "y": y}, Options.of(options))
    sample = CheckedInput.of({name: as_column(given[name], name) for name in "xy"}, chosen, 5)
    rows = namespace(sample.data.columns).stack([sample["x"], sample["y"]], axis=1)

    def diagnose() -> None:
        _refuse_dependent(rows, ["x", "y"])
        u, v = (rows - rows.mean(axis=0)).T
        if first_dependent(np.column_stack([np.ones_like(u), u, v, u * u, v * v, u * v])):
            raise ValueError(
                "`x` and `y` take too few distinct values, so the equations for their moments "
                "are singular. Write the correlation as a function of `el.mean`'s parameters."
            )

    layout = Layout.keyed(("correlation", "mean_x", "mean_y", "variance_x", "variance_y"))
    return sample.fit(sample.likelihood(Correlation(), rows, np.zeros(5)), layout, diagnose, rows)


@shows_options
def means(samples: Any, by: Any = None, **options: Unpack[Keywords]) -> Fit:
    """The mean of each of several independent samples. `options` are those of `el.fit`.

    `samples` is a dict from label to array, a list of arrays, or one array with its labels in
    `by`. `freq_weights` and `weights` have the same form. A parameter is named by its label, or
    `mean[label]` where that is a number.

    >>> fit = el.means({"a": [1.0, 2, 6], "b": [2.0, 4, 5, 9]})
    >>> fit.names, fit.estimate.tolist()
    (('a', 'b'), [3.0, 5.0])
    """
    chosen = Options.of(options)
    labelled = chosen.cluster is not None or chosen.strata is not None
    if labelled or (chosen.has_lags and by is not None):
        return _dependent_means(samples, by, chosen)
    policy, weighted = chosen.nan_policy, None
    if chosen.weights is not None:  # after this check, only rows outside the domain lack a label
        policy, weighted = "omit", as_samples(samples, by, chosen.weights, policy, "weights")
    groups = as_samples(samples, by, chosen.freq_weights, policy)
    names = {label: f"samples[{label!r}]" for label in groups}
    columns = {label: as_column(groups[label][0], name) for label, name in names.items()}
    shared = min(max(map(len, columns.values())), _SHARED_ROWS)
    parts, rows, lags = [], [], []
    for label, name in names.items():
        weights = None if weighted is None else weighted[label][1]
        own = dataclasses.replace(chosen, freq_weights=groups[label][1], weights=weights)
        size = bucket(max(shared, len(columns[label])))
        sample = CheckedInput.of({name: columns[label][:, None]}, own, 1, size=size)
        parts.append(sample.likelihood(Mean(), sample[name], np.zeros(1)))
        if has_failed(parts[-1]) and not is_traced(sample[name]):
            refuse_constant(np.asarray(sample[name]), [name])
        rows.append(sample.data.rows)
        lags.append(sample.lags)
    layout = _group_layout(list(groups))
    each = namespace(lags).stack(lags) if chosen.has_automatic_lags else sample.lags
    return make_fit(Joined.of(parts), layout, rows=tuple(rows), notes=sample.notes, lags=each)


def _group_layout(labels: list[Any]) -> Layout:
    names = (f"mean[{x}]" if isinstance(x, numbers.Number) else str(x) for x in labels)
    return Layout.keyed(tuple(labels), tuple(names))


def _dependent_means(samples: Any, by: Any, options: Options) -> Fit:
    """Clusters, strata and windows may span groups, so those are dummies in one sample."""
    if by is None:
        raise ValueError("With `cluster=` or `strata=`, give `samples` as one array, with `by=`.")
    given, options = align({"samples": samples, "by": by}, options)
    codes, labels = as_labels(given["by"], "by")
    columns = {"samples": as_column(given["samples"], "samples"), "by": codes}
    sample = CheckedInput.of(columns, options, len(labels))
    rows = 1.0 * (sample["by"][:, None] == np.arange(len(labels))), sample["samples"]

    def diagnose() -> None:
        for code, label in enumerate(labels):
            members = (sample["by"] == code) & (sample.weights > 0)
            units = np.arange(len(members)) if sample.clusters is None else sample.clusters
            if len(np.unique(units[members])) < 2:
                kind = "clusters" if sample.n_clusters else "observations"
                raise ValueError(f"The group {label!r} needs at least 2 {kind}.")
            refuse_constant(np.asarray(rows[1])[members, None], [f"samples[{label!r}]"])

    likelihood = sample.likelihood(LeastSquares(), rows, np.zeros(len(labels)))
    return sample.fit(likelihood, _group_layout(labels), diagnose, rows)
