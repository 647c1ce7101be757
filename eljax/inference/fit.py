"""The `Fit` that every model returns."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from eljax.base.errors import raise_on_failure
from eljax.base.pytree import Array, is_traced, namespace, record, static, to_host
from eljax.base.status import Status, nan_unless_ok
from eljax.inference import masses, prediction, questions, sides
from eljax.inference.calibration.procedure import Procedure
from eljax.inference.calibration.references import check_level
from eljax.inference.hypotheses.forms import read_hypothesis
from eljax.inference.hypotheses.layout import Layout
from eljax.inference.hypotheses.targets import find_targets
from eljax.inference.results.intervals import Intervals, find_intervals, plot_profile
from eljax.inference.results.regions import Region, find_region
from eljax.inference.results.summary import Summary, standard_errors, summarise
from eljax.inference.results.tables import Result, Table
from eljax.inference.results.tests import Test, run_overidentification, run_test
from eljax.likelihoods.base import Likelihood


@record
class Fit(Result):
    """A fitted model: its estimate, and tests, intervals and regions for its parameters.

    `method` is "profile" (the default), "wald", "anderson_rubin", or one that the model adds.
    `calibration` is None (the statistic's true limit), "chi2", "f", "bartlett", a `Bootstrap` or
    an `Empirical`. `alternative` is "two-sided", "greater" or "less".

    Attributes:
        lags: The number of lags, for rows in time order.
        bandwidth: That of a quantile regression, in the units of the response.
        first_stage: For instrumental variables, each endogenous predictor's robust F, by name.

    >>> x = np.random.default_rng(0).exponential(size=30)
    >>> fit = el.mean(x)
    >>> np.allclose(fit.estimate, x.mean()), int(fit.nobs)
    (True, 30)
    """

    likelihood: Likelihood
    layout: Layout = static()
    rows: Any = static()
    notes: tuple[str, ...] = static()
    _: dataclasses.KW_ONLY
    lags: Array | None = None
    bandwidth: Array | None = None
    first_stage: Any = None
    predictor: Any = static(default=None)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the parameters, in the order written."""
        return self.layout.names

    @property
    def status(self) -> Array:  # type: ignore[override]
        """How the fit ended, as the value of a `Status`."""
        return to_host(self.likelihood.solution.status)

    @property
    def estimate(self) -> Array:
        """The estimate as a flat vector, in the order of `names`."""
        return nan_unless_ok(self.status[..., None], to_host(self.likelihood.solution.estimate))

    @property
    def params(self) -> Any:
        """The estimate in the structure of `init`."""
        return self.layout.unflatten(self.estimate)

    @property
    def cov(self) -> Array:
        """The sandwich covariance of `estimate`."""
        cov_root = self._root_of_cov()
        return nan_unless_ok(self.status[..., None, None], cov_root @ cov_root.swapaxes(-1, -2))

    @property
    def se(self) -> Array:
        """The standard errors of `estimate`."""
        root = self._root_of_cov()
        return nan_unless_ok(self.status[..., None], namespace(root).sqrt((root**2).sum(-1)))

    @property
    def nobs(self) -> Array:
        """The number of observations, counted with their frequencies."""
        count = self._of_each(questions.count)
        return namespace(count).rint(count).astype(int)

    @property
    def probabilities(self) -> Any:
        """The fitted mass on each row, in the order of the input. Joined fits give each part's."""
        status = self.status[..., None]
        fitted = jax.tree.map(lambda x: nan_unless_ok(status, x), self._of_each(questions.masses))
        return masses.trim(fitted, self.rows, self.layout)

    def probabilities_under(self, hypothesis: Any) -> Any:
        """The `probabilities` of greatest likelihood under a hypothesis, given as in `test`.

        >>> el.mean([1.0, 2.0, 6.0]).probabilities_under([2.0]).round(2)
        array([0.53, 0.33, 0.13])
        """
        quantity, value, _ = read_hypothesis(hypothesis, self.layout)
        found = masses.masses_under(self._procedure(None, None).about(quantity), quantity, value)
        return masses.trim(found, self.rows, self.layout)

    def _root_of_cov(self) -> Array:
        root = self._of_each(lambda likelihood: likelihood.true_cov_root)
        return to_host(self.likelihood.solution.cov_root) if root is None else root

    def _of_each(self, question: Any) -> Any:
        for _ in range(np.ndim(self.status)):
            question = jax.vmap(question)
        return to_host(question(self.likelihood))

    def _procedure(self, method: Any, calibration: Any) -> Procedure:
        return Procedure.of(self.likelihood, self.rows, method, calibration)

    def test(
        self,
        hypothesis: Any,
        *,
        method: Any = None,
        calibration: Any = None,
        alternative: str = "two-sided",
    ) -> Test:
        """Test a hypothesis, with whatever it leaves free profiled out.

        It is a dict from name or position to value, a value for the whole vector, a string of
        constraints, or a function of `params` that is zero under the null. The alternative
        "greater" says that the left side of one constraint exceeds its right.

        >>> fit = el.mean(np.random.default_rng(0).exponential(size=30))
        >>> float(fit.test({0: -1.0}).statistic)
        inf
        """
        read = read_hypothesis(hypothesis, self.layout)
        return run_test(self._procedure(method, calibration), self.layout, read, alternative)

    def confint(
        self,
        which: Any = None,
        level: Any = 0.95,
        *,
        method: Any = None,
        calibration: Any = None,
        simultaneous: bool = False,
        alternative: str = "two-sided",
    ) -> Intervals:
        """For each quantity, the values that the test accepts.

        `which` is a name, a position, the name of an array, an expression, a function of
        `params`, or a list of them. With `simultaneous`, all hold at once, at `level`. The
        alternative "greater" gives a lower limit, and "less" an upper one.

        >>> el.mean(np.random.default_rng(0).exponential(size=30)).confint().low.shape
        (1,)
        """
        procedure, targets = self._procedure(method, calibration), find_targets(which, self.layout)
        side = sides.read_side(alternative, procedure)
        return find_intervals(procedure, targets, check_level(level), simultaneous, side)

    def predict(
        self,
        data: Any,
        level: Any = 0.95,
        *,
        offset: Any = None,
        method: Any = None,
        calibration: Any = None,
        simultaneous: bool = False,
        alternative: str = "two-sided",
    ) -> Intervals:
        """For a regression, an interval for the fitted mean (or quantile) at each new row.

        `data` has a formula's variables, which get the fit's own levels and transforms, or else
        rows of `X`. `offset` is theirs, unless the model took it from a column that `data` has too.

        >>> data = {"x": [0.0, 2, 3, 5, 6, 4, 2, 1], "y": [0.0, 0, 2, 4, 7, 5, 3, 1]}
        >>> el.lm("y ~ center(x)", data).predict({"x": [1.0, 4.0]}).estimate.round(2)
        array([0.69, 3.99])
        """
        if self.predictor is None:
            raise ValueError(
                "`predict` is for the fits of `el.lm`, `el.glm`, `el.iv` and `el.rq`. Here, give "
                "`confint` the prediction as a function of the parameters."
            )
        procedure, rows = self._procedure(method, calibration), self.predictor(data, offset)
        side = sides.read_side(alternative, procedure)
        return prediction.predict(procedure, rows, check_level(level), simultaneous, side)

    def region(
        self, which: Any = None, level: Any = 0.95, *, method: Any = None, calibration: Any = None
    ) -> Region:
        """The pairs that the test accepts, for two quantities given as in `confint`.

        >>> fit = el.mean(np.random.default_rng(0).exponential(size=(30, 2)))
        >>> fit.region(method="wald").boundary.shape[1]
        2
        """
        procedure, targets = self._procedure(method, calibration), find_targets(which, self.layout)
        return find_region(procedure, targets, check_level(level))

    def overidentification(self, *, calibration: Any = None) -> Test:
        """Test that all equations can hold at once (Qin and Lawless, 1994).

        >>> el.mean(np.random.default_rng(0).exponential(size=30)).overidentification().df
        0
        """
        return run_overidentification(self._procedure(None, calibration), self.layout)

    def summary(
        self, level: Any = 0.95, *, which: Any = None, method: Any = None, calibration: Any = None
    ) -> Summary:
        """A table of each parameter's estimate, interval, and the test that it is zero.

        With `which`, given as in `confint`, it has those quantities instead.

        >>> el.mean(np.random.default_rng(0).exponential(size=30)).summary().pvalue
        array([0.])
        """
        procedure, targets = self._procedure(method, calibration), find_targets(which, self.layout)
        over = self.overidentification() if self.likelihood.overidentification_df else None
        return summarise(
            procedure,
            targets,
            check_level(level),
            se=self.se if which is None else standard_errors(procedure, targets, self.se),
            nobs=self.nobs,
            overidentification=over,
            lags=self.lags,
            bandwidth=self.bandwidth,
            first_stage=self.first_stage() if callable(self.first_stage) else self.first_stage,
            notes=self.notes,
        )

    def plot_profile(
        self,
        which: Any = None,
        level: Any = 0.95,
        *,
        method: Any = None,
        calibration: Any = None,
        ax: Any = None,
    ) -> Any:
        """Draw the statistic along one quantity, with its cut-off. Returns the matplotlib axes.

        >>> el.mean(np.random.default_rng(0).exponential(size=30)).plot_profile(0).get_ylabel()
        'statistic'
        """
        target, *others = find_targets(which, self.layout)
        if others:
            raise ValueError(f"A profile is for one parameter. Choose from {list(self.names)}.")
        return plot_profile(self._procedure(method, calibration), target, check_level(level), ax)

    def _table(self) -> Table:
        columns = {"estimate": self.estimate, "se": self.se, "status": self.status[..., None]}
        stack = np.shape(self.status)
        return Table("Empirical likelihood fit", columns, stack, self.names, self.notes)


def make_fit(
    likelihood: Likelihood,
    layout: Layout,
    *,
    rows: Any,
    notes: tuple[str, ...] = (),
    causes: Mapping[Status, str] | None = None,
    cls: Any = Fit,
    **fields: Any,
) -> Any:
    """A `Fit`, or an error if it failed. `rows` counts the rows that are not padding."""
    status = likelihood.solution.status
    if is_traced(status) or np.asarray(status)[()]:
        raise_on_failure(status, "The fit", causes)
    return cls(likelihood=likelihood, layout=layout, rows=rows, notes=tuple(notes), **fields)
