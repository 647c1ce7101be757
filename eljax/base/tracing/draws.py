"""`vmap` for functions that draw with `rbg` keys.

JAX draws a whole batch from its first `rbg` key, so a replicate would depend on its neighbours.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr, Literal

from eljax.base.pytree import Array
from eljax.base.tracing.jaxprs import equations, read, run_equations, within


def draws_with_rbg(jaxpr: Jaxpr) -> bool:
    """Whether plain `vmap` might change what `jaxpr` draws, or the keys that it is given."""
    return any(map(_is_rbg_key, jaxpr.invars)) or any(map(_draws, equations(jaxpr)))


def vmap_drawing_in_turn(function: Callable[[Array], list[Array]], indices: Array) -> list[Array]:
    """`vmap(function)(indices)`, where only the steps that draw go through the batch in turn."""
    closed = jax.make_jaxpr(function)(indices[0])
    jaxpr = closed.jaxpr

    def one(index: Array) -> list[Array]:
        values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*closed.consts, index), strict=True))
        varying = set(jaxpr.invars)
        for eqn in jaxpr.eqns:
            inputs = list(dict.fromkeys(v for v in eqn.invars if not isinstance(v, Literal)))
            step: Any = functools.partial(_run, jaxpr, eqn, inputs)
            if varying.intersection(inputs):
                varying.update(eqn.outvars)
                if any(map(_draws, within(eqn))):
                    step = jax.custom_batching.sequential_vmap(step)
            values.update(zip(eqn.outvars, step(read(values, inputs)), strict=True))
        return read(values, jaxpr.outvars)

    return jax.vmap(one)(indices)


def _run(jaxpr: Jaxpr, eqn: Any, inputs: list[Any], values: list[Array]) -> list[Array]:
    return read(run_equations(jaxpr, [eqn], dict(zip(inputs, values, strict=True))), eqn.outvars)


def _draws(eqn: Any) -> bool:
    name = eqn.primitive.name
    return name == "rng_bit_generator" or (
        name.startswith("random_") and any(map(_is_rbg_key, eqn.invars))
    )


def _is_rbg_key(atom: Any) -> bool:
    return str(getattr(atom.aval, "dtype", "")) in ("key<rbg>", "key<urbg>")
