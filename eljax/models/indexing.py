"""Refusing an index that is out of range, which JAX would silently move to the nearest end."""

import re
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import checkify

from eljax.base import program
from eljax.base.compiled import compiled
from eljax.base.pytree import Array, is_traced
from eljax.base.status import Status, first_status
from eljax.models.user_equations import UserEquations


def check_indices(equations: UserEquations, theta: Array, rows: Any) -> Array:
    """Evaluate the equations on each row. A bad index raises, or under a trace gives a status."""
    steps = program.equations(equations.program.form.jaxpr)
    if not any(re.match("dynamic_|gather|scatter", step.primitive.name) for step in steps):
        return Status.CONVERGED
    invalid, error = _first_error(equations, theta, rows)
    if not is_traced(invalid) and invalid:
        index, length = re.findall(r"(?:index|size) (-?\d+)", error.get())[-2:]
        raise ValueError(
            f"`g` uses the index {index} on an axis of length {length}. Positions, and codes in "
            "the data, count from 0. If the nearest end is meant, clip the index with `jnp.clip`."
        )
    return first_status((invalid, Status.INVALID_INPUT))


@compiled
def _first_error(equations: UserEquations, theta: Array, rows: Any) -> tuple[Array, Any]:
    equations, theta, rows = jax.lax.stop_gradient((equations, theta, rows))
    checked = checkify.checkify(lambda row: equations(theta, row), checkify.index_checks)
    errors = jax.vmap(checked)(rows)[0]
    failed = sum(leaf for leaf in jax.tree.leaves(errors) if leaf.dtype == bool)
    return jnp.any(failed), jax.tree.map(lambda leaf: leaf[jnp.argmax(failed)], errors)
