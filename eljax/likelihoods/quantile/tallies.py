"""Samples as counts on their distinct values: merging ties, and plain quantiles."""

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.solvers.linalg import covariance_root
from eljax.solvers.quantile.problem import MASS_TOLERANCE, points
from eljax.solvers.recurrences import accumulate


def distinct_ranks(values: Array) -> tuple[Array, Array]:
    """A row with each distinct value, in increasing order, and each row's rank.

    Under a trace there is a place for every row, and those that ties leave over hold row 0.
    """
    if isinstance(values, np.ndarray):
        order = np.argsort(values)
        is_new = np.append(True, values[order][1:] > values[order][:-1])
        ranks = np.empty_like(order)
        ranks[order] = np.cumsum(is_new) - 1
        return order[is_new], ranks
    # XLA sorts a lone array of integers several times faster than floats or pairs.
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(values), jnp.int64)
    keys = jnp.where(bits < 0, np.iinfo(np.int64).min - bits, bits)
    ordered = jax.lax.sort(keys, is_stable=False)
    rising = accumulate(jnp.append(0.0, ordered[1:] > ordered[:-1])).astype(int)
    places = rising[jnp.searchsorted(ordered, keys)]
    return jnp.zeros_like(places).at[places].set(jnp.arange(len(places))), places


def occupied(counts: Array) -> tuple[Array, Array]:
    """The places with a count, moved to the front, and whether each entry is one of them."""
    size, present = len(counts), counts > 0
    slots = jnp.where(present, accumulate(1.0 * present).astype(int) - 1, size)
    places = jnp.zeros(size, dtype=int).at[slots].set(jnp.arange(size), mode="drop")
    return places, jnp.arange(size) < present.sum()


def quantiles_of(grid: Array, masses: Array, levels: Array) -> Array:
    """For each row of the p × m `masses`, its quantile at each of that row's `levels`."""
    cumulative = accumulate(masses)
    short = cumulative[:, None] < levels[:, :, None] - MASS_TOLERANCE
    return points(grid, short.sum(-1))


def kernel_densities(grid: Array, masses: Array, sizes: Array, at: Array) -> Array:
    """Each row's Gaussian kernel density at its point, with Silverman's (1986) bandwidth."""
    x = jnp.where(grid < jnp.inf, grid - at[:, None], 0.0)
    deviations = x - (masses * x).sum(1, keepdims=True)
    scale = jnp.sqrt((masses * deviations**2).sum(1) * sizes / (sizes - 1))
    quartiles = quantiles_of(grid, masses, jnp.array([[0.25, 0.75]]))
    robust = (quartiles[:, 1] - quartiles[:, 0]) / 1.34
    width = 0.9 * sizes**-0.2 * jnp.where(robust > 0, jnp.minimum(scale, robust), scale)
    kernels = jnp.exp(-0.5 * (x / width[:, None]) ** 2)
    return (masses * kernels).sum(1) / (width * np.sqrt(2 * np.pi))


def separate_quantiles(
    grid: Array, counts: Array, populations: Array, levels: Array
) -> tuple[Array, Array]:
    """Sample quantiles of the rows of the K × m `counts`, and a root of their covariance."""
    counts = counts[populations]
    sizes = counts.sum(1)
    masses = counts / sizes[:, None]
    estimate = quantiles_of(grid, masses, levels[:, None])[:, 0]
    # Bahadur (1966): the covariance of a Brownian bridge, over the densities.
    bridge = jnp.minimum(levels[:, None], levels) - levels[:, None] * levels
    covariance = jnp.where(populations[:, None] == populations, bridge / sizes, 0.0)
    densities = kernel_densities(grid, masses, sizes, estimate)
    return estimate, covariance_root(covariance) / densities[:, None]
