"""The accepted stretches of a scalar quantity, as a table of fixed size."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, select
from eljax.solvers.profile.derivatives import Optimum
from eljax.solvers.shapes import Scalar, Vector

# Weak instruments give two or three. More is a failure, and never a silent merger.
MOST_PIECES = 4


class Pieces(NamedTuple):
    """Every leaf has a row for each piece, and a column for its lower and its upper end.

    An end's `s` is its offset from the estimate, and NaN in a row that is not in use.
    """

    ends: Optimum
    reached: Array  # whether the statistic is at its goal there, and not at an edge or infinity
    checked: Array  # whether other starts have tried to get beyond it

    @classmethod
    def of(cls, piece: "Pieces", count: int = MOST_PIECES) -> "Pieces":
        """The table of one piece, whose leaves have no row axis."""
        table = jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), piece)
        used = (jnp.arange(count) == 0)[:, None]
        ends = table.ends._replace(s=jnp.where(used, table.ends.s, jnp.nan))
        return cls(ends, table.reached & used, table.checked | ~used)

    def holding(self, s: Scalar, slack: Scalar | float) -> Vector:
        """Which pieces hold an offset."""
        return (self.ends.s[:, 0] - slack <= s) & (s <= self.ends.s[:, 1] + slack)

    def including(self, piece: "Pieces", slack: Scalar) -> tuple["Pieces", Array]:
        """The table with one more piece, merged with those it touches, and whether it fitted."""
        (low, high), (lows, highs) = piece.ends.s, self.ends.s.T
        touched = (lows - slack <= high) & (low <= highs + slack)
        rows = jnp.array([jnp.argmax(touched), len(touched) - 1 - jnp.argmax(touched[::-1])])
        outer = jax.tree.map(lambda x: x[rows, jnp.arange(2)], self)
        stays = touched.any() & jnp.array(
            [outer.ends.s[0] <= low + slack, outer.ends.s[1] >= high - slack]
        )
        merged = jax.vmap(select)(stays, outer, piece)

        blanked = jnp.where(touched[:, None], jnp.nan, self.ends.s)
        table = self._replace(ends=self.ends._replace(s=blanked))
        table = jax.tree.map(lambda x, row: jnp.concatenate([x, row[None]]), table, merged)
        order = jnp.argsort(table.ends.s[:, 0])  # NaN sorts last
        fitted = jnp.isnan(table.ends.s[order[-1], 0])
        ends, reached, checked = jax.tree.map(lambda x: x[order[:-1]], table)
        unused = jnp.isnan(ends.s)
        return Pieces(ends, reached & ~unused, checked | unused), fitted
