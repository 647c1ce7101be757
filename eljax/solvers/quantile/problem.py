"""What the searches over quantiles ask of a likelihood: a grid, and solutions with F = τ on it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.solvers.implicit import frozen
from eljax.solvers.shapes import Matrix, Scalar, Vector

T = TypeVar("T")

# F within this of τ is τ: sums of masses like 1/n are not exact.
MASS_TOLERANCE = 1e-11
# Each parameter's lower and upper cut.
Box: TypeAlias = tuple[Vector, Vector]


class Pinned(NamedTuple):
    """A solution under equalities.

    `slopes` are the statistic's derivatives in the pinned τ: positive where the constraint
    pushes F up. Only their signs are used, so any multiple near 1 or n will do.
    """

    statistic: Scalar
    slopes: Vector
    state: Any
    status: Scalar


class Forecast(NamedTuple):
    """What `pin` would find, within `error`, and a state from which it would soon find it."""

    statistic: Scalar
    error: Scalar
    slopes: Vector
    start: Any


class StepProblem:
    """p quantiles. A *cut* c of parameter j stands for the first c points of `grid[j]`.

    A *state* is any pytree of fixed shapes that describes one solution, and starts the next.
    """

    # Whether `pin` is costly enough to have a `forecast`.
    has_forecast = False

    @property
    def grid(self) -> Matrix:
        """p × m. Row j has `-inf`, the points that may carry mass in order, and then `inf`.

        The two infinities stand for everywhere below and above the points. Nothing was seen
        there, which bounds the mass but does not make it zero, so an end may be infinite.
        """
        raise NotImplementedError

    @property
    def estimate(self) -> Vector:
        raise NotImplementedError

    @property
    def levels(self) -> Vector:
        """Each parameter's probability τ. Those of one population differ."""
        raise NotImplementedError

    @property
    def populations(self) -> Vector:
        """An integer for each parameter: equal where they are quantiles of one distribution."""
        return jnp.zeros(len(self.levels), dtype=int)

    @property
    def precedes(self) -> Matrix:
        """Whether parameter i is a lower quantile than parameter j, of the same population."""
        populations, levels = self.populations, self.levels
        return (populations[:, None] == populations) & (levels[:, None] < levels)

    @property
    def support(self) -> tuple[Vector, Vector]:
        """For each parameter, the values below and above which mass may lie anywhere."""
        raise NotImplementedError

    def fitted_state(self) -> Any:
        """The state with nothing constrained."""
        raise NotImplementedError

    def pin(self, cuts: Vector, pinned: Vector, start: Any, ceiling: Scalar) -> Pinned:
        """The solution with F(cuts[j]) = τⱼ wherever `pinned`, and the other quantiles dropped.

        Within a population, pinned cuts are at least 1 and increase strictly with τ. One may
        take in the whole grid. Often none is pinned. `start` is `fitted_state()` or an earlier
        solution's state. A solver may stop at a lower bound on the statistic, as a success,
        once that exceeds `ceiling`.
        """
        raise NotImplementedError

    def solvable(self, lower: Vector, upper: Vector) -> Box:
        """The nearest box that needs no mass where `pin` can put none."""
        return lower, upper

    def beyond(self, state: Any, lower: Vector, upper: Vector) -> tuple[Scalar, Any]:
        """What a box adds to the statistic of its `solvable` one, and the state with that."""
        return jnp.zeros(()), state

    def cdf(self, state: Any, cuts: Vector) -> Vector:
        """For each parameter, its population's mass on the first `cuts[j]` points, 0 to m."""
        raise NotImplementedError

    def run(self, search: Callable[..., T], *operands: Any) -> T:
        """`search(self, *operands)`, which has a `status` and no derivatives.

        A problem with a slow fallback may first run it without, so it must be a plain function.
        """
        return search(*frozen((self, *operands)))

    def deciding(self) -> Self:
        """The problem whose `pin` need only get the statistic on the right side of `ceiling`."""
        return self

    def forecast(self, state: Any, pair: Vector, cuts: Vector) -> Forecast:
        """A cheap `pin` of the deciding problem, where two pinned cuts of `state` have moved."""
        raise NotImplementedError


def count_below(grid: Matrix, values: Vector, inclusive: bool = False) -> Vector:
    """For each row of the grid, how many of its points lie below that row's value."""
    below = grid <= values[:, None] if inclusive else grid < values[:, None]
    return (below & (grid < jnp.inf)).sum(1)


def grid_sizes(grid: Array) -> Array:
    """How many points each row has."""
    return (grid < jnp.inf).sum(-1)


def points(row: Vector, ranks: Array) -> jax.Array:
    """The points of one row at `ranks`, with `inf` past its end."""
    return jnp.where(ranks < len(row), row[jnp.clip(ranks, 0, len(row) - 1)], jnp.inf)


def last_true(holds: Callable[[Array], Array], start: Array, most: Array, length: int) -> Array:
    """Bisection for the last rank up to `most` that `holds`, within `length` of `start`."""
    bits = length.bit_length()

    def refine(k: Scalar, ranks: Array) -> Array:
        trial = jnp.minimum(ranks + (1 << (bits - 1 - k)), most)
        return jnp.where(holds(trial), trial, ranks)

    return jax.lax.fori_loop(0, bits, refine, start)


def quantile_range(problem: StepProblem, state: Any) -> jax.Array:
    """2 × p: the least and the greatest τ-quantile under `state`."""
    grid, cdf = problem.grid, jax.vmap(lambda cuts: problem.cdf(state, cuts))
    targets = problem.levels + jnp.array([[-1.0], [1.0]]) * MASS_TOLERANCE
    start = jnp.zeros(targets.shape, dtype=int)
    ranks = last_true(lambda cuts: cdf(cuts) < targets, start, grid_sizes(grid), grid.shape[1])
    return jax.vmap(points, (0, 1), 1)(grid, ranks)
