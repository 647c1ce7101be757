"""Lifting the deferred calls out of a jaxpr, so that it compiles without them.

Where it needs one, the program asks: it gives the operands as outputs, and carries on with a
stand-in. Run again with the reply as an input, it carries on with that. Calls are lifted out of
`jit`, `vmap` and `lax.map`. In a branch, or a loop with a state, they are compiled in place.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.base.tracing.jaxprs import read, run_equations, shapes_of
from eljax.base.tracing.passes.deferred import DEFERRED, Axes, Call

# A `lax.map` may be there to save memory, which the stacked operands of its steps would undo.
_MOST_CELLS = 2**22


class Exchange(NamedTuple):
    """A question with the operands, or a reply with the answer, for the members that it `marks`."""

    marks: Any
    leaves: Any


class Site(NamedTuple):
    """A call in a program, and the shapes of its question and of its reply."""

    call: Call
    axes: Axes
    question: Exchange
    reply: Exchange


def sites_in(jaxpr: Any) -> list[Site]:
    """The calls that can be lifted, in order. None depends on the answer of a later one."""
    return [site for eqn in getattr(jaxpr, "jaxpr", jaxpr).eqns for site in _sites(eqn)]


def cells_asked(sites: Sequence[Site]) -> int:
    """The size of their questions."""
    return sum(math.prod(leaf.shape) for site in sites for leaf in site.question.leaves)


def _sites(eqn: Any) -> list[Site]:
    if eqn.primitive is DEFERRED:
        call = eqn.params["call"]
        marks, operands, answer = call.split(shapes_of(eqn.invars))
        return [Site(call, eqn.params["axes"], Exchange(marks, operands), Exchange(marks, answer))]
    if eqn.primitive.name == "jit":
        return sites_in(eqn.params["jaxpr"])
    if eqn.primitive.name != "scan" or _unstacked(eqn.outvars, eqn.params["jaxpr"].out_avals):
        return []

    def stacked(leaf: Any) -> Any:
        return leaf.update(shape=(eqn.params["length"], *leaf.shape))

    sites = [
        Site(
            call, ((True,) * len(question.leaves), *axes), *jax.tree.map(stacked, (question, reply))
        )
        for call, axes, question, reply in sites_in(eqn.params["jaxpr"])
    ]
    return sites if cells_asked(sites) <= _MOST_CELLS else []


def _unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    """How many of a scan's variables have the shape that they have in its body."""
    return sum(atom.aval.ndim == aval.ndim for atom, aval in zip(outer, inner, strict=True))


def run_asking(
    jaxpr: Any, inputs: Sequence[Array], replies: Iterator[Exchange | None]
) -> tuple[list[Array], list[Exchange]]:
    """The outputs, which are right if no question marks anything, and each site's question."""
    jaxpr, constants = getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *inputs), strict=True))
    questions = []
    for asks, group in itertools.groupby(jaxpr.eqns, lambda eqn: bool(_sites(eqn))):
        if not asks:
            values |= run_equations(jaxpr, list(group), values)
            continue
        for eqn in group:
            outputs, asked = _ask(eqn, read(values, eqn.invars), replies)
            values.update(zip(eqn.outvars, outputs, strict=True))
            questions += asked
    return read(values, jaxpr.outvars), questions


def _ask(
    eqn: Any, inputs: list[Array], replies: Iterator[Exchange | None]
) -> tuple[Any, list[Exchange]]:
    if eqn.primitive is DEFERRED:
        needed, operands, otherwise = eqn.params["call"].split(inputs)
        if (reply := next(replies)) is None:
            return otherwise, [Exchange(needed, operands)]
        answer = [
            jnp.where(jnp.expand_dims(reply.marks, range(reply.marks.ndim, own.ndim)), own, other)
            for own, other in zip(reply.leaves, otherwise, strict=True)
        ]
        return answer, [Exchange(needed & ~reply.marks, operands)]
    body = eqn.params["jaxpr"]
    if eqn.primitive.name == "jit":
        return run_asking(body, inputs, replies)
    fixed, own = _unstacked(eqn.invars, body.in_avals), [next(replies) for _ in _sites(eqn)]

    def step(_: None, rows: Any) -> tuple[None, Any]:
        return None, run_asking(body, [*inputs[:fixed], *rows[0]], iter(rows[1]))

    return jax.lax.scan(step, None, (inputs[fixed:], own), length=eqn.params["length"])[1]
