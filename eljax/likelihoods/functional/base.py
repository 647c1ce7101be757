"""What the likelihood asks of a functional, and the constraints that it puts on the masses."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, record, static
from eljax.likelihoods.base import forwarded
from eljax.likelihoods.moments.units import Units
from eljax.solvers.linalg import dot


class Functional:
    """Parameters that solve equations in the masses. A subclass is a `record` of its data.

    The masses `w` add up to 1. Some are 0: those of padding, and of rows that a resample lacks.
    """

    # Whether the equations have one root at most, which is found from zero.
    unique_root: ClassVar[bool] = False

    def __call__(self, theta: Array, w: Array) -> Array:
        """As many equations as there are parameters."""
        raise NotImplementedError

    @property
    def may_kink(self) -> bool:
        """False if the equations are surely smooth in the masses and the parameters."""
        return False

    def root(self, w: Array) -> Array | None:
        """The parameters in closed form, where there is one."""
        return None

    def among(self, present: Array) -> Self:
        """The functional, told which rows have mass, so that no pass need find that out."""
        return self

    def is_sound(self, theta: Array, w: Array) -> Array | bool:
        """Whether rounding leaves enough of the equations for their root to mean something."""
        return True

    def ranges(self) -> Array:
        """Bounds that no positive masses reach: 2 × p, or 2 × 1 for all the parameters."""
        return np.array([[-np.inf], [np.inf]])


class Statistic(Functional):
    """Parameters that are a formula in the masses. A subclass supplies that, as `root`."""

    unique_root = True

    def __call__(self, theta: Array, w: Array) -> Array:
        return self.root(w) - theta

    def root(self, w: Array) -> Array:
        raise NotImplementedError


def row_masses(units: Units, log_ratios: Array | float = 0.0) -> Array:
    """The rows' shares, where each unit has exp(`log_ratios`) times its usual mass."""
    masses = units.per_row(units.counts * jnp.exp(log_ratios))
    return masses / masses.sum()


@record
class OnParameters:
    """The constraints that all the parameters are `theta`."""

    functional: Any
    units: Units
    size: int = static()

    counts = forwarded("units.counts")
    may_kink = forwarded("functional.may_kink")

    @property
    def origin(self) -> Array:
        """The solver's point at the estimate."""
        return jnp.zeros(len(self.counts))

    def masses(self, point: Array) -> Array:
        """The rows' masses at a point."""
        return row_masses(self.units, point[: len(self.counts)])

    def parameters(self, point: Array, theta: Array) -> Array:
        """All the functional's parameters, at a point that meets the constraints."""
        return theta

    def __call__(self, point: Array, theta: Array) -> Array:
        return self.functional(self.parameters(point, theta), self.masses(point))  # type: ignore[no-any-return]


@record
class OnStatistics(OnParameters):
    """The constraints that some combinations of a `Statistic` are `theta`. The rest drop out."""

    matrix: Array

    def parameters(self, point: Array, theta: Array) -> Array:
        return self.functional.root(self.masses(point))  # type: ignore[no-any-return]

    def __call__(self, point: Array, theta: Array) -> Array:
        return dot(self.matrix, self.parameters(point, theta)) - theta


@record
class OnRoots(OnParameters):
    """The constraints that some combinations of the equations' root are `theta`.

    The root moves from the `estimate`, where they are `level`, by `slopes` with them. The point's
    nuisance moves it along the columns of `free`, which leave them as they are.
    """

    estimate: Array
    level: Array
    slopes: Array
    free: Array

    @property
    def origin(self) -> Array:
        return jnp.zeros(len(self.counts) + self.free.shape[1])

    def parameters(self, point: Array, theta: Array) -> Array:
        nuisance = point[len(self.counts) :]
        return self.estimate + dot(self.slopes, theta - self.level) + dot(self.free, nuisance)
