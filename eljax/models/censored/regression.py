"""Regression of a censored lifetime: proportional hazards, and accelerated failure times."""

from typing import Any, Unpack

import numpy as np

from eljax.base.pytree import is_traced, namespace, to_host
from eljax.base.status import Status, first_status, is_ok, worst
from eljax.inference.fit import Fit
from eljax.inference.hypotheses.layout import Layout
from eljax.inputs.diagnosis import refuse_collinear
from eljax.inputs.functionals import Keywords, as_fit, fit_to, shows_keywords
from eljax.inputs.lifetimes import tail_notes
from eljax.inputs.regression.designs import callers_variables
from eljax.inputs.regression.hazards import diagnose_cox, read_predictors
from eljax.likelihoods.functional.lifetimes import AcceleratedFailure, PartialScore, diverging

_UNINFORMED = (
    "a coefficient is not identified. Each predictor must vary among those at risk when events "
    "happen, and rest on several events, in several clusters if there are any. Drop predictors, or "
    "merge sparse levels"
)
_EXACT = (
    "a coefficient has no variance, since it rests on events that the model fits exactly, or on "
    "one cluster. Drop predictors, or merge sparse levels"
)


@shows_keywords
def cox(
    time: Any,
    event: Any,
    X: Any,
    *,
    data: Any = None,
    by: Any = None,
    entry: Any = None,
    **options: Unpack[Keywords],
) -> Fit:
    """Cox's proportional hazards, with Breslow's ties. The parameters are log hazard ratios.

    Args:
        time: When each row had its event or was censored.
        event: True where the event was seen.
        X: A matrix without an intercept, or a formula of predictors such as "age + C(stage)".
        data: The formula's frame. Every other argument with a value for each row may then be the
            name of a column.
        by: A label for each row. Each group has its own baseline hazard.
        entry: When each row came to be at risk. For several rows of one subject, give `cluster`.
        options: Those of `el.functional`.

    >>> time, event = [1, 4, 4, 5, 6, 7, 10, 12], [0, 1, 1, 1, 0, 1, 1, 1]
    >>> el.censored.cox(time, event, [0, 1, 0, 1, 1, 0, 1, 0]).estimate.round(2)
    array([0.36])
    """
    rows = {"time": time, "event": event, "entry": entry, "by": by}
    lifetimes, names = read_predictors(X, data, callers_variables(), options, True, **rows)
    checked, start = lifetimes.checked, np.zeros(len(names))
    group, counts = checked.data.columns.get("by"), checked.data.weights
    codes = np.zeros(len(counts)) if group is None else group
    score = PartialScore.of(lifetimes.risks(group), checked["X"], codes, counts)
    likelihood = fit_to(checked, score, start, lifetimes.status)
    if not is_traced((status := likelihood.solution.status, score)) and not is_ok(to_host(status)):
        lost = np.asarray(diverging(score, checked.units, likelihood.settings))
        diagnose_cox(np.asarray(score.x).T[counts > 0], names, lost, group is not None)
    causes = dict.fromkeys((Status.SINGULAR, Status.NOT_ESTIMABLE), _UNINFORMED)
    causes[Status.NOT_CONVERGED] = "the solver did not converge. Raise `max_steps`"
    return as_fit(checked, likelihood, Layout.vector(names), causes)


@shows_keywords
def aft(
    time: Any,
    event: Any,
    X: Any,
    *,
    data: Any = None,
    tail: str | None = None,
    entry: Any = None,
    **options: Unpack[Keywords],
) -> Fit:
    """Least squares of log time on `X`, under Kaplan–Meier's masses (Stute's estimate).

    A formula has an intercept, and a matrix is used as given. If the largest time is censored,
    `tail="last"` counts it as an event. The other arguments are those of `cox`.

    >>> time, event = [1, 4, 4, 5, 6, 7, 10, 12], [0, 1, 1, 1, 0, 1, 1, 1]
    >>> el.censored.aft(time, event, "x", data={"x": [0, 1, 0, 1, 1, 0, 1, 0]}).names
    ('Intercept', 'x')
    """
    notes, rows = tail_notes(tail), {"time": time, "event": event, "entry": entry}
    lifetimes, names = read_predictors(X, data, callers_variables(), options, False, **rows)
    checked, sample = lifetimes.checked, lifetimes.sample
    time, x = checked["time"], checked["X"]
    if checked.must_refuse(time.min() <= 0):
        raise ValueError(
            f"`time` must be positive, since its logarithm is the response, but it holds "
            f"{time.min():g}. Pass the times themselves, and not their logarithms."
        )
    unseen = sample.ends_censored & (tail is None)
    if not is_traced(unseen) and unseen:
        raise ValueError(
            "The coefficients are not estimable, since they depend on the lifetimes beyond the "
            f'follow-up, which ends with a censoring at {sample.follow_up:g}. `tail="last"` counts '
            "that as an event. `el.censored.cox` needs no such choice."
        )
    status = worst(lifetimes.status_up_to(), first_status((unseen, Status.NOT_ESTIMABLE)))
    model = AcceleratedFailure(lifetimes.risks(), x.T, namespace(time).log(time))
    likelihood = fit_to(checked, model, np.zeros(len(names)), status)
    if not is_traced((status := likelihood.solution.status, model)) and not is_ok(to_host(status)):
        events = np.asarray(x[lifetimes.event | (time == time.max())])
        refuse_collinear(events, names, "events' predictors")
    causes = dict.fromkeys((Status.SINGULAR, Status.NOT_ESTIMABLE), _EXACT)
    return as_fit(checked, likelihood, Layout.vector(names), causes, notes)
