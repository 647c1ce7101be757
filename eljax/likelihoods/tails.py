"""The mass that lies beyond a censored largest time, and whether it matters where."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.likelihoods.censored_sample import CensoredSample
from eljax.solvers.implicit import frozen

# Distances past the follow-up at which a function is examined, in units of the times' size.
_PROBES = 2.0 ** np.arange(-30, 20.5, 0.5)
# Of each array that a function holds, this many numbers are tried as thresholds.
_THRESHOLDS = 32
# A change below this share of the function's range is rounding.
_ROUNDING = 1e-9


def leftover_place(sample: CensoredSample) -> Array:
    """Just past a censored largest time, or else at the largest time.

    A resample may stop short of that. Its curve is then continued level up to there.
    """
    return sample.follow_up + sample.ends_censored * _PROBES[0] * _size(sample)


def depends_on_tail(function: Callable[[Array], Array], held: Any, sample: CensoredSample) -> Array:
    """Whether mass is left over, and `function` of a time is not constant where it may lie.

    A narrow window could slip between the probes, so the numbers `held` by the function are
    tried too, from both sides.
    """
    held, sample = frozen((held, sample))
    first, size = leftover_place(sample), _size(sample)
    numbers = [1.0 * jnp.ravel(leaf)[:_THRESHOLDS] for leaf in jax.tree.leaves(held)]
    beside = [x + side * _PROBES[0] * size for x in numbers for side in (-1, 0, 1)]
    probes = jnp.concatenate([sample.follow_up + _PROBES * size, *beside])
    probes = jnp.where((probes > first) & (probes < jnp.inf), probes, first)
    seen = jnp.where(sample.event & (sample.counts > 0), sample.time, first)
    beyond, before = (frozen(jax.vmap(function)(times)) for times in (probes, seen))
    spread = jnp.abs(before - beyond[0]).max(0)
    return sample.ends_censored & (jnp.abs(beyond - beyond[0]) > _ROUNDING * spread).any()


def _size(sample: CensoredSample) -> Array:
    size = jnp.where(sample.counts > 0, jnp.abs(frozen(sample.time)), 0.0).max()
    return jnp.where(size > 0, size, 1.0)
