"""The one search policy: a local search first, and a global one where that is in doubt.

Doubt comes from what the local search met, never from the sample size. The global search starts
from screened points until it has probably seen every basin.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import compiled, is_eager
from eljax.base.pytree import Array, replace
from eljax.base.status import Status
from eljax.solvers.implicit import frozen
from eljax.solvers.settings import Effort, Settings
from eljax.solvers.shapes import Scalar

T = TypeVar("T")


def escalate(
    local: Callable[[Any], tuple[T, Array]],
    thorough: Callable[[Any], T] | None,
    operands: Any,
    effort: Effort,
) -> T:
    """The answer of `local`, unless it also reports doubt. Answers have a `status`.

    Neither function may close over a traced value, and the answer has no derivatives. `thorough`
    is None where one local search is known to be enough.
    """
    operands = frozen(operands)
    if thorough is not None and effort == "global":
        return thorough(operands)
    answer: Any
    answer, doubt = local(operands)
    if thorough is None:
        return answer  # type: ignore[no-any-return]
    if effort == "local":
        unsure = jnp.where(doubt, jnp.int32(Status.NOT_CONVERGED), answer.status)
        return answer._replace(status=unsure)  # type: ignore[no-any-return]
    return only_where(doubt, thorough, operands, answer)  # type: ignore[no-any-return]


def only_where(needed: Scalar, function: Callable[[Any], T], operands: Any, otherwise: T) -> T:
    """`function(operands)` if `needed`. Under `vmap` only the members that need it pay for it.

    `lax.cond` would run it for the whole batch, every time.
    """
    function = jax.jit(function)  # so that it is traced once

    @jax.custom_batching.custom_vmap
    def choose(needed: Scalar, operands: Any, otherwise: Any) -> Any:
        return jax.lax.cond(needed, lambda: function(operands), lambda: otherwise)

    @choose.def_vmap
    def one_at_a_time(size: int, batched: Sequence[Any], *inputs: Any) -> Any:
        def full(leaf: Array, varies: bool) -> Array:
            return leaf if varies else jnp.broadcast_to(leaf, (size, *jnp.shape(leaf)))

        def serve_next(state: tuple[jax.Array, Any]) -> tuple[Array, Any]:
            waiting, answers = state
            k = jnp.argmax(waiting)
            own = jax.tree.map(lambda x, varies: x[k] if varies else x, inputs[1], batched[1])
            found = choose(waiting[k], own, jax.tree.map(lambda x: x[k], answers))
            answers = jax.tree.map(lambda stack, x: stack.at[k].set(x), answers, found)
            return waiting.at[k].set(False), answers

        state = jax.tree.map(full, inputs[::2], tuple(batched[::2]))
        answers = jax.lax.while_loop(lambda state: state[0].any(), serve_next, state)[1]
        return answers, jax.tree.map(lambda _: True, answers)

    return choose(needed, operands, otherwise)  # type: ignore[no-any-return]


def searching(
    status_of: Callable[[Any], Array], static_argnames: Sequence[str] = ()
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`compiled`, for a function that searches. Eagerly, the global search is compiled on need.

    The local stage reports doubt as NOT_CONVERGED, and the global one does not depend on it,
    so the answer is the same as under a trace, where both are compiled.
    """

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        def staged(effort: Effort) -> Callable[..., T]:
            @functools.wraps(function)
            def run(*args: Any, **kwargs: Any) -> T:
                args, kwargs = _with_effort((args, kwargs), effort)
                return _with_effort(function(*args, **kwargs), "as needed")

            return compiled(run, static_argnames)

        both, local, thorough = staged("as needed"), staged("local"), staged("global")

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> T:
            if not is_eager():
                return both(*args, **kwargs)
            answer = local(*args, **kwargs)
            unsure = np.asarray(status_of(answer)) == Status.NOT_CONVERGED
            return thorough(*args, **kwargs) if unsure else answer

        return call

    return decorate


def _with_effort(tree: T, effort: Effort) -> T:
    def is_settings(node: Any) -> bool:
        return isinstance(node, Settings)

    return jax.tree.map(  # type: ignore[no-any-return]
        lambda x: replace(x, effort=effort) if is_settings(x) else x, tree, is_leaf=is_settings
    )
