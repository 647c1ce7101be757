"""The dual's statistic for a batch of resamples, which differ only in their counts.

The values and their pairwise products are then shared, and the batch's gradients and Hessians
are matrix products against them.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, select
from eljax.base.status import Status, first_status, nan_unless_ok
from eljax.solvers.dual.ascent import ascend
from eljax.solvers.dual.divergences import Divergence
from eljax.solvers.dual.maximum import maximise
from eljax.solvers.implicit import already_computed, frozen
from eljax.solvers.linalg import dot, whiten
from eljax.solvers.settings import Settings
from eljax.solvers.shapes import Matrix, PerRow, Values, Vector

# The products take r (r + 1) / 2 numbers for each row.
MOST_SHARED_EQUATIONS = 16
# Shared values cannot be whitened afresh near a face, so one must be recognised sooner.
_FACE_ANGLE = 1e-9
# A batch waits for its slowest member, which Halley's steps usually finish within this many.
_HALLEY_STEPS = 8


class _SharedColumns(NamedTuple):
    values: Values
    products: Matrix
    lengths: Vector
    drawn: Vector

    def total(self, weights: PerRow) -> Vector:
        return self.values @ weights

    def gram(self, weights: PerRow) -> Matrix:
        index = np.arange(len(self.values))
        high, low = np.maximum.outer(index, index), np.minimum.outer(index, index)
        return (self.products @ weights)[high * (high + 1) // 2 + low]

    def scores(self, step: Vector) -> Vector:
        # A product, since `where` compiles to a branch that a resample makes unpredictable.
        return self.drawn * (step @ self.values)

    def tolerance(self, step: Vector) -> Vector:
        return _FACE_ANGLE * jnp.sqrt(dot(step, step)) * self.lengths


def shared_statistic(
    values: Values, counts: PerRow, divergence: Divergence, settings: Settings
) -> tuple[Array, Array]:
    """The statistic of r × n `values` under `counts`, and a status."""
    inputs = values, counts
    values, counts = frozen(inputs)
    white = dot(whiten(values)[0], values)
    high, low = np.tril_indices(len(white))
    columns = _SharedColumns(
        white, white[high] * white[low], jnp.sqrt((white**2).sum(0)), 1.0 * (counts > 0)
    )
    # A last step of this size leaves an error in the statistic below the tolerance.
    goal = jnp.sqrt(jnp.sqrt(settings.tol / counts.sum()))
    limit = min(_HALLEY_STEPS, settings.max_steps)
    ascent = ascend(columns, counts, jnp.zeros_like(counts), divergence, goal, limit, halley=True)
    finished = (ascent.size <= goal) | ascent.separates
    steps_left = jnp.where(finished, 0, settings.max_steps - limit)
    rest = ascend(columns, counts, ascent.z, divergence, goal, steps_left)
    ascent = select(finished, ascent._replace(z=rest.z), rest)
    status = first_status(
        (ascent.size <= goal, Status.CONVERGED),
        (ascent.separates, Status.OUTSIDE_HULL),
        otherwise=Status.NOT_CONVERGED,
    )
    statistic = jnp.where(ascent.separates, jnp.inf, divergence.statistic(ascent.z, counts))
    statistic = already_computed(
        lambda x: maximise(x[0], x[1], divergence, settings).statistic, statistic, inputs
    )
    return nan_unless_ok(status, statistic), status
