"""Means of a function of a right-censored lifetime."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eljax.base.pytree import Array, is_traced, namespace, record
from eljax.base.status import Status, first_status, worst
from eljax.inference.fit import Fit, make_fit
from eljax.inference.hypotheses.layout import Layout
from eljax.inputs.containers import as_numbers
from eljax.inputs.functions.equations import UserEquations, trace_equations
from eljax.inputs.lifetimes import Lifetimes, read_lifetimes, tail_notes
from eljax.inputs.options import make_settings
from eljax.likelihoods.survival.means import Truncated, fit_censored_means
from eljax.likelihoods.survival.probabilities import Survival, Surviving

_NO_EVENT = (
    "a restricted mean has no variance, so it is not estimable: it needs an event before its "
    "horizon, with somebody left at risk. Choose a later `horizon`, or use `el.censored.survival`"
)


@record
class _Transformed:
    """The user's g(t), or without one t itself."""

    equations: UserEquations | None

    def __call__(self, time: Array) -> Array:
        return time[None] if self.equations is None else self.equations(np.zeros(0), time)


def mean(
    time: Any,
    event: Any,
    g: Callable[..., Any] | None = None,
    *,
    args: Any = (),
    tail: str | None = None,
    freq_weights: Any = None,
    nan_policy: str = "raise",
    max_steps: int | None = None,
    tol: float | None = None,
) -> Fit:
    """E g(Y) for the lifetime Y, with a parameter for each value of `g(t, *args)`.

    `event` is true where the event was seen, and false where `time` is a censoring. If the
    largest time is censored, `g` must be constant beyond it. `tail="last"` lifts that rule, by
    putting the mass that is left over at the largest time. The fit offers the methods "synthetic"
    and "weighted".

    >>> time, event = [1, 4, 4, 5, 6, 7, 10, 12], [0, 1, 1, 1, 0, 1, 1, 1]
    >>> el.censored.mean(time, event).estimate.round(3)
    array([7.381])
    """
    settings, notes = make_settings(max_steps, tol), tail_notes(tail)
    equations = None
    if g is not None:
        if not callable(g):
            raise TypeError(f"`g` must be a function `g(t)`, not {type(g).__name__}.")
        equations = trace_equations(lambda _, *given: g(*given), Layout.of({}), np.float64(0), args)
    size = 1 if equations is None else equations.size
    layout = Layout.vector(["mean"] if size == 1 else [f"mean[{j}]" for j in range(size)])
    lifetimes = read_lifetimes(time, event, freq_weights, nan_policy)
    sample, rows, status = lifetimes
    if equations is not None:
        status = worst(status, equations.check_indices(np.zeros(0), sample.time))
    likelihood = fit_censored_means(_Transformed(equations), sample, settings, status, tail=tail)
    not_finite = "`g` is not finite at an event time or at the largest time. Look for log(0)"
    causes = {Status.INVALID_INPUT: not_finite, Status.NOT_ESTIMABLE: lifetimes.not_estimable(tail)}
    return make_fit(likelihood, layout, rows=rows, notes=notes, causes=causes)


def restricted_mean(
    time: Any,
    event: Any,
    horizon: Any,
    *,
    freq_weights: Any = None,
    nan_policy: str = "raise",
    max_steps: int | None = None,
    tol: float | None = None,
) -> Fit:
    """E min(Y, horizon), the area under the survival curve up to each horizon given.

    >>> time, event = [1, 4, 4, 5, 6, 7, 10, 12], [0, 1, 1, 1, 0, 1, 1, 1]
    >>> el.censored.restricted_mean(time, event, 8).estimate.round(3)
    array([6.238])
    """
    lifetimes = read_lifetimes(time, event, freq_weights, nan_policy)
    settings = make_settings(max_steps, tol)
    return _up_to(Truncated, horizon, "horizon", "restricted_mean", lifetimes, settings)


def survival(
    time: Any,
    event: Any,
    at: Any,
    *,
    freq_weights: Any = None,
    nan_policy: str = "raise",
    max_steps: int | None = None,
    tol: float | None = None,
) -> Fit:
    """P(Y > t) for each t in `at`. `confint(simultaneous=True)` gives a band for the curve.

    Before the first event and after the last death, the likelihood is binomial.

    >>> time, event = [1, 4, 4, 5, 6, 7, 10, 12], [0, 1, 1, 1, 0, 1, 1, 1]
    >>> el.censored.survival(time, event, 4).estimate.round(3)
    array([0.714])
    """
    lifetimes = read_lifetimes(time, event, freq_weights, nan_policy, needs_event=False)
    return _up_to(Surviving, at, "at", "survival", lifetimes, make_settings(max_steps, tol))


def _up_to(
    kind: type, limits: Any, keyword: str, stem: str, lifetimes: Lifetimes, settings: Any
) -> Fit:
    """The means of a function that is constant beyond each of `limits`."""
    limits, labels, status = _read_limits(limits, keyword)
    sample, rows, own = lifetimes
    status, binomial = worst(status, own), kind is Surviving
    likelihood = fit_censored_means(kind(limits), sample, settings, status, binomial=binomial)
    likelihood = Survival.of(likelihood) if binomial else likelihood
    end, causes = lifetimes.open_end, {Status.NOT_ESTIMABLE: _NO_EVENT}
    if end is not None and not is_traced(limits) and limits.max() > end:
        causes[Status.NOT_ESTIMABLE] = (
            f"`{keyword}` lies beyond the follow-up, which ends with a censoring at {end!r}. "
            f"Nothing is estimable after that: choose `{keyword}` no larger"
        )
    layout = Layout.vector([f"{stem}[{label}]" for label in labels])
    return make_fit(likelihood, layout, rows=rows, causes=causes)


def _read_limits(values: Any, keyword: str) -> tuple[Array, list[str], Array]:
    limits = as_numbers(values, keyword)
    if limits.ndim > 1 or limits.size == 0:
        raise ValueError(f"`{keyword}` must be a time or a list of them, not shape {limits.shape}.")
    limits = limits.reshape(-1)
    finite = namespace(limits).isfinite(limits)
    if is_traced(limits):
        labels = [str(j) for j in range(len(limits))]
    else:
        labels = [f"{limit:.12g}" for limit in limits]
        if not finite.all():
            raise ValueError(f"`{keyword}` must be finite, but it holds {limits[~finite][0]}.")
        if len(set(limits)) < len(limits):
            raise ValueError(f"`{keyword}` holds a time twice. Give each one once.")
        if len(set(labels)) < len(labels):
            labels = [repr(float(limit)) for limit in limits]
    return limits, labels, first_status((~finite.all(), Status.INVALID_INPUT))
