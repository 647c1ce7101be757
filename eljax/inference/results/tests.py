"""Tests of hypotheses."""

from typing import Any, ClassVar

import jax
import numpy as np

from eljax.base.errors import raise_on_failure
from eljax.base.pytree import Array, is_traced, namespace, record, static, to_host
from eljax.base.status import Status, first_status, is_ok, nan_unless_ok, worst
from eljax.inference import questions, sides
from eljax.inference.calibration.procedure import Procedure
from eljax.inference.calibration.references import ChiSquare, Reference, check_level
from eljax.inference.hypotheses.forms import Hypothesis
from eljax.inference.hypotheses.layout import Layout
from eljax.inference.results import plots
from eljax.inference.results.tables import Result, Table, bootstrap_notes, method_title
from eljax.likelihoods.quantities import Quantity

UNDEFINED = {
    Status.NOT_ESTIMABLE: "the quantity is not estimable from these data. It may be undefined at "
    "the estimate, as the logarithm of a negative coefficient is"
}


@record
class Test(Result):
    """A statistic, its degrees of freedom and its p-value.

    Against a one-sided `alternative`, the statistic is negative if the estimate is on the null's
    side.

    >>> x = np.random.default_rng(0).exponential(size=30)
    >>> test = el.mean(x).test([1.0])
    >>> test.df, bool(test.statistic <= test.critical_value(0.95))
    (1, True)
    """

    __test__: ClassVar[bool] = False  # or pytest would collect it

    statistic: Array
    pvalue: Array
    status: Array
    theta: Array
    reference: Reference
    df: int = static()
    layout: Layout = static()
    title: str = static()
    alternative: str = static(default="two-sided")

    @property
    def params(self) -> Any:
        """The best parameters under the hypothesis, in the structure of the fit's."""
        return self.layout.unflatten(to_host(self.theta))

    @property
    def null_statistics(self) -> Array | None:
        """The statistics of the resamples, with `inf` for those outside the hull or failed."""
        return getattr(self.reference, "statistics", None)

    @property
    def n_failed(self) -> Array | None:
        """How many of a bootstrap's resamples failed."""
        return self.reference.n_failed

    @property
    def chi2_weights(self) -> Array | None:
        """The weights of the weighted chi-square, in rising order."""
        weights, status = to_host((getattr(self.reference, "weights", None), self.status))
        return None if weights is None else nan_unless_ok(status[..., None], weights)

    def critical_value(self, level: Any = 0.95) -> Array:
        """The largest statistic that the test accepts at this confidence level."""
        reference, status = to_host((self.reference, self.status))
        return nan_unless_ok(status, reference.critical(check_level(level)))

    def plot_qq(self, ax: Any = None, label: str | None = None, *, against: str = "limit") -> Any:
        """Plot simulated statistics against the quantiles of their limit, and return the axes.

        They are the stacked tests of `el.simulate`, or else one bootstrap's resamples. Where
        replicates have references of their own, the typical one is used. `against="chi2"`
        takes the chi-square instead, to show whether Wilks' theorem holds.
        """
        if against not in ("limit", "chi2"):
            raise ValueError(f'`against` must be "limit" or "chi2", not {against!r}.')
        test, axes = to_host(self), tuple(range(np.ndim(self.status)))
        chi2: Reference = ChiSquare(None, self.df)
        chi2 = chi2 if self.alternative == "two-sided" else sides.Symmetric(chi2)
        if axes:
            observed = test.statistic[test.ok]
            limit = jax.tree.map(lambda leaf: _typical(leaf[test.ok]), test.reference)
        elif test.null_statistics is not None:
            observed, limit = test.null_statistics, chi2
        else:
            raise ValueError("A Q-Q plot needs the tests from `el.simulate`, or a bootstrap.")
        limit = chi2 if against == "chi2" else limit
        count = len(observed)
        # Every point of the upper tail is drawn, and enough of the rest.
        ranks = np.unique(count - np.geomspace(1, count, 2000).round().astype(int))
        expected = limit.critical((ranks + 0.5) / count)
        name = f"{limit.name}, {self.df} df"
        return plots.draw_qq(ax, expected, np.sort(observed)[ranks], name, label)

    def _table(self) -> Table:
        columns = {"statistic": self.statistic, "df": self.df, "pvalue": self.pvalue}
        notes = []
        if self.chi2_weights is not None and not np.ndim(self.status):
            notes.append(f"Weights: {', '.join(f'{w:.4g}' for w in np.asarray(self.chi2_weights))}")
        notes += bootstrap_notes(self.n_failed)
        against = f" against {self.alternative!r}" * (self.alternative != "two-sided")
        title = f"{self.title}{against}, calibrated by {self.reference.name}"
        columns["status"] = self.status
        return Table(title, columns, np.shape(self.status), notes=tuple(notes))


def _typical(leaf: np.ndarray) -> np.ndarray:
    return np.median(np.sort(leaf, axis=-1) if leaf.ndim > 1 else leaf, axis=0)


def _judge(statistic: Array, status: Array, reference: Reference) -> tuple[Array, Array, Array]:
    """The statistic, p-value and status. A NaN that claims to be an answer is a failure."""
    pvalue = reference.tail(statistic)
    if not is_traced((pvalue, status)) and status == 0 and pvalue == pvalue:
        return statistic, pvalue, status
    xp = namespace(statistic, pvalue)
    unexplained = first_status(
        (xp.isnan(statistic), Status.NOT_CONVERGED),
        (is_ok(status) & xp.isnan(pvalue), Status.INVALID_INPUT),
    )
    status = worst(status, unexplained)
    return nan_unless_ok(status, statistic), nan_unless_ok(status, pvalue), status


def statistic_at(
    procedure: Procedure, quantity: Quantity, value: Array
) -> tuple[Array, Array, Array, Array | None]:
    """The statistic, the constrained parameters, the status and the weights of the limit."""
    invalid = None
    if is_traced(value):
        xp = namespace(value)
        invalid = first_status((~xp.isfinite(value).all(), Status.INVALID_INPUT))
        value = xp.where(xp.isfinite(value), value, 0.0)
    answer = questions.constrain(procedure.likelihood, quantity, value, method=procedure.method)
    (statistic, theta, status), weights = to_host(answer)
    return statistic, theta, status if invalid is None else worst(status, invalid), weights


def run_test(
    procedure: Procedure, layout: Layout, hypothesis: Hypothesis, alternative: str
) -> Test:
    """The test that a quantity has a value."""
    (quantity, value, direction), side = hypothesis, sides.read_side(alternative, procedure)
    if side and not direction:
        raise ValueError(
            f"The `alternative` {alternative!r} is for one quantity, but the hypothesis has "
            "several constraints. Test them one at a time."
        )
    procedure, side = procedure.about(quantity), side * direction
    statistic, theta, status, weights = statistic_at(sides.signed(procedure, side), quantity, value)
    if not is_traced(status) and status:  # before a bootstrap is spent on it
        procedure.check(status, "The test", UNDEFINED)
    reference = sides.reference_for(procedure, side, quantity, weights)
    statistic, pvalue, status = _judge(statistic, status, reference)
    if is_traced(status) or status:
        procedure.check(status, "The test", UNDEFINED)
        theta = nan_unless_ok(status, theta)
        if quantity.size < layout.size:  # outside the hull, no value of the rest is the best
            theta = namespace(status, theta).where(status == 0, theta, np.nan)
    name = method_title(questions.method_name(procedure.method))
    df = quantity.size + questions.spare_df(procedure.likelihood, procedure.method)
    title = f"{name[0].upper()}{name[1:]} test"
    return Test(statistic, pvalue, status, theta, reference, df, layout, title, alternative)


def run_overidentification(procedure: Procedure, layout: Layout) -> Test:
    """The test that all equations can hold at once."""
    likelihood, reference = procedure.likelihood, procedure.reference(None)
    df = likelihood.overidentification_df
    least = to_host(questions.minimum(likelihood)) if df else np.zeros(())[()]
    estimate, _, status = to_host(likelihood.solution)
    statistic, pvalue, status = _judge(least, status, reference)
    raise_on_failure(status, "The test of over-identification")
    theta = nan_unless_ok(status, estimate)
    return Test(statistic, pvalue, status, theta, reference, df, layout, "Over-identification test")


def make_test(statistic: Array, df: int, status: Array, theta: Array, layout: Layout) -> Test:
    """A chi-square test of a statistic that a model has computed itself."""
    reference = ChiSquare(None, df)
    statistic, pvalue, status = _judge(to_host(statistic), worst(status)[()], reference)
    raise_on_failure(status, "The test")
    return Test(statistic, pvalue, status, theta, reference, df, layout, "Likelihood-ratio test")
