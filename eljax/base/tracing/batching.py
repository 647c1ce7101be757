"""One replicate's program, and `vmap` over it in a way that keeps each replicate's draws."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from eljax.base.pytree import Array
from eljax.base.tracing.footprint import Footprint, footprint
from eljax.base.tracing.jaxprs import equations, read, run_equations, shapes_of, variables, within
from eljax.base.tracing.passes.narrowing import WIDE, narrowing
from eljax.base.tracing.passes.questions import Exchange, Site, cells_asked, run_asking, sites_in


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """A traced `function(own, operands)`. `results` is the tree of one replicate's shapes.

    The program takes the replicate's `own` leaves, and those leaves of the shared operands that are
    `used`. `sites` are the deferred calls that a batch can leave out.
    """

    program: ClosedJaxpr
    own: list[Any]
    used: Sequence[bool]
    results: Any
    needs: Footprint
    sites: list[Site]

    @classmethod
    def trace(cls, function: Callable[[Any, Any], Any], own: Any, operands: Any) -> "Job":
        """Trace `function`, whose arguments may be shapes."""
        closed, results = jax.make_jaxpr(function, return_shape=True)(own, operands)
        # What the results don't use, such as a fit's covariance, would shrink the batch.
        count = len(jax.tree.leaves(own))
        is_own = [position < count for position in range(len(closed.jaxpr.invars))]
        jaxpr, used = dce_jaxpr(closed.jaxpr, [True] * len(closed.jaxpr.outvars), is_own)
        needs, sites = footprint(jaxpr, is_own[: len(jaxpr.invars)]), sites_in(jaxpr)
        needs = needs._replace(peak=needs.peak + cells_asked(sites))
        program, shapes = ClosedJaxpr(jaxpr, closed.consts), shapes_of(jaxpr.invars[:count])
        return cls(program, shapes, used[count:], results, needs, sites)

    def batch(
        self, size: int, own: Sequence[Array], shared: Sequence[Array], replies: Any = None
    ) -> tuple[list[Array], list[Exchange]]:
        """The leaves of `size` replicates' results, stacked, and their questions.

        `replies` has one for each site, or None for it. Without them, nothing is left out.
        """
        jaxpr = self.program.jaxpr
        in_turn = any(map(_is_rbg_key, jaxpr.invars)) or any(map(_draws, equations(jaxpr)))
        program = narrowing(self.program) if size >= WIDE and not in_turn else self.program

        def one(member: Any) -> tuple[list[Array], list[Exchange]]:
            inputs = [*member[0], *shared]
            if member[1] is None:
                return jaxpr_as_fun(program)(*inputs), []
            return run_asking(program, inputs, iter(member[1]))

        members = own, replies
        if size == 1:  # `vmap` would run both sides of every branch.
            return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], one(_first(members)))  # type: ignore[no-any-return]
        mapped = _drawing_in_turn(one, _first(members)) if in_turn else one
        return jax.vmap(mapped, axis_size=size)(members)

    def in_batches(self, size: int, most: int, own: Any, shared: Sequence[Array]) -> list[Array]:
        """The results in equal batches, in turn. A shorter last one would compile separately."""
        steps = -(-size // most)
        if steps == 1:
            return self.batch(size, own, shared)[0]
        each = -(-size // steps)
        rows = jnp.minimum(jnp.arange(steps * each), size - 1).reshape(steps, each)
        leaves = jax.lax.map(lambda some: self.batch(each, [x[some] for x in own], shared)[0], rows)
        return [leaf.reshape(steps * each, *leaf.shape[2:])[:size] for leaf in leaves]

    @functools.cached_property
    def size(self) -> int:
        """The number of its equations."""
        return sum(1 for _ in equations(self.program.jaxpr))

    def assemble(self, leaves: Sequence[Array]) -> Any:
        """Stacked leaves, in the structure of the result."""
        return jax.tree.unflatten(jax.tree.structure(self.results), leaves)


def _first(members: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[0], members)


def _drawing_in_turn(function: Callable[[Any], Any], example: Any) -> Callable[[Any], Any]:
    """`function`, of which under `vmap` only the steps that draw go through the batch in turn.

    JAX draws a whole batch from its first `rbg` key, so a replicate would depend on its neighbours.
    """
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(example)
    jaxpr = closed.jaxpr

    def one(member: Any) -> Any:
        given = *closed.consts, *jax.tree.leaves(member)
        values = dict(zip((*jaxpr.constvars, *jaxpr.invars), given, strict=True))
        varying = set(jaxpr.invars)
        for eqn in jaxpr.eqns:
            inputs = variables(eqn.invars)
            step: Any = functools.partial(_run, jaxpr, eqn, inputs)
            if varying.intersection(inputs):
                varying.update(eqn.outvars)
                if any(map(_draws, within(eqn))):
                    step = jax.custom_batching.sequential_vmap(step)
            values.update(zip(eqn.outvars, step(read(values, inputs)), strict=True))
        return jax.tree.unflatten(jax.tree.structure(shapes), read(values, jaxpr.outvars))

    return one


def _run(jaxpr: Jaxpr, eqn: Any, inputs: list[Any], values: list[Array]) -> list[Array]:
    return read(run_equations(jaxpr, [eqn], dict(zip(inputs, values, strict=True))), eqn.outvars)


def _draws(eqn: Any) -> bool:
    name = eqn.primitive.name
    return name == "rng_bit_generator" or (
        name.startswith("random_") and any(map(_is_rbg_key, eqn.invars))
    )


def _is_rbg_key(atom: Any) -> bool:
    return str(getattr(atom.aval, "dtype", "")) in ("key<rbg>", "key<urbg>")
