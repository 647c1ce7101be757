"""Step likelihoods whose distributions all lie on one set of observed values."""

from typing import Any

import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.likelihoods.quantile.box import Box, grid_sizes
from eljax.likelihoods.quantile.step import StepLikelihood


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
