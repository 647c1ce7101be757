"""Confidence intervals: the values that the test accepts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eljax.base.pytree import Array, is_traced, namespace, record, static, to_host
from eljax.base.status import Status, first_status, is_ok, nan_unless_ok, worst
from eljax.inference import questions, sides
from eljax.inference.calibration.bootstrap import Bootstrap
from eljax.inference.calibration.procedure import Procedure
from eljax.inference.calibration.simultaneous import common_critical
from eljax.inference.hypotheses.targets import Target
from eljax.inference.results import plots
from eljax.inference.results.tables import Result, Table, bootstrap_notes, method_title, percent
from eljax.inference.results.tests import UNDEFINED, statistic_at
from eljax.likelihoods.base import Ends
from eljax.likelihoods.quantities import Quantity

_WHOLE_LINE = Ends(*map(np.asarray, (-np.inf, np.inf, 0))).padded_pieces()
_MOST_NOTES = 40


@record
class Intervals(Result):
    """One interval for each name. The members are vectors, and an unbounded end is `inf`.

    `low` and `high` enclose every accepted value. `pieces[j]` has quantity j's accepted stretches
    as rows, in order and padded with NaN. An empty set has no piece, and NaN for its ends.
    `n_failed` counts a bootstrap's failed resamples.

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
        notes = piece_notes(self.names, self.pieces, self.ok)
        notes += bootstrap_notes(self.n_failed, self.critical_value)
        columns["status"] = self.status
        return Table(title, columns, np.shape(self.level), self.names, notes)


def piece_notes(names: Sequence[str], pieces: Array, ok: Array) -> tuple[str, ...]:
    """What a table says of the intervals that have gaps, or are empty."""
    counts = np.where(ok, (~np.isnan(pieces[..., 0])).sum(-1), 1)
    if counts.ndim > 1 or (counts != 1).sum() > _MOST_NOTES:
        kinds = {"have gaps: see `pieces`": (counts > 1).sum(), "are empty": (counts == 0).sum()}
        return tuple(f"{count:,} intervals {kind}." for kind, count in kinds.items() if count)
    return tuple(
        f"{names[j]} is accepted only in {written(pieces[j])}."
        if counts[j]
        else f"No value of {names[j]} is accepted."
        for j in np.flatnonzero(counts != 1).tolist()
    )


def written(pieces: Array) -> str:
    """One quantity's accepted stretches, as text."""
    return " and ".join(
        f"{'[('[bool(np.isinf(low))]}{low:.6g}, {high:.6g}{'])'[bool(np.isinf(high))]}"
        for low, high in np.asarray(pieces)
        if not np.isnan(low)
    )


def inversion_status(status: Array, critical: Array, estimate: Array, *numbers: Array) -> Array:
    """The status of an interval or a region. A NaN that claims to be an answer is a failure."""
    xp = namespace(status, critical, estimate, numbers)
    unexplained = first_status(
        (is_ok(status) & xp.isnan(critical), Status.INVALID_INPUT),
        (is_ok(status) & xp.isnan(estimate).any(-1), Status.NOT_ESTIMABLE),
        (xp.isnan(xp.stack(numbers)).any(0), Status.NOT_CONVERGED),
    )
    return worst(status, unexplained)


def one_interval(
    procedure: Procedure, quantity: Quantity, critical: Array, side: int = 0
) -> tuple[Array, ...]:
    """The estimate, the two ends, the pieces, the critical value and the status."""
    ends, estimate = procedure.invert(quantity, namespace(critical).abs(critical))
    return settled(ends._replace(pieces=ends.padded_pieces()), estimate, critical, side)


def settled(ends: Any, estimate: Array, critical: Array, side: int) -> tuple[Array, ...]:
    """What `one_interval` gives, from a search's answer. A leading axis is several quantities."""
    low, high, status, pieces = ends
    xp = namespace(low, critical)
    if xp is np and not side and ((status == 0) & (low <= high) & (critical < np.inf)).all():
        return estimate, low, high, pieces, critical, status
    # An infinite critical value accepts everything, even what is outside the hull.
    everything = xp.asarray(abs(critical) == np.inf)
    low, high = xp.where(everything, 0.0, low), xp.where(everything, 0.0, high)
    pieces = xp.where(everything[..., None, None], _WHOLE_LINE, pieces)
    status = inversion_status(status, critical, estimate[..., None], low, high)
    if side:
        pieces = sides.one_sided_pieces(pieces, estimate, critical, side)
    numbers = [nan_unless_ok(status, x) for x in (estimate, *enclosure(pieces))]
    pieces = nan_unless_ok(status[..., None, None], pieces)
    return (*numbers, pieces, nan_unless_ok(status, critical), status)


def enclosure(pieces: Array) -> tuple[Array, Array]:
    """The least and the greatest value in the pieces, or NaN if there are none."""
    xp = namespace(pieces)
    last = xp.maximum((~xp.isnan(pieces[..., :1])).sum(-2) - 1, 0)
    return pieces[..., 0, 0], xp.take_along_axis(pieces[..., 1], last, axis=-1)[..., 0]


def raise_for_rows(procedure: Procedure, status: Array, names: Sequence[str], what: str) -> None:
    """Raise if a row failed, and name it."""
    if not is_traced(status):
        what = f"{what} for {names[int(np.argmax(status))]!r}"
    procedure.check(status, what, UNDEFINED)


def find_intervals(
    procedure: Procedure, targets: Sequence[Target], level: Array, simultaneous: bool, side: int = 0
) -> Intervals:
    """An interval for each target."""
    names, quantities = zip(*targets, strict=True)
    common = None
    if simultaneous and len(quantities) > 1:
        common = _common_critical(procedure, quantities, level, side)

    def find(procedure: Procedure, quantity: Quantity) -> tuple[tuple[Array, ...], Array | None]:
        if common is not None:
            return one_interval(procedure, quantity, common[0], side), common[1]
        reference = sides.reference_for(procedure, side, quantity)
        critical = reference.critical(level)
        return one_interval(procedure, quantity, critical, side), reference.n_failed

    (estimate, low, high, pieces, critical, status), n_failed = procedure.each(find, quantities)
    raise_for_rows(procedure, status, names, "The interval")
    kind = "simultaneous " * bool(simultaneous) + kind_of(procedure, side)
    return Intervals(estimate, low, high, pieces, critical, status, n_failed, level, names, kind)


def kind_of(procedure: Procedure, side: int) -> str:
    """What a title calls the intervals."""
    return "one-sided " * bool(side) + method_title(questions.method_name(procedure.method))


def _common_critical(
    procedure: Procedure, quantities: Sequence[Quantity], level: Array, side: int
) -> tuple[Array, Array | None]:
    if isinstance(procedure.calibration, Bootstrap):
        return common_critical(sides.signed(procedure, side), quantities, level)
    if questions.spare_df(procedure.likelihood, procedure.method):
        raise ValueError(
            'With more equations than parameters, `method="anderson_rubin"` has `simultaneous` '
            "intervals only under `el.Bootstrap`. For two quantities, `region` holds both at once."
        )
    if side and not is_traced(level) and level <= 0.5:
        raise ValueError("`simultaneous` one-sided limits need a `level` above 0.5.")
    return common_critical(procedure, quantities, level, bool(side))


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
