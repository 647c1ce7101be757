"""Profiling by a user's optimizer, for when the Hessian in the parameters is too large.

The profile is itself an objective, over the quantity's few values. Each point of it is a
minimisation over the free directions by the optimizer, and the continuation runs on top.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, record, replace, select
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import dot, pseudo_inverse
from eljax.solvers.objective import GAVE_UP, QuadraticModel
from eljax.solvers.profile.local_model import LocalModel, length, model_at_estimate
from eljax.solvers.profile.newton import jaxopt_solver_for
from eljax.solvers.profile.problem import Problem
from eljax.solvers.settings import Settings, is_jaxopt
from eljax.solvers.shapes import CovRoot, Matrix, Parameters, Scalar, Vector

# Newton steps back onto a curved constraint, and the standard errors that they may miss it by.
_RETURN_STEPS, _ON_CONSTRAINT = 12, 1e-7
# A step that leaves the hull is halved, and after this many times it is less than rounding.
_MOST_HALVINGS = 60


@record
class _Identity:
    curved: ClassVar[bool] = False

    def __call__(self, level: Vector) -> Vector:
        return level

    def jacobian(self, level: Vector) -> Matrix:
        return jnp.eye(len(level))


class Place(NamedTuple):
    """A point of the profile: where it is along the fit's `cov_root`, and the dual there."""

    offset: Vector
    dual_solution: Any


class _Descent(NamedTuple):
    place: Place
    value: Scalar
    gradient: Vector
    memory: Any
    update: Vector  # the next one to try
    halvings: Scalar
    taken: Scalar


@record
class Profile:
    """The objective must also offer `evaluate(theta, dual) -> (value, dual)`, to first order."""

    objective: Any
    quantity: Any
    start: LocalModel
    settings: Settings

    def expand(
        self, level: Vector, cov_root: CovRoot, place: Place, dual_jacobian: Any, move: Vector
    ) -> QuadraticModel:
        start = self.start
        offset = self._onto(level, place.offset)
        directions = dot(start.cov_root, dot(start.shortest, cov_root))
        # A rough expansion costs little, and its predicted dual starts the descent.
        rough = self.objective.expand(
            self._theta(offset), directions, place.dual_solution, dual_jacobian, move
        )
        end = self._descend(level, Place(offset, rough.dual_solution))

        offset = self._onto(level, end.place.offset - end.gradient / 2)
        place = Place(offset, end.place.dual_solution)
        directions = jax.vmap(
            lambda change: jax.jvp(lambda x: self._point(x, offset), (level,), (change,))[1], 1, 1
        )(cov_root)
        fine = self.objective.expand(
            self._theta(offset), directions, place.dual_solution, dual_jacobian, 0 * move
        )
        lost = ~jnp.isfinite(offset).all() & (length(move) < 1e-3)
        stuck = jnp.isfinite(end.value) & ~self._converged(end)
        return fine._replace(
            value=jnp.where(jnp.isfinite(end.value), fine.value, jnp.inf),
            hessian=fine.convex_hessian,
            error=jnp.where(lost | stuck, GAVE_UP, fine.error),
            dual_solution=Place(offset, fine.dual_solution),
        )

    def parameters(self, level: Vector, place: Place) -> Vector:
        """The parameters at a point of the profile."""
        return self._point(level, place.offset)

    def locate(self, theta: Parameters) -> tuple[Array, Place]:
        """The level of some parameters, and the place from which to descend there."""
        offset = dot(pseudo_inverse(self.start.cov_root)[0], theta - self.start.theta)
        return self.quantity(theta), Place(offset, self.start.dual_solution)

    def _theta(self, offset: Vector) -> Vector:
        return self.start.theta + dot(self.start.cov_root, offset)

    def _point(self, level: Vector, offset: Vector) -> Vector:
        return self._theta(self._onto(level, offset))

    def _onto(self, level: Vector, offset: Vector) -> Vector:
        """Move along the bound directions until the quantity has its level. NaN if it won't."""
        start = self.start

        def miss(offset: Vector) -> Vector:
            return level - self.quantity(self._theta(offset))

        if not self.quantity.curved:
            return offset + dot(start.shortest, miss(offset))

        def newton(_: Array, offset: Array) -> Array:
            slopes = self.quantity.jacobian(self._theta(offset)) @ start.cov_root @ start.shortest
            return offset + dot(start.shortest, jnp.linalg.solve(slopes, miss(offset)))

        offset = jax.lax.fori_loop(0, _RETURN_STEPS, newton, offset)
        reached = length(frozen(dot(start.shortest, miss(offset)))) < _ON_CONSTRAINT
        return offset * jnp.where(reached, 1, jnp.nan)

    def _converged(self, state: _Descent) -> Scalar:
        """Newton's check, with the Hessian at the estimate, which is 2I along `cov_root`."""
        return dot(state.gradient, state.gradient) / 4 < self.settings.tol

    def _descend(self, level: Vector, place: Place) -> _Descent:
        anchor = place.offset

        def evaluate(dual: Any, offset: Vector) -> tuple[Array, Any]:
            theta = self._point(level, anchor + self.start.free_part(offset - anchor))
            return self.objective.evaluate(theta, dual)  # type: ignore[no-any-return]

        init, propose = _as_steps(self.settings.optimizer, lambda x, dual: evaluate(dual, x)[0])

        def advance(state: _Descent) -> _Descent:
            offset = state.place.offset + self.start.free_part(state.update)
            (value, dual), gradient = jax.value_and_grad(evaluate, 1, has_aux=True)(
                state.place.dual_solution, offset
            )
            feasible = jnp.isfinite(value)
            update, memory = jax.lax.cond(
                feasible & ~self._converged(state._replace(gradient=gradient)),
                lambda: propose(offset, state.memory, dual, value, gradient),
                lambda: (state.update, state.memory),
            )
            moved = _Descent(Place(offset, dual), value, gradient, memory, update, count, count)
            halved = state._replace(update=state.update / 2, halvings=state.halvings + 1)
            return select(feasible, moved, halved)._replace(taken=state.taken + 1)

        def unfinished(state: _Descent) -> Scalar:
            going = jnp.isfinite(state.value) & ~self._converged(state)
            going &= (state.halvings < _MOST_HALVINGS) & (state.taken <= self.settings.max_steps)
            return going | (state.taken == 0)

        zero, count = jnp.zeros_like(anchor), jnp.int32(0)
        memory = init(anchor, place.dual_solution)
        state = _Descent(place, jnp.full((), jnp.inf), zero, memory, zero, count, count)
        return jax.lax.while_loop(unfinished, advance, state)


def _as_steps(optimizer: Any, function: Callable[[Array, Any], Array]) -> tuple[Any, Any]:
    """Either library's optimizer as two functions: its first memory, and its next step."""
    if is_jaxopt(optimizer):
        solver = jaxopt_solver_for(optimizer, function)

        def by_jaxopt(x: Array, memory: Any, dual: Any, *_: Array) -> tuple[Array, Any]:
            moved, memory = solver.update(x, memory, dual)
            return moved - x, memory

        return solver.init_state, by_jaxopt

    import optax

    rule = optax.with_extra_args_support(optimizer)

    def by_optax(x: Vector, memory: Any, dual: Any, value: Scalar, gradient: Vector) -> Any:
        extras = {"value": value, "grad": gradient, "value_fn": lambda x: function(x, dual)}
        return rule.update(gradient, memory, x, **extras)

    return lambda x, _: rule.init(x), by_optax


def reduced_problem(problem: Problem) -> Problem:
    """The problem to continue on: the profile where there is an optimizer, or else as given."""
    origin, settings = problem.origin, problem.settings
    if settings.optimizer is None or not origin.has_free_directions:
        return problem
    axes = origin.axes
    place = Place(jnp.zeros_like(origin.gradient), origin.dual_solution)
    dual_jacobian = dot(origin.dual_jacobian, dot(origin.shortest, axes))
    start = model_at_estimate(_Identity(), origin.level, axes, origin.value, place, dual_jacobian)
    profile = Profile(problem.objective, problem.quantity, origin, settings)
    outer = replace(
        settings, optimizer=None, max_steps=min(settings.max_steps, Settings().max_steps)
    )
    return replace(problem, objective=profile, quantity=_Identity(), origin=start, settings=outer)
