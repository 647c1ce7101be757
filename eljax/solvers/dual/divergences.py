"""The members of the generalised EL family, each a concave ρ with ρ′(0) = −ρ″(0) = 1.

The statistic is the maximum over λ of 2 Σ wᵢ ρ(zᵢ), where zᵢ = λᵀgᵢ (Newey and Smith, 2004).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.solvers.dual.logarithm import log1p


class Divergence(NamedTuple):
    value: Callable[[Array], Array]  # ρ
    slope: Callable[[Array], Array]  # ρ′, to which a row's probability is proportional
    curvature: Callable[[Array], Array]  # −ρ″
    # How fast the curvature changes with z. A change of z times this is a relative change.
    sensitivity: Callable[[Array], Array]
    # The share of a Newton step that is sure to gain, given its largest relative fall.
    damping: Callable[[Array], Array]
    lowest: float  # z must stay above this


def _reciprocal(z: Array) -> Array:
    return 1 / (1 + z)


def _decay(z: Array) -> Array:
    return jnp.exp(-z)


DIVERGENCES = {
    "el": Divergence(
        log1p, _reciprocal, lambda z: _reciprocal(z) ** 2, _reciprocal, _reciprocal, -1.0
    ),
    "et": Divergence(
        lambda z: -jnp.expm1(-z),
        _decay,
        _decay,
        jnp.ones_like,
        lambda fall: jnp.log1p(fall) / fall,
        -30.0,
    ),
    "euclidean": Divergence(
        lambda z: z - z**2 / 2,
        lambda z: 1 - z,
        jnp.ones_like,
        jnp.zeros_like,
        jnp.ones_like,
        -jnp.inf,
    ),
}
