"""Derivatives of a solver's answer by the implicit function theorem: the one rule."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from eljax.base.pytree import Array

T = TypeVar("T")
LinearSolver = Callable[[Any, Any, Any], Any]


def frozen(tree: T) -> T:
    """The tree without derivatives. A solver runs on this, and `implicit` puts them back."""
    return jax.lax.stop_gradient(tree)


def zeros_batched_like(array: Array) -> Array:
    """Zeros to serve as a root. Plain ones stay unbatched under `vmap`, unlike their derivative."""
    return jnp.where(array > 0, 0.0, 0.0)


def implicit(
    residual: Callable[[T, Any], T],
    root: T,
    inputs: Any,
    valid: Array | bool = True,
    solve: LinearSolver | None = None,
) -> T:
    """`root`, with the derivatives in `inputs` that keep `residual(root, inputs)` at zero.

    It costs nothing until it is differentiated, and then works to any order in both modes.
    `residual` must close over no traced value, and be finite at `root`. Where `valid` is
    false the derivatives are zero. `solve(root, inputs, b)` applies the inverse Jacobian of
    `residual` to `b`; by default the dense Jacobian is inverted.
    """
    # Under `vmap`, every part of the root must be batched if its derivative is.
    root = jax.tree.map(lambda x: jnp.where(valid, x, x), frozen(root))
    return _implicit(residual, solve, root, inputs, jnp.asarray(valid))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _implicit(residual: Any, solve: Any, root: Any, inputs: Any, valid: Array) -> Any:
    return root


@functools.partial(_implicit.defjvp, symbolic_zeros=True)
def _implicit_jvp(residual: Any, solve: Any, primals: Any, tangents: Any) -> Any:
    _, inputs, valid = primals
    root = _implicit(residual, solve, *primals)
    structure: Any
    leaves, structure = jax.tree.flatten(inputs)
    changes = structure.flatten_up_to(tangents[1])
    # A zero tangent times an infinite derivative, as of a root at 0, would be NaN.
    moving = [i for i, change in enumerate(changes) if not isinstance(change, SymbolicZero)]

    def at_root(*moved: Array) -> Any:
        replaced = dict(zip(moving, moved, strict=True))
        return residual(root, structure.unflatten(replaced.get(i, x) for i, x in enumerate(leaves)))

    _, shift = jax.jvp(at_root, [leaves[i] for i in moving], [changes[i] for i in moving])
    if solve is None:
        step = _solve_densely(lambda x: residual(x, inputs), root, shift, valid)
    else:
        step = solve(root, inputs, shift)
    return root, jax.tree.map(lambda x: jnp.where(valid, -x, 0.0), step)


def _solve_densely(residual: Callable[[T], T], root: T, right: T, valid: Array) -> T:
    flat, unravel = ravel_pytree(root)
    jacobian = jax.jacfwd(lambda x: ravel_pytree(residual(unravel(x)))[0])(flat)
    jacobian = jnp.where(valid, jacobian, jnp.eye(len(flat)))
    # An unknown that was dropped as redundant has an empty row: it does not move.
    jacobian += jnp.diag(1.0 * jnp.all(jacobian == 0, axis=1))
    return unravel(jnp.linalg.solve(jacobian, ravel_pytree(right)[0]))


def already_computed(
    function: Callable[[Any], Any], value: T, inputs: Any, valid: Array | bool = True
) -> T:
    """`value`, which a solver left behind, with the derivatives of `function(inputs)`."""

    def difference(value: T, inputs: Any) -> T:
        return jax.tree.map(jnp.subtract, value, function(inputs))

    return implicit(difference, value, inputs, valid, lambda _, __, right: right)
