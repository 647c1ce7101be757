"""The maximum EL estimate for estimating equations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.base.status import Status, nan_unless_ok
from eljax.likelihoods.base import Solution
from eljax.likelihoods.moments.statistic import MomentStatistic
from eljax.solvers.dual.maximum import Multiplier
from eljax.solvers.implicit import frozen
from eljax.solvers.profile.problem import Rivals
from eljax.solvers.roots import Linearisation, linearise, moments_of, with_derivatives
from eljax.solvers.search.estimates import least_statistic
from eljax.solvers.search.roots import find_root, reflected_rivals
from eljax.solvers.settings import Settings


class Estimate(NamedTuple):
    """The fit, and the warm start that it leaves for every search."""

    solution: Solution
    minimum: Array | None  # None where the equations hold exactly
    dual_solution: Multiplier
    dual_jacobian: Array
    rivals: Rivals | None = None


def estimate(sample: MomentStatistic, start: Array, settings: Settings) -> Estimate:
    """Fit the sample."""
    theta = sample.equations.root(sample.rows, sample.per_row(sample.weights))
    if theta is not None:
        local = linearise(moments_of, theta, sample)
        return _gather(theta, local.cov_root, local, local.status)
    if len(jax.eval_shape(sample.unit_values, start)) > len(start):
        return _overidentified(sample, start, settings)
    unique = sample.equations.unique_root
    theta, local, status = find_root(sample, start, settings, unique)
    fit = _gather(*with_derivatives(moments_of, theta, local, status, sample), local, status)
    return fit if unique else fit._replace(rivals=reflected_rivals(sample, theta, local))


def _gather(theta: Array, cov_root: Array, local: Linearisation, status: Array) -> Estimate:
    solution = Solution(nan_unless_ok(status, theta), nan_unless_ok(status, cov_root), status)
    dual_solution = Multiplier(jnp.zeros_like(local.total), local.whitener)
    return Estimate(solution, None, *frozen((dual_solution, local.projector.T)))


def _overidentified(sample: MomentStatistic, start: Array, settings: Settings) -> Estimate:
    found = least_statistic(sample, start, settings)
    final = linearise(moments_of, found.theta, sample)
    status = jnp.where(found.status == Status.CONVERGED, final.status, found.status)
    fit = _gather(found.theta, final.cov_root, final, status)
    minimum = found.value * jnp.where(status == found.status, 1.0, jnp.nan)
    return fit._replace(minimum=minimum, dual_solution=found.dual_solution, rivals=found.rivals)
