"""Quantiles of one sample."""

import functools
from typing import Any, Unpack

import numpy as np

from eljax.base.pytree import is_traced, namespace
from eljax.base.status import worst
from eljax.inference.fit import Fit, make_fit
from eljax.inference.hypotheses.layout import Layout
from eljax.inputs.columns import CheckedInput, align
from eljax.inputs.diagnosis import refuse_constant
from eljax.inputs.options import Keywords, Options, shows_options
from eljax.inputs.quantiles import merge_ties, read_levels, resample_capacity
from eljax.inputs.rows import as_column, bucket
from eljax.likelihoods.quantile.one_sample import fit_sample_quantiles
from eljax.likelihoods.quantile.summed import SummedQuantile, fit_summed_quantile

_SMOOTH = "`el.fit` takes a smoothed equation, such as `jax.nn.sigmoid((p - x) / width) - q`."


@functools.partial(shows_options, without=("adjusted", "optimizer"))
def quantile(x: Any, q: Any, **options: Unpack[Keywords]) -> Fit:
    """The quantiles of a sample at the probabilities `q`, named like `quantile[0.5]`.

    ξ is a q-quantile where F(ξ−) ≤ q ≤ F(ξ), so tests are right on tied data. Intervals are
    exact, and end at observations, or at infinity where the sample is too small to bound them.
    `options` are those of `el.fit`, less `adjusted` and `optimizer`. With `cluster` or
    `divergence`, `q` is one probability.

    >>> fit = el.quantile(np.arange(1.0, 41.0), 0.5)
    >>> interval = fit.confint()
    >>> fit.estimate, interval.low, interval.high
    (array([20.]), array([14.]), array([27.]))
    """
    given, chosen = align({"x": x}, Options.of(options))
    levels, labels, status = read_levels(q)
    if chosen.adjusted or chosen.optimizer is not None:
        raise ValueError(f"`el.quantile` takes neither `adjusted=` nor `optimizer=`. {_SMOOTH}")
    sample = CheckedInput.of({"x": as_column(given["x"], "x")}, chosen, 1)
    values, data, settings = sample["x"], sample.data, chosen.settings
    if not is_traced(values):
        refuse_constant(np.asarray(values)[:, None], ["x"])
    rows, counts = merge_ties(values, data.weights[None])
    capacity = resample_capacity(data.weights[None], data.unit_weights)
    grid, status = values[rows], worst(status, data.status)
    likelihood: Any
    weights: Any
    if sample.clusters is None and chosen.divergence == "el":
        likelihood = fit_sample_quantiles(
            grid, counts[0], levels, data.weights, status, capacity=capacity
        )
    elif len(levels) == 1:
        xp = namespace(grid, counts)
        grid = xp.where(counts[0] > 0, grid, xp.inf)
        # Each row's weight in its independent unit, that unit, and how often each was seen.
        if sample.clusters is None:
            weights, units, seen = np.ones(len(values)), np.arange(len(values)), data.weights
        else:
            weights, units, capacity = data.weights, sample.clusters, bucket(sample.n_clusters)
            seen = 1.0 * (np.arange(capacity) < sample.n_clusters)
        ranks = xp.searchsorted(grid, values)
        likelihood = SummedQuantile(
            grid, ranks, weights, units, seen, levels, settings, chosen.divergence, capacity
        )
        likelihood = fit_summed_quantile(likelihood, status)
    else:
        raise ValueError(
            f"With `cluster=` or `divergence=`, `el.quantile` takes one `q` at a time. {_SMOOTH}"
        )
    layout = Layout.vector([f"quantile[{label}]" for label in labels])
    return make_fit(likelihood, layout, rows=data.rows, notes=sample.notes)
