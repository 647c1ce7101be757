"""Sorting a right-censored sample, and its product-limit estimate (Kaplan and Meier, 1958)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import namespace
from eljax.solvers.recurrences import accumulate
from eljax.solvers.shapes import PerRow, Values

# The bits of 2⁻⁵¹¹. Times whose squares are floats lie within 2⁶² floats above it.
_SMALLEST = 512 << 52


class Risks(NamedTuple):
    """Rows in order of time, with events before the censorings that tie with them.

    `atom` marks the rows that carry mass: the events, and the rows censored at the largest
    time, which hold what is left over. Tied rows stay apart, which changes no likelihood.

    `scale` is a row's count over its fitted probability: its mass for an atom, and otherwise
    the mass of later atoms. For an atom that is n (1 − Ĝ(T−)).
    """

    counts: PerRow
    atom: PerRow
    at_risk: PerRow
    scale: PerRow

    @property
    def jumps(self) -> PerRow:
        """Kaplan–Meier's mass on each row."""
        return self.masses(self.scale)

    def masses(self, scale: PerRow) -> PerRow:
        return jnp.where(self.atom, self.counts / scale, 0.0)


def product_limit(time: PerRow, event: PerRow, counts: PerRow) -> Risks:
    """The Kaplan–Meier fit to sorted rows. A row with count 0 is absent."""
    present = counts > 0
    atom = present & (event | (time == jnp.where(present, time, -jnp.inf).max()))
    censored = present & ~atom
    at_risk = accumulate(counts, reverse=True)
    share = jnp.where(censored, counts / jnp.where(censored, at_risk, 1.0), 0.0)
    first = jnp.where(jnp.arange(len(time)) == 0, at_risk * (1 - share), 0)
    uncensored = accumulate(first, 1 - share)
    scale = jnp.where(censored, uncensored * share / (1 - share), uncensored)
    return Risks(counts, atom, at_risk, jnp.where(present, scale, 1.0))


def greenwood_rows(risks: Risks, values: Values) -> Values:
    """The r × n matrix B for which B Bᵀ is Greenwood's (1926) covariance of `values @ jumps`.

    `values` should be centred, and finite everywhere.
    """
    counts, atom, at_risk, scale = risks
    beyond = accumulate(values * risks.jumps, reverse=True)
    survivors = at_risk - counts
    varies = atom & (survivors > 0)
    variance = jnp.where(varies, counts / jnp.where(varies, at_risk * survivors, 1.0), 0.0)
    return (beyond - values * (at_risk / scale)) * jnp.sqrt(variance)


def sort_order(time: PerRow, event: PerRow) -> PerRow:
    """The permutation that sorts the rows."""
    xp = namespace(time, event)
    return xp.argsort(_encode(jax.lax.stop_gradient(time) if xp is jnp else time, event))


@jax.custom_jvp
def sort_rows(time: PerRow, event: PerRow) -> tuple[PerRow, PerRow]:
    """The rows in `sort_order`. XLA sorts one integer four times as fast as it sorts a pair."""
    keys = jax.lax.sort(jnp.asarray(_encode(time, event)), is_stable=False)
    size = jnp.abs(keys >> 1)
    magnitude = jnp.where(size > 0, size + _SMALLEST, 0).view(jnp.float64)
    return jnp.where(keys < 0, -magnitude, magnitude), (keys & 1) == 0


@sort_rows.defjvp
def _sort_rows_jvp(primals: tuple[PerRow, PerRow], tangents: tuple[PerRow, PerRow]) -> tuple:
    order = sort_order(*primals)
    return sort_rows(*primals), (tangents[0][order], tangents[1])


def _encode(time: PerRow, event: PerRow) -> PerRow:
    """An integer with the row's order that holds the row exactly, for times within 2^±511."""
    xp = namespace(time, event)
    size = xp.clip(xp.abs(time).view(np.int64) - _SMALLEST, 0, (1 << 62) - 1)
    return 2 * xp.where(time < 0, -size, size) + ~event
