"""Anderson and Rubin's (1949) method: all the equations are tested along with the hypothesis.

The fit's minimum is not subtracted, so the limit does not rest on a consistent estimate.
"""

import jax.numpy as jnp

from eljax.base.pytree import Array, record
from eljax.likelihoods.base import Constrained, Ends, Likelihood, Outline, forwarded
from eljax.likelihoods.quantities import Quantity

NAME = "anderson_rubin"


@record
class AndersonRubin(Likelihood):
    """The `profile` statistic plus its minimum. An empty interval runs from `inf` to `-inf`."""

    profile: Likelihood

    solution = forwarded("profile.solution")
    true_cov_root = forwarded("profile.true_cov_root")

    def constrain(self, quantity: Quantity, value: Array) -> Constrained:
        found = self.profile.constrain(quantity, value)
        return found._replace(statistic=found.statistic + self.profile.minimum)

    def interval(self, quantity: Quantity, critical: Array) -> Ends:
        empty, excess = self._excess(critical)
        found = self.profile.interval(quantity, excess)
        low, high = jnp.where(empty, jnp.inf, found.low), jnp.where(empty, -jnp.inf, found.high)
        return Ends(low, high, found.status, jnp.where(empty, jnp.nan, found.padded_pieces()))

    def region(self, quantity: Quantity, critical: Array) -> Outline:
        empty, excess = self._excess(critical)
        boundary, area, status = self.profile.region(quantity, excess)
        return Outline(jnp.where(empty, jnp.nan, boundary), jnp.where(empty, 0.0, area), status)

    def _excess(self, critical: Array) -> tuple[Array, Array]:
        """Whether nothing is accepted, and the profile's critical value: an easy one, if so."""
        excess = critical - self.profile.minimum
        return excess < 0, jnp.where(excess < 0, 1e-4, excess)
