"""The root of a weighted sum of equations, or with too many equations the iterated GMM estimate.

The search is Newton's method, damped by a test that does not depend on the units of the equations
or of the parameters (Deuflhard, 2004). For iterated GMM see Hansen, Heaton and Yaron (1996).
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, select
from eljax.base.status import Status, first_status, nan_unless_ok
from eljax.solvers.implicit import already_computed, frozen, implicit, zeros_batched_like
from eljax.solvers.linalg import dot, map_directions, whiten
from eljax.solvers.settings import Settings
from eljax.solvers.shapes import CovRoot, Matrix, Parameters, Scalar, Vector

# From the parameters and the operands to r × n values and their n weights.
MomentFunction = Callable[[Array, Any], tuple[Array, Array]]

# Centring keeps a far start's misfit out of the covariance. This share of the mean is left in,
# so that an equation that happens to be constant there still counts.
_UNCENTRED_SHARE = 1e-7
# A step is kept if the equations miss their linear prediction by less than this share of it.
_AGREEMENT = 0.75
# Doubling and then halving 40 times each spans twelve powers of ten.
_BRACKET_STEPS = 80
_ROUNDING = 4 * 2.0**-52


class Linearisation(NamedTuple):
    """The summed equations near one parameter value."""

    total: Vector
    whitener: Matrix  # of the total, whose covariance it takes to the identity
    cov_root: CovRoot  # a root of the sandwich covariance
    projector: Matrix  # takes the total to the estimate's distance, along `cov_root`
    identified: Scalar
    independent: Scalar  # whether no equation repeats the others

    @property
    def status(self) -> Scalar:
        return first_status(
            (~jnp.isfinite(self.total).all(), Status.INVALID_INPUT),
            (~(self.identified & self.independent), Status.SINGULAR),
        )


def linearise(
    moments: MomentFunction, theta: Parameters, operands: Any, centring: float = 0.0
) -> Linearisation:
    """The sandwich and its parts. `centring` is the share of the mean that is subtracted."""
    values, pull_back, weights = jax.vjp(lambda x: moments(x, operands), theta, has_aux=True)
    total = dot(values, weights)
    if centring:
        values = values - (total * centring / weights.sum())[:, None]
    whitener, independent = whiten(values, weights)
    # Whitening each row before the sum keeps the digits that nearly collinear equations lose.
    slopes = map_directions(lambda row: pull_back(row[:, None] * weights)[0], whitener, values.size)
    factor, identified = whiten(slopes.T)
    # Where rounding a parameter moves it a standard error, the values are rounding errors too.
    identified &= (slopes**2).sum(0) * (_ROUNDING * theta) ** 2 < 1
    projector = dot(dot(factor, slopes.T), whitener)
    return Linearisation(
        total, whitener, factor.T, projector, identified.all(), jnp.all(independent)
    )


class _Bracket(NamedTuple):
    """A search along one line for a point where the equations have a slope.

    Bounded equations, such as Huber's, are flat far from the root. The search zigzags outwards
    until their sum changes sign, and then bisects.
    """

    step: Vector  # zero when there is no such search
    bracketed: Scalar

    @classmethod
    def starting(cls, local: Linearisation) -> "_Bracket":
        direction = dot(dot(local.whitener, local.total), local.whitener)
        flat = (local.cov_root == 0).all() & (direction != 0).any()
        return cls(jnp.where(flat, direction / jnp.abs(direction).max(), 0.0), jnp.bool_(False))

    def after(self, before: Linearisation, after: Linearisation) -> "_Bracket":
        crossed = dot(self.step, before.total) * dot(self.step, after.total) < 0
        factor = jnp.where(crossed, -0.5, jnp.where(self.bracketed, 0.5, -2.0))
        return _Bracket(
            jnp.where(after.identified, 0.0, factor * self.step), self.bracketed | crossed
        )


class _Search(NamedTuple):
    theta: Parameters
    local: Linearisation
    distance: Vector  # to the root of the linearised equations, along `cov_root`
    share: Scalar  # of the Newton step, to try next
    bracket: _Bracket
    taken: Scalar
    status: Scalar


def moments_of(theta: Parameters, model: Any) -> tuple[Array, Array]:
    """The `MomentFunction` of a model that has a method `moments`."""
    return model.moments(theta)  # type: ignore[no-any-return]


def search_root(
    moments: MomentFunction,
    start: Parameters,
    operands: Any,
    settings: Settings,
    limit: Scalar | int,
) -> tuple[Array, Linearisation, Array]:
    """Within `limit` steps: the point, its linearisation and a status, without derivatives."""
    start, operands = frozen((start, operands))

    def newton_step(state: _Search) -> Vector:
        return -dot(state.local.cov_root, state.distance)

    def advance(state: _Search) -> _Search:
        bracketing = (state.bracket.step != 0).any()
        theta = state.theta + jnp.where(
            bracketing, state.bracket.step, state.share * newton_step(state)
        )
        local = linearise(moments, theta, operands, 1 - _UNCENTRED_SHARE)
        distance = dot(local.projector, local.total)
        trial = state._replace(theta=theta, local=local, distance=distance)

        before, after = dot(state.distance, state.distance), dot(distance, distance)
        miss = dot(state.local.projector, local.total) - (1 - state.share) * state.distance
        agrees = dot(miss, miss) <= (_AGREEMENT * state.share) ** 2 * before + settings.tol
        first = state.taken == 0
        kept = first | ((agrees | bracketing) & jnp.isfinite(after))
        bracket = state.bracket
        if size == count:
            bracket = select(first, _Bracket.starting(local), bracket.after(state.local, local))
            bracket = select(kept & (state.taken < _BRACKET_STEPS), bracket, no_bracket)
        # The covariance must be that at the root, so a small step is followed by one more look.
        arrived = (after < settings.tol**2) | (~first & (jnp.maximum(before, after) < settings.tol))
        arrived |= (jnp.abs(newton_step(trial)) <= _ROUNDING * jnp.abs(theta)).all()
        status = first_status(
            (first & ~jnp.isfinite(after), Status.INVALID_INPUT),
            (kept & arrived & (bracket.step == 0).all(), Status.CONVERGED),
            otherwise=Status.NOT_CONVERGED,
        )
        share = jnp.where(kept, jnp.minimum(2 * state.share, 1.0), state.share / 4)
        state = select(kept, trial, state)
        return state._replace(share=share, bracket=bracket, taken=state.taken + 1, status=status)

    def unfinished(state: _Search) -> Scalar:
        return (state.status == Status.NOT_CONVERGED) & (state.taken <= limit)

    size, count = len(start), len(jax.eval_shape(moments, start, operands)[0])
    shapes = (count,), (count, count), (size, size), (size, count)
    blank = Linearisation(*map(jnp.zeros, shapes), jnp.bool_(True), jnp.bool_(True))  # type: ignore
    unsolved = jnp.int32(Status.NOT_CONVERGED)
    no_bracket = _Bracket(jnp.zeros(size), jnp.bool_(False))
    state = _Search(start, blank, jnp.zeros(size), jnp.ones(()), no_bracket, jnp.int32(0), unsolved)
    state = jax.lax.while_loop(unfinished, advance, state)
    arrived = state.status == Status.CONVERGED
    theta = state.theta + jnp.where(arrived, newton_step(state), 0.0)
    return theta, state.local, jnp.where(arrived, state.local.status, state.status)


def with_derivatives(
    moments: MomentFunction, theta: Parameters, local: Linearisation, status: Scalar, operands: Any
) -> tuple[Array, Array]:
    """A root and its `cov_root`, with their derivatives in the operands. NaN after a failure."""
    valid = status == Status.CONVERGED
    inputs = operands, theta, local.cov_root, local.projector
    offset = implicit(
        functools.partial(_distance, moments), zeros_batched_like(theta), inputs, valid
    )
    theta = theta + dot(local.cov_root, offset)
    cov_root = already_computed(
        lambda inputs: linearise(moments, *inputs).cov_root,
        local.cov_root,
        (theta, operands),
        valid,
    )
    return nan_unless_ok(status, theta), nan_unless_ok(status, cov_root)


def _distance(moments: MomentFunction, offset: Array, inputs: Any) -> Array:
    operands, theta, cov_root, projector = inputs
    values, weights = moments(theta + cov_root @ offset, operands)
    return projector @ (values @ weights)
