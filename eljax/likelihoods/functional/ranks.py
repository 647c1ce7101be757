"""Statistics of ranks. The data are ordered once, so that a pass is a few running sums."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, namespace, record
from eljax.likelihoods.functional.base import Statistic
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import dot


def count_smaller(values: Array, among: Array | None = None, side: str = "left") -> Array:
    """For each value, how many of `among`, or of the values, are smaller. Ties share that rank."""
    xp = namespace(values, among)
    among = values if among is None else among
    values, among = (values, among) if xp is np else frozen((values, among))
    return xp.searchsorted(xp.sort(among), values, side=side).astype(np.int32)  # type: ignore[no-any-return]


def totals(amounts: Array, ranks: Array) -> Array:
    """The sum of the amounts at each rank."""
    return jnp.zeros_like(amounts).at[ranks].add(amounts, mode="promise_in_bounds")


def at(values: Array, ranks: Array) -> Array:
    """The value at each rank."""
    return jnp.asarray(values).at[ranks].get(mode="promise_in_bounds")


def from_the_end(amounts: Array) -> Array:
    """The sum of each amount and all later ones."""
    return jax.lax.cumsum(jnp.asarray(amounts), reverse=True)


def mid_ranks(masses: Array) -> Array:
    """Given the mass at each rank, the mass below it and half its own."""
    return jnp.cumsum(masses) - masses / 2


@record
class Gini(Statistic):
    """Half the mean distance between two incomes, over the mean. `order` sorts the rows."""

    order: Array
    incomes: Array  # in that order

    @classmethod
    def of(cls, x: Array) -> Self:
        order = namespace(x).argsort(x).astype(np.int32)
        return cls(order, x[order])

    def root(self, w: Array) -> Array:
        w, x = at(w, self.order), self.incomes
        # Distances are the same from the least income, and then nothing large cancels.
        return (dot(w * (x - x[0]), 2 * mid_ranks(w) - 1) / dot(w, x))[None]

    def ranges(self) -> Array:
        """The index is greatest with all the mass on the least and the greatest income."""
        xp = namespace(self)
        least, greatest = xp.sqrt(self.incomes[0]), xp.sqrt(self.incomes[-1])
        return xp.array([[0.0], [(greatest - least) / (greatest + least)]])


@record
class AreasUnderCurves(Statistic):
    """For each row of `ranks`, the chance that a case outranks a control, plus half the ties."""

    ranks: Array
    is_case: Array

    @classmethod
    def of(cls, scores: Array, is_case: Array) -> Self:
        return cls(namespace(scores).stack([count_smaller(x) for x in scores.T]), is_case)

    def root(self, w: Array) -> Array:
        cases, controls = jnp.where(self.is_case, w, 0.0), jnp.where(self.is_case, 0.0, w)

        def area(ranks: Array) -> Array:
            return dot(cases, at(mid_ranks(totals(controls, ranks)), ranks))

        return jax.vmap(area)(self.ranks) / (cases.sum() * controls.sum())

    def ranges(self) -> Array:
        """Mass may go to the one pair that is worst, or best, for the score."""
        xp, ranks, size = namespace(self), self.ranks, len(self.is_case)
        worst, best = (
            xp.where(own, ranks, size).min(1) - xp.where(own, -1, ranks).max(1)
            for own in (self.is_case, ~self.is_case)
        )
        return xp.stack([1.0 + xp.sign(worst), 1.0 - xp.sign(best)]) / 2


@record
class Spearman(Statistic):
    """The correlation of the mid-ranks, whose mean is one half. `ranks` has a row for x and y."""

    ranks: Array

    @classmethod
    def of(cls, x: Array, y: Array) -> Self:
        return cls(namespace(x, y).stack([count_smaller(x), count_smaller(y)]))

    def root(self, w: Array) -> Array:
        both = jax.vmap(lambda ranks: at(mid_ranks(totals(w, ranks)), ranks))(self.ranks) - 0.5
        return dot(both[0] * both[1], w)[None] / jnp.sqrt(dot(both**2, w)).prod()

    def ranges(self) -> Array:
        return np.array([[-1.0], [1.0]])
