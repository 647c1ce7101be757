"""A functional's estimate, and its covariance by the infinitesimal jackknife."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, record
from eljax.base.status import Status, first_status, nan_unless_ok
from eljax.likelihoods.base import Solution
from eljax.likelihoods.functional.base import Functional, Statistic, row_masses
from eljax.likelihoods.moments.units import Units
from eljax.solvers.functional.bundle import nudge
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import dot, root_from_rows
from eljax.solvers.profile.problem import Rivals
from eljax.solvers.roots import linearise, moments_of, with_derivatives
from eljax.solvers.search.roots import find_root, rival_roots
from eljax.solvers.settings import Settings


class Estimate(NamedTuple):
    """The members that a fit gives its likelihood."""

    solution: Solution
    true_cov_root: Array | None
    rivals: Rivals | None


@record
class _Linearised:
    """The equations as a sum over the units, so that the shared search finds their root.

    Each unit has its influence, and its share of the total. The influences add up to 0 whatever
    the parameters are, so the total's derivative needs none of theirs.
    """

    functional: Functional
    units: Units
    influence: Array | None = None

    def influence_at(self, theta: Array) -> Array:
        """The equations' derivative in each unit's count, by a reverse pass for each of them.

        On a kink it is the mean of those on two sides.
        """
        units = self.units
        slopes = jax.jacrev(lambda z: self.functional(theta, row_masses(units, z)))
        if self.functional.may_kink:
            found = jax.vmap(slopes)(jnp.array([[-1], [1]]) * nudge(len(units.counts))).mean(0)
        else:
            found = slopes(jnp.zeros(len(units.counts)))
        return found / jnp.where(units.counts > 0, units.counts, 1.0)

    def moments(self, theta: Array) -> tuple[Array, Array]:
        influence = self.influence_at(frozen(theta)) if self.influence is None else self.influence
        share = self.functional(theta, row_masses(self.units)) / self.units.size
        return influence + share[:, None], self.units.counts


def estimate(functional: Functional, units: Units, start: Array, settings: Settings) -> Estimate:
    """The parameters at the units' own masses."""
    model, masses = _Linearised(functional, units), row_masses(units)
    theta, status, rivals = functional.root(masses), jnp.int32(Status.CONVERGED), None
    if theta is None:
        theta, local, status = find_root(model, start, settings, functional.unique_root)
        rivals = None if functional.unique_root else rival_roots(model, theta, local)
        # This may be why the search failed, and then says more than its status.
        unsound = ~jnp.asarray(functional.is_sound(*frozen((theta, masses))))
        status = first_status((unsound, Status.SINGULAR), otherwise=status)
        theta, _ = with_derivatives(moments_of, theta, local, status, model)
    influence = model.influence_at(theta)
    if isinstance(functional, Statistic):
        cov_root = root_from_rows(influence * jnp.sqrt(units.counts))
        own = first_status((~jnp.isfinite(theta.sum() + influence.sum()), Status.INVALID_INPUT))
    else:
        local = linearise(moments_of, theta, _Linearised(functional, units, influence))
        cov_root, own = local.cov_root, local.status
        influence = -dot(cov_root, dot(local.projector, influence))
    status = jnp.where(status == Status.CONVERGED, own, status)
    solution = Solution(theta, cov_root, status).checked()
    if units.design_df is None:
        return Estimate(solution, None, rivals)
    true_cov_root = root_from_rows(units.cov_root(influence))
    return Estimate(solution, nan_unless_ok(status, true_cov_root), rivals)


def last_iterate(functional: Functional, units: Units, start: Array, settings: Settings) -> Array:
    """Where the search for a unique root stops, which may say why it failed."""
    model = _Linearised(functional.among(row_masses(units) > 0), units)
    return find_root(model, start, settings, unique=True).theta
