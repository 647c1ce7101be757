"""A resample as a vector of counts over shared rows, which costs less than a gathered copy."""

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array


def draw_counts(
    key: Array, weights: Array, unit_weights: bool, total: Array | None = None
) -> Array:
    """Multinomial counts with chances in proportion to `weights`, which may hold zeros.

    `unit_weights` promises that the weights are ones followed by zeros. `total` is the number
    of draws, if it is not the sum of the weights; it must not exceed the number of rows.
    """
    size = len(weights)
    if not unit_weights and total is None:
        draws = jnp.round(weights.sum())
        return jax.random.multinomial(key, draws, weights / weights.sum(), dtype=float)
    bits = jax.random.bits(key, (size,), jnp.uint32)
    position = bits * (weights.sum() / 2.0**32)
    if unit_weights:
        rows = position.astype(jnp.int32)
    else:
        rows = jnp.searchsorted(jnp.cumsum(weights), position, side="right")
    drawn = weights if total is None else 1.0 * (jnp.arange(size) < total)
    return jnp.zeros(size).at[rows].add(drawn, mode="promise_in_bounds")
