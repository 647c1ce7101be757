"""One replicate's program, and `vmap` over it in a way that keeps each replicate's draws."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr
from jax.interpreters.partial_eval import dce_jaxpr

from eljax.base.pytree import Array
from eljax.base.tracing.digest import fingerprint
from eljax.base.tracing.footprint import Footprint, footprint
from eljax.base.tracing.jaxprs import equations, read, run_equations, variables, within


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """A traced `function(key, operands)`. `results` is the tree of one replicate's shapes.

    The jaxpr takes the key, and those leaves of the operands that are `used`.
    """

    jaxpr: Jaxpr
    constants: Sequence[Array]
    results: Any
    needs: Footprint
    used: Sequence[bool]

    @classmethod
    def trace(cls, function: Callable[[Array, Any], Any], key: Any, operands: Any) -> "Job":
        """Trace `function`, whose arguments may be shapes."""
        closed, results = jax.make_jaxpr(function, return_shape=True)(key, operands)
        # What the results don't use, such as a fit's covariance, would shrink the batch.
        is_key = [position == 0 for position in range(len(closed.jaxpr.invars))]
        jaxpr, used = dce_jaxpr(closed.jaxpr, [True] * len(closed.jaxpr.outvars), is_key)
        needs = footprint(jaxpr, is_key[: len(jaxpr.invars)])
        return cls(jaxpr, closed.consts, results, needs, used[1:])

    def batch(self, root: Array, indices: Array, leaves: Sequence[Array]) -> list[Array]:
        """The leaves of the results of the replicates at `indices`, stacked."""

        def one(index: Array) -> list[Array]:
            key = jax.random.fold_in(root, index)
            return jax.core.eval_jaxpr(self.jaxpr, self.constants, key, *leaves)

        if len(indices) == 1:  # `vmap` would run both sides of every branch.
            return [jnp.asarray(leaf)[None] for leaf in one(indices[0])]
        if any(map(_is_rbg_key, self.jaxpr.invars)) or any(map(_draws, equations(self.jaxpr))):
            return _vmap_drawing_in_turn(one, indices)
        return jax.vmap(one)(indices)

    @property
    def size(self) -> int:
        """The number of its equations."""
        return sum(1 for _ in equations(self.jaxpr))

    def fingerprint(self) -> str:
        """A hash of its form and its constants."""
        return fingerprint((self.jaxpr, self.constants))

    def assemble(self, leaves: Sequence[Array]) -> Any:
        """Stacked leaves, in the structure of the result."""
        return jax.tree.unflatten(jax.tree.structure(self.results), leaves)


def _vmap_drawing_in_turn(function: Callable[[Array], list[Array]], indices: Array) -> list[Array]:
    """`vmap(function)(indices)`, where only the steps that draw go through the batch in turn.

    JAX draws a whole batch from its first `rbg` key, so a replicate would depend on its neighbours.
    """
    closed = jax.make_jaxpr(function)(indices[0])
    jaxpr = closed.jaxpr

    def one(index: Array) -> list[Array]:
        values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*closed.consts, index), strict=True))
        varying = set(jaxpr.invars)
        for eqn in jaxpr.eqns:
            inputs = variables(eqn.invars)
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
