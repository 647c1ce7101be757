"""A user's estimating equations in a right-censored lifetime."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from eljax.base.errors import CAUSES
from eljax.base.status import Status, worst
from eljax.inference.fit import Fit
from eljax.inference.hypotheses.layout import Layout
from eljax.inputs.functionals import Keywords, as_fit, fit_to, shows_keywords
from eljax.inputs.functions.diagnosis import check_start
from eljax.inputs.functions.equations import trace_equations
from eljax.inputs.functions.jumps import refuse_jumps, suspect_indicator
from eljax.inputs.lifetimes import read_lifetimes, tail_notes
from eljax.likelihoods.functional.lifetimes import LifetimeEquations, WithTail
from eljax.likelihoods.survival.equations import fit_lifetime_equations

_CAUSES = {
    **CAUSES,
    Status.INVALID_INPUT: "`g` or its derivative is not finite at `init`, for an event time or "
    "for the largest time. Look for a logarithm, a root or a division that is undefined there",
}


@shows_keywords
def fit(
    g: Callable[..., Any],
    time: Any,
    event: Any,
    init: Any,
    *,
    args: Any = (),
    tail: str | None = None,
    entry: Any = None,
    **options: Unpack[Keywords],
) -> Fit:
    """The fit of E g(p, Y) = 0 for the lifetime Y. `g(p, t, *args)` and `init` are as in `el.fit`.

    If the largest time is censored, `g` must be constant beyond it. `tail="last"` lifts that
    rule, by putting the mass that is left over at the largest time.

    >>> time, event = [1, 4, 4, 5, 6, 7, 10, 12], [0, 1, 1, 1, 0, 1, 1, 1]
    >>> fit = el.censored.fit(lambda p, t: p["rate"] * t - 1, time, event, {"rate": 1.0})
    >>> fit.estimate.round(3)
    array([0.135])
    """
    layout = Layout.of(init)
    start, notes = layout.flatten(init), tail_notes(tail)
    equations = trace_equations(g, layout, np.float64(0), args)
    check_start(equations, start, layout.names)
    lifetimes = read_lifetimes(time, event, entry, options)
    sample, checked = lifetimes.sample, lifetimes.checked
    status = worst(lifetimes.status_up_to(), equations.check_indices(start, sample.time))
    likelihood: Any
    if lifetimes.is_plain:
        settings = checked.options.settings
        likelihood = fit_lifetime_equations(equations, sample, start, settings, status, tail=tail)
    elif equations.size > len(start):
        raise ValueError(
            f"`g` returns {equations.size} equations for {len(start)} parameters. With `entry` or "
            "a design the model is a functional, which has as many of each. Drop the spare ones."
        )
    else:
        own = LifetimeEquations.of(equations, lifetimes.risks(), checked["time"], sample, tail=tail)
        likelihood = fit_to(
            checked, own, start, status, WithTail, sample=sample, checks_tail=not tail
        )
    if equations.may_jump:
        atoms = sample.event | (sample.time == sample.follow_up)
        likelihood = refuse_jumps(likelihood, equations, sample.time, atoms * sample.counts)
    hint, beyond = suspect_indicator(equations), lifetimes.not_estimable(tail)
    if equations.size > len(start):
        beyond += ". Or no distribution on the event times meets all the equations"
    causes = {k: cause + hint for k, cause in {**_CAUSES, Status.NOT_ESTIMABLE: beyond}.items()}
    return as_fit(checked, likelihood, layout, causes, notes)
