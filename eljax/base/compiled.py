"""`jax.jit` that answers its first eager calls from NumPy, and keeps a bounded cache."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax

from eljax.base.cache import cached
from eljax.base.pytree import namespace, to_host
from eljax.base.tracing.evaluator.tiers import Tiers
from eljax.base.tracing.jaxprs import count_equations, is_eager
from eljax.base.tracing.settings import caller_is_strict, second_trace
from eljax.base.waiting import counting

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def compiled(function: F, static_argnames: Sequence[str] = ()) -> F:
    """`jax.jit`, with a function of its own for each shape: JAX frees only a whole function."""
    names = list(inspect.signature(function).parameters) if static_argnames else []
    # Positions, and then keywords. Either way, the value leaves the arguments and joins the key.
    places = [*(names.index(name) for name in static_argnames), *static_argnames]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = dict(enumerate(args), **kwargs)
        static = tuple([(place, given.pop(place)) for place in places if place in given])
        leaves, structure = jax.tree.flatten(list(given.values()))
        shapes = tuple([getattr(leaf, "shape", ()) for leaf in leaves])
        dynamic, count = tuple(given), len(args)

        def make() -> Any:
            def flat(*leaves: Any) -> Any:
                values: dict[Any, Any] = dict(static)
                values.update(zip(dynamic, jax.tree.unflatten(structure, leaves), strict=True))
                return function(*[values.pop(position) for position in range(count)], **values)

            flat.__name__ = function.__name__
            inner = jax.jit(flat)  # JAX allows compiler options only on the outermost `jit`.
            size = count_equations(inner, *leaves)
            return (Tiers(flat, shapes, size), inner), size

        # What JAX derived from a trace for other callers has rules that a strict one cannot use.
        key = function, static, dynamic, structure, shapes, caller_is_strict.get()
        if is_eager():
            return cached(key, make)[0](*leaves)
        with second_trace(False):  # One trace of eljax's own code is enough.
            return cached(key, make)[1](*leaves)

    return cast(F, call)


def map_items(function: Callable[[Any], T], items: Sequence[Any]) -> T:
    """`function` of each item, stacked. However many items there are, it compiles once.

    Eagerly that is a Python loop over one compiled function. Under a trace such a loop would
    be compiled once for each item, so items of one structure share a `lax.map`.
    """
    if len(items) > 1 and not is_eager() and len({signature(item) for item in items}) == 1:
        return jax.lax.map(function, stack(items))
    answers = []
    with counting(len(items)) as running:
        for item in items:
            answers.append(function(item))
            running.answered += 1
    return stack(answers)


def stack(trees: Sequence[T]) -> T:
    """Trees of one structure, stacked along a new first axis."""
    xp = namespace(trees)
    return jax.tree.map(lambda *leaves: xp.stack(leaves), *to_host(trees))


def signature(tree: Any) -> Any:
    """What trees must share to be stacked."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(jax.numpy.shape(leaf) for leaf in leaves)
