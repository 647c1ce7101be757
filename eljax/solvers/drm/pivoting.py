"""Linear systems that are not definite, as a saddle point's are."""

import jax
import jax.numpy as jnp
import numpy as np

from eljax.solvers.shapes import Matrix


def solve(matrix: Matrix, right: Matrix) -> Matrix:
    """`jnp.linalg.solve` for a few right sides, which are eliminated along with the matrix.

    JAX would permute them in a loop of its own, which on a CPU costs several times as much as a
    small factorisation. The bordered matrix is square, as a GPU's batched routine needs.
    """
    size, count = right.shape
    border = np.eye(count, size + count, size)
    table = jax.lax.linalg.lu(jnp.concatenate([jnp.concatenate([matrix, right], 1), border]))[0]
    return jax.lax.linalg.triangular_solve(table[:size, :size], table[:size, size:], left_side=True)
