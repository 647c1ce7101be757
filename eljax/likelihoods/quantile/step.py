"""Likelihoods for quantiles, whose statistic is a step function of the parameters.

ξ is a τ-quantile where F(ξ−) ≤ τ ≤ F(ξ) (Owen, 2001, chapter 3). A subclass solves only
equalities, F = τ at a cut of the grid. `solvers/quantile` searches over those solutions.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, select
from eljax.base.status import Status
from eljax.likelihoods.base import TIE, Constrained, Ends, Likelihood, Outline, forwarded
from eljax.likelihoods.quantile import composite
from eljax.likelihoods.quantities import Linear, Quantity
from eljax.solvers.implicit import already_computed
from eljax.solvers.quantile import boundaries
from eljax.solvers.quantile.problem import Box, Pinned, StepProblem, count_below, grid_sizes

_ANSWERABLE = (
    "The search over quantiles is exact for given values of any of them, for one function of two "
    "that is monotone in each (a difference, or a ratio of positive quantiles), and for the "
    'hypothesis that several are equal. For anything else, use method="wald"'
)


class StepLikelihood(StepProblem, Likelihood):
    """Answers the three questions for a subclass that is a `StepProblem`."""

    # Wilks' theorem holds, and the fit meets the one equation of each quantile.
    true_cov_root = None
    overidentification_df = 0
    minimum = np.zeros(())
    estimate = forwarded("solution.estimate")

    def lagrangian(self, state: Any) -> Array:
        """The statistic, up to a constant, as a function of the data with `state` held fixed.

        It gives a test its first derivatives in the data, which are zero if only ranks matter.
        """
        return jnp.zeros(())

    def state_at_estimate(self) -> Any:
        """The state with F(ξ̂) = τ, from which a bootstrap draws.

        At the last point F(ξ̂−) = τ takes its place. Where neither can hold, the fit itself
        satisfies the null.
        """
        cuts, fitted = count_below(self.grid, self.estimate, inclusive=True), self.fitted_state()
        cuts = jnp.where(self.cdf(fitted, cuts) > 1 - 1e-12, cuts - 1, cuts)
        cuts = jnp.where(self.cdf(fitted, cuts) > 0, cuts, 0)
        crowded = jnp.any(self.precedes & (cuts[:, None] >= cuts), axis=1)
        found = self.run(_pin_from_fit, cuts, (cuts > 0) & ~crowded)
        return select(found.status == Status.CONVERGED, found.state, fitted)

    def state_at(self, theta: Array) -> Any:
        """The state of greatest likelihood in which every quantile is as in `theta`."""
        everything = Linear(np.eye(len(theta)), np.arange(len(theta)), selects=True)
        return self.run(composite.constrain_selected, everything, theta).state

    def nan_unless_quantiles(self, theta: Array, x: Array, masses: Array) -> Array:
        """1 if each parameter's `masses` on `x` have its quantile. Else some lay where no x is."""
        below, upto = (
            (masses * side(x, theta[:, None])).sum(1) for side in (jnp.less, jnp.less_equal)
        )
        met = (below <= self.levels + 1e-7) & (self.levels - 1e-7 <= upto)
        return jnp.where(met.all(), 1.0, jnp.nan)

    @property
    def causes(self) -> Mapping[Status, str]:
        return {Status.INVALID_INPUT: f"the hypothesis has no exact answer here. {_ANSWERABLE}"}

    def constrain(self, quantity: Quantity, value: Array) -> Constrained:
        found = self.run(self._search(quantity), quantity, value)
        solved = found.status == Status.CONVERGED
        inputs = self, found.state
        least = already_computed(lambda x: x[0].lagrangian(x[1]), found.statistic, inputs, solved)
        return Constrained(least, found.theta, found.status)

    def _search(self, quantity: Quantity) -> Callable[..., composite.Answer]:
        size, involved = quantity.size, len(quantity.involved)
        if quantity.selects:
            return composite.constrain_selected
        if size == 1 and involved <= 2:
            return composite.constrain_monotone
        if size == involved and isinstance(quantity, Linear):
            return composite.constrain_solved
        if size == involved - 1:
            return composite.constrain_equal
        raise ValueError(
            f"This hypothesis puts {size} constraint(s) on {involved} quantiles. {_ANSWERABLE}."
        )

    def interval(self, quantity: Quantity, critical: Array) -> Ends:
        if quantity.selects:
            return Ends(*boundaries.interval(self, quantity.involved[0], critical * TIE))
        if (count := len(quantity.involved)) > 2:
            raise ValueError(f"This is a function of {count} quantiles. {_ANSWERABLE}.")
        return composite.interval_monotone(self, quantity, critical * TIE)

    def region(self, quantity: Quantity, critical: Array) -> Outline:
        if not quantity.selects:
            raise ValueError(
                "An exact region is for two quantiles themselves, given by name or position. "
                'For functions of them, use method="wald".'
            )
        return Outline(*boundaries.outline(self, quantity.involved, critical * TIE))


def _pin_from_fit(problem: StepProblem, cuts: Array, pinned: Array) -> Pinned:
    return problem.pin(cuts, pinned, problem.fitted_state(), jnp.array(jnp.inf))


class OneGrid(StepLikelihood):
    """The `q`-quantiles of distributions on `values`, which are increasing and then `inf`."""

    values: Array
    q: Array

    @property
    def grid(self) -> Array:
        row = jnp.append(-jnp.inf, self.values)
        return jnp.broadcast_to(row, (len(self.q), len(row)))

    @property
    def levels(self) -> Array:
        return jnp.asarray(self.q)

    @property
    def support(self) -> tuple[Array, Array]:
        largest = jnp.where(self.values < jnp.inf, self.values, -jnp.inf).max()
        return jnp.full(len(self.q), self.values[0]), jnp.full(len(self.q), largest)


class ObservedRange(OneGrid):
    """A likelihood that can put mass on its observations only. Its states have a `statistic`.

    A quantile beyond them has the binomial statistic for none of its sample lying further out,
    or the statistic at the outermost observation if that is larger.
    """

    @property
    def sample_sizes(self) -> Array:
        """For each parameter, the number of independent units drawn from its population."""
        raise NotImplementedError

    def solvable(self, lower: Array, upper: Array) -> Box:
        return jnp.minimum(lower, grid_sizes(self.values)), jnp.maximum(upper, 2)

    def beyond(self, state: Any, lower: Array, upper: Array) -> tuple[Array, Any]:
        alike = self.populations[:, None] == self.populations
        top = jnp.where(alike & (lower > grid_sizes(self.values)), self.q, 1.0).min(1)
        bottom = jnp.where(alike & (upper == 1), self.q, 0.0).max(1)
        binomial = -2 * (self.sample_sizes * jnp.log(top - bottom) / alike.sum(1)).sum()
        statistic = jnp.fmax(state.statistic, binomial)
        return statistic - state.statistic, state._replace(statistic=statistic)
