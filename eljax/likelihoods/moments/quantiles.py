"""Quantile regression with a smoothed indicator, its start and its bandwidth.

Far from the root a narrow bandwidth leaves few rows with any slope. So the search begins at least
squares with a bandwidth as wide as the residuals, and narrows that as it goes.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax import equations
from eljax.base.compiled import compiled
from eljax.base.pytree import Array, record
from eljax.likelihoods.moments.equations import Equations
from eljax.solvers.implicit import frozen, implicit
from eljax.solvers.linalg import cross, dot, pseudo_inverse, whiten

# The bandwidth narrows by this factor once the whitened equations' squared total is below the
# second figure. The search ends below the third, or after so many steps.
_NARROWING, _NEAR, _SOLVED, _MOST_STEPS = 3.0, 1e-2, 1e-14, 300
# Rows far from the plane keep this share of a slope, so that every direction has some.
_LEAST_SLOPE = 1e-6
# The median absolute deviation of the standard normal.
_NORMAL_MAD = 0.6744897501960817
# The bandwidth and its residuals are found by turns, until it changes by less than the first
# share. One that still changes by the second after so many rounds is on its way to zero.
_SETTLED, _FALLING, _MOST_ROUNDS = 1e-4, 1e-2, 25
_ROUNDING = 1e-12


@record
class Quantiles(Equations):
    """A row is (x, y). The parameters are the coefficients of each of the `q` in turn."""

    paired = True
    unique_root = True

    q: Array
    bandwidth: Array

    def __call__(self, theta: Array, row: Any) -> Array:
        x, y, *z = row
        each = jax.vmap(lambda beta, q: equations.rq(beta, x, y, q, self.bandwidth, *z))
        return each(theta.reshape(len(self.q), -1), self.q).ravel()

    def start(self, guess: Array, rows: Any, weights: Array) -> Array:
        plane, (levels, bandwidth) = (
            _Plane.of(*frozen((rows, weights))),
            frozen((self.q, self.bandwidth)),
        )
        zero = jnp.zeros(len(plane.x))
        offsets = jax.vmap(lambda q: plane.solve(q, zero, plane.spread, bandwidth))(levels)
        return (plane.beta + dot(offsets, plane.factor)).ravel()


@record
class InstrumentedQuantiles(Quantiles):
    """A row is (x, y, z)."""

    unique_root = False


class _Plane(NamedTuple):
    """A regression in whitened predictors, about its (two-stage) least squares fit `beta`.

    `z` holds what the instruments explain of `x`, so there is one equation for each coefficient.
    """

    x: Array
    y: Array
    z: Array
    weights: Array
    factor: Array
    beta: Array

    @classmethod
    def of(cls, rows: Any, weights: Array) -> "_Plane":
        x, y, *instruments = rows
        z = x
        if instruments:
            basis = dot(whiten(instruments[0], weights)[0], instruments[0])
            z = dot(cross(x * weights, basis), basis)
        factor = whiten(z, weights)[0]
        x, z = dot(factor, x), dot(factor, z)
        fitted = dot(z, weights * y)
        return cls(x, y - dot(fitted, x), z, weights, factor, dot(fitted, factor))

    @property
    def spread(self) -> Array:
        return jnp.sqrt(dot(self.weights, self.y**2) / self.weights.sum())

    def misses(self, offset: Array) -> Array:
        return dot(offset, self.x) - self.y

    def scores(self, q: Any, misses: Array, width: Array) -> Array:
        return self.weights * (equations.smoothed_indicator(misses, width) - q)

    def solve(self, q: Any, offset: Array, width: Array, bandwidth: Array) -> Array:
        """Newton's method from `offset`, while `width` narrows to `bandwidth`."""

        def advance(state: Any) -> Any:
            count, offset, width, _ = state
            misses = self.misses(offset)
            total = dot(self.z, self.scores(q, misses, width))
            slopes = jnp.exp(-((misses / width) ** 2) / 2) / (width * math.sqrt(2 * math.pi))
            slopes += _LEAST_SLOPE / (width + jnp.abs(misses))
            step = -dot(pseudo_inverse(cross(self.z * (self.weights * slopes), self.x))[0], total)
            change, direction = dot(step, self.x), dot(step, self.z)

            # Without instruments the equations are the gradient of a convex loss, and a step is
            # halved until that is still falling at its end, or it is too short to bend them.
            def too_long(share: Array) -> Array:
                rising = dot(direction, self.scores(q, misses + share * change, width)) > 0
                return rising & (share * jnp.abs(change).max() > width / 2)

            share = jax.lax.while_loop(too_long, lambda share: share / 2, jnp.ones(()))
            left = dot(total, total) / (q * (1 - q))
            narrower = jnp.where(left < _NEAR, jnp.maximum(width / _NARROWING, bandwidth), width)
            return (
                count + 1,
                offset + share * step,
                narrower,
                (width > bandwidth) | (left > _SOLVED),
            )

        state = 0, offset, jnp.maximum(width, bandwidth), jnp.bool_(True)
        return jax.lax.while_loop(lambda x: x[3] & (x[0] < _MOST_STEPS), advance, state)[1]  # type: ignore[no-any-return]

    def rule(self, offset: Array, count: Array) -> Array:
        """n^(−1/3) times the residuals' normalised median absolute deviation."""
        misses = self.misses(offset)
        deviations = jnp.abs(misses - _median(misses, self.weights))
        return _median(deviations, self.weights) / _NORMAL_MAD * count ** (-1 / 3)


@compiled
def default_bandwidth(rows: Any, weights: Array, count: Array) -> Array:
    """The rule's bandwidth for the median regression that has it, or NaN if that tends to zero.

    The rows run along the first axis, and are `count` observations.
    """
    inputs = [leaf.T for leaf in rows], weights, count
    plane, count = _Plane.of(*frozen(inputs[:2])), frozen(count)
    least = _ROUNDING * jnp.abs(dot(inputs[0][1], weights)) / weights.sum()

    def advance(state: Any) -> Any:
        rounds, offset, last, _ = state
        bandwidth = plane.rule(offset, count)
        bandwidth = jnp.where(bandwidth > frozen(least), bandwidth, jnp.nan)
        change = jnp.where(rounds == 0, 1.0, jnp.abs(bandwidth / last - 1))
        return rounds + 1, plane.solve(0.5, offset, last, bandwidth), bandwidth, change

    state = 0, jnp.zeros(len(plane.x)), plane.spread, jnp.ones(())
    _, offset, bandwidth, change = jax.lax.while_loop(
        lambda state: (state[3] > _SETTLED) & (state[0] < _MOST_ROUNDS), advance, state
    )
    settled = change < _FALLING
    return implicit(_fixed_point, (offset, bandwidth), inputs, settled)[1] * jnp.where(
        settled, 1, jnp.nan
    )


def _fixed_point(unknowns: Any, inputs: Any) -> Any:
    (offset, bandwidth), plane = unknowns, _Plane.of(*inputs[:2])
    total = dot(plane.z, plane.scores(0.5, plane.misses(offset), bandwidth))
    return total, bandwidth - plane.rule(offset, inputs[2])


def _median(values: Array, weights: Array) -> Array:
    """The midpoint of the values that have at most half of the weight on either side."""
    order = jnp.argsort(frozen(values))
    below = jnp.cumsum(weights[order])
    halves = below[-1] / 2 * jnp.array([[1 - _ROUNDING], [1 + _ROUNDING]])
    return values[order[(below < halves).sum(1)]].mean()
