"""The `Fit` that every model returns."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from eljax.base.errors import raise_on_failure
from eljax.base.pytree import Array, is_traced, namespace, record, static, to_host
from eljax.base.status import Status, nan_unless_ok
from eljax.inference import questions
from eljax.inference.calibration.procedure import Procedure
from eljax.inference.calibration.references import check_level
from eljax.inference.hypotheses.forms import read_hypothesis
from eljax.inference.hypotheses.layout import Layout
from eljax.inference.hypotheses.targets import find_targets
from eljax.inference.results.intervals import Intervals, find_intervals, plot_profile
from eljax.inference.results.regions import Region, find_region
from eljax.inference.results.summary import Summary, summarise
from eljax.inference.results.tables import Result, Table
from eljax.inference.results.tests import Test, run_overidentification, run_test
from eljax.likelihoods.base import Likelihood


@record
class Fit(Result):
    """A fitted model: its estimate, and tests, intervals and regions for its parameters.

    `method` is "profile" (the default), "wald", or one that the model adds. `calibration` is
    None (the statistic's true limit), "chi2", "f", "bartlett", a `Bootstrap` or an `Empirical`.

    >>> x = np.random.default_rng(0).exponential(size=30)
    >>> fit = el.mean(x)
    >>> np.allclose(fit.estimate, x.mean()), int(fit.nobs)
    (True, 30)
    """

    likelihood: Likelihood
    layout: Layout = static()
    rows: Any = static()
    notes: tuple[str, ...] = static()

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
        masses = jax.tree.map(lambda x: nan_unless_ok(status, x), self._of_each(questions.masses))
        return _trim(masses, self.rows, self.layout)

    def _root_of_cov(self) -> Array:
        root = self._of_each(lambda likelihood: likelihood.true_cov_root)
        return to_host(self.likelihood.solution.cov_root) if root is None else root

    def _of_each(self, question: Any) -> Any:
        for _ in range(np.ndim(self.status)):
            question = jax.vmap(question)
        return to_host(question(self.likelihood))

    def _procedure(self, method: Any, calibration: Any) -> Procedure:
        return Procedure.of(self.likelihood, self.rows, method, calibration)

    def test(self, hypothesis: Any, *, method: Any = None, calibration: Any = None) -> Test:
        """Test a hypothesis, with whatever it leaves free profiled out.

        It is a dict from name or position to value, a value for the whole vector, a string of
        linear constraints, or a function of `params` that is zero under the null.

        >>> fit = el.mean(np.random.default_rng(0).exponential(size=30))
        >>> float(fit.test({0: -1.0}).statistic)
        inf
        """
        quantity, value = read_hypothesis(hypothesis, self.layout)
        procedure = self._procedure(method, calibration).about(quantity)
        return run_test(procedure, self.layout, quantity, value)

    def confint(
        self,
        which: Any = None,
        level: Any = 0.95,
        *,
        method: Any = None,
        calibration: Any = None,
        simultaneous: bool = False,
    ) -> Intervals:
        """For each quantity, the values that the test accepts.

        `which` is a name, a position, the name of an array, a linear expression, a function of
        `params`, or a list of them. With `simultaneous`, all hold at once, at `level`.

        >>> el.mean(np.random.default_rng(0).exponential(size=30)).confint().low.shape
        (1,)
        """
        procedure, targets = self._procedure(method, calibration), find_targets(which, self.layout)
        return find_intervals(procedure, targets, check_level(level), simultaneous)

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

    def summary(self, level: Any = 0.95, *, method: Any = None, calibration: Any = None) -> Summary:
        """A table of each parameter's estimate, interval, and the test that it is zero.

        >>> el.mean(np.random.default_rng(0).exponential(size=30)).summary().pvalue
        array([0.])
        """
        procedure, targets = self._procedure(method, calibration), find_targets(None, self.layout)
        over = self.overidentification() if self.likelihood.overidentification_df else None
        level = check_level(level)
        rest = {"se": self.se, "nobs": self.nobs, "overidentification": over, "notes": self.notes}
        return summarise(procedure, targets, level, **rest)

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


def _trim(masses: Any, rows: Any, layout: Layout) -> Any:
    if not isinstance(masses, tuple | list):
        return masses[..., : rows if isinstance(rows, int) else None]
    counts = rows if isinstance(rows, tuple) else (None,) * len(masses)
    parts = layout.parts if len(layout.parts) == len(masses) else enumerate([layout] * len(masses))
    each = zip(masses, counts, parts, strict=True)
    return {label: _trim(own, count, part) for own, count, (label, part) in each}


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
