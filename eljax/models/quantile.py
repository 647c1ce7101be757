"""Quantiles of one sample."""

import functools
from typing import Any, Unpack

import numpy as np

from eljax.base.pytree import is_traced, namespace, replace
from eljax.base.status import worst
from eljax.inference.fit import Fit, make_fit
from eljax.inference.hypotheses.layout import Layout
from eljax.inputs.columns import CheckedInput, align
from eljax.inputs.diagnosis import refuse_constant
from eljax.inputs.options import Keywords, Options, shows_options
from eljax.inputs.quantiles import merge_ties, read_levels, resample_capacity
from eljax.inputs.rows import as_column
from eljax.likelihoods.quantile.one_sample import fit_sample_quantiles
from eljax.likelihoods.quantile.summed import SummedQuantile, fit_summed_quantile

_SMOOTH = "For smoothed quantiles, which take every option, regress on 1 with `el.rq`."


@functools.partial(shows_options, without=("adjusted", "optimizer"))
def quantile(x: Any, q: Any, **options: Unpack[Keywords]) -> Fit:
    """The quantiles of a sample at the probabilities `q`, named like `quantile[0.5]`.

    ξ is a q-quantile where F(ξ−) ≤ q ≤ F(ξ), so tests are right on tied data. Intervals are
    exact, and end at observations, or at infinity where the sample is too small to bound them.
    `options` are those of `el.fit`, less `adjusted` and `optimizer`. With a sampling
    design or a `divergence`, `q` is one probability.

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
    grid, status = values[rows], worst(status, data.status)
    likelihood: Any
    if sample.units.is_plain and chosen.rho.gamma == -1 and not chosen.has_lags:
        capacity = resample_capacity(data.weights[None], data.unit_weights)
        likelihood = fit_sample_quantiles(
            grid, counts[0], levels, data.weights, status, capacity=capacity
        )
        likelihood = replace(likelihood, observations=values)
    elif len(levels) == 1:
        xp = namespace(grid, counts)
        grid = xp.where(counts[0] > 0, grid, xp.inf)
        ranks = xp.searchsorted(grid, values)
        likelihood = SummedQuantile(grid, ranks, sample.units, levels, settings, chosen.rho)
        likelihood, equation = fit_summed_quantile(likelihood, status)
        if chosen.has_automatic_lags:
            sample.choose_lags(equation)
            likelihood, _ = fit_summed_quantile(replace(likelihood, units=sample.units), status)
    else:
        raise ValueError(
            "With `weights`, `cluster`, `strata`, `lags` or `divergence`, `el.quantile` takes one "
            f"`q` at a time. {_SMOOTH}"
        )
    layout = Layout.vector([f"quantile[{label}]" for label in labels])
    return make_fit(likelihood, layout, rows=data.rows, notes=sample.notes, lags=sample.lags)
