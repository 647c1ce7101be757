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
from eljax.base.tracing.passes.deferred import only_where
from eljax.solvers.implicit import frozen
from eljax.solvers.settings import Effort, Settings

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


def searching(
    status_of: Callable[[Any], Array], static_argnames: Sequence[str] = ()
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`compiled`, for a function that searches. Eagerly, the global search is compiled on need.

    The local stage reports doubt as NOT_CONVERGED, and the global one does not depend on it,
    so the answer is the same as under a trace, where the global one is deferred.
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
