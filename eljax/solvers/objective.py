"""What the searches need to know of a statistic."""

from typing import Any, NamedTuple, Protocol

from eljax.base.compiled import compiled
from eljax.base.pytree import Array
from eljax.solvers.search.cells import Planes

# The `error` of an expansion whose own solver ran out of steps. It ends the search as a failure.
GAVE_UP = -1.0


class QuadraticModel(NamedTuple):
    """The statistic at `theta + cov_root @ u`, to second order in u.

    The statistic is the maximum of a dual problem, at `dual_solution` (the multiplier, say). That
    may be found roughly: `error` is the squared Newton decrement left in it, and the search goes on
    until that is small too. `dual_jacobian` is the solution's derivative in u.
    """

    value: Array  # inf where no solution was found
    gradient: Array
    hessian: Array
    convex_hessian: Array  # Gauss and Newton's stand-in, for where `hessian` is not positive
    concave_hessian: Array  # what the masses' own freedom to change takes off `hessian`
    error: Array  # inf where it is proved that there is no solution
    dual_solution: Any
    dual_jacobian: Any


class Objective(Protocol):
    """A statistic as a smooth function of the parameters."""

    def expand(
        self, theta: Array, cov_root: Array, dual_solution: Any, dual_jacobian: Any, move: Array
    ) -> QuadraticModel:
        """The expansion at `theta`, along the columns of `cov_root`.

        `dual_solution + dual_jacobian @ move` predicts the dual's solution. `cov_root` changes from
        call to call, and `move` is along the one that `dual_jacobian` came with.
        """

    def statistic(self, theta: Array, dual_solution: Any) -> Array:
        """The statistic, given the solved dual, with exact derivatives in theta and the data."""

    def screen(self, theta: Array) -> Array:
        """A stand-in for the statistic that takes no iteration. It only ranks starts."""

    def row_gram(self, theta: Array, cov_root: Array) -> Array:
        """The Gram matrix of the rows' whitened equations and their slopes along `cov_root`."""

    def is_affine(self, theta: Array, cov_root: Array) -> Array:
        """Whether each row's equations are linear in the parameters."""

    def planes(self, theta: Array, directions: Array) -> Planes | None:
        """Where each row's equations vanish, at `theta + u @ directions`, if there are rows."""


@compiled
def expand(objective: Objective, *at: Any) -> QuadraticModel:
    """`objective.expand`, traced once for all the searches on data of one shape."""
    return objective.expand(*at)
