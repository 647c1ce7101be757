"""Wald's (1943) statistic, by the delta method from any likelihood's estimate and covariance."""

import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, record
from eljax.base.status import Status, first_status
from eljax.likelihoods.base import Constrained, Ends, Likelihood, Outline, Solution
from eljax.likelihoods.quantities import Quantity
from eljax.solvers.linalg import dot, whiten

# The vertices of the polygon that stands for an ellipse. Its area is exact.
_ANGLES = np.linspace(0, 2 * np.pi, 128, endpoint=False)

# A standard error below this share of its terms' is what rounding leaves of zero.
_CANCELLED = 1e-14


def lacks_variance(
    asked: Array, jacobian: Array | None, root: Array, rounding: float = _CANCELLED
) -> Array:
    """Whether a parameter marked `asked` has no variance, or a combination in `jacobian` has none.

    `root` is a square root of the parameters' covariance.
    """
    errors = jnp.sqrt((root**2).sum(1))
    certain = jnp.any(asked & (errors == 0))
    if jacobian is None or len(root) == 1:
        return certain
    terms, combined = jacobian * errors, dot(jacobian, root)
    cancelled = (combined**2).sum(1) <= rounding**2 * (terms**2).sum(1)
    return certain | (whiten(combined * ~cancelled[:, None])[1].sum() < whiten(terms)[1].sum())


@record
class Wald(Likelihood):
    """(h(θ̂) − value)ᵀ (A W Aᵀ)⁻¹ (h(θ̂) − value), with A the Jacobian of h at the estimate."""

    solution: Solution

    true_cov_root, overidentification_df, minimum = None, 0, np.zeros(())

    def _linearise(self, quantity: Quantity) -> tuple[Array, Array, Array, Array]:
        """The quantity's estimate, a root of its covariance, that root's whitener, and a status."""
        estimate, cov_root, _ = self.solution
        centre, jacobian = quantity(estimate), quantity.jacobian(estimate)
        root = dot(jacobian, cov_root)
        asked = (jnp.arange(len(estimate))[:, None] == quantity.involved).any(1)
        whitener, independent = whiten(root)
        certain = lacks_variance(asked, jacobian if len(quantity.involved) > 1 else None, cov_root)
        unknown = ~jnp.isfinite(centre).all() | certain
        singular = ~(independent.all() & jnp.isfinite(root).all())
        status = first_status((unknown, Status.NOT_ESTIMABLE), (singular, Status.SINGULAR))
        return centre, root, whitener, status

    def constrain(self, quantity: Quantity, value: Array) -> Constrained:
        centre, root, whitener, status = self._linearise(quantity)
        gap = dot(whitener, value - centre)
        move = dot(self.solution.cov_root, dot(gap, dot(whitener, root)))
        return Constrained((gap**2).sum(), self.solution.estimate + move, status)

    def interval(self, quantity: Quantity, critical: Array) -> Ends:
        centre, root, _, status = self._linearise(quantity)
        half_width = jnp.sqrt(critical * (root**2).sum())
        return Ends(centre[0] - half_width, centre[0] + half_width, status)

    def region(self, quantity: Quantity, critical: Array) -> Outline:
        centre, _, whitener, status = self._linearise(quantity)
        first = np.cos(_ANGLES) / whitener[0, 0]
        second = (np.sin(_ANGLES) - whitener[1, 0] * first) / whitener[1, 1]
        boundary = centre + jnp.sqrt(critical) * jnp.stack([first, second], axis=1)
        return Outline(boundary, np.pi * critical / (whitener[0, 0] * whitener[1, 1]), status)
