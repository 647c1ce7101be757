"""Running a jaxpr so that it also gives the gravest status that an eager call would raise on.

`raise_on_failure` marks those statuses. They may lie within the user's own `jit`, loops and
branches, which return only what the user asked for, so those are run again with one more output.
A mark inside any other primitive is refused.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.base.status import worst
from eljax.base.tracing.jaxprs import expansion, is_high_level, read, run_equations, within
from eljax.base.tracing.marks import MARK, hidden_failure
from eljax.base.tracing.program import Program

Watched = tuple[list[Array], Array]
Run = Callable[..., Watched]


def run_watched(program: Program, *args: Any, differentiable: bool) -> tuple[Any, Array]:
    """`program(*args)` and its gravest marked status. See `trace` for `differentiable`."""
    inputs = [*program.constants, *program.literals, *jax.tree.leaves(args)]
    outputs, status = _run(program.form.jaxpr, *inputs, differentiable=differentiable)
    return jax.tree.unflatten(program.form.output, outputs), status


def _run(jaxpr: Any, *inputs: Array, differentiable: bool) -> Watched:
    """The same for a jaxpr, open or closed."""
    jaxpr, constants = getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *inputs), strict=True))
    run = functools.partial(_run, differentiable=differentiable)
    status: Array = np.zeros((), np.int32)[()]
    for marked, group in itertools.groupby(jaxpr.eqns, holds_mark):
        if not marked:
            values |= run_equations(jaxpr, list(group), values)
            continue
        for eqn in group:
            rule, operands = _RULES.get(eqn.primitive.name, _call), read(values, eqn.invars)
            if differentiable and rule is _call and eqn.primitive.name != "jit":
                # Its body lacks its custom rules, so that gives only the status.
                _, found = rule(run, jax.lax.stop_gradient(operands), eqn)
                values |= run_equations(jaxpr, [eqn], values)
            else:
                outputs, found = rule(run, operands, eqn)
                values.update(zip(eqn.outvars, outputs, strict=True))
            status = worst(status, found)
    return read(values, jaxpr.outvars), status


def holds_mark(eqn: Any) -> bool:
    """Whether an equation is a mark, or has one inside."""
    return any(inner.primitive is MARK for inner in within(eqn))


def _mark(run: Run, inputs: list[Array], eqn: Any) -> Watched:
    return inputs, jnp.max(inputs[0], initial=0)


def _call(run: Run, inputs: list[Array], eqn: Any) -> Watched:
    """A primitive that runs one function, once, on its inputs. By custom that is `call_jaxpr`."""
    if is_high_level(eqn):
        return run(expansion(eqn), *inputs)
    body = eqn.params.get(_BODIES.get(eqn.primitive.name, "call_jaxpr"))
    if body is None:
        raise hidden_failure(f"the primitive `{eqn.primitive.name}`")
    return run(body, *inputs)


def _cond(run: Run, inputs: list[Array], eqn: Any) -> Watched:
    branches = [functools.partial(run, branch) for branch in eqn.params["branches"]]
    return jax.lax.switch(inputs[0], branches, *inputs[1:])


def _scan(run: Run, inputs: list[Array], eqn: Any) -> Watched:
    body = eqn.params["jaxpr"]

    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(atom.aval.ndim == aval.ndim for atom, aval in zip(outer, inner, strict=True))

    n_carried = unstacked(eqn.outvars, body.out_avals)
    first_row = unstacked(eqn.invars, body.in_avals)
    n_constants = first_row - n_carried

    def step(carried: list[Array], rows: list[Array]) -> tuple[Any, Any]:
        outputs, status = run(body, *inputs[:n_constants], *carried, *rows)
        return outputs[:n_carried], (outputs[n_carried:], status)

    options = {name: eqn.params[name] for name in ("length", "reverse")}
    carried, rows = jax.lax.scan(step, inputs[n_constants:first_row], inputs[first_row:], **options)
    stacked, statuses = rows
    return [*carried, *stacked], jnp.max(statuses, initial=0)


def _while(run: Run, inputs: list[Array], eqn: Any) -> Watched:
    body_start = eqn.params["cond_nconsts"]
    state_start = body_start + eqn.params["body_nconsts"]

    # A loop's condition returns nothing else, so it moves into the body with its status.
    def judged(state: list[Array], *statuses: Array) -> tuple[Array, Watched]:
        (goes_on,), found = run(eqn.params["cond_jaxpr"], *inputs[:body_start], *state)
        return goes_on, (state, worst(found, *statuses))

    def step(carried: tuple[Array, Watched]) -> tuple[Array, Watched]:
        _, (state, status) = carried
        state, found = run(eqn.params["body_jaxpr"], *inputs[body_start:state_start], *state)
        return judged(state, found, status)

    return jax.lax.while_loop(lambda carried: carried[0], step, judged(inputs[state_start:]))[1]


# Each binds its primitive again, with `run` in place of the jaxprs that it holds.
CONTROL_RULES = {"cond": _cond, "scan": _scan, "while": _while}
_RULES = {MARK.name: _mark, **CONTROL_RULES}
_BODIES = {"jit": "jaxpr", "remat2": "jaxpr", "custom_vmap_call": "call"}
