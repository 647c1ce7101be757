"""A moment statistic with its estimate, and the warm start that this leaves for every search."""

from typing import Self

import jax.numpy as jnp

from eljax.base.pytree import Array, record
from eljax.base.status import Status
from eljax.likelihoods.base import Solution, forwarded
from eljax.likelihoods.moments.estimation import FittedEquations, estimate
from eljax.likelihoods.moments.statistic import MomentStatistic
from eljax.likelihoods.smooth import SmoothLikelihood
from eljax.solvers.dual.maximum import Multiplier
from eljax.solvers.implicit import frozen
from eljax.solvers.profile.problem import Rivals
from eljax.solvers.roots import linearise, moments_of
from eljax.solvers.search.roots import rival_roots
from eljax.solvers.settings import Settings


class OwenLikelihood(SmoothLikelihood):
    """A likelihood whose statistic is that of `sample`."""

    sample: MomentStatistic

    nobs = forwarded("sample.units.nobs")
    independent_units = forwarded("sample.units.size")
    expand = forwarded("sample.expand")
    statistic = forwarded("sample.statistic")

    def at(self, theta: Array) -> tuple[Array, Array]:
        dual = self.sample.solve(theta, self.settings)
        return dual.statistic, dual.status


@record
class MomentFit(FittedEquations, OwenLikelihood):
    """`dual_solution` is λ at the estimate, and `dual_jacobian` its slopes along `cov_root`."""

    sample: MomentStatistic
    solution: Solution
    settings: Settings
    dual_solution: Multiplier
    dual_jacobian: Array
    least: Array | None = None
    rivals: Rivals | None = None

    true_cov_root = None
    convex = forwarded("sample.equations.is_mean")
    evaluate = forwarded("sample.evaluate")
    screen = forwarded("sample.screen")
    row_gram = forwarded("sample.row_gram")
    planes = forwarded("sample.planes")

    @classmethod
    def of(cls, sample: MomentStatistic, start: Array, settings: Settings) -> Self:
        """The maximum empirical likelihood fit."""
        equations, least, minimum, rivals = sample.equations, None, None, None
        theta = equations.root(sample.rows, sample.units.per_row(sample.units.counts))
        if theta is not None:
            local = linearise(moments_of, theta, sample)
            solution = Solution(theta, local.cov_root, local.status)
        else:
            solution, local, least = estimate(sample, start, settings, equations.unique_root)
            if least is None and not equations.unique_root:
                rivals = rival_roots(sample, solution.estimate, local)
        dual = frozen(Multiplier(jnp.zeros_like(local.total), local.whitener))
        if least is not None:
            status = jnp.where(least.status == Status.CONVERGED, local.status, least.status)
            minimum = least.value * jnp.where(status == least.status, 1.0, jnp.nan)
            solution = solution._replace(status=status)
            dual, rivals = least.dual_solution, least.rivals
        slopes = frozen(local.projector.T)
        return cls(sample, solution.checked(), settings, dual, slopes, minimum, rivals)

    @property
    def overidentification_df(self) -> int:
        return self.dual_jacobian.shape[-2] - self.dual_jacobian.shape[-1]

    def origin(self) -> tuple[Multiplier, Array]:
        return self.dual_solution, self.dual_jacobian
