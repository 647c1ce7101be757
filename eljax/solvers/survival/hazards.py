"""Kaplan–Meier's likelihood under constraints on the survival function alone.

In the log-hazards these separate. Between two constrained times, every hazard d / r becomes
d / (r + μ) for one number μ (Thomas and Grunkemeier, 1975), so no sweep is needed.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.status import Status, first_status
from eljax.solvers.recurrences import accumulate
from eljax.solvers.settings import Settings
from eljax.solvers.shapes import Matrix, PerRow, Scalar, Vector


class ShiftedHazards(NamedTuple):
    """The statistic, each interval's μ, and the hazard at each time."""

    statistic: Scalar
    shifts: Vector
    hazards: Vector
    status: Scalar


def survival_curve(hazards: Vector) -> Vector:
    """Survival before the first time, which is 1, and then after each."""
    factors = jnp.append(1.0, 1 - hazards)
    return accumulate(1.0 * (jnp.arange(len(factors)) == 0), factors)


def shift_hazards(
    events: PerRow, at_risk: PerRow, members: Matrix, targets: Vector, settings: Settings
) -> ShiftedHazards:
    """The best hazards under which interval j is survived with probability `targets[j]`.

    `members` is p × m and marks each interval's times. An interval without any is left alone. One
    without an event has all its hazard at its last time, where the fewest are at risk.
    """
    last = members & ~jnp.pad(members[:, 1:], ((0, 0), (0, 1)))
    members = jnp.logical_and(members, events > 0)
    survivors, used = at_risk - events, members.any(axis=1)
    unseen = last & ~used[:, None]
    followed = jnp.where(unseen, at_risk, 0.0).sum(axis=1)
    fewest = jnp.where(members, survivors, jnp.inf).min(axis=1)
    fewest = jnp.where(used, fewest, 1.0)
    # The unknown is x = μ + the fewest survivors, which keeps its digits as it nears 0.
    gaps = jnp.where(members, survivors - fewest[:, None], 1.0)
    deaths = jnp.where(members, events, 0.0)
    wanted = jnp.where(used, targets / (1 - targets), 1.0)

    def advance(state: tuple) -> tuple:
        # The odds of survival are concave in x, and linear without censoring, so Newton's
        # method rises to the root from below. One death alone would need x = `wanted`.
        x, _, count = state
        left = gaps + x[:, None]
        against = jnp.expm1(jnp.log1p(deaths / left).sum(axis=1))
        slope = (deaths / (left * (left + deaths))).sum(axis=1)
        step = jnp.where(used, (wanted * against - 1) * against / ((1 + against) * slope), 0.0)
        error = jnp.max(step**2 * (slope + x**-2))
        return jnp.maximum(x + step, jnp.where(used, wanted, x)), error, count + 1

    def unfinished(state: tuple) -> Scalar:
        return (state[1] > settings.tol**2) & (state[2] < settings.max_steps)

    start = jnp.where(fewest > 0, fewest, wanted)
    x, error, _ = jax.lax.while_loop(unfinished, advance, (start, jnp.inf, 0))
    shifts = x - fewest - followed
    moved = members.any(axis=0)
    shift = jnp.where(members, shifts[:, None], 0.0).sum(axis=0)
    terms = jnp.where(moved, shifted_statistics(at_risk, survivors, shift), 0.0)
    binomial = jnp.where(followed > 0, -2 * followed * jnp.log(targets), 0.0)
    hazards = jnp.where(events > 0, events / (at_risk + shift), 0.0)
    hazards += jnp.where(unseen, 1 - targets[:, None], 0.0).sum(axis=0)
    status = first_status((~jnp.less_equal(error, settings.tol**2), Status.NOT_CONVERGED))
    return ShiftedHazards(terms.sum() + binomial.sum(), shifts, hazards, status)


def shifted_statistics(at_risk: PerRow, survivors: PerRow, shift: PerRow) -> PerRow:
    """What each time adds to the statistic when its hazard is d / (r + `shift`)."""
    lived = survivors * jnp.log1p(shift / jnp.where(survivors > 0, survivors, 1.0))
    return 2 * (at_risk * jnp.log1p(shift / at_risk) - lived)
