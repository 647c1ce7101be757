"""A moment statistic with its estimate, and the warm start that this leaves for every search."""

from typing import Any, Self

import jax.numpy as jnp

from eljax.base.pytree import Array, record, replace
from eljax.base.status import Status
from eljax.likelihoods.base import Solution, forwarded
from eljax.likelihoods.moments.estimation import FittedEquations, estimate
from eljax.likelihoods.moments.roughness import Roughness, may_be_rough
from eljax.likelihoods.moments.statistic import MomentStatistic
from eljax.likelihoods.smooth import SmoothLikelihood
from eljax.solvers.dual.maximum import Multiplier
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import covariance_root, cross, dot
from eljax.solvers.objective import QuadraticModel
from eljax.solvers.profile.problem import Rivals
from eljax.solvers.roots import Linearisation, linearise, moments_of
from eljax.solvers.search.roots import rival_roots
from eljax.solvers.settings import Settings


class OwenLikelihood(SmoothLikelihood):
    """A likelihood whose statistic is that of `sample`."""

    sample: MomentStatistic

    nobs = forwarded("sample.units.nobs")
    independent_units = forwarded("sample.units.size")
    design_df = forwarded("sample.units.design_df")
    expand = forwarded("sample.expand")
    statistic = forwarded("sample.statistic")

    @property
    def ceiling(self) -> float:
        divergence = self.sample.divergence
        return divergence.most_cost if divergence.is_maximum else jnp.inf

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
    true_cov_root: Array | None = None
    spare_cov_root: Array | None = None
    roughness: Roughness | None = None

    evaluate = forwarded("sample.evaluate")
    screen = forwarded("sample.screen")
    row_gram = forwarded("sample.row_gram")
    is_affine = forwarded("sample.is_affine")
    planes = forwarded("sample.planes")

    @classmethod
    def of(cls, sample: MomentStatistic, start: Array, settings: Settings) -> Self:
        """The maximum empirical likelihood fit."""
        equations, least, minimum, rivals = sample.equations, None, None, None
        weights = sample.units.per_row(sample.units.counts)
        theta = equations.root(sample.rows, weights)
        if theta is not None:
            local = linearise(moments_of, theta, sample)
            solution = Solution(theta, local.cov_root, local.status)
        else:
            start = equations.start(start, sample.rows, weights)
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
        fit = cls(sample, solution.checked(), settings, dual, slopes, minimum, rivals)
        if may_be_rough(sample):
            fit = fit._with_roughness(local)
        if sample.units.design_df is None:
            return fit
        if theta is None and least is None:  # the search's own has no derivatives
            local = linearise(moments_of, solution.estimate, sample)
        true, spare = _design_roots(sample, solution.estimate, local)
        return replace(fit, true_cov_root=true, spare_cov_root=None if least is None else spare)

    def _with_roughness(self, local: Linearisation) -> Self:
        """A question that reaches the stairs is in doubt."""
        roughness = Roughness.at(self.sample, self.solution.estimate, local)
        rivals = self.rivals or Rivals.none(self.solution.estimate, jnp.array(jnp.inf))
        rivals = rivals._replace(floor=jnp.minimum(roughness.floor, rivals.floor))
        return replace(self, rivals=rivals, roughness=roughness)

    def expand(self, theta: Array, cov_root: Array, *warm_start: Any) -> QuadraticModel:
        model = self.sample.expand(theta, cov_root, *warm_start)
        if self.roughness is None:
            return model
        return self.roughness.bounded(model, theta - self.solution.estimate, cov_root)

    @property
    def convex(self) -> bool:
        return self.sample.equations.is_mean and self.sample.divergence.is_maximum

    def limit_roots(self) -> tuple[Array, Array]:
        true, spare = self.true_cov_root, self.spare_cov_root
        return super().limit_roots() if true is None or spare is None else (true, spare)

    @property
    def overidentification_df(self) -> int:
        return self.dual_jacobian.shape[-2] - self.dual_jacobian.shape[-1]

    def origin(self) -> tuple[Multiplier, Array]:
        return self.dual_solution, self.dual_jacobian


def _design_roots(
    sample: MomentStatistic, theta: Array, local: Linearisation
) -> tuple[Array, Array]:
    """The design's root of the whitened total, parted into the estimate's share and the rest."""
    values, units = sample.unit_values(theta), sample.units
    white = dot(local.whitener, values)
    deviations = units.cov_root(white)
    root = covariance_root(cross(deviations, deviations))
    basis = cross(dot(local.projector, values) * units.counts, white)
    fitted = dot(basis, root)
    return dot(local.cov_root, fitted), root - dot(basis.T, fitted)
