"""A resample as a vector of counts over shared rows, which costs less than a gathered copy."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.solvers.recurrences import accumulate

# A tree of binomials is drawn in this many runs, and about log n more for its narrow top.
_RUNS = 16
# Up to this many rows, a CPU counts four times faster in bytes than by scattering.
_MOST_IN_BYTES = 64


def splitmix(key: Array, count: int) -> Array:
    """Uniforms by SplitMix64 (Steele, Lea and Flood, 2014), seeded by the key.

    JAX's own generator would take a quarter of a bootstrap's time.
    """
    words = jax.random.key_data(key).astype(jnp.uint64)
    counters = jnp.arange(1, count + 1, dtype=jnp.uint64)
    state = (words[0] << 32 | words[1]) + counters * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
    return ((state ^ (state >> 31)) >> 24).astype(jnp.int64) * 2.0**-40


def _jax_uniforms(key: Array, count: int) -> Array:
    return jax.random.bits(key, (count,), jnp.uint32) * 2.0**-32


def draw_multinomial(
    key: Array,
    weights: Array,
    sizes: Array,
    capacity: int | None,
    uniforms: Callable[[Array, int], Array] = _jax_uniforms,
) -> Array:
    """Counts of `sizes[k]` draws in proportion to `weights[k]`, for one sample or for several.

    Where `capacity` bounds the sizes, each draw inverts the distribution function at a uniform.
    Otherwise the counts come from a tree of binomials. Checkpoints depend on both streams.
    """
    if capacity is None:
        return _by_halves(key, jnp.asarray(weights, float), sizes)

    def invert(levels: Array, cumulative: Array, size: Array) -> Array:
        rows = jnp.searchsorted(cumulative, levels * cumulative[-1], side="right")
        return jnp.zeros(len(cumulative)).at[rows].add(1.0 * (jnp.arange(capacity) < size))

    levels = uniforms(key, sizes.size * capacity).reshape(*sizes.shape, capacity)
    return (jax.vmap(invert) if sizes.ndim else invert)(levels, accumulate(weights), sizes)


def _by_halves(key: Array, weights: jax.Array, sizes: Array) -> Array:
    """A multinomial in about log n steps, where `jax.random.multinomial` takes one for each row.

    Node k of a binary tree splits its draws between the nodes 2k and 2k + 1, and the rows are the
    nodes from n on. Each step splits a run of nodes of one width, so that it compiles once.
    """
    size = weights.shape[-1]
    width, starts = -(-size // _RUNS), [1]
    while starts[-1] < size:
        starts.append(min(starts[-1] + min(starts[-1], width), size))
    # A run may reach beyond the nodes whose parents are done. What it makes of those is dropped.
    nodes = np.array(starts[:-1], int)[:, None] + np.arange(width)
    nodes = np.where(nodes < np.array(starts[1:], int)[:, None], nodes, 2 * size)

    def at(tree: jax.Array, places: Array) -> jax.Array:
        return tree.at[..., places].get(mode="fill", fill_value=0.0)

    def add_up(masses: jax.Array, run: Array) -> tuple[jax.Array, Array]:
        left, right = at(masses, 2 * run), at(masses, 2 * run + 1)
        share = jnp.where(left > 0, left / (left + right), 0.0)
        return masses.at[..., run].set(left + right, mode="drop"), share

    def split(counts: jax.Array, step: tuple[Array, Array, Array]) -> tuple[jax.Array, None]:
        run, share, own_key = step
        total = at(counts, run)
        left = jax.random.binomial(own_key, total, share, dtype=float)  # type: ignore[arg-type]
        children, drawn = jnp.append(2 * run, 2 * run + 1), jnp.append(left, total - left, -1)
        return counts.at[..., children].set(drawn, mode="drop"), None

    tree = jnp.concatenate([jnp.zeros_like(weights), weights], -1)
    _, shares = jax.lax.scan(add_up, tree, nodes, reverse=True)
    steps = nodes, shares, jax.random.split(jnp.asarray(key), len(nodes))
    return jax.lax.scan(split, jnp.zeros_like(tree).at[..., 1].set(sizes), steps)[0][..., size:]


def draw_counts(
    key: Array, weights: Array, unit_weights: bool, total: Array | None = None
) -> Array:
    """Efron's (1979) bootstrap of one sample, whose `weights` may hold zeros.

    `unit_weights` promises that the weights are ones followed by zeros. `total` is the number
    of draws, if it is not the sum of the weights; it must not exceed the number of rows.
    """
    size = len(weights)
    if unit_weights:  # the distribution function inverts by rounding down
        rows = (splitmix(key, size) * weights.sum()).astype(jnp.int32)
        drawn = weights if total is None else 1.0 * (jnp.arange(size) < total)
        if size > _MOST_IN_BYTES:
            return _tally(rows, drawn)
        return jax.lax.platform_dependent(rows, drawn, cpu=_tally_in_bytes, default=_tally)  # type: ignore[no-any-return]
    if total is None:
        return draw_multinomial(key, weights, jnp.round(weights.sum()), None)
    return draw_multinomial(key, weights, jnp.asarray(total), size, splitmix)


def _tally(rows: Array, drawn: Array) -> Array:
    """How often each row is among those that are `drawn`, which is 1 or 0."""
    return jnp.zeros(len(rows)).at[rows].add(drawn, mode="promise_in_bounds")


def _tally_in_bytes(rows: Array, drawn: Array) -> Array:
    """A row's count is a byte of a 64-bit word, so that one sum counts eight rows."""
    words = np.arange(-(-len(rows) // 8), dtype=np.uint64)[:, None]
    # The barrier keeps the draws from being made again for each word.
    places = jax.lax.optimization_barrier(jnp.where(drawn > 0, rows, -1)).astype(jnp.uint64)
    ones = jnp.where(places >> 3 == words, np.uint64(1) << ((places & 7) << 3), 0)
    return jax.lax.bitcast_convert_type(ones.sum(1), jnp.uint8).ravel()[: len(rows)].astype(float)
