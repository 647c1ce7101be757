"""The table of estimates, intervals and p-values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eljax.base.pytree import Array, record, static
from eljax.base.status import nan_unless_ok, worst
from eljax.inference import questions
from eljax.inference.calibration.procedure import Procedure
from eljax.inference.hypotheses.targets import Target
from eljax.inference.results.intervals import one_interval, piece_notes, raise_for_rows
from eljax.inference.results.tables import Result, Table, bootstrap_notes, percent
from eljax.inference.results.tests import Test, statistic_at
from eljax.likelihoods.quantities import Quantity


@record
class Summary(Result):
    """Each parameter's estimate, standard error, interval, and the test that it is zero.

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

    def _table(self) -> Table:
        keys = ("estimate", "se", "low", "high", "statistic", "pvalue", "status")
        stack, test = np.shape(self.level), self.overidentification
        title = "Empirical likelihood" + ("" if stack else f", {int(self.nobs):,} observations")
        notes = [
            f"{percent(self.level)}{self.method} intervals and tests of zero, "
            f"calibrated by {self.calibration}."
        ]
        if test is not None and not stack:
            notes.append(
                f"Over-identification: statistic {float(test.statistic):.4g} on {test.df} df, "
                f"chi-square p-value {float(test.pvalue):.4g}."
            )
        notes += piece_notes(self.names, self.pieces)
        notes += bootstrap_notes(self.n_failed, self.critical_value)
        columns = {key: getattr(self, key) for key in keys}
        return Table(title, columns, stack, self.names, (*notes, *self.notes))


def summarise(
    procedure: Procedure, targets: Sequence[Target], level: Array, **rest: Any
) -> Summary:
    """The summary, given the `rest` of its members. A row has one null distribution throughout."""
    names, quantities = zip(*targets, strict=True)
    calibrations = []

    def row(procedure: Procedure, quantity: Quantity) -> tuple[list[Array], Array, Array | None]:
        statistic, _, tested, weights = statistic_at(procedure, quantity, np.zeros(1))
        reference = procedure.reference(quantity, weights)
        calibrations.append(reference.name)
        *interval, status = one_interval(procedure, quantity, reference.critical(level))
        status = worst(status, tested)
        numbers = (*interval, statistic, reference.tail(statistic))
        return [nan_unless_ok(status, number) for number in numbers], status, reference.n_failed

    numbers, status, n_failed = procedure.each(row, quantities)
    raise_for_rows(procedure, status, names, "The summary")
    keys = "estimate", "low", "high", "pieces", "critical_value", "statistic", "pvalue"
    rest |= dict(zip(keys, numbers, strict=True), status=status, n_failed=n_failed, level=level)
    method, calibration = questions.method_name(procedure.method), dict.fromkeys(calibrations)
    return Summary(names=names, method=method, calibration=" or ".join(calibration), **rest)
