"""Sorting a right-censored sample, and its Kaplan–Meier estimate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, namespace
from eljax.solvers.linalg import cross, dot, whiten
from eljax.solvers.recurrences import accumulate

# The bits of 2⁻⁵¹¹. Times whose squares are floats lie within 2⁶² floats above it.
_SMALLEST = 512 << 52


class Risks(NamedTuple):
    """Rows in order of time, with events before the censorings that tie with them.

    `atom` marks the rows that carry mass: the events, and the rows censored at the largest
    time, which hold what is left over. Tied rows stay apart, which changes no likelihood.

    `scale` is a row's count over its fitted probability: its mass for an atom, and otherwise
    the mass of later atoms. For an atom that is n (1 − Ĝ(T−)).
    """

    counts: Array
    atom: Array
    at_risk: Array
    scale: Array

    @property
    def jumps(self) -> Array:
        """Kaplan–Meier's mass on each row."""
        return self.masses(self.scale)

    def masses(self, scale: Array) -> Array:
        return jnp.where(self.atom, self.counts / scale, 0.0)


def product_limit(time: Array, event: Array, counts: Array) -> Risks:
    """The Kaplan–Meier fit to sorted rows. A row with count 0 is absent."""
    present = counts > 0
    atom = present & (event | (time == jnp.where(present, time, -jnp.inf).max()))
    censored = present & ~atom
    at_risk = accumulate(counts, reverse=True)
    share = jnp.where(censored, counts / jnp.where(censored, at_risk, 1.0), 0.0)
    uncensored = accumulate(
        jnp.where(jnp.arange(len(time)) == 0, at_risk * (1 - share), 0), 1 - share
    )
    scale = jnp.where(censored, uncensored * share / (1 - share), uncensored)
    return Risks(counts, atom, at_risk, jnp.where(present, scale, 1.0))


def greenwood_rows(risks: Risks, values: Array) -> Array:
    """The r × n matrix B for which B Bᵀ is Greenwood's covariance of `values @ jumps`.

    `values` should be centred, and finite everywhere.
    """
    counts, atom, at_risk, scale = risks
    beyond = accumulate(values * risks.jumps, reverse=True)
    survivors = at_risk - counts
    varies = atom & (survivors > 0)
    variance = jnp.where(varies, counts / jnp.where(varies, at_risk * survivors, 1.0), 0.0)
    return (beyond - values * (at_risk / scale)) * jnp.sqrt(variance)


def square_root(rows: Array) -> Array:
    """A square F with F Fᵀ = `rows @ rows.T`, and a column of zeros for each dependent row."""
    return cross(rows, dot(whiten(rows)[0], rows))


def sort_order(time: Array, event: Array) -> Array:
    """The permutation that sorts the rows."""
    xp = namespace(time, event)
    return xp.argsort(_encode(jax.lax.stop_gradient(time) if xp is jnp else time, event))


@jax.custom_jvp
def sort_rows(time: Array, event: Array) -> tuple[Array, Array]:
    """The rows in `sort_order`. XLA sorts one integer four times as fast as it sorts a pair."""
    keys = jax.lax.sort(_encode(time, event), is_stable=False)
    size = jnp.abs(keys >> 1)
    magnitude = jnp.where(size > 0, size + _SMALLEST, 0).view(jnp.float64)
    return jnp.where(keys < 0, -magnitude, magnitude), (keys & 1) == 0


@sort_rows.defjvp
def _sort_rows_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    order = sort_order(*primals)
    return sort_rows(*primals), (tangents[0][order], tangents[1])


def _encode(time: Array, event: Array) -> Array:
    """An integer with the row's order that holds the row exactly, for times within 2^±511."""
    xp = namespace(time, event)
    size = xp.clip(xp.abs(time).view(np.int64) - _SMALLEST, 0, (1 << 62) - 1)
    return 2 * xp.where(time < 0, -size, size) + ~event
