"""The density ratio model's dual D(θ, λ), and Newton's method for its saddle point.

    D = Σᵣ θᵣᵀ tᵣ − Σ w log h,    h = Σᵣ ρᵣ eᵣ + Σⱼ λⱼ e_r(j) cⱼ,    eᵣ = exp(θᵣᵀ q)

Here cⱼ = 1(x ≤ ξⱼ) − τⱼ, and θ₀ = 0. Without constraints the saddle point is the fit.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, select
from eljax.base.status import Status, first_status
from eljax.solvers.settings import Settings

# A step this long that gains nothing is heading for infinity.
_ESCAPE_STEP, _ESCAPE_GAIN = 0.05, 1e-10
_SHORTEST_SHARE = 1e-9


class Pool(NamedTuple):
    """The pooled samples: a white d × n `basis` whose first row is 1, and each row's weight.

    `totals` is K × d, the sums of the basis over each sample, so it starts with their sizes.
    """

    basis: Array
    weights: Array
    totals: Array

    @property
    def sizes(self) -> Array:
        return self.totals[:, 0]


class Constraints(NamedTuple):
    """The population of each constraint, and its p × n values cⱼ, which are zero if it is off."""

    populations: Array
    values: Array
    active: Array

    @classmethod
    def none(cls, pool: Pool) -> "Constraints":
        return cls(np.zeros(0, dtype=int), np.zeros((0, len(pool.weights))), np.zeros(0, bool))


class Local(NamedTuple):
    """D at a point, which is the flat θ followed by λ, with its derivatives."""

    point: Array
    value: Array
    gradient: Array
    hessian: Array


class Saddle(NamedTuple):
    """Where Newton's method ended, and its last step. SINGULAR means that it was escaping."""

    point: Array
    value: Array
    step: Array
    hessian: Array
    status: Array
    count: Array


def mixture(pool: Pool, constraints: Constraints, point: Array) -> tuple[Array, Array, Array]:
    """eᵣ / h and the share of h that each population has, both K × n, and D."""
    count, width = pool.totals.shape
    tilts = jnp.concatenate([jnp.zeros(width), point[: (count - 1) * width]]).reshape(count, width)
    exponents = sum(tilts[:, k, None] * pool.basis[k] for k in range(width))
    top = jax.lax.stop_gradient(jnp.max(exponents, axis=0))
    tilted = jnp.exp(exponents - top)
    factors = (pool.sizes / pool.sizes.sum())[:, None]
    for j, multiplier in enumerate(point[(count - 1) * width :]):
        own = jnp.where(jnp.arange(count) == constraints.populations[j], multiplier, 0.0)
        factors = factors + own[:, None] * constraints.values[j]
    height = jnp.where(pool.weights > 0, (tilted * factors).sum(0), 1.0)
    value = (tilts * pool.totals).sum() - (pool.weights * (jnp.log(height) + top)).sum()
    ratios = tilted * (1 / height)
    return ratios, ratios * factors, value


def expand(pool: Pool, constraints: Constraints, point: Array) -> Local:
    """D to second order.

    Every entry of the gradient and the Hessian is a sum of a product of two shares and two
    basis functions. So one matrix product of those two tables gives them all.
    """
    ratios, shares, value = mixture(pool, constraints, point)
    count, width = pool.totals.shape
    pulls = ratios[constraints.populations] * constraints.values
    terms = jnp.concatenate([jnp.ones_like(shares[:1]), shares[1:], pulls])
    (left, left_places), (right, right_places) = _products(terms), _products(pool.basis)
    sums = (left @ (right * pool.weights).T)[left_places[:, :, None, None], right_places]

    free, pins = slice(1, count), slice(count, None)
    gradient = jnp.append(pool.totals[1:] - sums[0, free, 0], -sums[0, pins, 0, 0])
    diagonal = np.eye(count - 1)[:, :, None, None] * sums[0, free]
    size = (count - 1) * width
    tilt_tilt = (sums[free, free] - diagonal).transpose(0, 2, 1, 3).reshape(size, size)
    own = (jnp.arange(1, count)[:, None] == constraints.populations)[:, :, None]
    tilt_pin = (sums[free, pins, 0] - own * sums[0, pins, 0]).transpose(0, 2, 1)
    tilt_pin = tilt_pin.reshape(size, len(pulls))
    pin_pin = sums[pins, pins, 0, 0] + jnp.diag(1.0 * ~constraints.active)
    hessian = jnp.block([[tilt_tilt, tilt_pin], [tilt_pin.T, pin_pin]])
    return Local(point, value, gradient, hessian)


def _products(rows: Array) -> tuple[Array, np.ndarray]:
    """The product of each two rows, once, and the place of each pair among them."""
    first, second = np.triu_indices(len(rows))
    places = np.zeros((len(rows), len(rows)), dtype=int)
    places[first, second] = places[second, first] = np.arange(len(first))
    return rows[first] * rows[second], places


class _Progress(NamedTuple):
    """The last accepted point with its Newton step, and the share of that step to try next."""

    here: Local
    step: Array
    share: Array
    is_warm: Array
    status: Array
    count: Array


def find_saddle(
    pool: Pool,
    constraints: Constraints,
    origin: Array,
    guess: Array,
    settings: Settings,
    floor: Array = -np.inf,
    needed: Array = True,
) -> Saddle:
    """Solve ∇D = 0 in θ and λ together, from `guess` if full steps contract from there.

    Otherwise it starts again from `origin` with damped steps. From the fit, those follow the
    solutions as each τ moves from its fitted value, so they stay with the saddle point that is
    the constrained maximum. D falls along that path, which ends early once it is below `floor`.
    """
    size = pool.totals.size - pool.totals.shape[1]

    def advance(state: _Progress) -> _Progress:
        fresh = state.share == 0
        trial = expand(pool, constraints, state.here.point + state.share * state.step)
        hessians = jnp.stack([trial.hessian, state.here.hessian])
        step, correction = -jnp.linalg.solve(hessians, trial.gradient[None, :, None])[..., 0]
        # Deuflhard's test: were ∇D linear, the old Hessian would ask for the rest of its step.
        error = jnp.linalg.norm(correction - (1 - state.share) * state.step)
        error /= state.share * jnp.linalg.norm(state.step)
        gains = trial.gradient * step
        decrement = jnp.abs(gains[:size].sum()) + jnp.abs(gains[size:].sum())
        accepted = jnp.isfinite(trial.value + decrement) & (fresh | (error < 0.75))
        fitting = jnp.where(jnp.isfinite(trial.value + error), 0.5 / error, 0.4)
        longer = jnp.where(fresh | state.is_warm, 1.0, state.share * jnp.clip(fitting, 1.0, 4.0))
        share = jnp.where(accepted, longer, state.share * jnp.clip(fitting, 0.1, 0.5))
        short = jnp.linalg.norm(step) < _ESCAPE_STEP
        beneath = accepted & ~state.is_warm & (trial.value < floor)
        status = first_status(
            ((accepted & short & (decrement <= settings.tol)) | beneath, Status.CONVERGED),
            (state.is_warm, Status.NOT_CONVERGED),
            (accepted & (decrement <= _ESCAPE_GAIN), Status.SINGULAR),
            (share < _SHORTEST_SHARE, Status.SINGULAR),
            otherwise=Status.NOT_CONVERGED,
        )
        here, step = select(accepted, (trial, step * ~beneath), (state.here, state.step))
        restart = state.is_warm & ~accepted
        here = here._replace(point=jnp.where(restart, origin, here.point))
        share = jnp.where(restart, 0.0, jnp.minimum(share, 1.0))
        return _Progress(here, step, share, state.is_warm & accepted, status, state.count + 1)

    def unfinished(state: _Progress) -> Any:
        return (state.status == Status.NOT_CONVERGED) & (state.count < settings.max_steps)

    zero = jnp.zeros_like(guess)
    status = first_status((jnp.asarray(needed), Status.NOT_CONVERGED))
    here = Local(guess, jnp.zeros(()), zero, jnp.eye(len(guess)))
    start = _Progress(here, zero, jnp.zeros(()), jnp.any(guess != origin), status, jnp.int32(0))
    here, step, _, _, status, count = jax.lax.while_loop(unfinished, advance, start)
    value = here.value + (here.gradient * step).sum() / 2
    return Saddle(here.point + step, value, step, here.hessian, status, count)
