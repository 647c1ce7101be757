"""Newton's method for the saddle point of the density ratio model's dual.

It solves for the tilts and the multipliers together: at a given tilt, no masses may meet the
constraints. The problem is not convex, so damped steps must stay near the Newton path
(Deuflhard, 2004). Where that path ends, the slower method of multipliers takes over.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import select
from eljax.base.status import Status, first_status
from eljax.solvers.drm.dual import Constraints, Local, Pool, expand, weighted_products
from eljax.solvers.drm.multipliers import method_of_multipliers
from eljax.solvers.drm.pivoting import solve
from eljax.solvers.linalg import dot
from eljax.solvers.settings import Settings
from eljax.solvers.shapes import Scalar, Vector

# Where a path starts, and the least share of a Newton step before it is given up for the next:
# - a nearby solution, from which only full steps are safe;
# - the fit, from which damped steps move each τ from its fitted value;
# - without constraints, equal populations.
_NEARBY, _FIT, _EQUAL = range(3)
_LEAST_SHARES = np.array([1.0, 2e-3, 1e-11])
_STEPS_FROM_FIT = 60  # a fifth of the default limit, so that a lost path is soon given up
# The relative error of a step's linear model that damping aims at, and the most that it accepts.
# Below 1, the next Newton correction is shorter than the last.
_AIMED_ERROR, _LARGEST_ERROR = 0.5, 0.75
_AFTER_OVERFLOW = 0.4  # the share's factor after a trial whose error is not finite
# Tilts that head for infinity change some row's exponent by 1 or more in each step, and gain a
# steady share of the last step's gain. So do those that an outlier holds back, but only for a
# while. They are followed until the gain is near the rounding error of so many rows.
_ESCAPE_STEP, _ESCAPE_SHARE, _LEAST_GAIN, _LEAST_GAIN_PER_ROW = 0.5, 0.01, 1e-12, 1e-15
# Below this squared decrement the value that Newton predicts errs by a fraction of it, so one
# that clears a bar by several times as much is decisive.
_NEAR, _CLEARANCE = 0.1, 3.0


class Saddle(NamedTuple):
    """Where the search ended, and Newton's last `step` from its expansion `local`.

    SINGULAR means that the tilts escaped. Where `local` did not give the answer, its value is inf.
    """

    point: Vector
    value: Scalar
    step: Vector
    local: Local
    status: Scalar


class _Progress(NamedTuple):
    """The last accepted point with its Newton step, and the share of that step to try next."""

    here: Local
    step: Vector
    share: Scalar
    path: Scalar
    previous: Scalar  # the squared decrement before a full step, or else 0
    status: Scalar
    iterations: Scalar | int


def find_saddle(
    pool: Pool,
    constraints: Constraints | None,
    guess: Vector,
    settings: Settings,
    fit: Vector | None = None,
    floor: Scalar | float = -np.inf,
    needed: Scalar | bool = True,
    bar: Scalar | None = None,
) -> Saddle:
    """Solve ∇D = 0, starting from `guess`, and failing that from the `fit` and from no tilt.

    The likelihood falls along the path from the fit, which ends early once it is below `floor`.
    With a `bar`, the search ends as soon as it is clear on which side of that the value lies.
    """
    size, zero, products = pool.tilt_count, jnp.zeros_like(guess), weighted_products(pool)
    last_path, tol = _EQUAL if constraints is None else _FIT, settings.tol
    extents = jnp.abs(pool.basis * (pool.weights > 0)).max(1)
    least_gain = _LEAST_GAIN + _LEAST_GAIN_PER_ROW * pool.sizes.sum()

    def advance(state: _Progress) -> _Progress:
        trial = expand(pool, state.here.point + state.share * state.step, constraints, products)
        gradients = jnp.stack([trial.gradient, state.here.gradient], axis=1)
        step, earlier = -solve(trial.hessian, gradients).T
        gains = trial.gradient * step
        decrement = jnp.abs(gains[:size].sum()) + jnp.abs(gains[size:].sum())
        accepted, share = _judge(state, trial.value, step, earlier, decrement, tol)
        # The likelihood of the masses themselves, at the τ that the path has reached.
        reached = trial.value - jnp.minimum((trial.point * trial.gradient)[size:].sum(), 0.0)
        beneath = accepted & (state.path == _FIT) & (reached < floor)
        trial = trial._replace(value=jnp.where(beneath, reached, trial.value))
        here, step = select(accepted, (trial, step * ~beneath), state[:2])

        # A step from `tol` leaves about its square. Fast convergence promises that sooner.
        goal = jnp.clip(jnp.cbrt(tol**1.75 * state.previous**2), tol, tol**0.5)
        if bar is not None:
            margin = jnp.abs(trial.value + gains.sum() / 2 - bar)
            goal = jnp.clip(margin / _CLEARANCE, goal, _NEAR)
        settled = accepted & (decrement <= goal)
        changes = dot(jnp.abs(step[:size]).reshape(-1, len(extents)), extents)
        converged = beneath | (settled & (changes < _ESCAPE_STEP).all())
        escapes = (decrement < least_gain) & (decrement >= _ESCAPE_SHARE * state.previous)
        escapes |= state.iterations >= 2 * _STEPS_FROM_FIT  # rounding can keep the gain above that
        stuck = (share < jnp.asarray(_LEAST_SHARES)[state.path]) | (settled & escapes)
        stuck |= (state.path == _FIT) & (state.iterations >= _STEPS_FROM_FIT)
        given_up = stuck & (state.path == last_path)
        verdicts = (converged, Status.CONVERGED), (given_up, Status.SINGULAR)
        status = first_status(*verdicts, otherwise=Status.NOT_CONVERGED)
        restart = stuck & (status == Status.NOT_CONVERGED)
        here = here._replace(point=jnp.where(restart, zero if fit is None else fit, here.point))
        share, path = share * ~stuck, state.path + restart
        previous = jnp.where(share == 1, decrement, 0.0)
        return _Progress(here, step, share, path, previous, status, state.iterations + 1)

    def unfinished(state: _Progress) -> Scalar:
        return (state.status == Status.NOT_CONVERGED) & (state.iterations < settings.max_steps)

    first = jnp.where(jnp.any(guess != 0), _FIT, _EQUAL)
    first = first if fit is None else jnp.where(jnp.any(guess != fit), _NEARBY, _FIT)
    status = first_status((jnp.asarray(needed), Status.NOT_CONVERGED))
    nought, unit = jnp.zeros(()), jnp.eye(len(guess))
    here = Local(guess, nought, zero, unit)
    start = _Progress(here, zero, nought, first, nought, status, 0)
    here, step, *_, status, _ = jax.lax.while_loop(unfinished, advance, start)
    value = here.value + (here.gradient * step).sum() / 2
    gave_answer = needed & (status == Status.CONVERGED) & (value >= floor)
    local = here._replace(value=jnp.where(gave_answer, here.value, jnp.inf))
    found = Saddle(here.point + step, value, step, local, status)
    if constraints is None:
        return found
    lost = status == Status.SINGULAR
    if settings.effort == "local":
        return found._replace(status=first_status((lost, Status.NOT_CONVERGED), otherwise=status))
    point, value, status = method_of_multipliers(pool, constraints, settings, floor, lost)
    return select(lost, found._replace(point=point, value=value, status=status), found)


def _judge(
    state: _Progress, value: Scalar, step: Vector, earlier: Vector, decrement: Scalar, tol: float
) -> tuple[Scalar, Scalar]:
    """Whether to accept a trial, and the share of a step to try next.

    The natural monotonicity test: were ∇D linear, the trial's `step` would be what is left of the
    `earlier` one. Both are by the trial's Hessian, so that one factorisation gives them.
    """
    error = jnp.linalg.norm(step - (1 - state.share) * earlier)
    error /= state.share * jnp.linalg.norm(earlier)
    fresh, linear = state.share == 0, error < _LARGEST_ERROR
    accepted = jnp.isfinite(value + decrement) & (fresh | (decrement <= tol) | linear)
    factor = jnp.where(jnp.isfinite(value + error), _AIMED_ERROR / error, _AFTER_OVERFLOW)
    factor = jnp.where(accepted, jnp.clip(factor, 1.0, 4.0), jnp.clip(factor, 0.1, 0.5))
    share = jnp.where(fresh, 1.0 * accepted, jnp.minimum(state.share * factor, 1.0))
    return accepted, share
