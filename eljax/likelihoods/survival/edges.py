"""Tests, intervals and regions where the estimate lies on the edge of the parameters' range.

There the statistic rises linearly and the estimate has no variance, so the usual search has
nothing to measure its steps by. A *chart* maps unbounded coordinates u to the parameters and their
statistic, which is about |u|². It folds at u = 0 in the coordinates that are on the edge.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, record
from eljax.base.status import Status, first_status, worst
from eljax.likelihoods.base import Constrained, Ends, Outline
from eljax.likelihoods.quantities import Quantity
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import cross, dot, whiten
from eljax.solvers.settings import Settings
from eljax.solvers.survival.multipliers import minimise_subject_to

# A curved quantity may have several optima, so it gets this many starts.
_STARTS = 8
# Such a region has corners, so it takes more rays than a smooth one.
_RAYS = 256
# A coordinate below this is on its edge: its statistic is under any tolerance.
_ON_THE_EDGE = 1e-6


@record
class _Charted:
    """A quantity and its statistic in a chart's coordinates, from a `centre` off the edge."""

    chart: Any
    quantity: Quantity
    centre: Array

    @classmethod
    def of(cls, chart: Any, quantity: Quantity, height: Array | float) -> "_Charted":
        """The centre's statistic is below `height`."""
        centre = chart.folds * jnp.sqrt(height / (chart.folds.sum() + 1))
        return cls(chart, quantity, frozen(centre))

    def __call__(self, u: Array) -> tuple[Array, Array]:
        theta, statistic = self.chart(u)
        return self.quantity(theta), statistic

    def linearise(self) -> tuple[Array, Array, Array]:
        """At the centre: the quantity, its Jacobian, and the length of each row of that."""
        fixed = frozen(self)
        slopes = jax.jacfwd(lambda u: fixed(u)[0])(fixed.centre)
        scales = jnp.sqrt((slopes**2).sum(1))
        return fixed(fixed.centre)[0], slopes, jnp.where(scales > 0, scales, 1.0)

    def starts(self) -> Array:
        size = len(self.centre)
        scatter = np.random.RandomState(0).standard_normal((_STARTS - 1, size))
        others = jnp.where(self.chart.folds, self.centre * np.exp(scatter), scatter)
        return jnp.vstack([self.centre, others]) if self.quantity.curved else self.centre[None]

    def snapped(self, u: Array) -> Array:
        """The parameters, exactly on the edge where the search came within rounding of it."""
        return self.chart(jnp.where(self.chart.folds & (jnp.abs(u) < _ON_THE_EDGE), 0.0, u))[0]


def _least_statistic(charted: _Charted, value: Array, scales: Array, u: Array) -> tuple:
    level, statistic = charted(u)
    return statistic, (level - value) / scales


@record
class _Furthest:
    """Along the first row of `axes`, with the others at zero. The last unknown is a slack."""

    charted: _Charted
    origin: Array
    axes: Array
    critical: Array

    def __call__(self, x: Array) -> tuple[Array, Array]:
        level, statistic = self.charted(x[:-1])
        place = dot(self.axes, level - self.origin)
        # A ratio can outgrow any penalty on the statistic, but its logarithm cannot.
        return -jnp.arcsinh(place[0]), jnp.append(place[1:], statistic + x[-1] ** 2 - self.critical)

    def solve(self, starts: Array, needed: Array, settings: Settings) -> tuple[Array, Array]:
        """The quantity there, and a status. The centre is feasible, so a search must arrive."""
        slack = jnp.full((len(starts), 1), jnp.sqrt(self.critical) / 2)
        x, _, status = minimise_subject_to(self, jnp.hstack([starts, slack]), needed, settings)
        level = self.charted.quantity(self.charted.snapped(x[:-1]))
        return level, first_status((status != Status.CONVERGED, Status.NOT_CONVERGED))


def constrain(
    chart: Any, quantity: Quantity, value: Array, needed: Array, settings: Settings
) -> Constrained:
    """The least statistic where the quantity has this value."""
    charted = _Charted.of(chart, quantity, 1.0)
    problem = jax.tree_util.Partial(_least_statistic, charted, value, charted.linearise()[2])
    u, statistic, status = minimise_subject_to(problem, charted.starts(), needed, settings)
    theta = jnp.where(status == Status.CONVERGED, 1.0, jnp.nan) * charted.snapped(u)
    theta = theta.at[quantity.involved].set(value) if quantity.selects else theta
    statistic = jnp.where(statistic > _ON_THE_EDGE**2, statistic, 0.0)
    return Constrained(jnp.where(status == Status.OUTSIDE_HULL, jnp.inf, statistic), theta, status)


def interval(
    chart: Any, quantity: Quantity, critical: Array, needed: Array, settings: Settings
) -> Ends:
    """The least and the greatest value of the quantity whose statistic is at most `critical`."""
    charted = _Charted.of(chart, quantity, critical)
    origin, _, scales = charted.linearise()
    # A risk ratio may be infinite at the estimate, which is then one of its ends.
    estimate = charted(0 * charted.centre)[0][0]
    heading = jnp.sign(charted(charted.centre / 1000)[0] - origin)[0]

    def end(sign: Array) -> tuple[Array, Array]:
        unbounded = jnp.isinf(estimate) & (sign == heading)
        problem = _Furthest(charted, origin, sign / scales[None], critical)
        level, status = problem.solve(charted.starts(), needed & ~unbounded, settings)
        stops_short = jnp.isfinite(estimate) & (sign * estimate > sign * level)
        level = jnp.where(stops_short, estimate, level)
        return jnp.where(unbounded, sign * jnp.inf, level[0]), status * ~unbounded

    (low, high), statuses = jax.lax.map(end, jnp.array([-1.0, 1.0]))
    ends = Ends(low, high, statuses.max())
    return ends._replace(pieces=ends.padded_pieces())


def region(
    chart: Any, quantity: Quantity, critical: Array, needed: Array, settings: Settings, size: int
) -> Outline:
    """The pairs whose statistic is at most `critical`, by rays. The boundary has `size` points."""
    charted = _Charted.of(chart, quantity, critical / 1.5)
    origin, slopes, _ = charted.linearise()
    whitener, independent = whiten(slopes)

    def ray(angle: Array) -> tuple[Array, Array]:
        turn = jnp.array([[jnp.cos(angle), jnp.sin(angle)], [-jnp.sin(angle), jnp.cos(angle)]])
        problem = _Furthest(charted, origin, dot(turn, whitener), critical)
        return problem.solve(charted.centre[None], needed, settings)

    points, statuses = jax.lax.map(ray, (np.arange(_RAYS) + 0.5) * (2 * np.pi / _RAYS))
    radii = cross(points - origin, whitener)
    area = np.pi * (radii**2).sum(1).mean() / (whitener[0, 0] * whitener[1, 1])
    status = worst(statuses.max(), first_status((~jnp.all(independent), Status.SINGULAR)))
    return Outline(points[np.arange(size) * _RAYS // size], area, status)
