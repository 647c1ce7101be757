"""A resample as a vector of counts over shared rows, which costs less than a gathered copy."""

import jax
import jax.numpy as jnp
import numpy as np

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
    position = _uniforms(key, size) * weights.sum()
    if unit_weights:
        rows = position.astype(jnp.int32)
    else:
        rows = jnp.searchsorted(jnp.cumsum(weights), position, side="right")
    drawn = weights if total is None else 1.0 * (jnp.arange(size) < total)
    return jnp.zeros(size).at[rows].add(drawn, mode="promise_in_bounds")


def _uniforms(key: Array, size: int) -> Array:
    """SplitMix64 (Steele, Lea and Flood, 2014), seeded by the key.

    JAX's own generator would take a quarter of a bootstrap's time.
    """
    words = jax.random.key_data(key).astype(jnp.uint64)
    counters = jnp.arange(1, size + 1, dtype=jnp.uint64)
    state = (words[0] << 32 | words[1]) + counters * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
    return ((state ^ (state >> 31)) >> 24).astype(jnp.int64) * 2.0**-40
