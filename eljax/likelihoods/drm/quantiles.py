"""Quantiles under the density ratio model (Zhang, Zhu and Chen, 2021)."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, record, replace, static
from eljax.base.status import Status, first_status, worst
from eljax.likelihoods.base import Likelihood, Solution, forwarded
from eljax.likelihoods.drm.tilts import Maximum, Tilts, maximise_dual, pool_of
from eljax.likelihoods.quantile import tallies
from eljax.likelihoods.quantile.step import ObservedRange
from eljax.likelihoods.quantities import Quantity
from eljax.likelihoods.resampling import draw_multinomial
from eljax.likelihoods.wald import Wald
from eljax.solvers.drm.dual import Constraints, Local, Pool, dual_value, expand, masses_of, terms_at
from eljax.solvers.drm.forecast import Anchor, forecast_saddle
from eljax.solvers.drm.pivoting import solve
from eljax.solvers.drm.saddle import find_saddle
from eljax.solvers.linalg import covariance_root, dot
from eljax.solvers.quantile.problem import Forecast, Pinned
from eljax.solvers.search.policy import escalate
from eljax.solvers.settings import Effort, Settings

T = TypeVar("T")

_ROUNDING = 1e-14  # the error in D for each observation


class Masses(NamedTuple):
    """A saddle point, the p × m masses of each quantile's population there, and their statistic.

    `cuts` counts the values that lie below each pinned cut, and is −1 for the others. Only a
    search for a boundary keeps an `anchor`, for its forecasts.
    """

    point: Array
    masses: Array
    cuts: Array
    statistic: Array
    anchor: Anchor | None = None


@record
class TiltedQuantiles(ObservedRange):
    """The pooled sample's distinct `values`, with each sample's `counts` on them.

    `maximum` is D at the fit. `baseline` has the baseline's masses on the rows of the input. A
    bootstrap draws each sample from its row of `null_masses`, which make the estimate the truth.
    """

    values: Array
    counts: Array
    pool: Pool
    owners: Array
    q: Array
    fitted: Masses
    maximum: Array
    baseline: Array
    observations: Array
    solution: Solution
    settings: Settings
    capacity: int | None = static()
    null_masses: Array | None = None
    decides: bool = static(default=False)
    methods = ("nonparametric",)
    has_forecast = True
    populations = forwarded("owners")

    @property
    def nobs(self) -> Array:
        return self.pool.sizes.sum()

    independent_units = nobs

    @property
    def sample_sizes(self) -> Array:
        return self.pool.sizes[self.owners]

    def probabilities(self) -> Array:
        return self.baseline

    def probabilities_at(self, theta: Array) -> Array:
        state = self.state_at(theta)
        new, fitted = (self._all_masses(x)[0] for x in (state, self.fitted))
        ranks = jnp.searchsorted(self.values, self.observations)
        masses = self.baseline * (new / jnp.where(fitted > 0, fitted, 1.0))[ranks]
        return masses * self.nan_unless_quantiles(theta, self.values, state.masses)

    def variant(self, method: Any, quantity: Quantity) -> Likelihood:
        separate = tallies.separate_quantiles(self.values, self.counts, self.owners, self.q)
        return Wald(Solution(*separate, self.solution.status))

    def fitted_state(self) -> Masses:
        return self.fitted

    def lagrangian(self, state: Masses) -> Array:
        own = 2 * (self.maximum - dual_value(self.pool, state.point, self._constraints(state)))
        # Beyond the observations the binomial statistic may be the larger, and it reads no value.
        return jnp.where(state.statistic > own + 1e-6 * (1 + own), 0.0, own)

    def run(self, search: Callable[..., T], *operands: Any) -> T:
        # A batch computes all that a deferred search is given, so it gets only what it reads.
        unread = dict.fromkeys(["counts", "baseline", "observations", "null_masses"])
        bare = replace(self, solution=self.solution._replace(cov_root=np.zeros(())), **unread)
        task = jax.tree_util.Partial(search), bare, operands
        return escalate(_by_newton, _with_fallback, task, self.settings.effort)  # type: ignore[no-any-return]

    def deciding(self) -> Self:
        point = self.fitted.point
        anchor = Anchor(Local(point, jnp.inf + point[0], point, jnp.eye(len(point))), point)
        return replace(self, decides=True, fitted=self.fitted._replace(anchor=anchor))

    def forecast(self, state: Masses, pair: Array, cuts: Array) -> Forecast:
        assert state.anchor is not None
        old = self._constraints(state)
        point, value, error = forecast_saddle(self.pool, state.anchor, old, pair, cuts - 1)
        error = jnp.where(jnp.isfinite(value), error + _ROUNDING * self.nobs, jnp.inf)
        start = state._replace(point=jnp.where(error < jnp.inf, point, state.point))
        return Forecast(2 * (self.maximum - value), 2 * error, -point[-len(cuts) :], start)

    def _constraints(self, state: Masses) -> Constraints:
        return Constraints(self.owners, state.cuts, self.q, state.cuts >= 0)

    def _all_masses(self, state: Masses) -> Array:
        return masses_of(self.pool, terms_at(self.pool, state.point, self._constraints(state)))

    def pin(self, cuts: Array, pinned: Array, start: Masses, ceiling: Array) -> Pinned:
        cuts = jnp.maximum(cuts - 1, 0)
        constraints, count = Constraints(self.owners, cuts, self.q, pinned), len(cuts)
        impossible = jnp.any(pinned & (cuts >= (self.values < jnp.inf).sum()))
        needed = pinned.any() & ~impossible & (self.solution.status == Status.CONVERGED)
        # A multiplier that is let go hands its share of the total back to its population's.
        released = start.point[-count:] * ~pinned
        owned = jnp.arange(len(self.pool.totals))[:, None] == self.owners
        changes = [jnp.zeros(self.pool.tilt_count), dot(owned, released * self.q), -released]
        guess = start.point + jnp.concatenate(changes)
        # Off the exact path the fall in the likelihood may be overstated, so it counts half.
        floor = self.maximum - (ceiling + 5)
        bar = self.maximum - ceiling / 2 if self.decides else None
        fit = self.fitted.point
        found = find_saddle(self.pool, constraints, guess, self.settings, fit, floor, needed, bar)
        statistic = jnp.where(found.value < floor, 1, 2) * (self.maximum - found.value)
        point = jnp.where(needed, found.point, fit)
        status = first_status((impossible, Status.OUTSIDE_HULL), otherwise=found.status)
        statistic = jnp.where(status == Status.CONVERGED, jnp.where(needed, statistic, 0), jnp.inf)
        terms, anchor = terms_at(self.pool, point, constraints), None
        if self.decides:
            rows = jnp.concatenate([self.pool.basis, terms.shares]) * (self.pool.weights > 0)
            of_basis, of_terms = jnp.split(jnp.abs(rows).max(1), [len(self.pool.basis)])
            extents = jnp.append(jnp.tile(of_basis, len(self.pool.totals) - 1), of_terms)
            anchor = Anchor(found.local, extents)
        masses = masses_of(self.pool, terms)[self.owners]
        state = Masses(point, masses, jnp.where(pinned, cuts, -1), statistic, anchor)
        return Pinned(statistic, -state.point[-count:], state, status)

    def cdf(self, state: Masses, cuts: Array) -> Array:
        cuts = jnp.maximum(cuts - 1, 0)
        below = jnp.arange(len(self.values)) < cuts[:, None]
        summed = jnp.where(below, state.masses, 0.0).sum(1)
        # The solver's own error must not decide on which side of τ a pinned cut falls.
        return jnp.where(cuts == state.cuts, self.q, summed)

    def bootstrap_population(self, rows: int | None) -> Self:
        return replace(self, null_masses=self._all_masses(self.state_at_estimate()))

    def resample(self, key: Array) -> "TiltedQuantiles":
        masses = jnp.asarray(self.null_masses)
        counts = draw_multinomial(key, masses, self.pool.sizes, self.capacity)
        places, present = tallies.occupied(counts.sum(0))
        counts = counts[:, places] * present
        pool = pool_of(self.pool.basis[:, places], counts)
        top = maximise_dual(pool, self.fitted.point[: pool.tilt_count], self.settings)
        values, fitted, solution = _estimate(self.values[places], pool, self.owners, self.q, top)
        drawn = replace(self, values=values, counts=counts, pool=pool)
        return replace(drawn, fitted=fitted, maximum=top.value, solution=solution)


def _by_newton(task: tuple) -> tuple[Any, Array]:
    """A search without the method of multipliers, which few need, and whether it failed."""
    found = _with_fallback(task, "local")
    return found, found.status == Status.NOT_CONVERGED


def _with_fallback(task: tuple, effort: Effort = "global") -> Any:
    search, problem, operands = task
    return search(replace(problem, settings=replace(problem.settings, effort=effort)), *operands)


@compiled
def fit_tilted_quantiles(
    model: Tilts, x: Array, merged: tuple[Array, ...], owners: Array, q: Array, status: Array
) -> TiltedQuantiles:
    """The likelihood for the `q`-quantiles of the populations `owners`.

    `merged` has the rows of the observations `x` with their distinct values, each sample's counts
    on those, and the total of the counts.
    """
    rows, counts, weights = merged
    pool = Pool(model.basis.values[:, rows], weights[0], model.pool.totals)
    top = model.maximum._replace(status=worst(model.solution.status, status))
    values, fitted, solution = _estimate(x[rows], pool, owners, q, top)
    fit = fitted, top.value, model.probabilities(), x, solution
    return TiltedQuantiles(values, counts, pool, owners, q, *fit, model.settings, model.capacity)


def _estimate(
    values: Array, pool: Pool, owners: Array, q: Array, top: Maximum
) -> tuple[Array, Masses, Solution]:
    """The grid, the fitted masses, and their quantiles with Chen and Liu's (2013) covariance."""
    values = jnp.where(pool.weights > 0, values, jnp.inf)
    masses = masses_of(pool, terms_at(pool, top.tilts))[owners]
    point = jnp.append(top.tilts, jnp.zeros(len(pool.totals) + len(q)))
    fitted = Masses(point, masses, jnp.full(len(q), -1), jnp.zeros(()))
    estimate = tallies.quantiles_of(values, masses, q[:, None])[:, 0]

    # n (F̂ − τ) is the gradient in λ, and the Schur complement of D's Hessian is its covariance.
    constraints = Constraints(owners, (values <= estimate[:, None]).sum(1), q, q > 0)
    hessian, rest = expand(pool, fitted.point, constraints).hessian, len(fitted.point) - len(q)
    mixed = hessian[:rest, rest:]
    covariance = hessian[rest:, rest:] - mixed.T @ solve(hessian[:rest, :rest], mixed)
    densities = tallies.kernel_densities(values, masses, pool.sizes[owners], estimate)
    cov_root = covariance_root(covariance) / (pool.sizes.sum() * densities[:, None])
    return values, fitted, Solution(estimate, cov_root, top.status)
