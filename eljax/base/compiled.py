"""`jax.jit` with the compiler options that suit small reductions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.extend.core

from eljax.base.pytree import namespace, to_host

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

# That pass splits every sum over more than 32 rows into kernels that cannot be fused with what
# they add up. Without it the solvers compile, and run, in about half the time on a CPU.
COMPILER_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_prefer_vector_width": 512,
}
if jax.__version_info__ < (0, 10):
    # The older code generator, which later versions lack, takes half as long for the same speed.
    COMPILER_OPTIONS["xla_cpu_use_fusion_emitters"] = False
elif jax.__version_info__ < (0, 13):
    # Handing small sums to a library makes a simulation up to 2.5 times slower. The option is
    # experimental and an unknown one is an error, so later versions go without it.
    COMPILER_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = ""


def current_trace() -> Any:
    """The innermost JAX transformation that is running."""
    with jax.extend.core.take_current_trace() as trace:
        return trace


with jax.core.eval_context():
    _EAGER = current_trace()


def is_eager() -> bool:
    """Whether no JAX transformation is running."""
    return current_trace() is _EAGER


def compiled(function: F, static_argnames: Sequence[str] = ()) -> F:
    """`jax.jit`, with `COMPILER_OPTIONS` when it is the outermost one: JAX allows them no other."""
    outer = jax.jit(function, static_argnames=static_argnames, compiler_options=COMPILER_OPTIONS)
    inner = jax.jit(function, static_argnames=static_argnames)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (outer if is_eager() else inner)(*args, **kwargs)

    return cast(F, call)


def map_items(function: Callable[[Any], T], items: Sequence[Any]) -> T:
    """`function` of each item, stacked. However many items there are, it compiles once.

    Eagerly that is a Python loop over one compiled function. Under a trace such a loop would
    be compiled once for each item, so items of one structure share a `lax.map`.
    """
    if len(items) > 1 and not is_eager() and len({signature(item) for item in items}) == 1:
        return jax.lax.map(function, stack(items))
    return stack([function(item) for item in items])


def stack(trees: Sequence[T]) -> T:
    """Trees of one structure, stacked along a new first axis."""
    xp = namespace(trees)
    return jax.tree.map(lambda *leaves: xp.stack(leaves), *to_host(trees))


def signature(tree: Any) -> Any:
    """What trees must share to be stacked."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(jax.numpy.shape(leaf) for leaf in leaves)
