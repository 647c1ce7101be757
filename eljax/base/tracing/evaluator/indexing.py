"""XLA's reads and writes at computed indices in NumPy, with its rules for those out of bounds."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eljax.base.tracing.evaluator.elementwise import Function

_COMBINING: dict[str, Any] = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_COMBINING |= {"min": np.minimum, "max": np.maximum}


def by_index(eqn: Any) -> Function | None:
    """An equation's function, if it is a known one of these."""
    name, params = eqn.primitive.name, eqn.params
    if name == "dynamic_slice":
        sizes = params["slice_sizes"]
        return lambda x, *starts: x[_window(x.shape, sizes, starts)]
    if name == "dynamic_update_slice":
        return _update_slice
    if name == "gather":
        return _gather(eqn)
    if name == "scatter" and params["update_jaxpr"] is None:
        return _scatter(eqn, np.ndarray.__setitem__)
    if name.startswith("scatter") and name[8:] in _COMBINING:
        return _scatter(eqn, _COMBINING[name[8:]].at)
    return None


def _window(shape: Sequence[int], sizes: Sequence[int], starts: Sequence[Any]) -> tuple[slice, ...]:
    """A window that would reach outside is moved inside."""
    slices = []
    for length, size, start in zip(shape, sizes, starts, strict=True):
        start = max(min(int(start), length - size), 0)
        slices.append(slice(start, start + size))
    return tuple(slices)


def _update_slice(x: Any, update: Any, *starts: Any) -> Any:
    x = np.array(x)
    x[_window(x.shape, update.shape, starts)] = update
    return x


def _gather(eqn: Any) -> Function:
    params, output = eqn.params, eqn.outvars[0].aval
    fills, operand = params["mode"].name == "FILL_OR_DROP", eqn.invars[0].aval.shape
    window_axes, dropped, indexed, batched, _ = params["dimension_numbers"]
    if len(indexed) == 1 and dropped == indexed and not (fills or batched):
        (axis,), sizes = indexed, params["slice_sizes"]
        after = len(operand) - axis - 1
        around = (*range(axis), *range(output.ndim - after, output.ndim))
        if window_axes == around and sizes == (*operand[:axis], 1, *operand[axis + 1 :]):
            # Whole slices are copied, with no index for each cell.
            return lambda x, indices: x.take(indices[..., 0], axis, mode="clip")
    places = _places(eqn, params["slice_sizes"], output.shape)

    def run(x: Any, indices: Any) -> Any:
        where, inside = places(indices)
        found = x.take(where)
        return np.where(inside, found, x.dtype.type(params["fill_value"])) if fills else found

    return run


def _scatter(eqn: Any, write: Function) -> Function:
    operand, _, updates = (atom.aval.shape for atom in eqn.invars)
    window_axes, dropped, _, batched, _ = eqn.params["dimension_numbers"]
    lengths = (updates[k] for k in window_axes)
    sizes = [1 if k in (*dropped, *batched) else next(lengths) for k in range(len(operand))]
    places, clips = _places(eqn, sizes, updates), eqn.params["mode"].name == "CLIP"

    def run(x: Any, indices: Any, values: Any) -> Any:
        where, inside = places(indices)
        # What falls outside goes to a spare cell.
        cells = np.append(x, x.dtype.type(0))
        write(cells, (where if clips else np.where(inside, where, -1)).ravel(), values.ravel())
        return cells[:-1].reshape(operand)

    return run


def _places(eqn: Any, sizes: Sequence[int], shape: Sequence[int]) -> Function:
    """From indices to each moved element's place in the flat operand, and whether it is inside.

    Gathers and scatters name the same five kinds of axis, in the same order. The moved elements
    have `shape`, whose axes run either along a window of `sizes` or over the windows.
    """
    window_axes, dropped, indexed, batched, index_batched = eqn.params["dimension_numbers"]
    operand = eqn.invars[0].aval.shape
    strides = [math.prod(operand[k + 1 :]) for k in range(len(operand))]
    over = [k for k in range(len(shape)) if k not in window_axes]
    kept = [k for k in range(len(operand)) if k not in (*dropped, *batched)]
    grid = np.indices(shape, sparse=True)
    counted = zip((*window_axes, *(over[k] for k in index_batched)), (*kept, *batched), strict=True)
    offsets = functools.reduce(np.add, (grid[own] * strides[k] for own, k in counted), np.int64(0))
    spread = *(1 if k in window_axes else size for k, size in enumerate(shape)), len(indexed)
    last = np.array([operand[k] - sizes[k] for k in indexed], int)
    steps = np.array([strides[k] for k in indexed], int)

    def places(indices: Any) -> tuple[Any, Any]:
        indices = indices.reshape(spread).astype(int, copy=False)
        moved = np.minimum(np.maximum(indices, 0), last)
        return (moved * steps).sum(-1) + offsets, (moved == indices).all(-1)

    return places
