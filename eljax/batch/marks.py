"""Running a jaxpr so that it also gives the gravest status that an eager call would raise on.

`raise_on_failure` marks those statuses. They may lie within the user's own `jit`, loops and
branches, which return only what the user asked for, so those are run again with one more output.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal

from eljax.base.errors import STATUS_MARK
from eljax.base.program import equations, nested_jaxprs
from eljax.base.pytree import Array
from eljax.base.status import worst

Watched = tuple[list[Array], Array]

_NONE = np.int32(0)


def run_watched(jaxpr: Jaxpr, constants: Sequence[Array], *inputs: Array) -> Watched:
    """The outputs of `jaxpr`, and the gravest of its marked statuses. The marks are used up."""
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *inputs), strict=True))
    status: Array = _NONE

    def read(atoms: Sequence[Any]) -> list[Array]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    info = jaxpr.debug_info._replace(arg_names=None, result_paths=None)
    for marked, group in itertools.groupby(jaxpr.eqns, _holds_mark):
        eqns = list(group)
        if marked:
            for eqn in eqns:
                outputs, found = _RULES[eqn.primitive.name](read(eqn.invars), eqn)
                values.update(zip(eqn.outvars, outputs, strict=True))
                status = worst(status, found)
        else:
            made = [variable for eqn in eqns for variable in eqn.outvars]
            stretch = Jaxpr((), list(values), made, eqns, debug_info=info)
            values.update(
                zip(made, jax.core.eval_jaxpr(stretch, (), *values.values()), strict=True)
            )
    return read(jaxpr.outvars), status


def _is_mark(eqn: Any) -> bool:
    return eqn.primitive.name == "name" and eqn.params["name"] == STATUS_MARK


def _holds_mark(eqn: Any) -> bool:
    nested = nested_jaxprs(eqn) if eqn.primitive.name in _RULES else ()
    return _is_mark(eqn) or any(_is_mark(e) for inner in nested for e in equations(inner))


def _run(inner: Any, *inputs: Array) -> Watched:
    return run_watched(getattr(inner, "jaxpr", inner), getattr(inner, "consts", ()), *inputs)


def _mark(inputs: list[Array], eqn: Any) -> Watched:
    return inputs, jnp.max(inputs[0], initial=0)


def _call(inputs: list[Array], eqn: Any) -> Watched:
    return _run(eqn.params["jaxpr"], *inputs)


def _cond(inputs: list[Array], eqn: Any) -> Watched:
    branches = [functools.partial(_run, branch) for branch in eqn.params["branches"]]
    return jax.lax.switch(inputs[0], branches, *inputs[1:])


def _scan(inputs: list[Array], eqn: Any) -> Watched:
    body = eqn.params["jaxpr"]

    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(atom.aval.ndim == aval.ndim for atom, aval in zip(outer, inner, strict=True))

    n_carried, first_row = (
        unstacked(eqn.outvars, body.out_avals),
        unstacked(eqn.invars, body.in_avals),
    )
    n_constants = first_row - n_carried

    def step(carried: list[Array], rows: list[Array]) -> tuple[Any, Any]:
        outputs, status = _run(body, *inputs[:n_constants], *carried, *rows)
        return outputs[:n_carried], (outputs[n_carried:], status)

    options = {name: eqn.params[name] for name in ("length", "reverse")}
    carried, rows = jax.lax.scan(step, inputs[n_constants:first_row], inputs[first_row:], **options)
    stacked, statuses = rows
    return [*carried, *stacked], jnp.max(statuses, initial=0)


def _while(inputs: list[Array], eqn: Any) -> Watched:
    body_start = eqn.params["cond_nconsts"]
    state_start = body_start + eqn.params["body_nconsts"]

    def goes_on(state: Watched) -> Array:
        return _run(eqn.params["cond_jaxpr"], *inputs[:body_start], *state[0])[0][0]

    def step(state: Watched) -> Watched:
        outputs, status = _run(eqn.params["body_jaxpr"], *inputs[body_start:state_start], *state[0])
        return outputs, worst(state[1], status)

    return jax.lax.while_loop(goes_on, step, (inputs[state_start:], _NONE))


_RULES = {
    "name": _mark,
    "jit": _call,
    "remat2": _call,
    "cond": _cond,
    "scan": _scan,
    "while": _while,
}
