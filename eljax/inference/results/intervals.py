"""Confidence intervals: the values that the test accepts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eljax.base.pytree import Array, is_traced, namespace, record, static, to_host
from eljax.base.status import Status, first_status, is_ok, nan_unless_ok, worst
from eljax.inference import questions
from eljax.inference.calibration.procedure import Procedure
from eljax.inference.calibration.simultaneous import common_critical
from eljax.inference.hypotheses.targets import Target
from eljax.inference.results import plots
from eljax.inference.results.tables import Result, Table, bootstrap_notes, percent
from eljax.inference.results.tests import statistic_at
from eljax.likelihoods.base import Ends
from eljax.likelihoods.quantities import Quantity

_WHOLE_LINE = Ends(*map(np.asarray, (-np.inf, np.inf, 0))).padded_pieces()


@record
class Intervals(Result):
    """One interval for each name. The members are vectors, and an unbounded end is `inf`.

    `low` and `high` enclose every accepted value. `pieces[j]` has quantity j's accepted stretches
    as rows, in order and padded with NaN. `n_failed` counts a bootstrap's failed resamples.

    >>> x = np.random.default_rng(0).exponential(size=30)
    >>> intervals = el.mean(x).confint(level=0.9)
    >>> bool(intervals.low[0] < x.mean() < intervals.high[0])
    True
    """

    estimate: Array
    low: Array
    high: Array
    pieces: Array
    critical_value: Array
    status: Array
    n_failed: Array | None
    level: Array
    names: tuple[str, ...] = static()
    kind: str = static()

    def plot(self, ax: Any = None, label: str | None = None) -> Any:
        """Draw a bar for each piece, with an arrow at an unbounded end. Returns the axes."""
        plots.require_one(np.shape(self.level))
        ends = to_host((self.estimate, self.pieces))
        ax = plots.draw_intervals(ax, self.names, *ends, label)
        ax.set_xlabel(f"estimate and {percent(self.level)}interval")
        return ax

    def _table(self) -> Table:
        columns = {"estimate": self.estimate, "low": self.low, "high": self.high}
        title = f"{percent(self.level)}{self.kind} intervals"
        notes = piece_notes(self.names, self.pieces)
        notes += bootstrap_notes(self.n_failed, self.critical_value)
        columns["status"] = self.status
        return Table(title, columns, np.shape(self.level), self.names, notes)


def piece_notes(names: Sequence[str], pieces: Array) -> tuple[str, ...]:
    """What a table says of the intervals that have gaps."""
    pieces = np.asarray(pieces)
    parted = ~np.isnan(pieces[..., 1, 0])
    if parted.ndim > 1:
        return (f"{parted.sum():,} intervals have gaps: see `pieces`.",) * bool(parted.any())

    def written(low: float, high: float) -> str:
        return f"{'[('[bool(np.isinf(low))]}{low:.6g}, {high:.6g}{'])'[bool(np.isinf(high))]}"

    return tuple(
        f"{name} is accepted only in "
        + " and ".join(written(*row) for row in rows if not np.isnan(row[0]))
        + "."
        for name, rows, has_gaps in zip(names, pieces, parted, strict=True)
        if has_gaps
    )


def inversion_status(status: Array, critical: Array, estimate: Array, *numbers: Array) -> Array:
    """The status of an interval or a region. A NaN that claims to be an answer is a failure."""
    xp = namespace(status, critical, estimate, numbers)
    unexplained = first_status(
        (is_ok(status) & xp.isnan(critical), Status.INVALID_INPUT),
        (is_ok(status) & xp.isnan(estimate).any(), Status.NOT_ESTIMABLE),
        (xp.isnan(xp.stack(numbers)).any(), Status.NOT_CONVERGED),
    )
    return worst(status, unexplained)


def one_interval(procedure: Procedure, quantity: Quantity, critical: Array) -> tuple[Array, ...]:
    """The estimate, the two ends, the pieces, the critical value and the status."""
    ends, estimate = procedure.invert(quantity, critical)
    (low, high, status, _), pieces = ends, ends.padded_pieces()
    if not is_traced((low, critical)) and status == 0 and low <= high and critical < np.inf:
        return estimate, low, high, pieces, critical, status
    # An infinite critical value accepts everything, even what is outside the hull.
    xp, everything = namespace(low, critical), critical == np.inf
    low, high = xp.where(everything, -np.inf, low), xp.where(everything, np.inf, high)
    pieces = xp.where(everything, _WHOLE_LINE, pieces)
    status = inversion_status(status, critical, estimate, low, high)
    return (*(nan_unless_ok(status, x) for x in (estimate, low, high, pieces, critical)), status)


def raise_for_rows(procedure: Procedure, status: Array, names: Sequence[str], what: str) -> None:
    """Raise if a row failed, and name it."""
    if not is_traced(status):
        what = f"{what} for {names[int(np.argmax(status))]!r}"
    procedure.check(status, what)


def find_intervals(
    procedure: Procedure, targets: Sequence[Target], level: Array, simultaneous: bool
) -> Intervals:
    """An interval for each target."""
    names, quantities = zip(*targets, strict=True)
    common = None
    if simultaneous and len(quantities) > 1:
        common = common_critical(procedure, quantities, level)

    def find(procedure: Procedure, quantity: Quantity) -> tuple[tuple[Array, ...], Array | None]:
        if common is not None:
            return one_interval(procedure, quantity, common[0]), common[1]
        reference = procedure.reference(quantity)
        return one_interval(procedure, quantity, reference.critical(level)), reference.n_failed

    (estimate, low, high, pieces, critical, status), n_failed = procedure.each(find, quantities)
    raise_for_rows(procedure, status, names, "The interval")
    kind = "simultaneous " * bool(simultaneous) + questions.method_name(procedure.method)
    return Intervals(estimate, low, high, pieces, critical, status, n_failed, level, names, kind)


def plot_profile(procedure: Procedure, target: Target, level: Array, ax: Any) -> Any:
    """Draw the statistic over the target's interval and somewhat beyond it."""
    found = find_intervals(procedure, [target], level, False)
    procedure = procedure.about(target.quantity)
    centre, finite = float(found.estimate[0]), found.pieces[np.isfinite(found.pieces)]
    extent = np.array([finite.min(initial=centre), finite.max(initial=centre)]) - centre
    usable = extent != 0
    if not usable.all():
        likelihood, _, method, _ = procedure
        root, _ = questions.influence(likelihood, target.quantity, method=method)
        scale = max([np.linalg.norm(np.asarray(root)), *abs(extent[usable])]) or 1.0
        extent = np.where(usable, extent, np.array([-3.0, 3.0]) * scale)
    grid = np.unique(centre + np.outer(extent, np.linspace(0, 1.5, 76)))
    answers = [statistic_at(procedure, target.quantity, value[None]) for value in grid]
    statistics = np.array([nan_unless_ok(status, value) for value, _, status, _ in answers])
    critical, cut_off = float(found.critical_value[0]), f"{percent(level)}cut-off"
    return plots.draw_profile(ax, target.name, grid, statistics, critical, found.kind, cut_off)
