"""How much the instruments explain of each predictor."""

import jax.numpy as jnp

from eljax.base.compiled import compiled
from eljax.base.pytree import Array
from eljax.likelihoods.moments.units import Units
from eljax.solvers.linalg import cross, dot, eliminate, map_directions, whiten

# The instruments leave less than this share of an exogenous predictor's sum of squares.
_EXOGENOUS = 1e-24


@compiled
def first_stage(x: Array, z: Array, units: Units) -> Array:
    """For each column of `x`, Wald's statistic for the excluded instruments over their number.

    Its covariance is the design's sandwich. It is inf for a predictor that is its own instrument.
    """
    x, weights = x.T, units.per_row(units.counts)
    basis = dot(whiten(z.T, weights)[0], z.T)
    coefficients = cross(x * weights, basis)
    residuals = x - dot(coefficients, basis)
    # A second pass removes what rounding left in columns far from zero.
    residuals -= dot(cross(residuals * weights, basis), basis)
    exogenous = dot(residuals**2, weights) <= _EXOGENOUS * dot(x**2, weights)
    included = coefficients * exogenous[:, None]
    included = dot(whiten(included)[0], included)
    kept = cross(included.T, included.T)
    excluded = basis - dot(kept, basis)

    def wald(index: Array) -> Array:
        root = units.cov_root(units.gather(excluded * residuals[index]))
        covariance = cross(root, root)
        factor, pivots = eliminate(covariance + kept * jnp.trace(covariance))
        white = dot(factor, dot(excluded, weights * x[index]))
        return jnp.where((pivots > 1e-10).all(), dot(white, white), jnp.nan)

    statistics = map_directions(wald, jnp.arange(len(x)), basis.size)
    return jnp.where(exogenous, jnp.inf, statistics / (len(basis) - exogenous.sum()))
