"""What the moment likelihood asks of a model's estimating equations."""

from typing import Any, ClassVar

from eljax.base.pytree import Array, record
from eljax.solvers.linalg import dot


class Equations:
    """Estimating equations. A subclass is a `record`, so that its arrays are data."""

    # Whether equation j defines parameter j, which is what `method="plugin"` needs to know.
    paired: ClassVar[bool] = False
    # Whether the equations are a function of the row, less the parameters.
    is_mean: ClassVar[bool] = False
    # Whether they have one root at most, and come with a start from which it is found.
    unique_root: ClassVar[bool] = False
    # Whether `combined` needs no vector for each row, so that its derivatives are matrix products.
    factored: ClassVar[bool] = False
    # Whether no row's slope can vanish and return within a standard error, as an indicator's can.
    is_gentle: ClassVar[bool] = False
    # The parameters that positive masses cannot take to zero or below.
    positive: ClassVar[tuple[int, ...]] = ()

    def __call__(self, theta: Array, row: Any) -> Array:
        """The vector of equations, for the flat parameter vector and one observation."""
        raise NotImplementedError

    def combined(self, multiplier: Array, theta: Array, row: Any) -> Array:
        """λᵀg for one observation."""
        return dot(multiplier, self(theta, row))

    def start(self, guess: Array, rows: Any, weights: Array) -> Array:
        """Where the search for the estimate starts. The arguments are as for `root`."""
        return guess

    def root(self, rows: Any, weights: Array) -> Array | None:
        """The estimate in closed form, where there is one. It spares compiling a search.

        The last axis of each leaf of `rows` runs over the observations.
        """
        return None


@record
class Combined(Equations):
    """The one equation λᵀg."""

    equations: Equations
    multiplier: Array

    def __call__(self, theta: Array, row: Any) -> Array:
        return self.equations.combined(self.multiplier, theta, row)[None]
