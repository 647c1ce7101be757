"""The Kaplan–Meier curve: its table, its values and its plot."""

from typing import Any

import jax
import numpy as np

from eljax.base.compiled import compiled
from eljax.base.errors import raise_on_failure, require_x64
from eljax.base.pytree import Array, is_traced, namespace, record, to_host
from eljax.base.status import Status, first_status, is_ok, nan_unless_ok
from eljax.inference.results.plots import axes_or_new, plain, require_one
from eljax.inputs.containers import as_numbers
from eljax.inputs.lifetimes import read_lifetimes
from eljax.likelihoods.survival.sample import CensoredSample
from eljax.models.censored import means

_COLUMNS = "time", "at_risk", "events", "censored", "survival", "se"
# Limits are found at this many event times at most, which is finer than a plot shows.
_BAND_TIMES = 64


@record
class KaplanMeier:
    """A survival curve, with an entry for each distinct time. `se` is Greenwood's.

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
        used = np.asarray(self.time) != np.inf
        return jax.tree.map(lambda x: x[used] if x.ndim else x, to_host(self))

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
        x, y = np.append(min(0.0, curve.time[0]), curve.time), np.append(1.0, curve.survival)
        (line,) = ax.step(x, y, where="post", label=label and plain(label))
        ticks, colour = curve.censored > 0, line.get_color()
        ax.plot(curve.time[ticks], curve.survival[ticks], "|", color=colour)
        if level is not None:
            band = curve._band(level, simultaneous)
            ax.fill_between(*band, step="post", color=colour, alpha=0.2, lw=0)
        ax.set(xlabel="time", ylabel="survival", ylim=(-0.02, 1.02))
        if label:
            ax.legend()
        return ax

    def _band(self, level: float, simultaneous: bool) -> tuple[Array, Array, Array]:
        drops = self.time[self.events > 0]
        chosen = np.unique(np.linspace(0, len(drops) - 1, _BAND_TIMES).round().astype(int))
        time, event = np.tile(self.time, 2), np.repeat([True, False], len(self.time))
        counts = np.append(self.events, self.censored)
        # Spare times beside the first event give every curve one shape, and so one compilation.
        beside = np.append(self.time[self.time > drops[0]], drops[0] - 1 - abs(drops[0]))[0]
        spare = np.linspace(drops[0], beside, _BAND_TIMES + 1)[1 : 1 + _BAND_TIMES - len(chosen)]
        fit = means.survival(time, event, np.append(drops[chosen], spare), freq_weights=counts)
        limits = fit.confint(level=level, simultaneous=simultaneous)
        # At an event between two chosen times, survival lies between its values at them.
        rank = np.append(np.arange(len(drops)), len(drops) - 1)
        low = limits.low[np.searchsorted(chosen, rank)]
        high = limits.high[np.searchsorted(chosen, rank, side="right") - 1]
        return np.append(drops, self.time[-1]), low, high


def kaplan_meier(
    time: Any, event: Any, *, freq_weights: Any = None, nan_policy: str = "raise"
) -> KaplanMeier:
    """The Kaplan–Meier estimate of the survival curve. Call it to read it at given times.

    >>> el.censored.kaplan_meier([1, 4, 4, 5, 6], [0, 1, 1, 1, 0])([0, 5]).tolist()
    [1.0, 0.25]
    """
    require_x64()
    sample, _, status = read_lifetimes(time, event, freq_weights, nan_policy)
    curve = _tabulate(sample, status)
    raise_on_failure(curve.status, "The Kaplan–Meier curve")
    return curve if is_traced(curve) else curve._entries()


@compiled
def _tabulate(sample: CensoredSample, status: Array) -> KaplanMeier:
    table, _ = sample.tabulate(sample.counts > 0)
    survival = nan_unless_ok(status, table.survival)
    counts = (column.astype(int) for column in table[1:])
    se = survival * table.relative_errors
    return KaplanMeier(table.time, *counts, survival, se, status)  # type: ignore[call-arg]
