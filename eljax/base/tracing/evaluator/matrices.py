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
        case _ if any(atom.aval.dtype.kind == "c" for atom in eqn.invars):
            return None
        case "cholesky":
            return _cholesky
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


def _cholesky(matrix: Any) -> Any:
    from scipy.linalg import lapack

    factors = np.array(matrix)
    for index in np.ndindex(*matrix.shape[:-2]) if matrix.size else ():
        factor, failed = lapack.dpotrf(matrix[index], lower=True)
        factors[index] = np.nan if failed else factor
    return factors


def _lu(matrix: Any) -> list[Any]:
    """Elimination with partial pivoting: both factors, the swaps, and the rows' new order."""
    from scipy.linalg import lapack  # It takes 0.07 s to import, and few programs need it.

    *stack, height, width = matrix.shape
    table, swaps = np.array(matrix), np.zeros((*stack, min(height, width)), np.int32)
    orders = np.empty((*stack, height), np.int32)
    for index in np.ndindex(*stack):
        if swaps.size:
            table[index], swaps[index], _ = lapack.dgetrf(matrix[index])
        order = list(range(height))
        for k, best in enumerate(swaps[index].tolist()):
            order[k], order[best] = order[best], order[k]
        orders[index] = order
    return [table, swaps, orders]


def _substitute(lower: bool, unit_diagonal: bool, a: Any, b: Any) -> Any:
    from scipy.linalg import blas

    x = np.array(b)
    for index in np.ndindex(*b.shape[:-2]) if b.size else ():
        x[index] = blas.dtrsm(1.0, a[index], b[index], lower=lower, diag=unit_diagonal)
    return x
