"""Loops that leave their finished members behind, for batches of thousands.

Under `vmap` a loop runs every member until the slowest is done. Here it does so only while most
are going. The rest are then gathered into a narrow batch, which is filled afresh at each step.
Each member takes the steps that it would have taken alone.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from eljax.base.pytree import Array
from eljax.base.tracing.jaxprs import shapes_of, within

# Below this many members a narrower step would cost an accelerator no less.
WIDE = 2**12
_MOST, _NARROWING = 3 / 4, 64


def narrowing(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same program, with loops that narrow under `vmap`."""
    return closed.replace(jaxpr=closed.jaxpr.replace(eqns=list(map(_rewritten, closed.eqns))))  # type: ignore[no-any-return]


def _rewritten(eqn: Any) -> Any:
    def inside(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(inside, value))
        return narrowing(value) if isinstance(value, ClosedJaxpr) else value

    name = eqn.primitive.name
    if name not in ("jit", "scan", "cond", "while"):
        return eqn
    if not any(inner.primitive.name == "while" for inner in within(eqn)):
        return eqn
    eqn = eqn.replace(params={key: inside(value) for key, value in eqn.params.items()})
    # A condition with axes belongs to a `vmap` within the replicate.
    if name != "while" or eqn.params["cond_jaxpr"].out_avals[0].ndim:
        return eqn
    loop = jax.custom_batching.custom_vmap(lambda *xs: eqn.primitive.bind(*xs, **eqn.params))
    loop.def_vmap(functools.partial(_batched_loop, eqn))
    (call,) = jax.make_jaxpr(loop)(*shapes_of(eqn.invars)).eqns
    return eqn.replace(primitive=call.primitive, params=call.params)


def _batched_loop(eqn: Any, size: int, batched: Sequence[bool], *inputs: Array) -> Any:
    body_start = eqn.params["cond_nconsts"]
    state_start = body_start + eqn.params["body_nconsts"]
    fixed, axes = inputs[:state_start], [0 if varies else None for varies in batched[:state_start]]
    state = [
        leaf if varies else jnp.broadcast_to(leaf, (size, *jnp.shape(leaf)))
        for leaf, varies in zip(inputs[state_start:], batched[state_start:], strict=True)
    ]

    def for_each(function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.vmap(function, (axes, 0))

    def goes_on(fixed: Any, state: Any) -> Array:
        return jaxpr_as_fun(eqn.params["cond_jaxpr"])(*fixed[:body_start], *state)[0]  # type: ignore[no-any-return]

    def step(fixed: Any, state: Any) -> tuple[Array, Any]:
        state = jaxpr_as_fun(eqn.params["body_jaxpr"])(*fixed[body_start:], *state)
        return goes_on(fixed, state), state

    def step_all(carried: tuple[Array, Any]) -> tuple[Array, Any]:
        going, moved = carried[0], for_each(step)(list(fixed), carried[1])
        return jax.tree.map(functools.partial(jax.vmap(jnp.where), going), moved, carried)  # type: ignore[no-any-return]

    def step_some(carried: tuple[Array, Any]) -> tuple[Array, Any]:
        # Spare places point past the end: they read the last member, and write nothing.
        (rows,) = jnp.nonzero(carried[0], size=size // _NARROWING, fill_value=size)
        take = functools.partial(jnp.take, indices=rows, axis=0, mode="clip")
        own = [leaf if axis is None else take(leaf) for leaf, axis in zip(fixed, axes, strict=True)]
        moved = for_each(step)(own, list(map(take, carried[1])))
        return jax.tree.map(lambda x, new: x.at[rows].set(new, mode="drop"), carried, moved)  # type: ignore[no-any-return]

    carried = for_each(goes_on)(list(fixed), state), state
    least = _MOST * size if size >= WIDE else 0
    carried = jax.lax.while_loop(lambda carried: carried[0].sum() > least, step_all, carried)
    if least:
        carried = jax.lax.while_loop(lambda carried: carried[0].any(), step_some, carried)
    return carried[1], [True] * len(state)
