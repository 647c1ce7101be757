"""Owen's and Qin and Lawless's likelihood for estimating equations."""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, record, replace, select, static
from eljax.base.status import Status, nan_unless_ok, worst
from eljax.likelihoods.base import Constrained, Likelihood, Solution
from eljax.likelihoods.moments.equations import Equations
from eljax.likelihoods.moments.estimation import Estimate, estimate
from eljax.likelihoods.moments.plugin import plug_in
from eljax.likelihoods.moments.statistic import Clusters, MomentStatistic
from eljax.likelihoods.quantities import Quantity
from eljax.likelihoods.resampling import draw_counts
from eljax.likelihoods.smooth import SmoothLikelihood
from eljax.solvers.dual.maximum import Multiplier
from eljax.solvers.dual.resamples import MOST_SHARED_EQUATIONS, shared_statistic
from eljax.solvers.linalg import cross, dot, whiten
from eljax.solvers.objective import QuadraticModel
from eljax.solvers.profile.problem import Rivals
from eljax.solvers.search.cells import Planes
from eljax.solvers.search.policy import searching
from eljax.solvers.settings import Settings

# A bootstrap keeps its rows in multiples of this, so that nearby sizes share a compilation.
_TRIM_STEP = 8


@record
class Moments(SmoothLikelihood):
    """A sample and its fit. `resampling_probabilities` are what a resample is drawn with, if not the weights."""

    sample: MomentStatistic
    solution: Solution
    least: Array | None
    dual_solution: Multiplier
    dual_jacobian: Array
    other_minima: Rivals | None
    resampling_probabilities: Array | None
    settings: Settings
    unit_weights: bool = static()
    is_resample: bool = static(default=False)

    def refit(self, sample: MomentStatistic, start: Array) -> Self:
        """The likelihood of another sample, with the same settings."""
        return self._of(sample, estimate(sample, start, self.settings), self.settings, False)

    @classmethod
    def _of(
        cls, sample: MomentStatistic, fit: Estimate, settings: Settings, unit_weights: bool
    ) -> Self:
        return cls(sample, *fit, None, settings, unit_weights)

    @property
    def methods(self) -> tuple[str, ...]:
        return ("plugin",)

    @property
    def convex(self) -> bool:
        return self.sample.equations.is_mean

    @property
    def nobs(self) -> Array:
        clusters = self.sample.clusters
        return (self.sample.weights if clusters is None else clusters.frequencies).sum()

    @property
    def independent_units(self) -> Array:
        return self.sample.weights.sum()

    @property
    def overidentification_df(self) -> int:
        return self.dual_jacobian.shape[-2] - self.dual_jacobian.shape[-1]

    @property
    def minimum(self) -> Array:
        return 0.0 if self.least is None else self.least

    @property
    def rivals(self) -> Rivals | None:
        return self.other_minima

    def probabilities(self) -> Array:
        mass = self.sample.per_row(self._unit_masses(self.sample))
        return mass / mass.sum()

    def origin(self) -> tuple[Multiplier, Array]:
        return self.dual_solution, self.dual_jacobian

    def expand(
        self, theta: Array, cov_root: Array, dual_solution: Any, dual_jacobian: Any, move: Array
    ) -> QuadraticModel:
        return self.sample.expand(theta, cov_root, dual_solution, dual_jacobian, move)

    def evaluate(self, theta: Array, dual_solution: Any) -> tuple[Array, Any]:
        return self.sample.evaluate(theta, dual_solution)

    def statistic(self, theta: Array, dual_solution: Any) -> Array:
        return self.sample.statistic(theta, dual_solution)

    def screen(self, theta: Array) -> Array:
        return self.sample.screen(theta)

    def row_gram(self, theta: Array, cov_root: Array) -> Array:
        return self.sample.row_gram(theta, cov_root)

    def planes(self, theta: Array, directions: Array) -> Planes:
        return self.sample.planes(theta, directions)

    def at(self, theta: Array) -> tuple[Array, Array]:
        sample = self.sample
        if (
            self.is_resample
            and not sample.adjusted
            and len(self.dual_jacobian) <= MOST_SHARED_EQUATIONS
        ):
            values = sample.values(theta)
            return shared_statistic(values, sample.weights, sample.divergence, self.settings)
        dual = sample.solve(theta, self.settings)
        return dual.statistic, dual.status

    def constrain(self, quantity: Quantity, value: Array) -> Constrained:
        sample, positive = self.sample, self.sample.equations.positive
        has_hull = sample.divergence_name != "euclidean" and not sample.adjusted
        if not (positive and has_hull and quantity.selects):
            return super().constrain(quantity, value)
        # A summary tests a variance of zero, to which a search would crawl for hundreds of steps.
        impossible = (jnp.isin(quantity.involved, jnp.array(positive)) & (value <= 0)).any()
        value = jnp.where(impossible, quantity(self.solution.estimate), value)
        found = super().constrain(quantity, value)
        outside = Constrained(jnp.inf, jnp.nan, jnp.int32(Status.OUTSIDE_HULL))
        return select(impossible, outside, found)

    def variant(self, method: Any, quantity: Quantity) -> Likelihood:
        return plug_in(self, method, quantity)

    def bartlett_constant(self, quantity: Quantity) -> Array:
        sample = self.sample
        plain = sample.divergence_name == "el" and not sample.adjusted and sample.clusters is None
        if quantity.curved or not (sample.equations.is_mean and plain):
            return super().bartlett_constant(quantity)
        theta, shares = self.solution.estimate, sample.weights / sample.weights.sum()
        values = dot(quantity.jacobian(theta), sample.unit_values(theta))
        white = dot(whiten(values, shares)[0], values)
        fourth = dot((white**2).sum(0) ** 2, shares)
        third = jax.vmap(lambda row: cross(white * (row * shares), white))(white)
        return (fourth / 2 - (third**2).sum() / 3) / len(white)

    def bootstrap_population(self, rows: int | None) -> Self:
        sample = self.sample
        if rows is not None and sample.clusters is None:
            kept = -(-rows // _TRIM_STEP) * _TRIM_STEP
            data, weights = jax.tree.map(lambda x: x[..., :kept], (sample.rows, sample.weights))
            sample = replace(sample, rows=data, weights=weights)
        if self.least is None:
            return replace(self, sample=sample)
        # Only plain EL's masses are sure to be positive and to meet the equations.
        resampling_probabilities = self._unit_masses(
            replace(sample, divergence_name="el", adjusted=False)
        )
        return replace(self, sample=sample, resampling_probabilities=resampling_probabilities)

    def resample(self, key: Array) -> Self:
        weights = self.sample.weights
        resampling_probabilities = (
            weights
            if self.resampling_probabilities is None
            else self.resampling_probabilities * weights.sum()
        )
        if self.sample.clusters is not None or (
            self.unit_weights and self.resampling_probabilities is not None
        ):
            counts = draw_counts(key, resampling_probabilities, False, weights.sum())
        else:
            counts = draw_counts(key, resampling_probabilities, self.unit_weights)
        refitted = self.refit(replace(self.sample, weights=counts), self.solution.estimate)
        # A failed refit is NaN, which fails whatever uses it. Without its status, a test that
        # fixes every parameter does not depend on the refit, and the compiler drops it.
        solution = refitted.solution._replace(status=jnp.int32(Status.CONVERGED))
        return replace(refitted, solution=solution, is_resample=True)

    def _unit_masses(self, sample: MomentStatistic) -> Array:
        if self.least is None:
            return sample.weights / sample.weights.sum()
        masses = sample.solve(self.solution.estimate, self.settings).probabilities
        return masses[: len(sample.weights)]


@searching(
    lambda fit: fit.solution.status, ("unit_weights", "divergence", "adjusted", "n_clusters")
)
def fit_moments(
    equations: Equations,
    rows: Any,
    weights: Array,
    start: Array,
    *,
    settings: Settings,
    unit_weights: bool,
    divergence: str = "el",
    adjusted: bool = False,
    clusters: Array | None = None,
    n_clusters: int | None = None,
    status: Array = 0,
) -> Moments:
    """Fit equations to `rows`, whose first axis runs over the observations.

    `unit_weights` says that the weights are ones followed by zeros. `clusters` are codes
    below `n_clusters`. `status` is the input's own.
    """
    grouping = None
    if clusters is not None:
        grouping = Clusters(clusters, weights)
        weights = 1.0 * (jnp.zeros(n_clusters).at[clusters].add(weights) > 0)
    sample = MomentStatistic(
        equations, _by_column(rows), weights, grouping, None, divergence, adjusted
    )
    fit = estimate(sample, start, settings)
    theta, cov_root, status = *fit.solution[:2], worst(fit.solution.status, status)
    solution = Solution(nan_unless_ok(status, theta), nan_unless_ok(status, cov_root), status)
    return Moments._of(sample, fit._replace(solution=solution), settings, unit_weights)


@functools.partial(compiled, static_argnames=("adjusted",))
def log_ratio_at(
    equations: Equations, theta: Array, rows: Any, weights: Array, adjusted: bool
) -> Array:
    """log R at `theta`: −inf outside the hull, and NaN after a failure."""
    sample = MomentStatistic(equations, _by_column(rows), weights, adjusted=adjusted)
    return -sample.solve(theta, Settings()).statistic / 2


def _by_column(rows: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), rows)
