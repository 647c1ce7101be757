"""Means of a function of a censored lifetime, and of its cause."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from eljax.base.pytree import Array, is_traced, record, to_host
from eljax.base.status import Status, first_status, worst
from eljax.inference.fit import Fit
from eljax.inference.hypotheses.layout import Layout
from eljax.inputs.functionals import Keywords, as_fit, fit_to, shows_keywords
from eljax.inputs.functions.equations import UserEquations, trace_equations
from eljax.inputs.lifetimes import Lifetimes, read_causes, read_lifetimes, read_limits, tail_notes
from eljax.likelihoods.functional.lifetimes import LifetimeMeans, lifetime_means
from eljax.likelihoods.survival.means import Truncated, fit_censored_means
from eljax.likelihoods.survival.probabilities import Survival, Surviving

_NO_EVENT = {
    "restricted_mean": "a restricted mean has no variance, so it is not estimable: it needs an "
    "event before its horizon, with somebody left at risk. Choose a later `horizon`, or use "
    "`el.censored.survival`",
    "survival": "survival is 1 or 0 at a time in `at`, so it has no variance. With `entry` or a "
    "design that is not estimable: choose times from the first event until before the last death",
    "incidence": "an incidence is 0 or 1 at a time in `at`, so it has no variance and is not "
    "estimable. Choose times from the first event of that cause on",
}


@record
class _Transformed:
    """The user's g(t), or without one t itself."""

    equations: UserEquations | None

    def __call__(self, time: Array) -> Array:
        return time[None] if self.equations is None else self.equations(np.zeros(0), time)


@shows_keywords
def mean(
    time: Any,
    event: Any,
    g: Callable[..., Any] | None = None,
    *,
    args: Any = (),
    tail: str | None = None,
    entry: Any = None,
    **options: Unpack[Keywords],
) -> Fit:
    """E g(Y) for the lifetime Y, with a parameter for each value of `g(t, *args)`.

    `event` is true where the event was seen, and false where `time` is a censoring. If the
    largest time is censored, `g` must be constant beyond it. `tail="last"` lifts that rule, by
    putting the mass that is left over at the largest time.

    With `entry`, a row is at risk at t if entry < t ≤ time. `options` are those of `el.functional`.
    Without `entry` or a design, the fit offers the methods "synthetic" and "weighted".

    >>> time, event = [1, 4, 4, 5, 6, 7, 10, 12], [0, 1, 1, 1, 0, 1, 1, 1]
    >>> el.censored.mean(time, event).estimate.round(3)
    array([7.381])
    """
    notes, equations = tail_notes(tail), None
    if g is not None:
        if not callable(g):
            raise TypeError(f"`g` must be a function `g(t)`, not {type(g).__name__}.")
        equations = trace_equations(lambda _, *given: g(*given), Layout.of({}), np.float64(0), args)
    size = 1 if equations is None else equations.size
    layout = Layout.vector(["mean"] if size == 1 else [f"mean[{j}]" for j in range(size)])
    lifetimes = read_lifetimes(time, event, entry, options)
    status = lifetimes.status_up_to()
    if equations is not None:
        status = worst(status, equations.check_indices(np.zeros(0), lifetimes.sample.time))
    likelihood = _means(_Transformed(equations), lifetimes, status, tail)
    not_finite = "`g` is not finite at an event time or at the largest time. Look for log(0)"
    causes = {Status.INVALID_INPUT: not_finite, Status.NOT_ESTIMABLE: lifetimes.not_estimable(tail)}
    return as_fit(lifetimes.checked, likelihood, layout, causes, notes)


@shows_keywords
def restricted_mean(
    time: Any,
    event: Any,
    horizon: Any,
    *,
    entry: Any = None,
    **options: Unpack[Keywords],
) -> Fit:
    """E min(Y, horizon), the area under the survival curve up to each horizon given.

    >>> time, event = [1, 4, 4, 5, 6, 7, 10, 12], [0, 1, 1, 1, 0, 1, 1, 1]
    >>> el.censored.restricted_mean(time, event, 8).estimate.round(3)
    array([6.238])
    """
    lifetimes = read_lifetimes(time, event, entry, options)
    return _up_to(Truncated, horizon, "horizon", "restricted_mean", lifetimes)


@shows_keywords
def survival(
    time: Any,
    event: Any,
    at: Any,
    *,
    entry: Any = None,
    **options: Unpack[Keywords],
) -> Fit:
    """P(Y > t) for each t in `at`. `confint(simultaneous=True)` gives a band for the curve.

    Before the first event and after the last death, the likelihood is binomial. With `entry` or a
    design, survival is not estimable there.

    >>> time, event = [1, 4, 4, 5, 6, 7, 10, 12], [0, 1, 1, 1, 0, 1, 1, 1]
    >>> el.censored.survival(time, event, 4).estimate.round(3)
    array([0.714])
    """
    lifetimes = read_lifetimes(time, event, entry, options, needs_event=False)
    return _up_to(Surviving, at, "at", "survival", lifetimes)


@shows_keywords
def incidence(
    time: Any, cause: Any, at: Any, of: Any = 1, *, entry: Any = None, **options: Unpack[Keywords]
) -> Fit:
    """Aalen and Johansen's cumulative incidence: P(Y ≤ t and the cause is `of`), for t in `at`.

    `cause` is 0 where `time` is a censoring, and otherwise the code of the event that was seen.

    >>> time, cause = [1, 4, 4, 5, 6, 7, 10, 12], [0, 1, 2, 1, 0, 1, 2, 1]
    >>> el.censored.incidence(time, cause, 6).estimate.round(3)
    array([0.286])
    """
    lifetimes, wanted = read_causes(time, cause, of, entry, options)
    limits, layout, status, causes = _read_times(at, "at", "incidence", lifetimes)
    checked, sample = lifetimes.checked, lifetimes.sample
    heights = 1.0 * (wanted & (checked["time"] <= limits[:, None]))
    unseen = sample.ends_censored & (limits.max() > sample.follow_up)
    status = worst(status, first_status((unseen, Status.NOT_ESTIMABLE)))
    zeros = np.zeros(len(limits))
    likelihood = fit_to(checked, LifetimeMeans(lifetimes.risks(), heights, zeros), zeros, status)
    return as_fit(checked, likelihood, layout, causes)


def _means(function: Any, lifetimes: Lifetimes, status: Array, tail: str | None = None) -> Any:
    """The likelihood of the means of a function of the time."""
    sample, checked, binomial = lifetimes.sample, lifetimes.checked, type(function) is Surviving
    if lifetimes.is_plain:
        settings = checked.options.settings
        found = fit_censored_means(function, sample, settings, status, tail=tail, binomial=binomial)
        return Survival.of(found) if binomial else found
    means, unseen = lifetime_means(function, lifetimes.risks(), checked["time"], sample, tail=tail)
    status = worst(status, first_status((to_host(unseen), Status.NOT_ESTIMABLE)))
    return fit_to(checked, means, np.zeros(len(means.rest)), status)


def _up_to(kind: type, limits: Any, keyword: str, stem: str, lifetimes: Lifetimes) -> Fit:
    """The means of a function that is constant beyond each of `limits`."""
    limits, layout, status, causes = _read_times(limits, keyword, stem, lifetimes)
    return as_fit(lifetimes.checked, _means(kind(limits), lifetimes, status), layout, causes)


def _read_times(
    values: Any, keyword: str, stem: str, lifetimes: Lifetimes
) -> tuple[Array, Layout, Array, dict[Status, str]]:
    """The times asked about, their parameters, a status, and why those may not be estimable."""
    limits, labels, status = read_limits(values, keyword)
    status, end = worst(status, lifetimes.status_up_to(limits.max())), lifetimes.open_end
    cause = _NO_EVENT[stem]
    if end is not None and not is_traced(limits) and limits.max() > end:
        cause = (
            f"`{keyword}` lies beyond the follow-up, which ends with a censoring at {end!r}. "
            f"Nothing is estimable after that: choose `{keyword}` no larger"
        )
    layout = Layout.vector([f"{stem}[{label}]" for label in labels])
    return limits, layout, status, {Status.NOT_ESTIMABLE: cause}
