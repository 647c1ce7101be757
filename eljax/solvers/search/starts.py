"""Where further searches start: clouds of points, screened and put in order."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.solvers.linalg import cross, dot, map_directions, pseudo_inverse, standard_errors, whiten
from eljax.solvers.profile.problem import Problem
from eljax.solvers.roots import linearise
from eljax.solvers.search.screen import Chart, Moments
from eljax.solvers.shapes import CovRoot, Matrix, Parameters, Scalar, Vector

# Points in each of a hypothesis's three clouds. Screening them all costs about two local searches.
_CLOUD = 32
# How many of them are kept as starts.
MOST_STARTS = 32
# Newton steps that take a point onto a curved hypothesis, and the standard errors it may miss by.
_PROJECTIONS, _ON_HYPOTHESIS = 8, 1e-3
# So many parameters are scanned, out to so many standard errors, with so many steps on the rest.
_SCANNED, _FURTHEST, _GMM_STEPS = 3, 3000.0, 3
# A start outside the hull is moved halfway to the estimate this many times.
RETREATS = 5
# Cells can be listed for this many rows. An array longer than the second figure is not padding
# for so few, and is spared compiling that.
_FEW_ROWS, _FEW_ROWS_PADDED = 32, 128


class Starts(NamedTuple):
    """Points in the order to try them.

    The first `required` are always tried, and `least` more if the budget allows.
    """

    points: Matrix
    retreats: Vector
    required: Scalar
    least: Scalar
    total: Scalar

    @classmethod
    def of(cls, points: Matrix, retreats: int = RETREATS) -> "Starts":
        size, none = len(points), jnp.int32(0)
        return cls(points, jnp.full(size, retreats, jnp.int32), none, none, jnp.int32(size))

    def padded(self, size: int) -> "Starts":
        """The same starts, in arrays of a given length."""
        spare = size - len(self.points)
        points = jnp.pad(self.points, ((0, spare), (0, 0)))
        return self._replace(points=points, retreats=jnp.pad(self.retreats, (0, spare)))

    def after(self, points: Matrix, wanted: Vector, retreats: int = RETREATS) -> "Starts":
        """These starts, after those of `points` that are `wanted`, which are required."""
        order = jnp.argsort(~jnp.append(wanted, jnp.ones(len(self.points), bool)))
        each = jnp.append(jnp.full(len(points), retreats, jnp.int32), self.retreats)
        more = wanted.sum(dtype=jnp.int32)
        points = jnp.vstack([points, self.points])[order]
        return Starts(points, each[order], self.required + more, self.least, self.total + more)


def _even(count: int, size: int) -> np.ndarray:
    """Points in the unit cube, of which any first few are spread evenly in two coordinates."""
    points = np.random.RandomState(0).uniform(size=(count, max(size, 2)))
    points[:, :2] = (0.25 + np.outer(np.arange(count), [(5**0.5 - 1) / 2, 2**0.5])) % 1
    return points[:, :size]


def sphere(count: int, size: int) -> np.ndarray:
    """Unit vectors, in opposite pairs."""
    half = np.random.RandomState(0).standard_normal((count // 2, size))
    if size == 2:
        angles = np.pi * _even(count // 2, 1)
        half = np.hstack([np.cos(angles), np.sin(angles)])
    half /= np.linalg.norm(half, axis=1, keepdims=True)
    return np.stack([half, -half], axis=1).reshape(-1, size)


def shells(theta: Parameters, cov_root: CovRoot, least: Scalar, most: Scalar, count: int) -> Matrix:
    """Points in all directions, from `least` to `most` standard errors away on a log scale."""
    radii = least * (most / least) ** _even(count // 2, 1).repeat(2, axis=0)
    return theta + cross(radii * sphere(count, cov_root.shape[1]), cov_root)


def projective_cloud(chart: Chart, height: Scalar, count: int) -> Matrix:
    """A Cauchy cloud in the weak directions, which is uniform in the direction of (1, x)."""
    shares = _even(count, chart.axes.shape[1]).clip(1e-3, 1 - 1e-3)
    first = np.tan(np.pi * (shares[:, :1] - 0.5))
    rest = (shares[:, 1:] - 0.5) / np.sqrt(shares[:, 1:] * (1 - shares[:, 1:]))
    x = np.hstack([first, np.hypot(1, first) * rest])
    return chart.theta + cross((chart.centre + x) * chart.weakness(height), chart.axes)


def along_valleys(moments: Moments, chart: Chart, cov_root: CovRoot, count: int) -> Matrix:
    """Points with one weak parameter ever further out, and the others fitted to it by GMM.

    Nonlinear equations hold along thin, curved valleys, which a cloud would miss.
    """
    errors = standard_errors(cov_root)
    weakest = jnp.argsort(-jnp.abs(chart.axes[:, 0]) / errors)[:_SCANNED]
    index, cells = np.arange(count), jax.eval_shape(moments, chart.theta)[0].size
    each = 2 * len(weakest)
    distances = _FURTHEST ** _even(-(-count // each), 1)[index // each, 0] * (-1) ** index

    def fitted(item: Vector) -> Vector:
        scanned = jnp.arange(len(errors)) == item[0]
        slope = dot(cov_root, dot(scanned / errors, cov_root))

        def step(_: Scalar, theta: Parameters) -> Vector:
            local = linearise(lambda x, _: moments(jnp.where(scanned, theta, x)), theta, None)
            return theta - dot(local.cov_root, dot(local.projector, local.total))

        theta = chart.theta + item[1] * slope
        return theta if len(errors) == 1 else jax.lax.fori_loop(0, _GMM_STEPS, step, theta)

    items = jnp.column_stack([weakest[index // 2 % len(weakest)], distances])
    return map_directions(fitted, items, 8 * cells * len(errors))


def rescalings(theta: Parameters, count: int, decades: float, free_signs: Vector | bool) -> Matrix:
    """Points whose coordinates are ever further in size from `theta`'s and from 1, by turns."""
    random, shape = np.random.default_rng(0), (count, len(theta))
    powers = np.geomspace(decades / 7, decades, count)[:, None] * random.uniform(-1, 1, shape)
    signs = jnp.where(free_signs, random.choice([-1, 1], shape), 1)
    own = np.arange(count)[:, None] % 2 == 0
    centres = jnp.where(own & (theta != 0), theta, jnp.where(theta < 0, -1.0, 1.0))
    return centres * (signs * 10.0**powers)


def reflections(theta: Parameters) -> Matrix:
    """`theta` with each sign changed, and with all. Even functions have their twins there."""
    signs = np.unique(np.vstack([1 - 2 * np.eye(len(theta)), -np.ones(len(theta))]), axis=0)
    return theta * signs


def screened(objective: Any, points: Matrix) -> Vector:
    """The screen at each point, with inf where it is not defined."""
    cells = max(np.size(leaf) for leaf in jax.tree.leaves(objective))
    values = map_directions(objective.screen, points, 8 * cells)
    return jnp.where(jnp.isnan(values), jnp.inf, values)


def in_order(points: Matrix, values: Vector, chart: Chart) -> Vector:
    """The order in which to try points: the screen's dips, and an even spread, by turns.

    The screen cannot see the hull, so the points as they come get every other turn.
    """
    turn = jnp.argsort(by_catchment(points, values, chart))
    return jnp.argsort(jnp.minimum(2 * turn, 2 * jnp.arange(len(points)) + 1))


def by_catchment(points: Matrix, values: Vector, chart: Chart) -> Vector:
    """The order of points by how many are nearer than any better one (Törn and Viitanen, 1992)."""
    sizes = jnp.sqrt((chart.axes**2).sum(1))
    x = (points - chart.theta - dot(chart.axes, chart.centre)) / jnp.where(sizes > 0, sizes, 1.0)
    x = jnp.nan_to_num(jnp.column_stack([jnp.ones(len(x)), x]))
    x /= jnp.sqrt((x**2).sum(1, keepdims=True))
    nearness = x @ x.T
    # Points that coincide, as on a hypothesis of few dimensions, must not each count.
    ranks = jnp.argsort(jnp.argsort(values))
    nearest_better = jnp.where(ranks < ranks[:, None], nearness, -2.0).max(1, keepdims=True)
    catchment = jnp.where(jnp.isfinite(values), (nearness > nearest_better).sum(1), -1)
    return jnp.argsort(ranks - len(x) * catchment)


def interleaved(*clouds: Array) -> Matrix:
    """Clouds of one size, with a point from each by turns."""
    return jnp.stack(clouds, axis=1).reshape(-1, clouds[0].shape[1])


def involved_root(problem: Problem) -> Matrix:
    """The fit's `cov_root` in the directions that move the parameters which the quantity reads."""
    rows = problem.origin.cov_root[problem.quantity.involved]
    return cross(problem.origin.cov_root, dot(whiten(rows)[0], rows))


def extremes(problem: Problem, radius: Scalar) -> Matrix:
    """Where each parameter that the quantity reads is least and greatest on a Wald ellipsoid.

    A branch of a function such as max(a, b, c) may win only there, and a cloud would miss it.
    """
    rows = problem.origin.cov_root[problem.quantity.involved]
    rows /= jnp.maximum(jnp.sqrt((rows**2).sum(1, keepdims=True)), 1e-300)
    return problem.origin.theta + cross(radius * jnp.vstack([rows, -rows]), problem.origin.cov_root)


def on_hypothesis(problem: Problem, level: Vector, centre: Vector, height: Scalar) -> Matrix:
    """Starts where the quantity has its `level`, about a point whose statistic is `height` up."""
    objective, quantity, origin = problem.objective, problem.quantity, problem.origin
    radius = jnp.sqrt(jnp.maximum(jnp.minimum(height, problem.units), 1.0))
    if quantity.curved:
        cov_root = origin.cov_root
        third = shells(origin.theta, involved_root(problem), radius / 2, 2 * radius, _CLOUD)
    else:
        cov_root = origin.cov_root - dot(dot(origin.cov_root, origin.shortest), origin.slopes)
        wald = origin.theta + dot(origin.cov_root, dot(origin.shortest, level - origin.level))
        third = shells(wald, cov_root, radius / 4, 8 * radius, _CLOUD)
    chart = Chart.at(objective, centre, cov_root)
    near = shells(centre, cov_root, radius / 8, 4 * radius, _CLOUD)
    points = interleaved(third, near, projective_cloud(chart, height, _CLOUD))
    reached: Array | bool = True
    if quantity.curved:
        points = jnp.vstack([points, extremes(problem, 1.25 * radius)])
        points, reached = jax.vmap(lambda theta: _project(problem, level, theta))(points)
    values = jnp.where(reached, screened(objective, points), jnp.inf)
    return points[in_order(points, values, chart)[:MOST_STARTS]]


def _project(problem: Problem, level: Vector, theta: Parameters) -> tuple[Array, Array]:
    """A point on a curved hypothesis near `theta`, or else `theta`, and which it is."""
    quantity, cov_root = problem.quantity, problem.origin.cov_root

    def newton(_: Scalar, state: tuple[Array, Array]) -> tuple[Array, Array]:
        inverse, independent = pseudo_inverse(dot(quantity.jacobian(state[0]), cov_root))
        step = dot(inverse, level - quantity(state[0]))
        reached = independent.all() & (dot(step, step) < _ON_HYPOTHESIS)
        return state[0] + dot(cov_root, step), reached

    moved, reached = jax.lax.fori_loop(0, _PROJECTIONS, newton, (theta, jnp.bool_(False)))
    return jnp.where(reached, moved, theta), reached


def with_cells(starts: Starts, problem: Problem, level: Vector, wanted: Scalar) -> Starts:
    """The starts, after one in each of the hypothesis's `cells`, if it has few enough to list."""
    origin, size = problem.origin, len(problem.origin.gradient)
    if problem.quantity.curved or not origin.has_free_directions or size >= _FEW_ROWS:
        return starts
    steps = np.random.RandomState(0).standard_normal((size - len(origin.level), size))
    directions = cross(jax.vmap(origin.free_part)(steps), origin.cov_root)
    centre = origin.theta + dot(origin.cov_root, dot(origin.shortest, level - origin.level))
    planes = problem.objective.planes(centre, directions)
    if planes is None or len(planes.offsets) > _FEW_ROWS_PADDED:
        return starts
    offsets, listed = planes.cells()
    wanted &= listed & (planes.present.sum() <= _FEW_ROWS)
    return starts.after(centre + dot(offsets, directions), wanted, retreats=0)


def elsewhere(problem: Problem, goal: Scalar, count: int) -> tuple[Array, Array]:
    """Points that may be accepted at `goal` far from the estimate, and which are worth a try."""
    objective, origin = problem.objective, problem.origin
    height = goal - origin.value
    chart, radius = Chart.at(objective, origin.theta, origin.cov_root), jnp.sqrt(height)
    cov_root = involved_root(problem) if problem.quantity.curved else origin.cov_root
    near = shells(origin.theta, cov_root, radius / 2, 1.5 * radius, 2 * _CLOUD)
    points = interleaved(projective_cloud(chart, height, 2 * _CLOUD), near)
    if problem.quantity.curved:
        points = jnp.vstack([points, extremes(problem, radius)])
    values = screened(objective, jnp.vstack([origin.theta, points]))
    # The screen is only a rough guide to the statistic, so it is given room.
    hopeful = values[1:] < values[0] + 1.5 * height + 1
    order = in_order(points, values[1:], chart)
    order = order[jnp.argsort(~hopeful[order])[:count]]
    points, hopeful = points[order], hopeful[order]
    if problem.rivals is None:
        return points, hopeful
    thetas, values, _ = problem.rivals
    return jnp.vstack([thetas, points]), jnp.append(values <= goal, hopeful)
