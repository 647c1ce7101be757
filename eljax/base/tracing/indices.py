"""Finding an index that is out of range, which JAX would move to the nearest end."""

import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import checkify

from eljax.base.pytree import Array
from eljax.base.tracing.jaxprs import variables, within
from eljax.base.tracing.program import Program


def may_index(program: Program) -> bool:
    """Whether `first_bad_index` has anything to check."""
    return any(map(_indexes, program.form.jaxpr.eqns))


def first_bad_index(function: Callable[[Any], Any], rows: Any) -> tuple[Array, Any]:
    """Whether `function` indexes out of range on any of `rows`, and the first such error."""

    def check(row: Any) -> Any:
        whole = jax.make_jaxpr(lambda: function(row))()
        steps = list(filter(_indexes, whole.jaxpr.eqns))
        inputs = variables([atom for step in steps for atom in step.invars])
        values = jax.core.eval_jaxpr(whole.jaxpr.replace(outvars=inputs), whole.consts)
        part = whole.jaxpr.replace(constvars=inputs, eqns=steps, outvars=[])
        return checkify.checkify(lambda: jax.core.eval_jaxpr(part, values), checkify.index_checks)()

    errors = jax.vmap(check)(rows)[0]
    failed = sum(leaf for leaf in jax.tree.leaves(errors) if leaf.dtype == bool)
    return jnp.any(failed), jax.tree.map(lambda leaf: leaf[jnp.argmax(failed)], errors)


def index_and_length(error: Any) -> list[str]:
    """The index at fault and the length of its axis, which checkify gives only as text."""
    return re.findall(r"(?:index|size) (-?\d+)", error.get())[-2:]


def _indexes(step: Any) -> bool:
    """Whether a step indexes an array, outside the constructs that checkify cannot batch."""
    unclipped = (eqn for eqn in within(step) if "CLIP" not in str(eqn.params.get("mode")))
    names = " ".join(eqn.primitive.name for eqn in unclipped)
    return bool(re.search("dynamic_|gather|scatter", names) and not re.search("while|remat", names))
