"""Kaplan–Meier's likelihood under Σ wᵢ g(θ, Tᵢ) = 0 (Kim and Zhou, section 3.2)."""

from typing import Any, Self

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, record, replace, static
from eljax.base.status import Status, first_status, worst
from eljax.likelihoods.base import Solution
from eljax.likelihoods.moments.equations import Equations
from eljax.likelihoods.moments.estimation import EquationStatistic, FittedEquations, estimate
from eljax.likelihoods.smooth import SmoothLikelihood
from eljax.likelihoods.survival.sample import CensoredSample
from eljax.likelihoods.survival.tails import TailChecked, leftover_place
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import cross, dot, eliminate, whiten
from eljax.solvers.objective import QuadraticModel
from eljax.solvers.profile.problem import Rivals
from eljax.solvers.roots import Linearisation
from eljax.solvers.search.estimates import Shifted, with_share
from eljax.solvers.search.policy import searching
from eljax.solvers.settings import Settings
from eljax.solvers.survival.dual import Curvature, Tilt, differentiable, solve_censored, statistic
from eljax.solvers.survival.product_limit import Risks, greenwood_rows


class CensoredLikelihood(SmoothLikelihood):
    """A subclass says what the equations are worth on each row."""

    sample: CensoredSample
    risks: Risks

    true_cov_root = None

    def values(self, theta: Array) -> Array:
        """The equations, with a finite column for each row."""
        raise NotImplementedError

    @property
    def nobs(self) -> Array:
        return self.sample.counts.sum()

    independent_units = nobs

    def probabilities(self) -> Array:
        return self.sample.in_input_order(self.risks.jumps)

    def probabilities_at(self, theta: Array) -> Array:
        # Equations that repeat others, as survival does between events, would differ by rounding.
        _, independent = whiten(self.values(self.solution.estimate), self.risks.jumps)
        values = self.values(theta)
        masses = self.risks.masses(self.solve(values * independent[:, None])[1].scale)
        met = jnp.abs(dot(values, masses)) <= 1e-6 * dot(jnp.abs(values), masses)
        return self.sample.in_input_order(masses) * jnp.where(met.all(), 1.0, jnp.nan)

    def solve(self, values: Array) -> tuple[Array, Tilt, Array]:
        """The statistic for Σ wᵢ valuesᵢ = 0, the dual's solution and a status."""
        tilt, *_, status, _ = solve_censored(values, self.risks, self.settings)
        tilt = differentiable(values, self.risks, tilt, status == Status.CONVERGED)
        found = jnp.where(status == Status.OUTSIDE_HULL, jnp.inf, statistic(self.risks, tilt))
        return found, tilt, status

    def at(self, theta: Array) -> tuple[Array, Array]:
        return self.solve(self.values(theta))[::2]

    def origin(self) -> tuple[Tilt, None]:
        return Tilt.none(self.risks, len(self.values(self.solution.estimate))), None

    def statistic(self, theta: Array, dual: Tilt) -> Array:
        return statistic(self.risks, differentiable(self.values(theta), self.risks, dual))

    def expand(
        self, theta: Array, cov_root: Array, dual: Tilt, dual_jacobian: Any, move: Array
    ) -> QuadraticModel:
        """The gradient by the envelope theorem, and the Hessian as a Schur complement."""

        def values_at(u: Array) -> Array:
            return self.values(theta + dot(cov_root, u))

        risks, zero = self.risks, jnp.zeros(cov_root.shape[1])
        values = values_at(zero)
        tilt, whitener, error, status, _ = solve_censored(values, risks, self.settings, dual)
        masses = risks.masses(tilt.scale)
        scores = jax.jacfwd(lambda u: dot(tilt.multiplier, values_at(u)))(zero).T
        slopes = jax.jacfwd(lambda u: dot(whitener, dot(values_at(u), masses)))(zero)
        bend = jax.hessian(lambda u: dot(dot(tilt.multiplier, values_at(u)), masses))(zero)
        rows, count = jnp.vstack([dot(whitener, values), scores]), len(values)
        _, gram = Curvature.at(risks, tilt.scale).reduce(rows)
        coupling = dot(eliminate(gram[:count, :count])[0], slopes - gram[:count, count:])
        convex, concave = 2 * cross(coupling.T, coupling.T), 2 * gram[count:, count:]
        gradient, hessian = 2 * dot(scores, masses), convex + 2 * (bend - gram[count:, count:])
        found = (status != Status.OUTSIDE_HULL) & (error >= 0)
        value = jnp.where(found, statistic(risks, tilt), jnp.inf)
        error = jnp.where(status == Status.CONVERGED, error**2, error)
        return QuadraticModel(value, gradient, hessian, convex, concave, error, tilt, None)


@record
class CensoredEquations(TailChecked, EquationStatistic, FittedEquations, CensoredLikelihood):
    """A user's equations in the lifetime.

    Resamples are drawn with `resampling_probabilities`, or without them as the rows occur.
    Mass beyond a censored largest time lies at `leftover`, or without one at that time.
    """

    sample: CensoredSample
    risks: Risks
    equations: Equations
    solution: Solution
    settings: Settings
    least: Array | None = None
    resampling_probabilities: Array | None = None
    shift: Array | None = None
    rivals: Rivals | None = None
    leftover: Array | None = None
    checks_tail: bool = static(default=False)

    def columns(self, theta: Array) -> Array:
        support = self.sample.support(self.risks, self.leftover)
        return jax.vmap(self.equations, (None, 0), 1)(theta, support)

    @property
    def overidentification_df(self) -> int:
        return self.equations.size - self.solution.estimate.shape[-1]  # type: ignore[attr-defined]

    def probabilities(self) -> Array:
        return self.sample.in_input_order(self.risks.masses(self._fitted_scale()))

    def bootstrap_population(self, rows: int | None) -> Self:
        """Lifetimes from the fit that meets the equations, and censoring as it was seen."""
        population = replace(self, sample=self.sample.trimmed(rows))
        if self.least is None:
            return population
        tilted = self.sample.counts * self.risks.scale / self._fitted_scale()
        return replace(population, resampling_probabilities=tilted[:rows])

    def resample(self, key: Array) -> "CensoredEquations":
        sample = self.sample.redrawn(key, self.resampling_probabilities)
        return _fit(self.equations, sample, self.leftover, self.solution.estimate, self.settings)

    def moments(self, theta: Array) -> tuple[Array, Array]:
        return self.values(theta), self.nobs * self.risks.jumps

    def cov_root_at(self, theta: Array) -> Array:
        return _sandwich(self, theta)[0]

    def exact(self, theta: Array) -> Array:
        return self.at(theta)[0]

    def shifted(self, theta: Array, local: Linearisation) -> Shifted:
        cov_root, whitener, _ = _sandwich(self, theta)
        total = dot(self.values(theta), self.risks.jumps)
        cov_root = with_share(cov_root, dot(whitener, total))
        dual = Tilt.none(self.risks, len(total))
        return Shifted(replace(self, shift=total), cov_root, dual, None, self.nobs)

    def _fitted_scale(self) -> Array:
        if self.least is None:
            return self.risks.scale
        return self.solve(self.values(self.solution.estimate))[1].scale


@searching(lambda fit: fit.solution.status, ["tail"])
def fit_lifetime_equations(
    equations: Equations,
    sample: CensoredSample,
    start: Array,
    settings: Settings,
    status: Array,
    tail: str | None,
) -> CensoredEquations:
    """The fit, unless an equation has no variance or needs the mass beyond the follow-up.

    With `tail="last"` that mass lies at the largest time. `status` is the input's own.
    """
    leftover = None if tail == "last" else leftover_place(sample)
    fit = _fit(equations, sample, leftover, start, settings)
    status = worst(fit.solution.status, status)
    theta = frozen(jnp.where(status == Status.CONVERGED, fit.solution.estimate, start))
    values = fit.values(theta)
    unseen = (values == values[:, :1]).all(1).any() & (status != Status.CONVERGED)
    if tail != "last":
        unseen |= fit.needs_tail(theta)
    solution = fit.solution.checked(status, first_status((unseen, Status.NOT_ESTIMABLE)))
    return replace(fit, solution=solution, checks_tail=tail != "last")


def _fit(
    equations: Equations, sample: CensoredSample, leftover: Any, start: Array, settings: Settings
) -> CensoredEquations:
    fit = CensoredEquations(sample, sample.risks(), equations, None, settings, leftover=leftover)  # type: ignore[arg-type]
    (theta, _, found), _, least = estimate(fit, start, settings, unique_root=False)
    if least is not None:
        fit = replace(fit, least=least.value, rivals=least.rivals)
    cov_root, _, regular = _sandwich(fit, theta)
    singular = first_status(((found == Status.CONVERGED) & ~regular, Status.SINGULAR))
    return replace(fit, solution=Solution(theta, cov_root, found).checked(singular))


def _sandwich(fit: CensoredEquations, theta: Array) -> tuple[Array, Array, Array]:
    """A root of (Jᵀ V⁻¹ J)⁻¹ for Greenwood's V, V's whitener, and whether both have full rank."""
    values, jumps = fit.values(theta), fit.risks.jumps
    whitener, independent = whiten(greenwood_rows(fit.risks, values - dot(values, jumps)[:, None]))
    slopes = jax.jacfwd(lambda x: dot(dot(whitener, fit.values(x)), jumps))(theta)
    factor, identified = whiten(slopes.T)
    return factor.T, whitener, jnp.all(independent) & jnp.all(identified)
