"""What a traced function does with its arguments, read from its jaxpr."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from jax.extend.core import Literal, Var

from eljax.base.tracing.jaxprs import equations, nested_jaxprs
from eljax.base.tracing.program import Program

_STEPS = frozenset({"lt", "le", "gt", "ge", "sign", "floor", "ceil", "round", "rem"})
_STEPS |= {"argmax", "argmin", "lt_to", "le_to"}
_ELEMENTWISE = frozenset({"add", "sub", "mul", "div", "neg", "log", "exp"})


def elements_read(program: Program, element: int | None = None) -> list[np.ndarray]:
    """For each leaf of the arguments, a mask of the elements that can reach the result.

    It follows indexing by constants. Any other use of an array reads all of it. For one `element`
    of the flattened result, it also follows concatenation and elementwise arithmetic.
    """
    jaxpr = program.form.jaxpr
    read: dict[Var, np.ndarray] = {}

    def mask(variable: Any) -> np.ndarray:
        return read.setdefault(variable, np.zeros(variable.aval.shape, dtype=bool))

    def read_whole(atoms: Iterable[Any]) -> None:
        for atom in atoms:
            if not isinstance(atom, Literal):
                mask(atom)[...] = True

    def read_part(atom: Any, part: np.ndarray) -> None:
        if not isinstance(atom, Literal) and part.any():
            own = mask(atom)
            own |= part.reshape(own.shape) if part.size == own.size else True

    start = 0
    for atom, shape in zip(jaxpr.outvars, program.output_shapes, strict=True):
        places = start + np.arange(math.prod(shape))
        read_part(atom, places >= 0 if element is None else places == element)
        start += len(places)
    for eqn in reversed(jaxpr.eqns):
        if not any(variable in read for variable in eqn.outvars):
            continue
        name, source = eqn.primitive.name, eqn.invars[0] if eqn.invars else None
        if isinstance(source, Literal):
            read_whole(eqn.invars)
        elif name == "slice":
            bounds = eqn.params["start_indices"], eqn.params["limit_indices"]
            strides = eqn.params["strides"] or [1] * len(bounds[0])
            window: Any = (*map(slice, *bounds, strides), ...)
            mask(source)[window] |= mask(eqn.outvars[0])
        elif name in ("split", "unstack"):
            combine: Any = np.concatenate if name == "split" else np.stack
            mask(source)[...] |= combine([mask(v) for v in eqn.outvars], axis=eqn.params["axis"])
        elif name == "squeeze" or (element is not None and name in _ELEMENTWISE):
            for atom in eqn.invars:
                read_part(atom, mask(eqn.outvars[0]))
        elif name == "concatenate" and element is not None:
            axis = eqn.params["dimension"]
            stops = np.cumsum([atom.aval.shape[axis] for atom in eqn.invars])  # type: ignore
            parts = np.split(mask(eqn.outvars[0]), stops[:-1], axis)
            for atom, part in zip(eqn.invars, parts, strict=True):
                read_part(atom, part)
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
