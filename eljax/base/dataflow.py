"""What a traced function does with its arguments, read from its jaxpr."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from jax.extend.core import Literal, Var

from eljax.base.program import Program, equations, nested_jaxprs

_STEPS = frozenset({"lt", "le", "gt", "ge", "sign", "floor", "ceil", "round", "rem"})
_STEPS |= {"argmax", "argmin", "lt_to", "le_to"}


def elements_read(program: Program) -> list[np.ndarray]:
    """For each leaf of the arguments, a mask of the elements that can reach the result.

    It follows indexing by constants. Any other use of an array reads all of it.
    """
    jaxpr = program.form.jaxpr
    read: dict[Var, np.ndarray] = {}

    def mask(variable: Any) -> np.ndarray:
        return read.setdefault(variable, np.zeros(variable.aval.shape, dtype=bool))

    def read_whole(atoms: Iterable[Any]) -> None:
        for atom in atoms:
            if not isinstance(atom, Literal):
                mask(atom)[...] = True

    read_whole(jaxpr.outvars)
    for eqn in reversed(jaxpr.eqns):
        if not any(variable in read for variable in eqn.outvars):
            continue
        name, source = eqn.primitive.name, eqn.invars[0] if eqn.invars else None
        if isinstance(source, Literal):
            read_whole(eqn.invars)
        elif name == "slice":
            bounds = eqn.params["start_indices"], eqn.params["limit_indices"]
            strides = eqn.params["strides"] or [1] * len(bounds[0])
            mask(source)[(*map(slice, *bounds, strides), ...)] |= mask(eqn.outvars[0])
        elif name in ("split", "unstack"):
            combine: Any = np.concatenate if name == "split" else np.stack
            mask(source)[...] |= combine([mask(v) for v in eqn.outvars], axis=eqn.params["axis"])
        else:
            read_whole(eqn.invars)
    return [mask(variable) for variable in program.inputs]


def may_jump(program: Program, inputs: Iterable[Var]) -> bool:
    """Whether anything that depends on `inputs` is compared or rounded.

    Without that, the function is continuous in them. With it, it may have only a kink.
    """
    tainted = set(inputs)
    for eqn in program.form.jaxpr.eqns:
        if not any(not isinstance(atom, Literal) and atom in tainted for atom in eqn.invars):
            continue
        tainted.update(eqn.outvars)
        # Functions with their own derivative rule, like softplus, branch only for accuracy.
        skip = ("custom_jvp_call",)
        nested = () if eqn.primitive.name in skip else nested_jaxprs(eqn)
        if _is_step(eqn) or any(_is_step(e) for inner in nested for e in equations(inner, skip)):
            return True
    return False


def _is_step(eqn: Any) -> bool:
    name = eqn.primitive.name
    if name not in _STEPS and name != "convert_element_type":
        return False
    on_floats = eqn.invars[0].aval.dtype.kind == "f"
    return on_floats and (name in _STEPS or eqn.params["new_dtype"].kind != "f")
