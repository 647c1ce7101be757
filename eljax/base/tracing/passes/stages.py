"""Cutting a traced `analysis(sampler(key))` in two, so that each half compiles by itself."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal, Var

from eljax.base.pytree import Array
from eljax.base.tracing.digest import digest
from eljax.base.tracing.jaxprs import nested_jaxprs, read, run_equations, shapes_of, variables
from eljax.base.tracing.program import Form, Program, trace
from eljax.base.tracing.watch import CONTROL_RULES, holds_mark


def cut(program: Program) -> tuple[Program, Program]:
    """From a program `(key, args) -> (result, data)`, one that draws and one that analyses.

    The first takes `(key, args)`, and gives a list that the second takes in place of the key. It
    has whatever depends on the key, up to the last of the data. So the second has the same form
    for every sampler of one shape, and what does not depend on the key is still shared.
    """
    jaxpr, (result, _) = program.form.jaxpr, program.form.output.children()
    outputs, data = jaxpr.outvars[: result.num_leaves], jaxpr.outvars[result.num_leaves :]
    key, *args = program.inputs
    random, unmade, drawing = {key}, set(variables(data)) - set(jaxpr.invars), set()
    for position, eqn in enumerate(jaxpr.eqns):
        if unmade and random.intersection(variables(eqn.invars)):
            random.update(eqn.outvars)
            drawing.add(position)
        unmade.difference_update(eqn.outvars)

    # What the sampler does without the key goes to the half that reads it, or to both.
    earlier = _with_sources(jaxpr, drawing, [], set())
    acts = {position for position, eqn in enumerate(jaxpr.eqns) if _acts(eqn)} - drawing
    later = _with_sources(jaxpr, acts, outputs, random)
    handed = [variable for variable in _read(later, outputs) if variable in random]
    return (
        _opened(
            _part(program, earlier, [key, *args], handed, jax.tree.structure([0] * len(handed)))
        ),
        _part(program, later, [*handed, *args], outputs, result),
    )


def contents_of(program: Program) -> tuple[Any, ...]:
    """What a fingerprint is taken of. Each literal has a scale of its own."""
    return program.form.jaxpr, program.constants, *program.literals


def _acts(eqn: Any) -> bool:
    """Whether it matters even if nothing reads it."""
    return bool(eqn.effects) or holds_mark(eqn)


def _with_sources(jaxpr: Jaxpr, chosen: set[int], outputs: Any, given: set[Var]) -> list[Any]:
    """The equations at the `chosen` positions, and those that make what is read and not given."""
    wanted, eqns = set(variables(outputs)) - given, []
    for position, eqn in reversed(list(enumerate(jaxpr.eqns))):
        if position in chosen or wanted.intersection(eqn.outvars):
            wanted |= set(variables(eqn.invars)) - given
            eqns.append(eqn)
    return eqns[::-1]


def _read(eqns: Sequence[Any], outputs: Any) -> list[Var]:
    """In the order of their first use, which the other half cannot change."""
    return variables([*(atom for eqn in eqns for atom in eqn.invars), *outputs])


def _part(program: Program, eqns: Any, inputs: Any, outputs: Any, structure: Any) -> Program:
    jaxpr, count = program.form.jaxpr, len(program.constants)
    places = {variable: j for j, variable in enumerate(jaxpr.invars[: -len(program.inputs)])}
    used = [places[variable] for variable in _read(eqns, outputs) if variable in places]
    constants, literals = [j for j in used if j < count], [j for j in used if j >= count]
    invars = [*(jaxpr.invars[j] for j in (*constants, *literals)), *inputs]
    effects = {effect for eqn in eqns for effect in eqn.effects}
    part = Jaxpr((), invars, outputs, eqns, effects, jaxpr.debug_info._replace(result_paths=None))
    return Program(
        tuple(program.constants[j] for j in constants),
        program.literals[[j - count for j in literals]],  # type: ignore[index]
        Form(digest(part), structure, part),
    )


def _opened(program: Program) -> Program:
    """With the floats within its loops among its numbers, as an autoregression's coefficient is."""
    floats = list(_floats_within(program.form.jaxpr))
    if not floats:
        return program

    def outermost(*args: Array) -> list[Array]:
        lifted = {id(atom): jnp.add(atom.val, 0.0) for atom in floats}

        def run(jaxpr: Any, *inputs: Array) -> Any:
            jaxpr, constants = getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())
            given = zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *inputs), strict=True)
            values = dict(given)
            for eqn in jaxpr.eqns:
                pairs = zip(eqn.invars, read(values, eqn.invars), strict=True)
                operands = [lifted.get(id(atom), value) for atom, value in pairs]
                if rule := CONTROL_RULES.get(eqn.primitive.name):
                    values.update(zip(eqn.outvars, rule(run, operands, eqn)[0], strict=True))
                else:
                    own = [Var(atom.aval) for atom in eqn.invars]
                    bound = dict(zip(own, operands, strict=True))
                    values |= run_equations(jaxpr, [eqn.replace(invars=own)], bound)
            return read(values, jaxpr.outvars), np.int32(0)

        return run(program.form.jaxpr, *program.constants, *program.literals, *args)[0]  # type: ignore[no-any-return]

    return trace(outermost, *shapes_of(program.inputs), differentiable=False)


def _floats_within(jaxpr: Jaxpr) -> Iterator[Any]:
    for eqn in jaxpr.eqns:
        for inner in nested_jaxprs(eqn) if eqn.primitive.name in CONTROL_RULES else ():
            atoms: list[Any] = [atom for each in inner.eqns for atom in each.invars]
            yield from (x for x in atoms if isinstance(x, Literal) and x.aval.dtype == float)  # type: ignore[attr-defined]
            yield from _floats_within(inner)
