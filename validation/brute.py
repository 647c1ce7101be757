"""What brute force finds in one sample. It knows nothing of eljax, so it can be kept.

Each level line of the quantity is scanned from end to end, which gives the profile, and so is
the profile. `fine` multiplies the nodes in both directions, and tightens every tolerance.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

from validation.planes import Plane
from validation.scans import Scan, crosses, crossings, may_hide, may_win, refine, scan

INTERVAL, REGION = stats.chi2.ppf(0.95, [1, 2])
# These bound an error for any convex function. For a smooth one it is several times less.
ROUGH, PRECISE = 1e-2, 2e-5
# A statistic this far above the least decides nothing, so a lower bound will do for it.
HEADROOM = 20.0


class Summary(NamedTuple):
    """Nothing is subtracted from these statistics."""

    least: float
    estimate: np.ndarray
    # The least statistic under the hypothesis, and where it is.
    tested: float
    constrained: np.ndarray
    # The profile, from one end of the chart to the other.
    values: np.ndarray
    statistics: np.ndarray
    # The least statistic at infinity, and the region's area, or NaN for one parameter.
    horizon: float
    area: float


def _nodes(count: int, fine: int) -> int:
    return (count - 1) * fine + 1


@np.errstate(all="ignore")
def _solve(plane: Plane, points, fine: int, tolerance: float, ceiling=np.inf):
    """The statistic at points of the chart, least over a third parameter if there is one."""
    if plane.third is None:
        return plane.statistic(points, ceiling)

    def f(line, t):
        return plane.statistic(plane.third(points[line], t), ceiling)

    table = scan(f, len(points), _nodes(17, min(fine, 3)))
    table = refine(f, table, lambda own: may_win(own, tolerance, ceiling), batch=16)
    return table.value[table.best()]


def _lines(plane: Plane, values, fine: int, tolerance: float, ceiling: float, doubtful) -> Scan:
    def f(line, t):
        return _solve(plane, plane.point(values[line], t), fine, tolerance, ceiling)

    table = scan(f, len(values), _nodes(plane.nodes[1], fine))
    return refine(f, table, doubtful, batch=16) if plane.nodes[1] > 1 else table


def profile(plane: Plane, values, fine=1, tolerance=ROUGH, ceiling=np.inf):
    """The least statistic at each value of the quantity, and its place along the level line."""

    def doubtful(table):
        return may_win(table, tolerance, ceiling)

    table = _lines(plane, values, fine, tolerance, ceiling, doubtful)
    best = table.best()
    return table.value[best], table.t[best]


def constrain(plane: Plane, value: float, fine=1):
    """The least statistic at one value of the quantity, and the parameters that have it."""
    values = np.array([value])
    statistic, t = profile(plane, values, 4 * fine, PRECISE)
    return statistic[0], plane.point(values, t)[0]


def _outline(plane: Plane, fine: int) -> Scan:
    """The profile, with each dip that could be the least or accepted, and each such peak."""
    tolerance = ROUGH / fine
    ceiling = profile(plane, plane.value(np.linspace(-0.5, 0.5, 3)), 1, 1.0)[0].min() + HEADROOM

    def f(_, u):
        return profile(plane, plane.value(u), fine, tolerance, ceiling)[0]

    def doubtful(table):
        least = table.value.min()
        hidden = [may_hide(table, least + level, 2 * tolerance) for level in (INTERVAL, REGION)]
        return may_win(table, 2 * tolerance) | hidden[0] | hidden[1]

    return refine(f, scan(f, 1, _nodes(plane.nodes[0], fine)), doubtful, batch=3)


def _polish(plane: Plane, outline: Scan, fine: int):
    """The least statistic and its place, by ever smaller grids about the profile's best nodes."""
    padded = np.pad(outline.value, 1, constant_values=np.inf)
    rivals = outline.value <= np.minimum(padded[:-2], padded[2:]).clip(max=padded.min() + 0.05)
    u = outline.t[rivals]
    t = profile(plane, plane.value(u), fine)[1]
    offsets, each = np.mgrid[-2:3, -2:3].reshape(2, 1, -1), np.arange(len(u))
    step = 0.004
    for _ in range(40):
        us, ts = np.clip(np.array([u, t])[..., None] + step * offsets, -1, 1)
        theta = plane.point(plane.value(us.ravel()), ts.ravel())
        found = _solve(plane, theta, fine, PRECISE / 10).reshape(us.shape)
        best = found.argmin(1)
        u, t = us[each, best], ts[each, best]
        if (np.median(found, axis=1) - found.min(1)).max() < PRECISE:
            break
        # A best point on the rim of its grid may have further to go.
        moving = (np.abs(offsets[:, 0, best]).max(0) == 2) & (found.min(1) < found[:, 12] - 1e-6)
        step /= 1 if moving.any() else 3
    return found.min(), theta[found.argmin()]


def _widths(plane: Plane, values, level: float, fine: int):
    """The accepted length of each level line."""
    widest = 0.2 / (_nodes(plane.nodes[1], fine) - 1)

    def doubtful(table):
        steep = np.abs(np.diff(np.minimum(table.value, level + HEADROOM))) > 0.5 / fine
        coarse = crosses(table, level) & (steep | (np.diff(table.t) > widest))
        return coarse | may_hide(table, level, ROUGH / fine)

    table = _lines(plane, values, fine, ROUGH / fine, level + HEADROOM, doubtful)
    line, t, sign = crossings(table, level)
    ends = plane.point(values[line], t)[:, plane.across]
    return np.abs(np.bincount(line, sign * ends, len(values)))


def _area(plane: Plane, outline: Scan, level: float, fine: int) -> float:
    """The integral of the accepted lengths, by trapezia that are split where their tops bend."""

    def f(_, u):
        return _widths(plane, plane.value(u), level, fine)

    def doubtful(table):
        width, rise = np.diff(plane.value(table.t)), np.diff(table.value)
        total = width @ (table.value[1:] + table.value[:-1]) / 2
        # The triangle that each node makes with its neighbours, shared as its gaps are.
        bend = np.abs(np.diff(rise / width)) * width[1:] * width[:-1] / (width[1:] + width[:-1])
        error = np.maximum(np.append(0, bend), np.append(bend, 0)) * width / 2
        # A width falls to zero like a square root, which no chord foretells.
        error = np.where(np.diff(table.value > 0), np.abs(rise) * width / 2, error)
        return error > 3e-4 / fine**2 * total

    accepted, widths = outline.value <= level, np.zeros(len(outline.t))
    widths[accepted] = f(None, outline.t[accepted])
    table = refine(f, outline._replace(value=widths), doubtful)
    return np.trapezoid(table.value, plane.value(table.t))


def summarise(plane: Plane, hypothesis: float, fine=1) -> Summary:
    """Everything about a sample that the verdicts need."""
    outline, plain = _outline(plane, fine), plane.plain or plane
    joint = _outline(plain, fine) if plane.plain else outline
    least, estimate = _polish(plain, joint, fine)
    # The level lines at the ends of the chart are the line at infinity.
    horizon, area = joint.value[[0, -1]].min(), np.nan
    if plain.across is not None:
        unbounded = plain.whole and horizon <= least + REGION
        area = np.inf if unbounded else _area(plain, joint, least + REGION, fine)
    tested = constrain(plane, hypothesis, fine)
    return Summary(least, estimate, *tested, plane.value(outline.t), outline.value, horizon, area)
