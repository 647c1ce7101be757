"""Whether an answer agrees with brute force.

An answer is trusted for nothing: its parameters only add a point, at which the statistic is solved
anew. A value that brute force attains proves itself. One that it only failed to find is searched
for again on a finer grid, before an answer is called wrong.
"""

import functools
from collections.abc import Callable

import numpy as np

from validation import brute
from validation.planes import Plane

TOLERANCE, MARGIN, AREA = 1e-4, 0.02, 0.02
FINE = 4


def _differ(ours: float, theirs: float) -> bool:
    return not np.isclose(ours, theirs, TOLERANCE, TOLERANCE)


def _show(numbers) -> str:
    return "(" + ", ".join(f"{x:.6g}" for x in numbers) + ")"


class Judge:
    """Each question gives None for a right answer, or else the two answers in words.

    `summary(fine)` is the sample's `brute.Summary`, and `estimate` the one that is to be judged.
    """

    def __init__(self, plane: Plane, hypothesis: float, summary: Callable, estimate: np.ndarray):
        self.plane, self.hypothesis, self.theta = plane, hypothesis, estimate
        self.summary, self.attained = functools.cache(summary), self._solve(estimate)
        self.found = self.summary(1)
        if self.attained < self.found.least - 10 * TOLERANCE:
            self.found = self.summary(FINE)
        self.least = min(self.found.least, self.attained)

    def _solve(self, theta) -> float:
        if not np.isfinite(theta).all():
            return np.inf
        with np.errstate(all="ignore"):
            return np.fmin(self.plane.statistic(theta[None])[0], np.inf)

    @property
    def no_estimate(self) -> bool:
        """Whether the statistic is least at infinity, so that a failure is the right answer."""
        return not _differ(self.found.horizon, self.least)

    def estimate(self, statistic: float) -> str | None:
        """`statistic` is the answer's own, at its estimate."""
        if _differ(self.attained, self.least) or _differ(statistic, self.attained):
            return (
                f"eljax {statistic:.6g} at {_show(self.theta)}; brute force {self.attained:.6g}"
                f" there, and {self.found.least:.6g} at {_show(self.found.estimate)}"
            )
        return None

    def test(self, statistic: float, theta: np.ndarray) -> str | None:
        """`theta` is the answer's optimum under the hypothesis, and counts only if it obeys it."""
        obeys = np.isclose(self.plane.quantity(theta), self.hypothesis, 1e-7, 1e-7)
        rivals = [(self.found.tested, self.found.constrained)]
        rivals += [(self._solve(theta), theta)] if obeys else []
        if not _differ(statistic, min(value for value, _ in rivals) - self.least):
            return None
        rivals.append(brute.constrain(self.plane, self.hypothesis, FINE))
        value, where = min(rivals, key=lambda rival: rival[0])
        if not _differ(statistic, value - self.least):
            return None
        return (
            f"eljax {statistic:.6g} at {_show(theta)}; "
            f"brute force {value - self.least:.6g} at {_show(where)}"
        )

    def interval(self, pieces: np.ndarray) -> str | None:
        """`pieces` is k × 2, and rows of NaN are padding."""
        pieces = pieces[~np.isnan(pieces).all(axis=1)]
        ends, chart = pieces.ravel(), self.found.values[[0, -1]]
        shown = "eljax " + (" ".join(map(_show, pieces)) or "empty")
        if not (ends[:-1] <= ends[1:]).all():
            return f"{shown}; these are not stretches in order"
        judged = np.isfinite(ends) if self.plane.whole else ends == np.clip(ends, *chart)
        ends = np.clip(ends[judged], *chart)
        # A piece or a gap may be too short to hold a node, so its middle is tried too.
        own = np.r_[ends, (ends[1:] + ends[:-1]) / 2]
        values = np.r_[own, self.found.values]
        at_end = np.arange(len(values)) < len(ends)
        inside = ((pieces[:, :1] <= values) & (values <= pieces[:, 1:])).any(axis=0)

        def fault(statistics):
            excess = statistics - self.least - brute.INTERVAL
            return np.where(at_end, np.abs(excess), np.where(inside, excess, -excess))

        ceiling = self.least + brute.HEADROOM
        solved = brute.profile(self.plane, own, 1, 2e-3, ceiling)[0] if len(own) else own
        statistics = np.r_[solved, self.found.statistics]
        suspect = fault(statistics) > MARGIN - brute.ROUGH
        if suspect.any():
            again = brute.profile(self.plane, values[suspect], 2 * FINE, TOLERANCE)[0]
            attained = np.where(statistics < ceiling, statistics, np.inf)
            statistics[suspect] = np.minimum(again, attained[suspect])
        k = fault(statistics).argmax()
        if fault(statistics)[k] <= MARGIN:
            return None
        role = "the end" if at_end[k] else "the covered" if inside[k] else "the omitted"
        statistic = statistics[k] - self.least
        return f"{shown}; brute force {statistic:.4g} at {role} {values[k]:.6g}"

    def region(self, area: float) -> str | None:
        """The area must be infinite just where the accepted set is unbounded."""

        def agrees(found, slack):
            excess = found.horizon - self.least - brute.REGION
            if excess <= MARGIN and not self.plane.whole:  # there may be more beyond the chart
                return area >= (1 - slack) * found.area
            # A region that all but reaches infinity has no area that rounding leaves alone.
            if abs(excess) <= MARGIN:
                return area > 0
            if np.isinf(found.area):
                return area == np.inf
            return abs(area - found.area) <= slack * found.area

        if agrees(self.found, AREA):
            return None
        rough, fine = self.summary(1), self.summary(FINE)
        # The finer area's error is several times less than its distance from the rougher one.
        error = abs(rough.area / fine.area - 1) if np.isfinite(rough.area + fine.area) else 0.0
        if agrees(fine, AREA + error):
            return None
        return f"eljax {area:.6g}; brute force {fine.area:.6g} ± {error:.1%}"
