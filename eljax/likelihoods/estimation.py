"""The maximum EL estimate for estimating equations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, replace
from eljax.base.status import Status, nan_unless_ok
from eljax.likelihoods.base import Solution
from eljax.likelihoods.overidentified import for_start, least_statistic, share_error
from eljax.likelihoods.sample import Sample, sample_moments
from eljax.solvers.dual import Multiplier
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import dot
from eljax.solvers.roots import Linearisation, linearise, search_root, with_derivatives
from eljax.solvers.settings import Settings


class Estimate(NamedTuple):
    """The fit, and the warm start that it leaves for every search."""

    solution: Solution
    minimum: Array | None  # None where the equations hold exactly
    inner: Multiplier
    drift: Array


def estimate(sample: Sample, start: Array, settings: Settings) -> Estimate:
    """Fit the sample."""
    theta = sample.equations.root(sample.rows, sample.per_row(sample.weights))
    if theta is not None:
        local = linearise(sample_moments, theta, sample)
        return _gather(theta, local.frame, local, local.status)
    if len(jax.eval_shape(sample.unit_values, start)) > len(start):
        return _overidentified(sample, start, settings)
    theta, local, status = search_root(sample_moments, start, sample, settings)
    return _gather(*with_derivatives(sample_moments, theta, local, status, sample), local, status)


def _gather(theta: Array, frame: Array, local: Linearisation, status: Array) -> Estimate:
    solution = Solution(nan_unless_ok(status, theta), nan_unless_ok(status, frame), status)
    inner = Multiplier(jnp.zeros_like(local.total), local.whitener)
    return Estimate(solution, None, *frozen((inner, local.projector.T)))


def _overidentified(sample: Sample, start: Array, settings: Settings) -> Estimate:
    start, local, status = search_root(sample_moments, start, sample, for_start(settings))
    weights = frozen(sample.dual_weights)
    total = frozen(dot(sample.values(start), weights))
    white = dot(local.whitener, total)
    error = share_error(white)
    origin = (
        Multiplier(jnp.zeros_like(total), local.whitener),
        jnp.column_stack([local.projector.T, -error * dot(white, local.whitener)]),
    )
    shifted = replace(sample, shift=total / weights.sum())
    found = least_statistic(
        shifted, start, local.frame, error, origin, weights.sum(), settings, status
    )
    final = linearise(sample_moments, found.theta, sample)
    status = jnp.where(found.status == Status.CONVERGED, final.status, found.status)
    fit = _gather(found.theta, final.frame, final, status)
    return fit._replace(minimum=nan_unless_ok(status, found.value), inner=found.inner)
