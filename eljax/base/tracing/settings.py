"""Running eljax's code under the JAX settings that it was written for, whatever the caller's."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.extend import linear_util
from jax.extend.core import Jaxpr

from eljax.base.tracing.jaxprs import Tracer, equations, is_eager

F = TypeVar("F", bound=Callable[..., Any])

_config: Any = jax.config
_NO_MESH = jax.sharding.Mesh(np.empty((), object), ())

# Whether the call came in under strict rank or dtype promotion.
caller_is_strict = contextvars.ContextVar("the caller is strict", default=False)
# JAX keeps a trace for each value of this, so `with second_trace(True)` looks past a user's `jit`.
second_trace = jax.make_user_context(False)


def with_standard_settings(function: F) -> F:
    """`function` with NumPy's promotion of ranks and dtypes and, if called eagerly, no mesh."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        strict = (
            _config.jax_numpy_rank_promotion != "allow"
            or _config.jax_numpy_dtype_promotion != "standard"
        )
        if not strict and jax.sharding.get_abstract_mesh().empty:
            return function(*args, **kwargs)
        with _standard_promotion() if strict else contextlib.nullcontext():
            if is_eager():
                with jax.set_mesh(_NO_MESH):
                    return function(*args, **kwargs)
            # Under a trace the mesh belongs to the caller's program, and eljax makes none.
            bound = functools.partial(function, *args, **kwargs)
            return _run_with_standard_rules(bound) if strict else bound()

    return cast(F, call)


@contextlib.contextmanager
def _standard_promotion() -> Iterator[None]:
    token = caller_is_strict.set(True)
    try:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            yield
    finally:
        caller_is_strict.reset(token)


def _run_with_standard_rules(function: Callable[[], Any]) -> Any:
    """`function()`, by way of its jaxpr, whose custom rules get the standard settings too.

    JAX traces a rule when it is needed. Under the caller's `grad(jit(...))`, that is after
    eljax's function has returned.
    """
    result = None

    def tracers() -> list[Any]:
        nonlocal result
        result = function()
        return [leaf for leaf in jax.tree.leaves(result) if isinstance(leaf, Tracer)]

    closed = jax.make_jaxpr(tracers)()
    _standardise_rules(closed.jaxpr)
    values = iter(jax.core.eval_jaxpr(closed.jaxpr, closed.consts))
    return jax.tree.map(lambda leaf: next(values) if isinstance(leaf, Tracer) else leaf, result)


def _standardise_rules(jaxpr: Jaxpr) -> None:
    """In place, and once: JAX shares a `jit`'s jaxpr among its calls."""
    for eqn in equations(jaxpr):
        name, params = eqn.primitive.name, eqn.params
        if name == "custom_vmap_call" and not isinstance(params["rule"], _Standard):
            params["rule"] = _Standard(_standard_batch, params["rule"])
        elif name == "custom_jvp_call" and not isinstance(params["jvp_jaxpr_fun"].f, _Standard):
            rule = params["jvp_jaxpr_fun"]
            standard = _Standard(_standard_derivative, rule)
            params["jvp_jaxpr_fun"] = linear_util.wrap_init(standard, debug_info=rule.debug_info)


@with_standard_settings
def _standard_batch(rule: Any, *args: Any) -> Any:
    return rule(*args)


def _standard_derivative(rule: Any, *zeros: bool) -> Any:
    """The jaxpr of a derivative, whose own rules serve for higher orders."""
    with _standard_promotion():
        jaxpr, *rest = rule.call_wrapped(*zeros)
    _standardise_rules(jaxpr)
    return jaxpr, *rest


class _Standard(functools.partial[Any]):
    """A rule that has been seen to. Its first argument is the original."""

    @property
    def __wrapped__(self) -> Any:
        return self.args[0]
