"""Profiling by an optax transformation, for when the Hessian in the parameters is too large.

The profile is itself a surface, over the quantity's few values. Each point of it is a
minimisation over the free directions by the optimizer, and the usual walk runs on top.
"""

import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, record, replace, select
from eljax.solvers.expansion import GAVE_UP, Expansion
from eljax.solvers.implicit import frozen, implicit
from eljax.solvers.linalg import dot
from eljax.solvers.local_model import LocalModel, length, model_at_estimate
from eljax.solvers.path import Search
from eljax.solvers.settings import Settings

_RETURN_STEPS = 12
_MOST_HALVINGS = 60


@record
class _Identity:
    curved: ClassVar[bool] = False

    def __call__(self, level: Array) -> Array:
        return level

    def jacobian(self, level: Array) -> Array:
        return jnp.eye(len(level))


class Place(NamedTuple):
    """A point of the profile: where it is along the fit's frame, and the inner solution there."""

    offset: Array
    inner: Any


class _Descent(NamedTuple):
    place: Place
    value: Array
    gradient: Array
    memory: Any
    update: Array  # the next one to try
    halvings: Array
    taken: Array


@record
class Profile:
    """The surface must also offer `evaluate(theta, inner) -> (value, inner)`, to first order."""

    surface: Any
    quantity: Any
    start: LocalModel
    settings: Settings

    def expand(
        self, level: Array, frame: Array, place: Place, drift: Any, move: Array
    ) -> Expansion:
        start = self.start
        offset = self._onto(level, place.offset)
        directions = dot(start.frame, dot(start.shortest, frame))
        # A rough expansion costs little, and its predicted inner solution starts the descent.
        rough = self.surface.expand(self._theta(offset), directions, place.inner, drift, move)
        end = self._descend(level, Place(offset, rough.inner))

        offset = self._onto(level, end.place.offset - end.gradient / 2)
        place = Place(offset, end.place.inner)
        directions = jax.vmap(
            lambda change: jax.jvp(lambda x: self._point(x, offset), (level,), (change,))[1], 1, 1
        )(frame)
        fine = self.surface.expand(self._theta(offset), directions, place.inner, drift, 0 * move)
        lost = ~jnp.isfinite(offset).all() & (length(move) < 1e-3)
        stuck = jnp.isfinite(end.value) & ~self._converged(end)
        return fine._replace(
            value=jnp.where(jnp.isfinite(end.value), fine.value, jnp.inf),
            hessian=fine.convex_hessian,
            error=jnp.where(lost | stuck, GAVE_UP, fine.error),
            inner=Place(offset, fine.inner),
        )

    def statistic(self, level: Array, place: Place) -> Array:
        return self.surface.statistic(self.locate(level, place), place.inner)

    def locate(self, level: Array, place: Place) -> Array:
        """The parameters at a point of the profile, with their derivatives."""
        place = frozen(place)
        offset = implicit(_stationary, place.offset, (self, level, place))
        return self._point(level, offset)

    def _theta(self, offset: Array) -> Array:
        return self.start.theta + dot(self.start.frame, offset)

    def _point(self, level: Array, offset: Array) -> Array:
        return self._theta(self._onto(level, offset))

    def _onto(self, level: Array, offset: Array) -> Array:
        """Move along the bound directions until the quantity has its level. NaN if it won't."""
        start = self.start

        def miss(offset: Array) -> Array:
            return level - self.quantity(self._theta(offset))

        if not self.quantity.curved:
            return offset + dot(start.shortest, miss(offset))

        def newton(_: Array, offset: Array) -> Array:
            slopes = self.quantity.jacobian(self._theta(offset)) @ start.frame @ start.shortest
            return offset + dot(start.shortest, jnp.linalg.solve(slopes, miss(offset)))

        offset = jax.lax.fori_loop(0, _RETURN_STEPS, newton, offset)
        return offset * jnp.where(
            length(frozen(dot(start.shortest, miss(offset)))) < 1e-7, 1, jnp.nan
        )

    def _converged(self, state: _Descent) -> Array:
        """Newton's check, with the Hessian at the estimate, which is 2I along the frame."""
        return dot(state.gradient, state.gradient) / 4 < self.settings.tol

    def _descend(self, level: Array, place: Place) -> _Descent:
        import optax

        optimizer = optax.with_extra_args_support(self.settings.optimizer)
        anchor = place.offset

        def evaluate(inner: Any, offset: Array) -> tuple[Array, Any]:
            theta = self._point(level, anchor + self.start.free_part(offset - anchor))
            return self.surface.evaluate(theta, inner)  # type: ignore[no-any-return]

        def advance(state: _Descent) -> _Descent:
            offset = state.place.offset + self.start.free_part(state.update)
            (value, inner), gradient = jax.value_and_grad(evaluate, 1, has_aux=True)(
                state.place.inner, offset
            )
            feasible = jnp.isfinite(value)
            value_at = functools.partial(evaluate, inner)
            update, memory = jax.lax.cond(
                feasible & ~self._converged(state._replace(gradient=gradient)),
                lambda: optimizer.update(
                    gradient,
                    state.memory,
                    offset,
                    value=value,
                    grad=gradient,
                    value_fn=lambda offset: value_at(offset)[0],
                ),
                lambda: (state.update, state.memory),
            )
            moved = _Descent(Place(offset, inner), value, gradient, memory, update, jnp.int32(0), 0)
            halved = state._replace(update=state.update / 2, halvings=state.halvings + 1)
            return select(feasible, moved, halved)._replace(taken=state.taken + 1)

        def unfinished(state: _Descent) -> Array:
            going = jnp.isfinite(state.value) & ~self._converged(state)
            going &= (state.halvings < _MOST_HALVINGS) & (state.taken <= self.settings.max_steps)
            return going | (state.taken == 0)

        zero, count = jnp.zeros_like(anchor), jnp.int32(0)
        state = _Descent(
            place, jnp.full((), jnp.inf), zero, optimizer.init(zero), zero, count, count
        )
        return jax.lax.while_loop(unfinished, advance, state)


def _stationary(offset: Array, inputs: tuple[Profile, Array, Place]) -> Array:
    profile, level, place = inputs

    def statistic(offset: Array) -> Array:
        theta = profile._point(level, place.offset + profile.start.free_part(offset - place.offset))
        return profile.surface.statistic(theta, place.inner)

    moved = offset - place.offset
    return jax.grad(statistic)(offset) + moved - profile.start.free_part(moved)


def for_optimizer(surface: Any, quantity: Any, plan: Search) -> tuple[Any, Any, Search]:
    """The problem to walk on: the profile where there is an optimizer, or else the one given."""
    start, units, _, settings = plan
    if settings.optimizer is None or not start.has_free_directions:
        return surface, quantity, plan
    axes = start.axes
    place = Place(jnp.zeros_like(start.gradient), start.inner)
    drift = dot(start.drift, dot(start.shortest, axes))
    model = model_at_estimate(_Identity(), start.level, axes, start.value, place, drift)
    walking = replace(
        settings, optimizer=None, max_steps=min(settings.max_steps, Settings().max_steps)
    )
    return (
        Profile(surface, quantity, start, settings),
        _Identity(),
        Search(model, units, True, walking),
    )
