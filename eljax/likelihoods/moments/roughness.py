"""Equations that change in steps, as a smoothed indicator's do when few rows lie in its bandwidth.

The statistic is then a rounded staircase. Each stair can hold a local minimum, and on a flat one
the local standard errors, by which the solver measures its steps, are all but infinite.
A bounded divergence has such stairs too: it can ignore an influential row at a fixed cost.
"""

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, record
from eljax.likelihoods.moments.statistic import MomentStatistic
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import cross, dot, map_directions, pseudo_inverse
from eljax.solvers.objective import QuadraticModel
from eljax.solvers.roots import Linearisation

# Equations are rough if some slope rests on few units, whose mean leverage exceeds the first
# figure, and over two standard errors the units miss their tangents by the second share, squared.
_LEVERAGE, _MISS, _REACH = 0.15, 0.1, 2.0
# A bounded statistic has stairs once it is this share of what giving up every unit would cost.
_GIVEN_UP = 0.25
# At the estimate, a local standard error may be this many of the fit's own.
_LONGEST = 30.0
# A root is on a flat stretch if this share of a standard error moves the whitened total so far.
_NUDGE, _JOLT = 1e-5, 0.1


def may_be_rough(sample: MomentStatistic) -> bool:
    """Whether a fit needs to look."""
    equations = sample.equations
    return not equations.is_gentle or (sample.divergence.is_bounded and not equations.is_mean)


@record
class Roughness:
    """The equations near the estimate. `ruler` takes a step to the fit's standard errors."""

    floor: Array  # stairs may begin above this statistic, which is −inf if they are everywhere
    is_flat: Array  # then the estimate could be anywhere on its stair, and has no usable variance
    ruler: Array

    @classmethod
    def at(cls, sample: MomentStatistic, theta: Array, local: Linearisation) -> "Roughness":
        sample, theta, local = frozen((sample, theta, local))
        values, linear = jax.linearize(sample.unit_values, theta)
        counts, size = sample.units.counts, len(theta)

        def share(pair: Array) -> Array:
            return dot(pair[size:], linear(pair[:size]))

        # Each unit's share of the slope along each column of `cov_root`.
        shares = map_directions(share, jnp.hstack([local.cov_root.T, local.projector]), values.size)
        leverage = dot(shares, shares.sum(0) * counts).max()
        odd = np.cos(np.arange(size) * np.sqrt(2) + 0.5)
        step = dot(local.cov_root, odd / np.linalg.norm(odd))
        moved = jax.vmap(lambda length: sample.unit_values(theta + length * step) - values)
        (far, near), change = moved(jnp.array([_REACH, _NUDGE])), linear(_REACH * step)
        jolt, miss = dot(local.whitener, dot(near, counts)), far - change
        miss, change = (dot((dot(local.whitener, x) ** 2).sum(0), counts) for x in (miss, change))
        is_rough = (leverage > _LEVERAGE) & ((miss > _MISS * change) | sample.divergence.is_bounded)
        given_up = _GIVEN_UP * counts.sum() * sample.divergence.most_cost
        floor = jnp.where(is_rough, -jnp.inf, given_up)
        return cls(floor, dot(jolt, jolt) > _JOLT**2, pseudo_inverse(local.cov_root)[0])

    def bounded(self, model: QuadraticModel, offset: Array, cov_root: Array) -> QuadraticModel:
        """The model at `offset` from the estimate, with a floor under the metric of its steps.

        Where a statistic levels off, standard errors grow as the square of the distance.
        """
        distance = dot(self.ruler, offset)
        steps = dot(self.ruler, cov_root).T / (_LONGEST * (1 + dot(distance, distance)))
        return model._replace(convex_hessian=model.convex_hessian + 2 * cross(steps, steps))
