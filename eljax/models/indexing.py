"""Refusing an index that is out of range, which JAX would silently move to the nearest end."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jax.extend.core import Literal

from eljax.base.program import Program

# What lies between an index as it is written and the slice that takes it.
_INDEX_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "lt": np.less,
    "select_n": lambda which, *cases: np.choose(which, cases),
    "convert_element_type": lambda value: value,
}


def refuse_bad_indices(program: Program, columns: Mapping[Any, np.ndarray]) -> None:
    """Check the indices that are constants, or come from `columns`, the values of some inputs."""
    known = dict(columns)

    def value(atom: Any) -> Any:
        return np.asarray(atom.val) if isinstance(atom, Literal) else known.get(atom)

    for eqn in program.form.jaxpr.eqns:
        name = eqn.primitive.name
        if name == "dynamic_slice":
            shape = eqn.invars[0].aval.shape  # type: ignore[attr-defined]
            for length, size, start in zip(
                shape, eqn.params["slice_sizes"], map(value, eqn.invars[1:]), strict=True
            ):
                if start is not None and np.any(outside := (start < 0) | (start + size > length)):
                    index = np.ravel(start)[np.argmax(outside)]
                    raise ValueError(
                        f"`g` uses the index {index if index > 0 else index - length} on an axis "
                        f"of length {length}. Positions, and codes in the data, count from 0."
                    )
        elif name in _INDEX_ARITHMETIC and _is_whole_scalar(eqn.outvars[0].aval):
            operands = [value(atom) for atom in eqn.invars]
            if all(operand is not None for operand in operands):
                result = _INDEX_ARITHMETIC[name](*operands)
                known[eqn.outvars[0]] = np.asarray(result).astype(eqn.outvars[0].aval.dtype)  # type: ignore[attr-defined]


def _is_whole_scalar(aval: Any) -> bool:
    return aval.shape == () and aval.dtype.kind in "biu"
