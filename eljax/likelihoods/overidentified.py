"""The least statistic of more equations than parameters, from a start outside the hull too.

Equations less their mean at the start hold exactly there. The share of that mean is a further,
last parameter, and the fit is the profile search that takes it from 1 to 0.
"""

from typing import Any

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, replace
from eljax.base.status import Status, first_status, nan_unless_ok
from eljax.likelihoods.quantities import Linear
from eljax.solvers.dual import not_negative
from eljax.solvers.expansion import Surface
from eljax.solvers.local_model import length, model_at_estimate
from eljax.solvers.path import Search
from eljax.solvers.profile import Optimum, minimise
from eljax.solvers.settings import Settings

# A search that ends this many standard errors away has followed a plateau towards infinity.
_RUNAWAY = 1e7


def for_start(settings: Settings) -> Settings:
    """The settings of the GMM search, which only has to come near."""
    return replace(settings, tol=max(settings.tol, 1e-2))


def share_error(white_total: Array) -> Array:
    """The change of the share that makes one standard error."""
    return 1 / jnp.maximum(length(white_total), 1e-8)


def least_statistic(
    shifted: Surface,
    start: Array,
    frame: Array,
    error: Array,
    origin: tuple[Any, Any],
    units: Array,
    settings: Settings,
    status: Array,
) -> Optimum:
    """The minimum over the parameters. `status` is the start's, which need not have converged."""
    size = len(start)
    usable = (status == Status.CONVERGED) | (status == Status.NOT_CONVERGED)
    start = jnp.append(jnp.where(usable, start, jnp.nan), 1.0)
    share = Linear(jnp.eye(size + 1)[-1:], jnp.array([size]), selects=True)
    model = model_at_estimate(share, start, jax.scipy.linalg.block_diag(frame, error), 0.0, *origin)
    found = minimise(shifted, share, jnp.zeros(1), Search(model, units, False, settings))
    ran_away = ((found.theta - start)[:-1] ** 2 > _RUNAWAY**2 * (frame**2).sum(1)).any()
    status = first_status(
        (~usable, status),
        (found.status == Status.OUTSIDE_HULL, Status.NOT_ESTIMABLE),
        ((found.status != Status.CONVERGED) | ran_away, Status.NOT_CONVERGED),
    )
    least = nan_unless_ok(status, not_negative(found.value))
    return Optimum(found.theta[:-1], least, status, found.inner)
