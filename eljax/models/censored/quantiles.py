"""Quantiles of a right-censored lifetime."""

from typing import Any, Unpack

import numpy as np

from eljax.base.pytree import is_traced
from eljax.base.status import Status, worst
from eljax.inference.fit import Fit
from eljax.inference.hypotheses.layout import Layout
from eljax.inputs.functionals import Keywords, as_fit, shows_keywords
from eljax.inputs.lifetimes import after_gap, read_lifetimes
from eljax.inputs.quantiles import read_levels
from eljax.likelihoods.functional.quantiles import fit_curve_quantiles
from eljax.likelihoods.survival.quantiles import fit_censored_quantiles


@shows_keywords
def quantile(
    time: Any,
    event: Any,
    q: Any,
    *,
    entry: Any = None,
    **options: Unpack[Keywords],
) -> Fit:
    """The quantile of the lifetime for each probability in `q`. The median is `q=0.5`.

    An interval ends at event times, or at infinity where the sample cannot bound it. Before the
    first event it may end at a censoring.

    >>> time, event = [1, 4, 4, 5, 6, 7, 10, 12], [0, 1, 1, 1, 0, 1, 1, 1]
    >>> el.censored.quantile(time, event, 0.5).estimate
    array([7.])
    """
    q, labels, status = read_levels(q)
    layout = Layout.vector([f"quantile[{label}]" for label in labels])
    lifetimes = read_lifetimes(time, event, entry, options)
    checked, status, gap = lifetimes.checked, worst(status, lifetimes.status), lifetimes.gap()
    likelihood: Any
    if lifetimes.is_plain:
        likelihood = fit_censored_quantiles(lifetimes.sample, q, checked.options.settings, status)
        curve = likelihood.survival
    else:
        rows = lifetimes.risks(), checked["time"], gap, checked.units
        likelihood, curve = fit_curve_quantiles(*rows, q, checked.options.settings, status)
    causes = {}
    if not is_traced(likelihood) and np.asarray(likelihood.solution.status):
        reached = 1 - np.asarray(curve)[-1]
        causes[Status.NOT_ESTIMABLE] = (
            f"the {q.max():g} quantile lies beyond the follow-up, so it is not estimable: the "
            f"Kaplan–Meier curve ends at a survival of {1 - reached:.4g}. Ask for a `q` of at "
            f"most {np.floor(reached * 1e4) / 1e4:g}, or use `el.censored.restricted_mean`"
        )
        if gap < np.inf:
            causes[Status.NOT_ESTIMABLE] = f"the quantile is not estimable: {after_gap(gap)}"
    return as_fit(checked, likelihood, layout, causes)
