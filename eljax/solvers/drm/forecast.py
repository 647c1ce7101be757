"""The saddle point for cuts that have moved a little, without a pass over the data.

D is a sum over rows, and only those between a cut's old and new place change. So they alone
bring an expansion up to date, and one Newton step from there predicts the value.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from eljax.solvers.drm.dual import Constraints, Local, Pool, expand_logs, rows_below, terms_at
from eljax.solvers.drm.pivoting import solve
from eljax.solvers.linalg import dot
from eljax.solvers.shapes import Scalar, Vector

# A step that changes some row's h by more than this share is not trusted at all.
_LARGEST_CHANGE = 0.5


class Anchor(NamedTuple):
    """An expansion of D, and the most that each unknown's unit step changes any row's log h."""

    local: Local
    extents: Vector


def forecast_saddle(
    pool: Pool, anchor: Anchor, constraints: Constraints, pair: Vector, cuts: Vector
) -> tuple[Vector, Scalar, Scalar]:
    """The saddle point and D there, once two constraints have these `cuts`, and D's likely error.

    The error is of third order: the step's curvature, times the largest relative change that it
    makes in a row. It is `inf` where the cuts have moved too far.
    """
    size, point = pool.tilt_count, anchor.local.point
    # After so many rows the error reaches the gap between neighbouring statistics.
    reach = int(np.ceil(1.5 * len(pool.weights) ** 0.375))
    old, new = constraints.cuts[pair], cuts[pair]
    starts, stops = jnp.minimum(old, new), jnp.maximum(old, new)
    first, second = starts[:, None] + np.arange(reach)
    repeats = (starts[0] <= second) & (second < stops[0])
    rows = jnp.concatenate([first, second])
    changed = jnp.concatenate([first < stops[0], (second < stops[1]) & ~repeats])

    # Each of those rows is added under the new cuts, and taken away under the old ones.
    weights = jnp.take(pool.weights, rows, mode="clip") * changed
    basis = jnp.take(pool.basis, jnp.concatenate([rows, rows]), axis=1, mode="clip")
    few = Pool(basis, jnp.concatenate([weights, -weights]), pool.totals)
    below = [rows_below(x, rows) for x in (constraints._replace(cuts=cuts), constraints)]
    terms = terms_at(few, point, constraints, jnp.concatenate(below, axis=1))
    change = expand_logs(few, point, terms)
    value, gradient, hessian = (x + y for x, y in zip(anchor.local[1:], change[1:], strict=True))
    step = -solve(hessian, gradient[:, None])[:, 0]

    moves = jnp.abs(step) * anchor.extents
    of_tilts = moves[:size].reshape(-1, len(basis)).sum(1).max(initial=0.0)
    nearby = jnp.abs(dot(step[size:], terms.shares) * (few.weights != 0)).max()
    largest = of_tilts + jnp.maximum(moves[size:].sum(), nearby)
    # The blocks' curvatures have opposite signs, and must not cancel.
    is_tilt = np.arange(len(point)) < size
    curvature = dot(step, dot(hessian * np.outer(is_tilt, is_tilt), step))
    curvature = jnp.abs(curvature) + dot(step[size:], dot(hessian[size:, size:], step[size:]))
    gain = dot(gradient, step)
    trusted = (stops - starts <= reach).all() & (largest < _LARGEST_CHANGE)
    error = jnp.where(trusted, largest * (curvature + jnp.abs(gain)), jnp.inf)
    return point + step, value + gain / 2, error
