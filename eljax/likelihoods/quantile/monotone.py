"""A function of two quantiles, and the rectangle of their grids where it is monotone in each.

A ratio is monotone only while both quantiles keep their signs. A few negative observations
should not rule it out, so the rectangle may be less than the grids, and the searches check that
their answers lie inside it. Where all the observations are positive, and the function is monotone
down to 0 but no further, a quantile below them is taken to be positive too.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.likelihoods.quantities import Linear, Quantity
from eljax.solvers.quantile.boundaries import to_rank
from eljax.solvers.quantile.problem import StepProblem, count_below, grid_sizes, last_true, points

# Values this close, relative to their terms, are equal: 0.3 − 0.1 is meant to be 0.2.
ROUNDING = 1e-14
# A function is examined on this many rings about the estimate, closest together near it.
_RINGS = 48
# Stands for an unbounded quantile, so that 0 · ξ and ξ / ξ are not NaN.
_FAR = 1e150
# The same while a function is examined, which leaves room for a few powers.
_DISTANT = 1e60
_BISECTIONS = 80  # the 53 bits of a float, and room to double towards an infinite end


class Monotone(NamedTuple):
    """h, which rises with `signs * ξ[pair]` between the ranks `lowest` and `highest`."""

    quantity: Quantity
    estimate: Array
    pair: Array
    rows: Array
    signs: Array
    lowest: Array
    highest: Array

    @classmethod
    def of(cls, problem: StepProblem, quantity: Quantity) -> "Monotone":
        """Examine a scalar quantity. A function of one quantile has that one as both."""
        pair = jnp.asarray(quantity.involved)[np.array([0, -1])]
        rows, estimate = jnp.asarray(problem.grid)[pair], jnp.asarray(problem.estimate)
        sizes = grid_sizes(rows)
        if isinstance(quantity, Linear):
            signs = jnp.where(jnp.asarray(quantity.matrix)[0, pair] < 0, -1, 1)
            return cls(quantity, estimate, pair, rows, signs, 0 * sizes, sizes)

        whole = cls(quantity, estimate, pair, rows, 0 * sizes + 1, 0 * sizes, sizes)
        # The quantiles are held positive only if that makes the rectangle larger.
        positive = np.array([[False], [True]]) & (rows[:, 1] > 0)
        found = jax.lax.map(whole._examine, jnp.where(positive, 1 / _DISTANT, -_DISTANT))
        best = jnp.argmax(found[0])
        _, signs, lowest, highest = (x[best] for x in found)
        rows = rows.at[:, 0].set(jnp.where(positive[best], 0.0, -jnp.inf))
        return cls(quantity, estimate, pair, rows, signs, lowest, highest)

    def _examine(self, bottom: Array) -> tuple[Array, Array, Array, Array]:
        """With the grids starting at `bottom`: the last monotone ring, its signs and its ranks."""
        whole = self._replace(rows=jnp.asarray(self.rows).at[:, 0].set(bottom))
        estimate, pair, sizes = self.estimate, self.pair, self.sizes
        centres, rings = count_below(self.rows, estimate[pair]), np.arange(-_RINGS, _RINGS + 1)
        room = jnp.where(rings[:, None] < 0, -centres, sizes - 1 - centres)
        ranks = centres + jnp.round(room * (rings[:, None] / _RINGS) ** 2).astype(int)
        lattice = jnp.stack(jnp.meshgrid(*ranks.T, indexing="ij"), axis=-1)
        values = jax.vmap(jax.vmap(whole.at_ranks))(lattice)
        changes = jnp.stack([jnp.diff(values, axis=0), jnp.diff(values, axis=1).T])
        noise = ROUNDING * (jnp.abs(whole(estimate[pair])) + whole.magnitude)
        edges = np.maximum(np.maximum(abs(rings[1:]), abs(rings[:-1]))[:, None], abs(rings))
        # The first ring at which h falls, or rises, along each axis. NaN does both.
        holds = (sign * changes >= -noise for sign in (1, -1))
        falls, rises = (jnp.where(x, _RINGS + 1, edges).min((1, 2)) for x in holds)
        infinite = jnp.where(jnp.isfinite(values[1:]), _RINGS + 1, edges).min()
        ring = jnp.maximum(jnp.minimum(jnp.maximum(falls, rises).min(), infinite) - 1, 0)
        signs = jnp.where(falls >= rises, 1, -1)
        # The second of a repeated pair is never read.
        signs = jnp.where(pair[0] == pair[1], signs[0], signs)
        highest = jnp.where(ring == _RINGS, sizes, ranks[_RINGS + ring])
        return ring, signs, ranks[_RINGS - ring], highest

    @property
    def sizes(self) -> Array:
        return grid_sizes(self.rows)

    @property
    def usable(self) -> Array:
        return jnp.isfinite(self(self.estimate[self.pair]))

    @property
    def magnitude(self) -> Array:
        """The size of h's terms, to which its rounding error is proportional."""
        terms = jnp.abs(self.quantity.jacobian(self.estimate)[0] * self.estimate)[self.pair]
        return jnp.where(jnp.isfinite(terms), terms, 0.0).sum()

    def __call__(self, values: Array) -> Array:
        index = jnp.arange(len(self.estimate))
        theta = jnp.where(index == self.pair[1], values[1], self.estimate)
        theta = jnp.where(index == self.pair[0], values[0], theta)
        nearly = jnp.where(theta == 0, 1 / _FAR, jnp.clip(theta, -_FAR, _FAR))
        result, limit = self.quantity(theta)[0], self.quantity(nearly)[0]
        limit = jnp.where(jnp.abs(limit) > _FAR**0.5, limit * jnp.inf, limit)
        return jnp.where(jnp.isnan(result), limit, result)

    def at_ranks(self, ranks: Array) -> Array:
        """h at a point of the grids, continued as a constant outside the rectangle."""
        return self(jax.vmap(points)(self.rows, jnp.clip(ranks, self.lowest, self.highest)))

    def first_reaching(self, value: Array, direction: Array) -> Array:
        """For each position of ξ₀, the first of ξ₁ at which h has passed `value` in `direction`."""
        slack, length = ROUNDING * (self.magnitude + jnp.abs(value)), self.rows.shape[1] + 1

        def falls_short(second: Array) -> Array:
            positions = jnp.stack([jnp.arange(length), second], axis=1)
            ranks = to_rank(positions, direction * self.signs, self.sizes)
            return ~(direction * (jax.vmap(self.at_ranks)(ranks) - value) >= -slack)

        return last_true(falls_short, jnp.full(length, -1), self.sizes[1], length) + 1

    def covers(self, ranks: Array) -> Array:
        """Whether a point of the grids lies in the rectangle."""
        return jnp.all((self.lowest <= ranks) & (ranks <= self.highest))

    def exits(self) -> tuple[Array, Array]:
        """The lower and upper cuts, 4 × 2, of the half planes that lie outside the rectangle."""
        own, free = np.eye(2, dtype=bool), jnp.broadcast_to(self.sizes + 1, (2, 2))
        lower = jnp.concatenate([0 * free, jnp.where(own, self.highest + 1, 0)])
        return lower, jnp.concatenate([jnp.where(own, self.lowest, free), free])

    def crossing(self, near: Array, far: Array, value: Array, direction: Array) -> Array:
        """The point between `near` and `far` at which h reaches `value`."""

        def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            # An end beyond the observations is infinite, and is approached by doubling.
            middle, inner = (ends[0] + ends[1]) / 2, jnp.where(jnp.isinf(ends[0]), *ends[::-1])
            stride = jnp.abs(inner) + jnp.abs(self.estimate[self.pair]) + 1
            middle = jnp.where(jnp.isinf(middle), inner + jnp.sign(middle) * stride, middle)
            reached = direction * (self(middle) - value) >= 0
            return jnp.where(reached, ends[0], middle), jnp.where(reached, middle, ends[1])

        return jax.lax.fori_loop(0, _BISECTIONS, halve, (near, far))[1]
