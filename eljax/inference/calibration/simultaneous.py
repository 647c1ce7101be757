"""One critical value for several intervals, from the distribution of their largest statistic."""

import functools
import itertools
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import compiled, map_items
from eljax.base.pytree import Array, namespace, to_host
from eljax.inference import questions
from eljax.inference.calibration.bootstrap import Bootstrap
from eljax.inference.calibration.procedure import Procedure
from eljax.inference.calibration.tails import chi2_tail, f_critical, f_tail, invert, special
from eljax.likelihoods.quantities import Quantity
from eljax.solvers.linalg import covariance_root

_BINS = 256
_SHARES = (np.arange(1, _BINS + 1) / _BINS) ** 2


def common_critical(
    procedure: Procedure, quantities: Sequence[Quantity], level: Array, one_sided: bool = False
) -> tuple[Array, Array | None]:
    """The value that all the statistics stay below with probability `level`, and `n_failed`."""
    likelihood, rows, method, calibration = procedure
    if isinstance(calibration, Bootstrap):
        largest = calibration.reference(likelihood, rows, quantities, method)
        return largest.critical(level), largest.n_failed
    influence = functools.partial(questions.influence, likelihood, method=method)
    roots, assumed = map_items(influence, quantities)
    xp = namespace(roots)
    variances = (roots**2).sum(-1)
    if calibration == "bartlett":
        factors = map_items(lambda quantity: procedure.reference(quantity).factor, quantities)  # type: ignore[attr-defined]
        assumed = variances / factors
    elif calibration is not None:
        assumed = variances
    # A quantity without variance has a statistic of zero.
    roots = roots / xp.sqrt(xp.where(assumed > 0, assumed, 1.0))[:, None]
    design_df = procedure.design_df(quantities) if calibration is None else None
    critical = _largest_square(roots, level, one_sided, design_df)
    if calibration in (None, "chi2", "bartlett"):
        return critical, None
    # These describe one statistic, so they are read at the level that each interval must have.
    return procedure.reference(quantities[0]).critical(1 - chi2_tail(critical, 1)), None


def _largest_square(roots: Array, level: Array, one_sided: bool, design_df: Array | None) -> Array:
    """The quantile of max (rootsⱼ · Z)², for a standard normal Z. The rows may be dependent.

    Z is a direction times an independent length, whose square is a chi-square. The length is
    integrated exactly, and the direction over a fixed set of points. With `one_sided`, a
    negative rootsⱼ · Z counts as zero. With a `design_df`, Z is Student's t.
    """
    dimension = min(roots.shape)
    masses, largest = to_host(_shares(roots, _directions(dimension), np.array(one_sided)))

    def tail(x: Array) -> Array:
        return (masses * f_tail(x / _SHARES, dimension, design_df)).sum()

    one_alone = f_critical((1 + one_sided) * (1 - level), 1, design_df)
    together = invert(tail, 1 - level, one_alone, masses)
    return largest * namespace(together).maximum(together, one_alone)


@compiled
def _shares(roots: Array, directions: Array, one_sided: Array) -> tuple[Array, Array]:
    """The distribution over `_SHARES` of max (rootsⱼ · direction)² / largest, and that largest."""
    largest = (roots**2).sum(-1).max()
    unit = roots / jnp.sqrt(jnp.where(largest > 0, largest, 1.0))
    if unit.shape[1] > len(unit):
        unit = covariance_root(unit @ unit.T)
    # Each point is shared between its two nearest bins, which keeps the result differentiable.
    shares = unit @ directions
    place = jnp.clip(jnp.where(one_sided, shares, jnp.abs(shares)).max(0) * _BINS, 0, _BINS - 1e-9)
    place = jnp.where(largest > 0, place, _BINS - 1e-9)
    below = place.astype(int)
    masses = jnp.zeros(_BINS + 1).at[below].add(below + 1 - place).at[below + 1].add(place - below)
    return masses[1:] / len(place), largest


@functools.lru_cache(maxsize=4)
def _directions(dimension: int) -> np.ndarray:
    """Unit vectors as columns, from Richtmyer's sequence: multiples of the roots of the primes."""
    count = max(4096, min(2048 * max(dimension, 4), 2**22 // dimension))
    primes = (n for n in itertools.count(2) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    steps = np.sqrt(list(itertools.islice(primes, dimension)))
    normal = special().ndtri(np.outer(steps, np.arange(1, count + 1)) % 1)
    return normal / np.linalg.norm(normal, axis=0)
