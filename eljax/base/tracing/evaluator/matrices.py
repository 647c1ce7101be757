"""XLA's products and factorisations of stacks of matrices in NumPy. None of them raises."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eljax.base.tracing.evaluator.elementwise import Function


def on_matrices(eqn: Any) -> Function | None:
    """An equation's function, if it is a known one of these."""
    params = eqn.params
    match eqn.primitive.name:
        case "dot_general":
            left, right = (atom.aval.shape for atom in eqn.invars)
            summed, paired = params["dimension_numbers"]
            return product(left, right, summed, paired, eqn.outvars[0].aval.dtype)
        case "eigh" if params["subset_by_index"] is None:
            return functools.partial(_eigh, "L" if params["lower"] else "U")
        case "lu":
            return _lu
        case "triangular_solve":
            # A solve from the right is the transpose of one from the left.
            turned = params["transpose_a"] == params["left_side"]
            solve = functools.partial(
                _substitute, params["lower"] != turned, params["unit_diagonal"]
            )
            if params["left_side"]:
                return lambda a, b: solve(a.mT if turned else a, b)
            return lambda a, b: solve(a.mT if turned else a, b.mT).mT
    return None


def product(
    left: Sequence[int], right: Sequence[int], summed: Any, paired: Any, dtype: Any
) -> Function:
    """`dot_general` for operands of these shapes, as one stack of matrix products."""
    free = [
        [k for k in range(len(shape)) if k not in (*summed[side], *paired[side])]
        for side, shape in enumerate((left, right))
    ]
    stack, terms = [left[k] for k in paired[0]], math.prod(left[k] for k in summed[0])
    rows, columns = [left[k] for k in free[0]], [right[k] for k in free[1]]
    left_order, left_shape = (*paired[0], *free[0], *summed[0]), (*stack, math.prod(rows), terms)
    right_order = *paired[1], *summed[1], *free[1]
    right_shape, shape = (*stack, terms, math.prod(columns)), (*stack, *rows, *columns)
    multiply: Any = np.multiply if terms == 1 else np.matmul

    def run(a: Any, b: Any) -> Any:
        a = a.transpose(left_order).reshape(left_shape)
        b = b.transpose(right_order).reshape(right_shape)
        return multiply(a, b, dtype=dtype).reshape(shape)[()]

    return run


def _eigh(triangle: Any, matrix: Any) -> list[Any]:
    """NumPy would raise where XLA gives NaN."""
    finite = np.isfinite(matrix).all((-2, -1), keepdims=True)
    values, vectors = np.linalg.eigh(np.where(finite, matrix, 0), triangle)
    return [np.where(finite, vectors, np.nan), np.where(finite[..., 0], values, np.nan)]


def _lu(matrix: Any) -> list[Any]:
    """Elimination with partial pivoting: both factors, the swaps, and the rows' new order."""
    *stack, height, width = matrix.shape
    table = np.array(matrix).reshape(-1, height, width)
    each, swaps = np.arange(len(table)), np.zeros((len(table), min(height, width)), np.int32)
    order = np.tile(np.arange(height, dtype=np.int32), (len(table), 1))
    for k in range(min(height, width)):
        swaps[:, k] = best = k + np.abs(table[:, k:, k]).argmax(1)
        for rows in table, order:
            rows[each, k], rows[each, best] = rows[each, best], rows[each, k]
        pivot = table[:, k, k, None]
        table[:, k + 1 :, k] /= np.where(pivot == 0, 1, pivot)
        table[:, k + 1 :, k + 1 :] -= table[:, k + 1 :, k, None] * table[:, k, None, k + 1 :]
    return [table.reshape(matrix.shape), swaps.reshape(*stack, -1), order.reshape(*stack, -1)]


def _substitute(lower: bool, unit_diagonal: bool, a: Any, b: Any) -> Any:
    x, size = np.array(b), a.shape[-1]
    for k in range(size)[:: 1 if lower else -1]:
        row, done = slice(k, k + 1), slice(k) if lower else slice(k + 1, size)
        x[..., row, :] -= a[..., row, done] @ x[..., done, :]
        if not unit_diagonal:
            x[..., row, :] /= a[..., row, row]
    return x
