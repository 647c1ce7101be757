"""XLA's operations on whole arrays in NumPy: shapes, reductions and sorting."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from eljax.base.tracing.evaluator.elementwise import Function

_COMBINING: dict[str, Any] = {"sum": np.add, "prod": np.multiply, "max": np.maximum}
_COMBINING |= {"min": np.minimum, "and": np.bitwise_and, "or": np.bitwise_or}
_COMBINING |= {"logsumexp": np.logaddexp}


def on_arrays(eqn: Any) -> Function | None:
    """An equation's function of operands that have their full shapes, if it is known."""
    name, params, output = eqn.primitive.name, eqn.params, eqn.outvars[0].aval
    shapes, shape = [atom.aval.shape for atom in eqn.invars], output.shape
    match name:
        case "reshape" | "squeeze" if shape == ():
            return operator.itemgetter((0,) * len(shapes[0]))
        case "reshape" | "squeeze":
            order = params.get("dimensions") if name == "reshape" else None
            return lambda x: (x if order is None else x.transpose(order)).reshape(shape)
        case "transpose":
            return operator.methodcaller("transpose", params["permutation"])
        case "rev":
            return functools.partial(np.flip, axis=params["dimensions"])
        case "slice":
            strides = params["strides"] or [1] * len(shape)
            window = map(slice, params["start_indices"], params["limit_indices"], strides)
            return operator.itemgetter(tuple(window))
        case "concatenate":
            return lambda *parts: np.concatenate(parts, params["dimension"])
        case "stack":
            return lambda *parts: np.stack(parts, params["axis"])
        case "split":
            return lambda x: np.split(x, np.cumsum(params["sizes"][:-1], dtype=int), params["axis"])
        case "unstack":
            return lambda x: list(np.moveaxis(x, params["axis"], 0))
        case "tile":
            return lambda x: np.tile(x, params["reps"])
        case "pad":
            return functools.partial(_pad, params["padding_config"])
        case "reduce_window_sum" if set(params["window_dilation"]) == {1} and output.size:
            return functools.partial(_window_sums, params)
        case "iota":
            along = [size if k == params["dimension"] else 1 for k, size in enumerate(shape)]
            steps = np.arange(math.prod(along), dtype=output.dtype).reshape(along)
            return lambda: np.broadcast_to(steps, shape)
        case "argmax" | "argmin":
            find = operator.methodcaller(name, params["axes"][0])
            return lambda x: output.dtype.type(find(x))
        case "sort":
            return functools.partial(_sort, params["dimension"], params["num_keys"])
        case "top_k":
            return functools.partial(_top, params["k"], params.get("axis", -1))
        case "platform_index" if None in params["platforms"]:
            # What suits one of XLA's back ends need not suit NumPy.
            return lambda: np.int32(params["platforms"].index(None))
        case "reduce_max" | "reduce_min" if not all(shapes[0]):
            return None  # NumPy has no value for these.
    if name.startswith("reduce_") and name[7:] in _COMBINING:
        reduce, axes, dtype = _COMBINING[name[7:]].reduce, params["axes"], output.dtype
        return lambda x: reduce(x, axes, dtype)
    if name.startswith("cum") and name[3:] in _COMBINING:
        axis, accumulate = params["axis"], _COMBINING[name[3:]].accumulate
        order = (slice(None),) * axis + (slice(None, None, -1 if params["reverse"] else 1),)
        return lambda x: accumulate(x[order], axis, output.dtype)[order]
    return None


def _pad(config: Sequence[tuple[int, int, int]], x: Any, value: Any) -> Any:
    """Padding may go between the elements too, and where it is negative it crops."""
    shape, places, kept = [], [], []
    for size, (low, high, between) in zip(x.shape, config, strict=True):
        start, spread = max(low, 0), max(size + (size - 1) * between, 0)
        shape.append(start + spread + max(high, 0))
        places.append(slice(start, start + spread, between + 1))
        kept.append(slice(start - low, start + spread + high))
    padded = np.full(shape, value, x.dtype)
    padded[tuple(places)] = x
    return padded[tuple(kept)]


def _window_sums(params: Any, x: Any) -> Any:
    spread = zip(params["padding"], params["base_dilation"], strict=True)
    padded = _pad([(*edges, step - 1) for edges, step in spread], x, 0)
    windows = np.lib.stride_tricks.sliding_window_view(padded, params["window_dimensions"])
    taken = tuple(slice(None, None, step) for step in params["window_strides"])
    return windows[taken].sum(tuple(range(x.ndim, 2 * x.ndim)), x.dtype)


def _sort(axis: int, keys: int, *operands: Any) -> list[Any]:
    if len(operands) == 1:
        return [np.sort(operands[0], axis)]
    order = np.lexsort(operands[keys - 1 :: -1], axis)
    return [np.take_along_axis(operand, order, axis) for operand in operands]


def _top(count: int, axis: int, x: Any) -> list[Any]:
    """Of equal values the first comes first."""
    order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)
    order = order.take(np.arange(count), axis)
    return [np.take_along_axis(x, order, axis), order.astype(np.int32)]
