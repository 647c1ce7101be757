"""Likelihoods for quantiles, whose statistic is a step function of the parameters.

ξ is a τ-quantile where F(ξ−) ≤ τ ≤ F(ξ). A subclass solves only equalities, F = τ at a cut of
the grid. Ties, intervals, regions and composite hypotheses are searches over those solutions.
"""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.base.status import Status
from eljax.likelihoods.base import TIE, Constrained, Ends, Likelihood, Outline
from eljax.likelihoods.quantile import boundaries, composite
from eljax.likelihoods.quantile.box import Box, Pinned, count_below, quantile_range, repin
from eljax.likelihoods.quantities import Linear, Quantity
from eljax.solvers.implicit import already_computed, frozen

__all__ = ["Pinned", "StepLikelihood"]


_ANSWERABLE = (
    "The search over quantiles is exact for given values of any of them, for one function of two "
    "that is monotone in each (a difference, or a ratio of positive quantiles), and for the "
    'hypothesis that several are equal. For anything else, use method="wald"'
)


class StepLikelihood(Likelihood):
    """Supplies the three searches to a subclass with p quantiles as its parameters.

    The subclass has `solution`, `grid`, `levels`, `support`, `fitted_state`, `pin` and `cdf`. A
    *cut* c of parameter j stands for the first c points of `grid[j]`. A *state* is any pytree of
    fixed shapes that describes one solution, and serves as the start for the next.
    """

    @property
    def grid(self) -> Array:
        """p × m. Row j has `-inf`, the points that may carry mass in order, and then `inf`.

        The two infinities stand for everywhere below and above the points. Nothing was seen
        there, which bounds the mass but does not make it zero, so an end may be infinite.
        """
        raise NotImplementedError

    @property
    def levels(self) -> Array:
        """Each parameter's probability τ. Those of one population differ."""
        raise NotImplementedError

    @property
    def populations(self) -> Array:
        """An integer for each parameter: equal where they are quantiles of one distribution."""
        return jnp.zeros(len(self.levels), dtype=int)

    @property
    def support(self) -> tuple[Array, Array]:
        """For each parameter, the values below and above which mass may lie anywhere."""
        raise NotImplementedError

    def fitted_state(self) -> Any:
        """The state with nothing constrained."""
        raise NotImplementedError

    def pin(self, cuts: Array, pinned: Array, start: Any, ceiling: Array) -> Pinned:
        """The solution with F(cuts[j]) = τⱼ wherever `pinned`, and the other quantiles dropped.

        Within a population, pinned cuts are at least 1 and increase strictly with τ. One may
        take in the whole grid. Often none is pinned. `start` is `fitted_state()` or an earlier
        solution's state. A solver may stop at a lower bound on the statistic, as a success,
        once that exceeds `ceiling`.
        """
        raise NotImplementedError

    def solvable(self, lower: Array, upper: Array) -> Box:
        """The nearest box that needs no mass where `pin` can put none."""
        return lower, upper

    def beyond(self, state: Any, lower: Array, upper: Array) -> tuple[Array, Any]:
        """What a box adds to the statistic of its `solvable` one, and the state with that."""
        return jnp.zeros(()), state

    def cdf(self, state: Any, cuts: Array) -> Array:
        """For each parameter, its population's mass on the first `cuts[j]` points, 0 to m."""
        raise NotImplementedError

    def lagrangian(self, state: Any) -> Array:
        """The statistic, up to a constant, as a function of the data with `state` held fixed.

        It gives a test its first derivatives in the data, which are zero if only ranks matter.
        """
        return jnp.zeros(())

    def deciding(self) -> "StepLikelihood":
        """The likelihood whose `pin` need only get the statistic on the right side of `ceiling`."""
        return self

    def fitted_quantiles(self) -> Array:
        """inf{x : F̂(x) ≥ τ} for each parameter, or `inf` where F̂ does not reach τ."""
        return quantile_range(self, self.fitted_state())[0]

    def state_at_estimate(self) -> Any:
        """The state with F(ξ̂) = τ, from which a bootstrap draws.

        At the last point F(ξ̂−) = τ takes its place. Where neither can hold, the fit itself
        satisfies the null.
        """
        grid, estimate = self.grid, self.solution.estimate
        cuts = count_below(grid, estimate, inclusive=True)
        fitted = self.fitted_state()
        cuts = jnp.where(self.cdf(fitted, cuts) > 1 - 1e-12, cuts - 1, cuts)
        return repin(self, jnp.where(self.cdf(fitted, cuts) > 0, cuts, 0))

    @property
    def causes(self) -> Mapping[Status, str]:
        return {Status.INVALID_INPUT: f"the hypothesis has no exact answer here. {_ANSWERABLE}"}

    def constrain(self, quantity: Quantity, value: Array) -> Constrained:
        found, theta = self._search(quantity)(*frozen((self, quantity, value)))
        solved = found.status == Status.CONVERGED
        statistic = already_computed(_lagrangian, found.statistic, (self, found.state), solved)
        return Constrained(statistic, theta, found.status)

    def _search(self, quantity: Quantity) -> Any:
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
            return boundaries.interval(self, quantity.involved[0], critical * TIE)
        if len(quantity.involved) <= 2:
            return composite.interval_monotone(self, quantity, critical * TIE)
        raise ValueError(
            f"This is a function of {len(quantity.involved)} quantiles. {_ANSWERABLE}."
        )

    def region(self, quantity: Quantity, critical: Array) -> Outline:
        if not quantity.selects:
            raise ValueError(
                "An exact region is for two quantiles themselves, given by name or position. "
                'For functions of them, use method="wald".'
            )
        return boundaries.outline(self, quantity.involved, critical * TIE)


def _lagrangian(inputs: tuple[StepLikelihood, Any]) -> Array:
    return inputs[0].lagrangian(inputs[1])
