"""The table of estimates, intervals and p-values."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from eljax.base.pytree import Array, is_traced, namespace, record, static, to_host
from eljax.base.status import Status, nan_unless_ok, worst
from eljax.inference import questions
from eljax.inference.calibration.procedure import Procedure
from eljax.inference.hypotheses.targets import Target
from eljax.inference.results.intervals import one_interval, piece_notes, raise_for_rows
from eljax.inference.results.tables import Result, Table, bootstrap_notes, method_title, percent
from eljax.inference.results.tests import Test, statistic_at
from eljax.likelihoods.quantities import Quantity


@record
class Summary(Result):
    """Each parameter's estimate, standard error, interval, and the test that it is zero.

    `lags`, `bandwidth` and `first_stage` are the fit's.

    >>> x = np.random.default_rng(0).exponential(size=30)
    >>> list(el.mean(x).summary().to_frame().columns)
    ['estimate', 'se', 'low', 'high', 'statistic', 'pvalue', 'status']
    """

    estimate: Array
    se: Array
    low: Array
    high: Array
    pieces: Array
    critical_value: Array
    statistic: Array
    pvalue: Array
    status: Array
    n_failed: Array | None
    level: Array
    nobs: Array
    overidentification: Test | None
    names: tuple[str, ...] = static()
    method: str = static()
    calibration: str = static()
    notes: tuple[str, ...] = static()
    lags: Array | None = None
    bandwidth: Array | None = None
    first_stage: dict[str, Array] | None = None

    def _table(self) -> Table:
        keys = ("estimate", "se", "low", "high", "statistic", "pvalue", "status")
        stack, test = np.shape(self.level), self.overidentification
        title = "Empirical likelihood" + ("" if stack else f", {int(self.nobs):,} observations")
        notes = [
            f"{percent(self.level)}{method_title(self.method)} intervals and tests of zero, "
            f"calibrated by {self.calibration}."
        ]
        if test is not None and not stack:
            notes.append(
                f"Over-identification: statistic {float(test.statistic):.4g} on {test.df} df, "
                f"p-value {float(test.pvalue):.4g} by {test.reference.name}."
            )
        notes += () if stack else self._design_notes()
        if not stack and (np.isnan(self.statistic) & ~np.isnan(self.low)).any():
            notes.append("Where a test is nan, its search found no masses that surely give zero.")
        notes += piece_notes(self.names, self.pieces, ~np.isnan(self.estimate))
        notes += bootstrap_notes(self.n_failed, self.critical_value)
        columns = {key: getattr(self, key) for key in keys}
        return Table(title, columns, stack, self.names, (*notes, *self.notes))

    def _design_notes(self) -> Iterator[str]:
        # Under a trace it is not known which predictors are exogenous. Their F is infinite.
        strengths = {name: float(f) for name, f in (self.first_stage or {}).items()}
        if each := [f"{f:.4g} for {name}" for name, f in strengths.items() if f != np.inf]:
            yield f"First-stage robust F: {', '.join(each)}."
        if self.lags is not None:
            lags = ", ".join(str(int(count)) for count in np.ravel(self.lags))
            yield f"The rows are in time order. Lags: {lags}."
        if self.bandwidth is not None:
            yield f"The indicator is smoothed with a bandwidth of {float(self.bandwidth):.4g}."


def standard_errors(procedure: Procedure, targets: Sequence[Target], own: Array) -> Array:
    """Each target's, by the delta method. `own` has those of the parameters."""

    def error(quantity: Quantity) -> Array:
        if quantity.selects:
            return own[quantity.involved[0]]
        root, _ = to_host(questions.influence(procedure.likelihood, quantity, method="wald"))
        return (root**2).sum() ** 0.5

    errors = [error(target.quantity) for target in targets]
    return namespace(errors).stack(errors)


def summarise(
    procedure: Procedure, targets: Sequence[Target], level: Array, **rest: Any
) -> Summary:
    """The summary, given the `rest` of its members. A row has one null distribution throughout."""
    names, quantities = zip(*targets, strict=True)
    calibrations = []

    def row(procedure: Procedure, quantity: Quantity) -> tuple[Any, ...]:
        statistic, _, tested, weights = statistic_at(procedure, quantity, np.zeros(1))
        reference = procedure.reference(quantity, weights)
        calibrations.append(reference.name)
        *interval, status = one_interval(procedure, quantity, reference.critical(level))
        # Zero may be a value that a functional cannot take, which no search can prove.
        excused = (tested == Status.NOT_CONVERGED) & (procedure.likelihood.ranges is not None)
        fatal, status = worst(status, tested * ~excused), worst(status, tested)
        numbers = [nan_unless_ok(fatal, number) for number in interval]
        numbers += [nan_unless_ok(status, x) for x in (statistic, reference.tail(statistic))]
        return numbers, fatal, status, reference.n_failed

    numbers, fatal, status, n_failed = procedure.each(row, quantities)
    raise_for_rows(procedure, status if is_traced(status) else fatal, names, "The summary")
    keys = "estimate", "low", "high", "pieces", "critical_value", "statistic", "pvalue"
    rest |= dict(zip(keys, numbers, strict=True), status=status, n_failed=n_failed, level=level)
    method, calibration = questions.method_name(procedure.method), dict.fromkeys(calibrations)
    return Summary(names=names, method=method, calibration=" or ".join(calibration), **rest)
