"""The members of the generalised EL family, each a concave ρ with ρ′(0) = −ρ″(0) = 1.

The multiplier λ maximises 2 Σ wᵢ ρ(zᵢ), where zᵢ = λᵀgᵢ (Newey and Smith, 2004).
"""

import dataclasses
import math
import numbers
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.solvers.dual.logarithm import log1p
from eljax.solvers.linalg import dot

# A guess with a z below this would give one row all the mass.
_LOWEST = -30.0
# A step is kept if it makes this share of the gain that its slope promises, up to rounding.
_ARMIJO, _ROUNDING, _SHORTEST = 0.25, 1e-15, 2.0**-60
# A multiplier that gives some row this z is no rounding error.
_CLEAR = 1e-3
# Rows without mass keep this much curvature. With fewer others than equations, the whitener would
# lose a direction for good, and the rest of the equations would pass for all of them.
_TRACE = 1e-8


@dataclasses.dataclass(frozen=True)
class Divergence:
    """Cressie and Read's (1984) ρ(z) = [1 − (1 − γz)^((γ + 1) / γ)] / (γ + 1), for γ < 0."""

    gamma: float

    # Whether no mass is negative, so that a hypothesis can lie outside the convex hull.
    has_hull: ClassVar[bool] = True
    # Whether the statistic is the dual's maximum, so that the envelope theorem holds.
    is_maximum: ClassVar[bool] = True
    # Whether a few rough steps on the dual are enough for a search, or for a resample.
    is_regular: ClassVar[bool] = True

    @property
    def note(self) -> str:
        """What a summary says of it."""
        return f"The divergence is Cressie and Read's with γ = {self.gamma:g}."

    @property
    def is_bounded(self) -> bool:
        """Whether a row can lose all its mass at a finite cost."""
        return self.has_hull and self.gamma > -1

    @property
    def most_cost(self) -> float:
        """What a row without mass adds to the dual's maximum."""
        return 2 / (self.gamma + 1) if self.is_bounded else math.inf

    @property
    def lowest(self) -> float:
        """z must stay above this."""
        return max(1 / self.gamma, _LOWEST) if self.gamma < 0 else _LOWEST

    def value(self, z: Array) -> Array:
        """ρ."""
        return -jnp.expm1((self.gamma + 1) * self._log_mass(z)) / (self.gamma + 1)

    def slope(self, z: Array) -> Array:
        """ρ′, to which a row's probability is proportional."""
        return jnp.exp(self._log_mass(z))

    def curvature(self, z: Array) -> Array:
        """−ρ″."""
        return self.slope(z) / (1 - self.gamma * z)

    def sensitivity(self, z: Array) -> Array:
        """How fast the curvature changes with z. A change of z times this is a relative change."""
        return max(1.0, -self.gamma) / (1 - self.gamma * z)

    def damping(self, fall: Array) -> Array:
        """The share of a Newton step that is sure to gain, given its largest relative fall."""
        return 1 / (1 + fall)

    def share(self, z: Array, change: Array, weights: Array, fall: Array) -> jax.Array:
        """How much to take of the Newton step that makes this `change` to z."""
        return jnp.where(fall < 0.5, 1.0, self.damping(fall))

    def separates(self, z: Array) -> Any:
        """Whether z proves that zero is outside the hull, where a step would not show it."""
        return False

    def statistic(self, z: Array, weights: Array) -> Array:
        """The statistic, given the z of the dual's maximum."""
        return 2 * dot(weights, self.value(z))

    def most_mass(self, z: Array, weights: Array) -> Array:
        """What the masses, weights times ρ′, add up to at most if z is the dual's maximum."""
        return weights.sum()

    def _log_mass(self, z: Array) -> Array:
        return log1p(-self.gamma * z) / self.gamma


class Steep(Divergence):
    """γ < −1. Towards the hull the statistic and the masses grow as a power, over many steps."""

    is_regular = False

    def most_mass(self, z: Array, weights: Array) -> Array:
        return weights.sum() - (self.gamma + 1) * self.statistic(z, weights) / 2


class Truncated(Divergence):
    """γ > 0, where a row beyond z = 1 / γ has no mass. The kink there calls for a line search."""

    is_regular = False

    def curvature(self, z: Array) -> Array:
        base = 1 - self.gamma * z
        return jnp.where(base > 0, self.slope(z), _TRACE) / jnp.where(base > 0, base, 1 + base**2)

    def sensitivity(self, z: Array) -> Array:
        # Next to the kink, a mass can change much more than its z.
        return jnp.maximum(self.curvature(z), 1.0)

    def share(self, z: Array, change: Array, weights: Array, fall: Array) -> jax.Array:
        before, promised = self.value(z), dot(weights * self.slope(z), change)
        slack = _ROUNDING * dot(weights, jnp.abs(before))

        def too_long(share: Array) -> Array:
            gain = dot(weights, self.value(z + share * change) - before)
            return (gain + slack < _ARMIJO * share * promised) & (share > _SHORTEST)

        return jax.lax.while_loop(too_long, lambda share: share / 2, jnp.ones(()))

    def separates(self, z: Array) -> Array:
        # Newton's step does not see the rows without mass.
        return (z.min() >= 0) & (z.max() > _CLEAR)

    def _log_mass(self, z: Array) -> Array:
        has_mass = self.gamma * z < 1
        return jnp.where(has_mass, super()._log_mass(jnp.where(has_mass, z, 0.0)), -jnp.inf)


class Logarithmic(Divergence):
    """γ = −1: Owen's empirical likelihood."""

    note = ""

    def value(self, z: Array) -> Array:
        return log1p(z)

    def slope(self, z: Array) -> Array:
        return 1 / (1 + z)

    def curvature(self, z: Array) -> Array:
        return self.slope(z) ** 2

    sensitivity = slope


class Tilting(Divergence):
    """γ = 0: exponential tilting."""

    note = "The divergence is exponential tilting."

    def value(self, z: Array) -> Array:
        return -jnp.expm1(-z)

    def slope(self, z: Array) -> Array:
        return jnp.exp(-z)

    curvature = slope

    def sensitivity(self, z: Array) -> Array:
        return jnp.ones_like(z)

    def damping(self, fall: Array) -> Array:
        return jnp.log1p(fall) / fall


class TiltedLikelihood(Tilting):
    """Schennach's ETEL: −2 Σ wᵢ log(n pᵢ), at the masses of exponential tilting."""

    note = "The likelihood is exponentially tilted (ETEL)."
    is_maximum = is_regular = False

    def statistic(self, z: Array, weights: Array) -> Array:
        count = weights.sum()
        return 2 * (dot(weights, z) + count * jnp.log1p(dot(weights, jnp.expm1(-z)) / count))


class Euclidean(Divergence):
    """γ = 1, with negative masses allowed. It is continuously updated GMM."""

    note = "The divergence is Euclidean."
    has_hull, lowest = False, -math.inf

    def value(self, z: Array) -> Array:
        return z - z**2 / 2

    def slope(self, z: Array) -> Array:
        return 1 - z

    def curvature(self, z: Array) -> Array:
        return jnp.ones_like(z)

    def sensitivity(self, z: Array) -> Array:
        return jnp.zeros_like(z)


DIVERGENCES = {
    "el": Logarithmic(-1.0),
    "et": Tilting(0.0),
    "euclidean": Euclidean(1.0),
    "etel": TiltedLikelihood(0.0),
}


def as_divergence(given: object) -> Divergence:
    """What `divergence=` stands for: a name, or Cressie and Read's γ."""
    if isinstance(given, str) and given in DIVERGENCES:
        return DIVERGENCES[given]
    if isinstance(given, bool) or not isinstance(given, numbers.Real) or not math.isfinite(given):
        raise ValueError(
            f"`divergence` must be one of {tuple(DIVERGENCES)}, or a number, Cressie and Read's "
            f"γ, not {given!r}."
        )
    gamma = float(given)
    general = (Truncated if gamma > 0 else Steep if gamma < -1 else Divergence)(gamma)
    return next((named for named in DIVERGENCES.values() if named.gamma == gamma), general)
