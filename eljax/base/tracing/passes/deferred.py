"""A call that few inputs need, which stays in a jaxpr untraced until something has to compile it.

Under a user's own `jit` it is compiled in place. A batch lifts it out: see `questions`.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from eljax.base.compiled import compiled
from eljax.base.pytree import Array
from eljax.base.tracing.settings import with_standard_settings

T = TypeVar("T")
# For each `vmap` around a call, outermost first: which of the operands have that leading axis.
Axes: TypeAlias = tuple[tuple[bool, ...], ...]

# Its inputs are `needed`, the operands' leaves, and the answer's leaves where it is not needed.
DEFERRED = Primitive("eljax_deferred")
DEFERRED.multiple_results = True


def only_where(needed: Array, function: Callable[[Any], T], operands: Any, otherwise: T) -> T:
    """`function(operands)` if `needed`. Under `vmap` only the members that need it pay for it.

    `function` may not close over a traced value, and the answer has no derivatives.
    """
    leaves, structure = jax.tree.flatten(operands)
    answers, form = jax.tree.flatten(otherwise)
    call = Call(function, structure, form)
    return jax.tree.unflatten(form, DEFERRED.bind(needed, *leaves, *answers, call=call, axes=()))  # type: ignore[no-any-return]


@dataclasses.dataclass(frozen=True)
class Call:
    """A function between trees of these structures, as one between their leaves."""

    function: Callable[[Any], Any]
    operands: Any
    answer: Any

    def __call__(self, *leaves: Array) -> list[Array]:
        with jax.enable_x64(True):  # It runs long after the caller's settings were checked.
            return _apply(self, leaves)

    def split(self, inputs: Sequence[T]) -> tuple[T, Sequence[T], Sequence[T]]:
        """The three kinds of an equation's inputs."""
        stop = 1 + self.operands.num_leaves
        return inputs[0], inputs[1:stop], inputs[stop:]


@functools.partial(compiled, static_argnames=["call"])
def _apply(call: Call, leaves: Sequence[Array]) -> list[Array]:
    answer = call.function(jax.tree.unflatten(call.operands, leaves))
    return call.answer.flatten_up_to(answer)  # type: ignore[no-any-return]


def operands_at(place: Sequence[Any], operands: Sequence[Array], axes: Axes) -> list[Array]:
    """Those of the member with these indices."""
    return [
        leaf[tuple(index for index, varying in zip(place, axes, strict=True) if varying[j])]
        for j, leaf in enumerate(operands)
    ]


@with_standard_settings
def _in_turn(*inputs: Array, call: Call, axes: Axes) -> Any:
    needed, operands, otherwise = call.split([jnp.asarray(leaf) for leaf in inputs])

    def serve_next(state: tuple[jax.Array, list[jax.Array]]) -> tuple[Array, list[Array]]:
        waiting, answers = state
        place = jnp.unravel_index(jnp.argmax(waiting), waiting.shape)
        found = zip(answers, call(*operands_at(place, operands, axes)), strict=True)
        return waiting.at[place].set(False), [stack.at[place].set(x) for stack, x in found]

    return jax.lax.while_loop(lambda state: state[0].any(), serve_next, (needed, otherwise))[1]  # type: ignore[arg-type]


def _batch(batch: Any, inputs: Any, dimensions: Any, *, call: Call, axes: Axes) -> Any:
    if all(dimension is None for dimension in dimensions):
        return DEFERRED.bind(*inputs, call=call, axes=axes), call.split(dimensions)[2]

    def leading(leaf: Array, dimension: int | None) -> Array:
        if dimension is None:
            return jnp.broadcast_to(leaf, (batch.size, *jnp.shape(leaf)))
        return jnp.moveaxis(leaf, dimension, 0)

    needed, operands, otherwise = call.split(list(zip(inputs, dimensions, strict=True)))
    answers = DEFERRED.bind(
        leading(*needed),
        *(leaf if dimension is None else leading(leaf, dimension) for leaf, dimension in operands),
        *(leading(*pair) for pair in otherwise),
        call=call,
        axes=(tuple(dimension is not None for _, dimension in operands), *axes),
    )
    return answers, [0] * len(answers)


def _without_derivatives(inputs: Any, _: Any, **params: Any) -> Any:
    answers = DEFERRED.bind(*inputs, **params)
    return answers, jax.custom_derivatives.zero_from_primal(answers, symbolic_zeros=False)


DEFERRED.def_impl(_in_turn)
DEFERRED.def_abstract_eval(lambda *inputs, call, axes: call.split(inputs)[2])
ad.primitive_jvps[DEFERRED] = _without_derivatives
batching.fancy_primitive_batchers[DEFERRED] = _batch
mlir.register_lowering(DEFERRED, mlir.lower_fun(_in_turn, multiple_results=True))
