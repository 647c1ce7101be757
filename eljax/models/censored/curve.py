"""The Kaplan–Meier curve: its table, its values and its plot."""

import functools
from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import compiled
from eljax.base.errors import raise_on_failure, require_x64
from eljax.base.pytree import Array, is_traced, namespace, record, replace, to_host
from eljax.base.status import Status, first_status, is_ok, nan_unless_ok
from eljax.inference.fit import Fit, make_fit
from eljax.inference.hypotheses.layout import Layout
from eljax.inference.results.plots import axes_or_new, plain, require_one
from eljax.inputs.containers import as_numbers
from eljax.inputs.functionals import OTHER_OPTIONS, Keywords
from eljax.inputs.lifetimes import after_gap, read_lifetimes
from eljax.inputs.options import shows_options
from eljax.likelihoods.base import Solution
from eljax.likelihoods.functional.curve import curve_with_errors
from eljax.likelihoods.functional.lifetimes import LifetimeMeans
from eljax.likelihoods.functional.likelihood import FunctionalLikelihood, fit_functional
from eljax.likelihoods.functional.ranks import count_smaller
from eljax.likelihoods.functional.risk_sets import RiskSets
from eljax.likelihoods.moments.units import Units
from eljax.likelihoods.survival.sample import CensoredSample
from eljax.models.censored import means
from eljax.solvers.settings import Settings

_COLUMNS = "time", "at_risk", "events", "censored", "survival", "se"
# Limits are found at this many event times at most, which is finer than a plot shows.
_BAND_TIMES = 64


@record
class KaplanMeier:
    """A survival curve, with an entry for each distinct time. `se` is Greenwood's.

    With late entries or a design it is the infinitesimal jackknife's. Counts are never weighted.
    Under a trace the columns keep the sample's length, and the spare entries have time `inf`.

    >>> curve = el.censored.kaplan_meier([1, 4, 4, 5, 6], [0, 1, 1, 1, 0])
    >>> curve.survival.tolist(), float(curve(4.5))
    ([1.0, 0.5, 0.25, 0.25], 0.5)
    """

    time: Array
    at_risk: Array
    events: Array
    censored: Array
    survival: Array
    se: Array
    status: Array

    @property
    def ok(self) -> Array:
        """Whether the status is an answer."""
        return is_ok(self.status)

    def __call__(self, at: Any) -> Array:
        """The estimate of P(Y > t) at each t in `at`."""
        if np.ndim(self.status):
            raise ValueError("This is a stack of curves. Map over it with `jax.vmap`.")
        at = as_numbers(at, "at")
        xp = namespace(self, at)
        follow_up = xp.where(self.time < np.inf, self.time, -np.inf).max()
        status = first_status(
            (xp.isnan(at), Status.INVALID_INPUT),
            ((at > follow_up) & (self.survival[-1] > 0), Status.NOT_ESTIMABLE),
            otherwise=self.status,
        )
        beyond = "survival beyond a censored last follow-up is not estimable"
        raise_on_failure(status.max(initial=0), "Reading the curve", {Status.NOT_ESTIMABLE: beyond})
        values = xp.append(1.0, self.survival)[xp.searchsorted(self.time, at, side="right")]
        return nan_unless_ok(status, values)

    def _entries(self) -> "KaplanMeier":
        require_one(np.shape(self.status))
        curve = to_host(self)
        used = curve.time != np.inf
        return replace(curve, **{name: getattr(curve, name)[used] for name in _COLUMNS})

    def to_frame(self) -> Any:
        """The life table, as a pandas DataFrame."""
        import pandas

        entries = self._entries()
        return pandas.DataFrame({name: getattr(entries, name) for name in _COLUMNS})

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.status):
            return f"KaplanMeier(time of shape {np.shape(self.time)})"
        table = self.to_frame().to_string(index=False, max_rows=20, float_format="{:.4g}".format)
        return f"Kaplan–Meier curve\n{table}"

    def plot(
        self,
        ax: Any = None,
        label: str | None = None,
        level: float | None = None,
        simultaneous: bool = False,
    ) -> Any:
        """Draw the curve, with a tick at each censoring. Returns the matplotlib axes.

        With a `level`, likelihood-ratio limits are shaded from the first event on. They hold at
        each time apart, or with `simultaneous` at all together.
        """
        curve, ax = self._entries(), axes_or_new(ax)
        x, y = np.append(curve._start(), curve.time), np.append(1.0, curve.survival)
        known = ~np.isnan(y)
        (line,) = ax.step(x[known], y[known], where="post", label=label and plain(label))
        ticks, colour = curve.censored > 0, line.get_color()
        ax.plot(curve.time[ticks], curve.survival[ticks], "|", color=colour)
        if level is not None:
            band = curve._band(level, simultaneous)
            ax.fill_between(*band, step="post", color=colour, alpha=0.2, lw=0)
        ax.set(xlabel="time", ylabel="survival", ylim=(-0.02, 1.02))
        if label:
            ax.legend()
        return ax

    def _start(self) -> Any:
        return min(0.0, self.time[0])

    def _band(self, level: float, simultaneous: bool) -> tuple[Array, Array, Array]:
        drops = self._drops()
        chosen = np.unique(np.linspace(0, len(drops) - 1, _BAND_TIMES).round().astype(int))
        limits = self._survival_at(drops[chosen]).confint(level=level, simultaneous=simultaneous)
        # At an event between two chosen times, survival lies between its values at them.
        rank = np.append(np.arange(len(drops)), len(drops) - 1)
        low = limits.low[np.searchsorted(chosen, rank)]
        high = limits.high[np.searchsorted(chosen, rank, side="right") - 1]
        return np.append(drops, self.time[np.isfinite(self.survival)][-1]), low, high

    def _drops(self) -> Array:
        """The event times at which survival has limits."""
        return self.time[self.events > 0]

    def _survival_at(self, at: Array) -> Fit:
        # Spare times beside the first give every curve one shape, and so one compilation.
        beside = np.append(self.time[self.time > at[0]], at[0] - 1 - abs(at[0]))[0]
        at = np.append(at, np.linspace(at[0], beside, _BAND_TIMES + 1)[1:])[:_BAND_TIMES]
        time, event = np.tile(self.time, 2), np.repeat([True, False], len(self.time))
        return means.survival(time, event, at, freq_weights=np.append(self.events, self.censored))


@record
class _Designed(KaplanMeier):
    """A curve with late entries or a design. Its table does not determine its limits.

    Survival is NaN after a `gap`, the time at which the risk set empties before it fills again.
    """

    gap: Array
    first_entry: Array | None
    risks: RiskSets
    row_times: Array
    units: Units

    def __call__(self, at: Any) -> Array:
        if not np.ndim(self.status):
            at = as_numbers(at, "at")
            status = first_status((at > self.gap, Status.NOT_ESTIMABLE))
            causes = {} if is_traced(status) else {Status.NOT_ESTIMABLE: after_gap(self.gap)}
            raise_on_failure(status.max(initial=0), "Reading the curve", causes)
        values = super().__call__(at)
        return nan_unless_ok(status, values)

    def _start(self) -> Any:
        return super()._start() if self.first_entry is None else self.first_entry

    def _drops(self) -> Array:
        drops = self.time[(self.events > 0) & (self.survival > 0)]
        if not len(drops):
            raise ValueError("Survival is 1 or 0 at every time, so no limits are estimable.")
        return drops

    def _survival_at(self, at: Array) -> Fit:
        heights = 1.0 - (self.risks.event & (self.row_times <= at[:, None]))
        start = Solution(0 * at, np.zeros((len(at),) * 2), first_status())
        survival = LifetimeMeans(self.risks, heights, np.ones(len(at)))
        found = fit_functional(FunctionalLikelihood(survival, self.units, start, Settings()))
        return make_fit(found, Layout.vector(list(map(str, range(len(at))))), rows=None)  # type: ignore[no-any-return]


@functools.partial(shows_options, without=(*OTHER_OPTIONS, "max_steps", "tol"))
def kaplan_meier(
    time: Any, event: Any, *, entry: Any = None, **options: Unpack[Keywords]
) -> KaplanMeier:
    """The Kaplan–Meier estimate of the survival curve. Call it to read it at given times.

    With `entry`, a row is at risk at t if entry < t ≤ time. `options` are those of `el.functional`.

    >>> el.censored.kaplan_meier([1, 4, 4, 5, 6], [0, 1, 1, 1, 0])([0, 5]).tolist()
    [1.0, 0.25]
    """
    require_x64()
    lifetimes = read_lifetimes(time, event, entry, options)
    sample, status, checked = lifetimes
    curve = _tabulate(sample, status)
    if not lifetimes.is_plain:
        rows: Any = {
            "risks": lifetimes.risks(),
            "row_times": checked["time"],
            "units": checked.units,
        }
        rows["first_entry"] = None if lifetimes.entry is None else lifetimes.entry.min()
        designed = _Designed(**vars(curve), **rows, gap=lifetimes.gap())
        curve = _retabulate(designed, checked.data.weights)
    raise_on_failure(curve.status, "The Kaplan–Meier curve")
    return curve if is_traced(curve) else curve._entries()


@compiled
def _tabulate(sample: CensoredSample, status: Array) -> KaplanMeier:
    table, _ = sample.tabulate(sample.counts > 0)
    survival = nan_unless_ok(status, table.survival)
    counts = (column.astype(int) for column in table[1:])
    se = survival * table.relative_errors
    return KaplanMeier(table.time, *counts, survival, se, status)  # type: ignore[call-arg]


@compiled
def _retabulate(curve: _Designed, counts: Array) -> _Designed:
    """The curve with the risk sets, the estimate and the errors that its design gives it."""
    ranks = count_smaller(curve.time, curve.row_times).clip(max=len(counts) - 1)
    survival, se = (x[ranks] for x in curve_with_errors(curve.risks, curve.units))
    at_risk = (curve.risks.at_risk(counts)[ranks] * (curve.time < np.inf)).astype(int)
    known = nan_unless_ok(curve.status, jnp.where(curve.time > curve.gap, np.nan, 1.0))
    return replace(curve, at_risk=at_risk, survival=survival * known, se=se * known)
