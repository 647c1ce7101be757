"""Newton's method for the saddle point of the density ratio model's dual.

It solves for the tilts and the multipliers together: at a given tilt, no masses may meet the
constraints. The problem is not convex, so damped steps must stay near a path of solutions.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, select
from eljax.base.status import Status, first_status
from eljax.solvers.linalg import dot
from eljax.solvers.settings import Settings
from eljax.solvers.tilting import Constraints, Local, Pool, expand, weighted_products

# Where a path starts, and the least share of a Newton step before it is given up for the next:
# - a nearby solution, from which only full steps are safe;
# - the fit, from which damped steps move each τ from its fitted value;
# - equal populations. Unlike the fit, they give every observation some mass, however far out.
_NEARBY, _FIT, _EQUAL = range(3)
_LEAST_SHARES = np.array([1.0, 2e-3, 1e-11])
_STEPS_FROM_FIT = 60
# A step of the tilts this long that gains nothing is heading for infinity.
_ESCAPE_STEP, _ESCAPE_GAIN = 0.05, 1e-10
# Below this squared decrement the value that Newton predicts errs by a fraction of it, so one
# that clears a bar by several times as much is decisive.
_NEAR, _CLEARANCE = 0.1, 3.0
# Multipliers this large leave some observations no mass: the path has met the edge of the hull.
_DIVERGED = 1e4
# Where the last path folds back, a spring on the tilts carries them over to the next maximum.
# It is fixed anew, and weakened, each time that they come to rest.
_FIRST_SPRING, _LAST_SPRING, _AT_REST = 0.02, 1e-4, 1e-2


class Saddle(NamedTuple):
    """Where Newton's method ended, and its last step. SINGULAR means that the tilts escaped."""

    point: Array
    value: Array
    step: Array
    hessian: Array
    status: Array
    count: Array


class _Progress(NamedTuple):
    """The last accepted point with its Newton step, and the share of that step to try next."""

    here: Local
    inverse: Array
    step: Array
    share: Array
    path: Array
    previous: Array  # the squared decrement before a full step, or else 0
    spring: Array
    anchor: Array
    status: Array
    count: Array


def find_saddle(
    pool: Pool,
    constraints: Constraints | None,
    guess: Array,
    settings: Settings,
    fit: Array | None = None,
    floor: Array = -np.inf,
    needed: Array = True,
    bar: Array | None = None,
) -> Saddle:
    """Solve ∇D = 0, starting from `guess`, and failing that from the `fit` and from no tilt.

    The likelihood falls along the path from the fit, which ends early once it is below `floor`.
    With a `bar`, the search ends as soon as it is clear on which side of that the value lies.
    """
    size, zero, products = pool.tilt_count, jnp.zeros_like(guess), weighted_products(pool)

    def advance(state: _Progress) -> _Progress:
        trial = expand(pool, state.here.point + state.share * state.step, constraints, products)
        springs = state.spring * pool.sizes.sum() * (np.arange(len(guess)) < size)
        trial = trial._replace(
            gradient=trial.gradient - springs * (trial.point - state.anchor),
            hessian=trial.hessian - jnp.diag(springs),
        )
        inverse = jnp.linalg.inv(trial.hessian)
        step = -dot(inverse, trial.gradient)
        gains = trial.gradient * step
        decrement = jnp.abs(gains[:size].sum()) + jnp.abs(gains[size:].sum())
        accepted, share = _judge(state, trial, decrement, settings.tol)
        # The likelihood of the masses themselves, at the τ that the path has reached.
        reached = trial.value - jnp.minimum((trial.point * trial.gradient)[size:].sum(), 0.0)
        beneath = accepted & (state.path == _FIT) & (reached < floor)
        trial = trial._replace(value=jnp.where(beneath, reached, trial.value))
        here, inverse, step = select(accepted, (trial, inverse, step * ~beneath), state[:3])

        at_rest = accepted & (state.spring > 0) & (decrement < _AT_REST)
        # A step from `tol` leaves about its square. Fast convergence promises that sooner.
        goal = jnp.clip(
            jnp.cbrt(settings.tol**1.75 * state.previous**2), settings.tol, settings.tol**0.5
        )
        if bar is not None:
            margin = jnp.abs(trial.value + gains.sum() / 2 - bar)
            goal = jnp.clip(margin / _CLEARANCE, goal, _NEAR)
        settled = accepted & (state.spring == 0) & (decrement <= goal)
        converged = beneath | (settled & (jnp.linalg.norm(step[:size]) < _ESCAPE_STEP))
        stuck = (share < jnp.asarray(_LEAST_SHARES)[state.path]) | (
            (settled & (decrement < _ESCAPE_GAIN))
            | ((state.path == _FIT) & (state.count >= _STEPS_FROM_FIT))
        )
        restart, ends = stuck & (state.path < _EQUAL) & ~converged, stuck & (state.path == _EQUAL)
        status = first_status(
            (converged, Status.CONVERGED),
            (ends & (jnp.linalg.norm(here.point[size:]) > _DIVERGED), Status.OUTSIDE_HULL),
            (ends & (constraints is None), Status.SINGULAR),
            otherwise=Status.NOT_CONVERGED,
        )
        origin = zero if fit is None else jnp.where(state.path == _NEARBY, fit, zero)
        here = here._replace(point=jnp.where(restart, origin, here.point))
        weaker = jnp.where(state.spring > _LAST_SPRING, state.spring / 2, 0.0)
        spring = jnp.where(at_rest, weaker, state.spring)
        spring = jnp.where(ends, jnp.maximum(8 * spring, _FIRST_SPRING), spring)
        afresh = stuck | at_rest
        anchor, path = jnp.where(afresh, here.point, state.anchor), state.path + restart
        share, count = share * ~afresh, state.count + 1
        previous = jnp.where(share == 1, decrement, 0.0)
        return _Progress(here, inverse, step, share, path, previous, spring, anchor, status, count)

    def unfinished(state: _Progress) -> Array:
        return (state.status == Status.NOT_CONVERGED) & (state.count < settings.max_steps)

    first = jnp.where(jnp.any(guess != 0), _FIT, _EQUAL)
    first = first if fit is None else jnp.where(jnp.any(guess != fit), _NEARBY, _FIT)
    status = first_status((jnp.asarray(needed), Status.NOT_CONVERGED))
    nought, unit = jnp.zeros(()), jnp.eye(len(guess))
    here = Local(guess, nought, zero, unit)
    start = _Progress(here, unit, zero, nought, first, nought, nought, zero, status, 0)
    here, _, step, *_, status, count = jax.lax.while_loop(unfinished, advance, start)
    value = here.value + (here.gradient * step).sum() / 2
    return Saddle(here.point + step, value, step, here.hessian, status, count)


def _judge(state: _Progress, trial: Local, decrement: Array, tol: float) -> tuple[Array, Array]:
    """Whether to accept a trial, and the share of a step to try next."""
    # Deuflhard's test: were ∇D linear, the old Hessian would ask for the rest of its step.
    error = jnp.linalg.norm(dot(state.inverse, trial.gradient) + (1 - state.share) * state.step)
    error /= state.share * jnp.linalg.norm(state.step)
    fresh = state.share == 0
    accepted = jnp.isfinite(trial.value + decrement) & (fresh | (decrement <= tol) | (error < 0.75))
    factor = jnp.where(jnp.isfinite(trial.value + error), 0.5 / error, 0.4)
    factor = jnp.where(accepted, jnp.clip(factor, 1.0, 4.0), jnp.clip(factor, 0.1, 0.5))
    share = jnp.where(fresh, 1.0 * accepted, jnp.minimum(state.share * factor, 1.0))
    return accepted, share
