"""The maximum EL estimate for estimating equations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, replace
from eljax.base.status import Status, first_status, nan_unless_ok
from eljax.likelihoods.base import Solution
from eljax.likelihoods.quantities import Linear
from eljax.likelihoods.sample import Sample, sample_moments
from eljax.solvers.dual import Multiplier, not_negative
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import dot
from eljax.solvers.local_model import length, model_at_estimate
from eljax.solvers.profile import minimise
from eljax.solvers.restarts import Search, doubtful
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
    theta, local, status = search_root(sample_moments, start, sample, settings)
    if len(local.total) == len(theta):
        return _gather(
            *with_derivatives(sample_moments, theta, local, status, sample), local, status
        )
    return _overidentified(sample, theta, local, status, settings)


def _gather(theta: Array, frame: Array, local: Linearisation, status: Array) -> Estimate:
    solution = Solution(nan_unless_ok(status, theta), nan_unless_ok(status, frame), status)
    inner = Multiplier(jnp.zeros_like(local.total), local.whitener)
    return Estimate(solution, None, *frozen((inner, local.projector.T)))


def _overidentified(
    sample: Sample, start: Array, local: Linearisation, status: Array, settings: Settings
) -> Estimate:
    """Minimise the statistic from the GMM estimate, which need not be inside the hull.

    Equations less their mean there hold exactly. The share of that mean is a further
    parameter, and the fit is the profile search that takes it from 1 to 0.
    """
    start = nan_unless_ok(status, start)
    weights = frozen(sample.dual_weights)
    total = frozen(dot(sample.values(start), weights))
    white = dot(local.whitener, total)
    unit = 1 / jnp.maximum(length(white), 1e-8)
    size = len(start)
    share = Linear(jnp.eye(size + 1)[-1:], jnp.array([size]), selects=True)
    model = model_at_estimate(
        share,
        jnp.append(start, 1.0),
        jax.scipy.linalg.block_diag(local.frame, unit),
        0.0,
        Multiplier(jnp.zeros_like(total), local.whitener),
        jnp.column_stack([local.projector.T, -unit * dot(white, local.whitener)]),
    )
    shifted = replace(sample, shift=total / weights.sum())
    found = minimise(shifted, share, jnp.zeros(1), Search(model, doubtful(weights.sum()), settings))

    theta = found.theta[:-1]
    final = linearise(sample_moments, theta, sample)
    infeasible = found.status == Status.OUTSIDE_HULL
    status = first_status(
        (status != Status.CONVERGED, status),
        (infeasible, Status.NOT_ESTIMABLE),
        (found.status != Status.CONVERGED, Status.NOT_CONVERGED),
        otherwise=final.status,
    )
    fit = _gather(theta, final.frame, final, status)
    minimum = nan_unless_ok(status, not_negative(found.value))
    return fit._replace(minimum=minimum, inner=found.inner)
