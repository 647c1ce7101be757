"""A point in each cell into which the rows' residuals, by their signs, cut a hypothesis.

Each cell can hold its own minimum of the profile, however small it is. A bounded cell has one
lowest corner, where k of the planes meet, so the sets of k rows list them all.
"""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.solvers.linalg import dot, pseudo_inverse
from eljax.solvers.shapes import Matrix, Vector

# Each corner costs a local search, and their number grows as a power of the rows.
_MOST_CORNERS = 256


class Planes(NamedTuple):
    """Row i's residual vanishes at the u with `normals[i] @ u + offsets[i] == 0`.

    A row without weight, or without such a plane, has normal zero.
    """

    normals: Matrix
    offsets: Vector

    @property
    def present(self) -> Vector:
        return (self.normals != 0).any(1)

    def cells(self) -> tuple[Array, Array]:
        """A fixed number of points, and which of them are in a cell."""
        corners = _corners(self.normals.shape[1])
        return jax.vmap(self._inside)(corners), corners.max(1) < self.present.sum()

    def _inside(self, ranks: Vector) -> Vector:
        """From a corner up the middle of its cell, halfway to the next plane."""
        rows = jnp.argmax(jnp.cumsum(self.present) > ranks[:, None], axis=1)
        edges, _ = pseudo_inverse(self.normals[rows])
        corner = -dot(edges, self.offsets[rows])
        lengths = jnp.maximum(jnp.sqrt((edges**2).sum(0)), 1e-300)
        upwards = dot(edges, jnp.sign(edges[0]) / lengths)
        distances = -(dot(self.normals, corner) + self.offsets) / dot(self.normals, upwards)
        # A repeated row has its twin's plane, up to rounding.
        return corner + upwards * jnp.where(distances > 1e-9, distances, 2.0).min() / 2


def _corners(size: int) -> np.ndarray:
    """Sets of `size` ranks, with those among the first few rows first."""
    rows = next(n for n in itertools.count(size) if math.comb(n, size) >= _MOST_CORNERS)
    sets = sorted(itertools.combinations(range(rows), size), key=lambda ranks: ranks[::-1])
    return np.array(sets[:_MOST_CORNERS])
