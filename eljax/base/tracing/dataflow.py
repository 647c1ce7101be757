"""What a traced function does with its arguments, read from its jaxpr."""

from typing import Any

import numpy as np
from jax.extend.core import Literal, Var

from eljax.base.pytree import is_traced
from eljax.base.tracing.jaxprs import variables, within
from eljax.base.tracing.program import Program

_STEPS = frozenset({"lt", "le", "gt", "ge", "sign", "floor", "ceil", "round", "rem"})
_STEPS |= {"argmax", "argmin", "lt_to", "le_to"}
_KINKS = {"abs", "max", "min", "clamp", "sort", "reduce_max", "reduce_min", "cummax", "cummin"}
_ELEMENTWISE = frozenset({"add", "sub", "mul", "div", "neg", "log", "exp"})
# What these make of positive operands is positive.
_POSITIVE = {"add", "mul", "div", "sqrt", "integer_pow", "pow", "slice", "squeeze", "reshape"}
_POSITIVE |= {"broadcast_in_dim", "concatenate", "stack"}
_ALL = np.ones((), bool)


def elements_read(program: Program, element: int | None = None) -> list[np.ndarray]:
    """For each leaf of the arguments, a mask of the elements that can reach the result.

    It follows indexing by constants. Any other use of an array reads all of it. For one `element`
    of the flattened result, it also follows concatenation and elementwise arithmetic.
    """
    jaxpr = program.form.jaxpr
    read: dict[Var, np.ndarray] = {}

    def mask(variable: Any) -> np.ndarray:
        return read.setdefault(variable, np.zeros(variable.aval.shape, dtype=bool))

    def read_part(atom: Any, part: np.ndarray = _ALL) -> None:
        if not isinstance(atom, Literal) and part.any():
            own = mask(atom)
            own |= part.reshape(own.shape) if part.size == own.size else True

    start = 0
    for atom, output in zip(jaxpr.outvars, program.outputs, strict=True):
        places = start + np.arange(output.size)
        read_part(atom, places >= 0 if element is None else places == element)
        start += len(places)
    for eqn in reversed(jaxpr.eqns):
        if not any(variable in read for variable in eqn.outvars):
            continue
        name, source = eqn.primitive.name, eqn.invars[0] if eqn.invars else None
        name = "" if isinstance(source, Literal) else name  # A constant has no mask.
        if name == "slice":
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
            for atom in eqn.invars:
                read_part(atom)
    return [mask(variable) for variable in program.inputs]


def is_positive(program: Program) -> bool:
    """Whether its form shows that every result is above zero, as that of `1 / (1 + exp(x))` is."""
    jaxpr, numbers = program.form.jaxpr, [*program.constants, *program.literals]
    known = zip(jaxpr.invars, numbers, strict=False)
    floats = ((variable, x) for variable, x in known if variable.aval.dtype == float)  # type: ignore
    positive = {
        variable for variable, x in floats if not is_traced(x) and np.all(np.asarray(x) > 0)
    }

    def holds(atom: Any) -> bool:
        return bool(np.all(atom.val > 0)) if isinstance(atom, Literal) else atom in positive

    for eqn in jaxpr.eqns:
        name = eqn.primitive.name
        operands = eqn.invars[:1] if name == "pow" else eqn.invars
        if name in ("exp", "logistic") or (name in _POSITIVE and all(map(holds, operands))):
            positive.update(v for v in eqn.outvars if v.aval.dtype.kind == "f")  # type: ignore
    return all(map(holds, jaxpr.outvars))


def may_jump(program: Program, or_kink: bool = False) -> bool:
    """Whether anything that depends on the first argument is compared or rounded.

    Without that, the function is continuous in that argument. With it, it may have only a kink.
    With `or_kink`, a maximum or an absolute value counts too, and without any it is smooth.
    """
    tainted = set(program.inputs[:1])
    for eqn in program.form.jaxpr.eqns:
        if tainted.intersection(variables(eqn.invars)):
            tainted.update(eqn.outvars)
            # Functions with their own derivative rule, like softplus, branch only for accuracy.
            if any(map(_is_step, within(eqn, skip=("custom_jvp_call",)))):
                return True
            if or_kink and any(inner.primitive.name in _KINKS for inner in within(eqn)):
                return True
    return False


def _is_step(eqn: Any) -> bool:
    name = eqn.primitive.name
    if name not in _STEPS and name != "convert_element_type":
        return False
    on_floats = eqn.invars[0].aval.dtype.kind == "f"
    return on_floats and (name in _STEPS or eqn.params["new_dtype"].kind != "f")
