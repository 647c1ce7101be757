"""Each model's statistic in NumPy, and a chart that brings all its parameters into a square."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Plane(NamedTuple):
    """A statistic, on the level lines of the quantity that tests and intervals ask about.

    `statistic(theta, ceiling)` takes k × p parameters, in eljax's order. `value(u)` runs through
    the quantity's values as u goes from −1 to 1, and `point(values, t)` runs along their level
    lines as t does. `quantity(theta)` is the way back. A region is for the quantity and the
    parameter at `across`, unless it has a `plain` plane of its own. `nodes` counts the first
    grid's values of u and t. A chart that is not `whole` stops short of infinity. With a
    third parameter, `point` gives the first two, and `third(pairs, t)` runs through the last.
    """

    statistic: Callable
    value: Callable
    point: Callable
    quantity: Callable
    across: int | None
    nodes: tuple[int, int] = (49, 21)
    plain: "Plane | None" = None
    whole: bool = True
    third: Callable | None = None


def owen(G, ceiling=np.inf):
    """−2 log R for each r × n matrix of a stack, or a lower bound that is above the ceiling.

    Every step of the dual gives such a bound, and most of a grid needs only one or two.
    """
    chunk = max(1, 60_000 // G[0].size)  # small enough to stay in the processor's cache
    return np.concatenate([_owen(G[k : k + chunk], ceiling) for k in range(0, len(G), chunk)])


def _fitted(scores):
    """The projection of a row of ones on the rows of each matrix."""
    gram = scores @ scores.mT
    gram += (1e-14 * gram + 1e-300) * np.eye(gram.shape[1])
    total = scores @ np.ones((scores.shape[2], 1))
    return (np.linalg.solve(gram, total).mT @ scores)[:, 0]


def _owen(scores, ceiling):
    answer, active, reached = np.full(len(scores), np.inf), np.arange(len(scores)), 0.0
    for _ in range(100):
        change = _fitted(scores)
        gain, fall = change.sum(1), -change.min(1)
        factor = 1 + change / np.where(fall < 0.7, 1, fall / 0.7)[:, None]
        reached = reached + 2 * np.log(factor).sum(1)
        # What a full Newton step leaves is of the order of the square of its gain.
        done = (gain < 1e-4) | (reached > ceiling)
        answer[active[done]] = reached[done]
        # If no row's denominator falls, the dual rises for ever: zero is outside the hull.
        more = ~done & (fall > 0)
        if not more.any():
            break
        if not more.all():
            scores, factor, active, reached = (x[more] for x in (scores, factor, active, reached))
        scores = scores * (1 / factor)[:, None]
    return answer


def adjusted(G, ceiling=np.inf):
    """Owen's statistic with Chen, Variyath and Abraham's point."""
    point = -max(1, np.log(G.shape[2]) / 2) * G.mean(2, keepdims=True)
    return owen(np.concatenate([G, point], axis=2), ceiling)


def euclidean(G, ceiling=np.inf):
    """The continuously updated statistic, which has a closed form."""
    return _fitted(G).sum(1)


def _tan(t):
    return np.tan(np.pi / 2 * t)


def _coefficient(y, x, t):
    """The s for which y − s x makes the angle πt / 2 with the least squares residual.

    No statistic changes with the scale of the residuals, so it is smooth in that angle, and
    infinity is one more point.
    """
    size = (x * x).sum(-1)
    centre = (x * y).sum(-1) / size
    return centre + np.sqrt(((y - centre[..., None] * x) ** 2).sum(-1) / size) * _tan(t)


def linear(y, X, Z, asked, solve=owen, nodes=(49, 21)) -> Plane:
    """The equations Z (y − X θ), for one or two coefficients. A panel has periods on axis 1."""
    n, p = len(y), X.shape[-1]
    rows = np.concatenate([y[..., None], -X], axis=-1).reshape(n, -1, p + 1)
    terms = np.einsum("ntj,ntr->jrn", rows, Z.reshape(n, rows.shape[1], -1))
    other = 1 - asked if p == 2 else None
    # Three short vectors with the same inner products as the columns.
    response, *columns = np.linalg.qr(rows.reshape(-1, p + 1) * [1, *[-1] * p], mode="r").T

    def statistic(theta, ceiling=np.inf):
        G = np.c_[np.ones(len(theta)), theta] @ terms.reshape(p + 1, -1)
        return solve(G.reshape(-1, *terms.shape[1:]), ceiling)

    def swept(v):
        return v if p == 1 else v - _coefficient(v, columns[other], 0) * columns[other]

    def value(u):
        return _coefficient(swept(response), swept(columns[asked]), u)

    def point(values, t):
        theta = np.tile(values[:, None], p)
        if p == 2:
            rest = response - values[:, None] * columns[asked]
            theta[:, other] = _coefficient(rest, columns[other], t)
        return theta

    return Plane(statistic, value, point, lambda theta: theta[asked], other, nodes)


def two_slopes(y, X) -> Plane:
    """Least squares on two predictors and a last column of ones, which is profiled out."""
    slopes, columns = X[:, :2], np.ascontiguousarray(X.T)
    centred = slopes - slopes.mean(0)

    def statistic(theta, ceiling=np.inf):
        return owen(columns * (y - theta @ columns)[:, None], ceiling)

    def third(pairs, t):
        # The intercept is a weighted mean of the residuals, so it lies between their extremes.
        rest = y - pairs @ slopes.T
        centre, spread = rest.mean(1), rest.std(1) / 2
        reach = np.where(t < 0, centre - rest.min(1), rest.max(1) - centre)
        return np.c_[pairs, centre + spread * np.tan(t * np.arctan(reach / spread))]

    chart = linear(y - y.mean(), centred, centred, 0, nodes=(33, 25))
    return chart._replace(statistic=statistic, third=third)


def euler(growth, returns, Z) -> Plane:
    """The equations Z (β R exp(−γ growth) − 1), for γ. The chart ends at about ±2,000.

    Not far beyond, β overflows.
    """
    basis = np.ascontiguousarray(np.linalg.qr(Z)[0].T)

    def payoff(gamma):
        return returns * np.exp(-gamma[:, None] * growth)

    def statistic(theta, ceiling=np.inf):
        return owen(basis * (theta[:, :1] * payoff(theta[:, 1]) - 1)[:, None], ceiling)

    def point(gamma, t):
        # The equations are also Z (payoff − 1 / β), and 1 / β is a weighted mean of the payoffs.
        logs = np.log(payoff(gamma))
        between = (logs.min(1) * (1 - t) + logs.max(1) * (1 + t)) / 2
        return np.c_[np.exp(-between), gamma]

    def value(u):
        return 5 * np.sinh(6.7 * u)

    return Plane(statistic, value, point, lambda theta: theta[1], 0, (65, 65), whole=False)


def ratio(x) -> Plane:
    """The means of two columns, for their ratio. The region is for it and the denominator."""
    columns = np.ascontiguousarray(x.T)

    def point(values, t):
        direction = np.c_[values, np.ones(len(values))]
        unit = direction / np.hypot(values, 1)[:, None]
        return unit * (unit @ x.mean(0) + x.std() / 2 * _tan(t))[:, None]

    return Plane(
        lambda theta, ceiling=np.inf: owen(columns - theta[..., None], ceiling),
        lambda u: _coefficient(*columns, u),
        point,
        lambda theta: theta[0] / theta[1],
        1,
    )


def two_means(samples, h, level_line) -> Plane:
    """The means of two samples, for h of them. The region is for the means themselves.

    `level_line(v, d, side)` is the pair at which h is v, at distance d from the corner of one of
    two branches. The corners are nodes of every grid.
    """
    centre, spread = samples.mean(1), samples.std(1) / 3

    def statistic(theta, ceiling=np.inf):
        G = (samples - theta[..., None]).reshape(-1, 1, samples.shape[1])
        return owen(G, ceiling).reshape(-1, 2).sum(1)

    def point(values, t):
        d = spread.mean() * _tan(2 * np.abs(t) - 1)
        return np.column_stack(level_line(values, d, np.where(t < 0, -1, 1)))

    plain = Plane(
        statistic,
        lambda u: centre[0] + spread[0] * _tan(u),
        lambda values, t: np.c_[values, centre[1] + spread[1] * _tan(t)],
        lambda theta: theta[0],
        1,
        (13, 9),
    )
    middle = float(h(centre))
    return Plane(
        statistic, lambda u: middle + spread.mean() * _tan(u), point, h, None, (25, 33), plain
    )


def product_line(v, d, side):
    far = side * np.sqrt(d**2 + 4 * np.abs(v))
    total, difference = np.where(v > 0, [far, d], [d, far])
    return (total + difference) / 2, (total - difference) / 2


def maximum_line(v, d, side):
    return v - np.maximum(side * d, 0), v - np.maximum(-side * d, 0)


def sizes_line(v, d, side):
    far = side * (np.abs(v) + np.abs(d))
    return tuple(np.where(v > 0, [far, d], [d, far]))
