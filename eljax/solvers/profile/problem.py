"""A statistic and a quantity, as the local solver and the search policy take them."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from eljax.base.pytree import Array, record, static
from eljax.solvers.profile.local_model import LocalModel
from eljax.solvers.settings import Settings
from eljax.solvers.shapes import Matrix, Parameters, Scalar, Vector

# How many distinct minima a search remembers.
MOST_MINIMA = 8


class Rivals(NamedTuple):
    """What a fit learnt of its statistic's other basins."""

    thetas: Matrix  # a row for each other local minimum
    values: Vector  # inf for a row that is not in use
    floor: Scalar  # below this value, the statistic is taken to have the estimate's basin only

    @classmethod
    def none(cls, theta: Parameters, floor: Scalar) -> "Rivals":
        return cls(jnp.zeros((MOST_MINIMA, len(theta))), jnp.full(MOST_MINIMA, jnp.inf), floor)


@record
class Problem:
    """`origin` is the model at the estimate, and `units` the total weight of the observations."""

    objective: Any
    quantity: Any
    origin: LocalModel
    units: Array
    rivals: Rivals | None
    settings: Settings
    convex: bool = static()
    ceiling: float = static(default=jnp.inf)  # of the statistic, for each of the `units`
