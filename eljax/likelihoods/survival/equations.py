"""Kaplan–Meier's likelihood under Σ wᵢ g(θ, Tᵢ) = 0 (Kim and Zhou, section 3.2)."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, record, replace, static
from eljax.base.status import Status, first_status, nan_unless_ok, worst
from eljax.likelihoods.base import Solution
from eljax.likelihoods.moments.equations import Equations
from eljax.likelihoods.smooth import SmoothLikelihood
from eljax.likelihoods.survival.sample import CensoredSample
from eljax.likelihoods.survival.tails import TailChecked, leftover_place
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import cross, dot, eliminate, whiten
from eljax.solvers.objective import QuadraticModel
from eljax.solvers.profile.problem import Rivals
from eljax.solvers.roots import Linearisation, moments_of, with_derivatives
from eljax.solvers.search import screen
from eljax.solvers.search.estimates import Shifted, least_statistic, with_share
from eljax.solvers.search.policy import searching
from eljax.solvers.search.roots import find_root
from eljax.solvers.settings import Settings
from eljax.solvers.survival.dual import (
    Curvature,
    Tilt,
    attach_derivatives,
    solve_censored,
    statistic,
)
from eljax.solvers.survival.product_limit import Risks, greenwood_rows


class CensoredLikelihood(SmoothLikelihood):
    """A subclass says what the equations are worth on each row."""

    sample: CensoredSample
    risks: Risks

    def values(self, theta: Array) -> Array:
        """The equations, with a finite column for each row."""
        raise NotImplementedError

    @property
    def nobs(self) -> Array:
        return self.sample.counts.sum()

    def probabilities(self) -> Array:
        return self.sample.in_input_order(self.risks.jumps)

    def solve(self, values: Array) -> tuple[Array, Tilt, Array]:
        """The statistic for Σ wᵢ valuesᵢ = 0, the dual's solution and a status."""
        tilt, *_, status, _ = solve_censored(values, self.risks, self.settings)
        tilt = attach_derivatives(values, self.risks, tilt, status == Status.CONVERGED)
        found = jnp.where(status == Status.OUTSIDE_HULL, jnp.inf, statistic(self.risks, tilt))
        return found, tilt, status

    def at(self, theta: Array) -> tuple[Array, Array]:
        return self.solve(self.values(theta))[::2]

    def origin(self) -> tuple[Tilt, None]:
        return Tilt.none(self.risks, len(self.values(self.solution.estimate))), None

    def statistic(self, theta: Array, dual_solution: Tilt) -> Array:
        return statistic(
            self.risks, attach_derivatives(self.values(theta), self.risks, dual_solution)
        )

    def expand(
        self, theta: Array, cov_root: Array, dual_solution: Tilt, dual_jacobian: Any, move: Array
    ) -> QuadraticModel:
        return _expand(
            lambda u: self.values(theta + dot(cov_root, u)), cov_root.shape[1], self, dual_solution
        )


def _expand(
    values_at: Callable[[Array], Array], size: int, likelihood: CensoredLikelihood, start: Tilt
) -> QuadraticModel:
    """The gradient by the envelope theorem, and the Hessian as a Schur complement."""
    risks, zero = likelihood.risks, jnp.zeros(size)
    values = values_at(zero)
    tilt, whitener, error, status, _ = solve_censored(values, risks, likelihood.settings, start)
    masses = risks.masses(tilt.scale)
    scores = jax.jacfwd(lambda u: dot(tilt.multiplier, values_at(u)))(zero).T
    slopes = jax.jacfwd(lambda u: dot(whitener, dot(values_at(u), masses)))(zero)
    bend = jax.hessian(lambda u: dot(dot(tilt.multiplier, values_at(u)), masses))(zero)
    gram = Curvature.at(risks, tilt.scale).gram(jnp.vstack([dot(whitener, values), scores]))
    count = len(values)
    coupling = dot(eliminate(gram[:count, :count])[0], slopes - gram[:count, count:])
    convex = 2 * cross(coupling.T, coupling.T)
    found = (status != Status.OUTSIDE_HULL) & (error >= 0)
    return QuadraticModel(
        value=jnp.where(found, statistic(risks, tilt), jnp.inf),
        gradient=2 * dot(scores, masses),
        hessian=convex + 2 * (bend - gram[count:, count:]),
        convex_hessian=convex,
        concave_hessian=2 * gram[count:, count:],
        error=jnp.where(status == Status.CONVERGED, error**2, error),
        dual_solution=tilt,
        dual_jacobian=None,
    )


@record
class CensoredEquations(TailChecked, CensoredLikelihood):
    """A user's equations in the lifetime. `least` is None where they hold exactly.

    `resampling_probabilities` are the rows' probabilities in the bootstrap's world, if not the counts. `shift`
    is subtracted from the equations, times an extra last parameter, while they are fitted.
    Mass beyond a censored largest time lies at `leftover`, or without one at that time.
    """

    sample: CensoredSample
    risks: Risks
    equations: Equations
    solution: Solution
    settings: Settings
    least: Array = None
    resampling_probabilities: Array = None
    shift: Array = None
    other_minima: Rivals | None = None
    leftover: Array = None
    checks_tail: bool = static(default=False)

    def values(self, theta: Array) -> Array:
        if self.shift is not None:
            return replace(self, shift=None).values(theta[:-1]) - (theta[-1] * self.shift)[:, None]
        support = self.sample.support(self.risks, self.leftover)
        return jax.vmap(self.equations, (None, 0), 1)(theta, support)

    @property
    def minimum(self) -> Array:
        return 0.0 if self.least is None else self.least

    @property
    def overidentification_df(self) -> int:
        return self.equations.size - self.solution.estimate.shape[-1]  # type: ignore[attr-defined]

    def probabilities(self) -> Array:
        return self.sample.in_input_order(self.risks.masses(self._fitted_scale()))

    def bootstrap_population(self, rows: int | None) -> Self:
        """Lifetimes from the fit that meets the equations, and censoring as it was seen."""
        if self.least is None:
            return replace(self, sample=self.sample.trimmed(rows))
        resampling_probabilities = self.sample.counts * self.risks.scale / self._fitted_scale()
        return replace(
            self,
            sample=self.sample.trimmed(rows),
            resampling_probabilities=resampling_probabilities[:rows],
        )

    def resample(self, key: Array) -> "CensoredEquations":
        sample = self.sample.redrawn(key, self.resampling_probabilities)
        start = self.solution.estimate
        return fit_censored(self.equations, sample, start, self.settings, 0, self.leftover)

    @property
    def rivals(self) -> Rivals | None:
        return self.other_minima

    def moments(self, theta: Array) -> tuple[Array, Array]:
        return self.values(theta), self.nobs * self.risks.jumps

    def screen(self, theta: Array) -> Array:
        return screen.euclidean(self.moments, theta)

    def row_gram(self, theta: Array, cov_root: Array) -> Array:
        return screen.row_gram(self.moments, theta, cov_root)

    def cov_root_at(self, theta: Array) -> Array:
        return _sandwich(self, theta)[0]

    def exact(self, theta: Array) -> Array:
        return self.at(theta)[0]

    def shifted(self, theta: Array, local: Linearisation) -> Shifted:
        cov_root, whitener, _ = _sandwich(self, theta)
        total = dot(self.values(theta), self.risks.jumps)
        cov_root, dual_solution = (
            with_share(cov_root, dot(whitener, total)),
            Tilt.none(self.risks, len(total)),
        )
        return Shifted(replace(self, shift=total), cov_root, dual_solution, None, self.nobs)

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
    """`fit_censored`, unless an equation has no variance or needs the mass beyond the follow-up.

    With `tail="last"` that mass lies at the largest time.
    """
    leftover = None if tail == "last" else leftover_place(sample)
    fit = fit_censored(equations, sample, start, settings, status, leftover)
    estimate, cov_root, status = fit.solution
    theta = frozen(jnp.where(status == Status.CONVERGED, estimate, start))
    values = fit.values(theta)
    unseen = (values == values[:, :1]).all(1).any() & (status != Status.CONVERGED)
    if tail != "last":
        unseen |= fit.needs_tail(theta)
    status = worst(status, first_status((unseen, Status.NOT_ESTIMABLE)))
    solution = Solution(nan_unless_ok(status, estimate), nan_unless_ok(status, cov_root), status)
    return replace(fit, solution=solution, checks_tail=tail != "last")


def fit_censored(
    equations: Equations,
    sample: CensoredSample,
    start: Array,
    settings: Settings,
    status: Array,
    leftover: Array = None,
) -> CensoredEquations:
    """Fit equations in the lifetime. `status` is the input's own."""
    fit = CensoredEquations(sample, sample.risks(), equations, None, settings, leftover=leftover)  # type: ignore[arg-type]
    if len(jax.eval_shape(fit.values, start)) == len(start):
        theta, local, found = find_root(fit, start, settings, unique=False)
        theta = with_derivatives(moments_of, theta, local, found, fit)[0]
    else:
        theta, least, *_, rivals, found = least_statistic(fit, start, settings)
        fit = replace(fit, least=least, other_minima=rivals)
    cov_root, _, regular = _sandwich(fit, theta)
    singular = first_status(((found == Status.CONVERGED) & ~regular, Status.SINGULAR))
    status = worst(found, singular, status)
    solution = Solution(nan_unless_ok(status, theta), nan_unless_ok(status, cov_root), status)
    return replace(fit, solution=solution)


def _sandwich(fit: CensoredEquations, theta: Array) -> tuple[Array, Array, Array]:
    """A root of (Jᵀ V⁻¹ J)⁻¹ for Greenwood's V, V's whitener, and whether both have full rank."""
    values, jumps = fit.values(theta), fit.risks.jumps
    whitener, independent = whiten(greenwood_rows(fit.risks, values - dot(values, jumps)[:, None]))
    slopes = jax.jacfwd(lambda x: dot(dot(whitener, fit.values(x)), jumps))(theta)
    factor, identified = whiten(slopes.T)
    return factor.T, whitener, independent.all() & identified.all()
