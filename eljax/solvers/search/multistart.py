"""The least of many local searches, with a rule for when there have been enough."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, select
from eljax.solvers.profile.problem import MOST_MINIMA
from eljax.solvers.search.starts import Starts
from eljax.solvers.shapes import Matrix, Parameters, Scalar, Vector

# Two minima are one within this many standard errors.
_SAME = 0.02
# A round's starts lie about the best point before it. One that finds a new best earns another.
_MOST_ROUNDS, _LATER_STARTS = 3, 4
# The optional searches may pass over about this many numbers, but always get the steps named next.
_WORK, _LEAST_STEPS = 2e7, 100


class Trial(NamedTuple):
    """One local search. `value` is inf unless it found a minimum, and `extra` is the caller's."""

    theta: Parameters
    value: Scalar
    errors: Vector  # each parameter's standard error there
    steps: Scalar
    elsewhere: Scalar  # whether it was given up on its way to a minimum that is not known
    extra: Any


class Minima(NamedTuple):
    """The distinct minima so far, and how many searches reached each."""

    thetas: Matrix
    values: Vector
    votes: Vector

    def holds(self, theta: Parameters, errors: Vector) -> Vector:
        """Which of them is at `theta`."""
        return (jnp.abs(self.thetas - theta) <= _SAME * errors).all(1) & (self.votes > 0)

    def including(self, trial: Trial) -> "Minima":
        same = self.holds(trial.theta, trial.errors)
        row = jnp.where(same.any(), jnp.argmax(same), jnp.argmax(self.values))
        chosen = jnp.arange(len(same)) == row
        new = chosen & ~same & (trial.value < self.values)
        votes = jnp.where(new, 1, self.votes + (chosen & same & jnp.isfinite(trial.value)))
        thetas = jnp.where(new[:, None], trial.theta, self.thetas)
        return Minima(thetas, jnp.where(new, trial.value, self.values), votes)


class Tally(NamedTuple):
    """`first` is the trial from the caller's own start, and `best` the lowest."""

    first: Trial
    best: Trial
    minima: Minima
    unknown: Scalar
    steps: Scalar
    trials: Scalar


def has_seen_all(tally: Tally) -> Scalar:
    """Whether less than half a basin is expected unseen (Boender and Rinnooy Kan, 1987)."""
    basins = (tally.minima.votes > 0).sum() + tally.unknown
    searches = tally.minima.votes.sum() + tally.unknown
    return (basins > 0) & (searches >= 2 * basins**2 + 3 * basins + 2)


def multistart(
    attempt: Callable[[Array, Array, Tally], Trial],
    propose: Callable[[Tally], Starts],
    start: Parameters,
    extra: Any,
    data: Any,
    rounds: int = _MOST_ROUNDS,
    is_enough: Callable[[Tally], Array] = has_seen_all,
) -> Tally:
    """Search from `start`, and then from what `propose` makes of the tally so far.

    `attempt(theta, retreats, tally)` is compiled once. `extra` has the form of its trials' own,
    and the size of `data` sets the budget.
    """
    budget = max(_WORK / max(np.size(leaf) for leaf in jax.tree.leaves(data)), _LEAST_STEPS)
    propose = jax.jit(propose)

    def run_round(state: tuple[Array, Array, Tally]) -> tuple[Array, Array, Tally]:
        number, _, before = state
        starts = jax.lax.cond(number == 0, lambda _: own_start, propose, before)

        def unfinished(state: tuple[Array, Tally]) -> Scalar:
            k, tally = state
            least = starts.required + jnp.maximum(starts.least, _LATER_STARTS)
            wanted = ~is_enough(tally) | (k < least)
            return (k < starts.required) | ((k < starts.total) & wanted & (tally.steps < budget))

        def try_next(state: tuple[Array, Tally]) -> tuple[Array, Tally]:
            k, tally = state
            trial = attempt(starts.points[k], starts.retreats[k], tally)
            best, first = tally.best, tally.trials == 0
            # A tie goes to the earlier start, and so to the basin of the user's own.
            better = first | (trial.value < best.value - 1e-7 * (1 + trial.value))
            return k + 1, Tally(
                select(first, trial, tally.first),
                select(better, trial, best),
                tally.minima.including(trial),
                tally.unknown + trial.elsewhere,
                tally.steps + trial.steps,
                tally.trials + 1,
            )

        after = jax.lax.while_loop(unfinished, try_next, (jnp.int32(0), before))[1]
        return number + 1, (number == 0) | (after.best.value < before.best.value - 1e-4), after

    count, zero = jnp.int32(0), jnp.zeros_like(start)
    blank = Trial(start, jnp.full((), jnp.inf), zero, count, jnp.bool_(False), extra)
    thetas = jnp.broadcast_to(start, (MOST_MINIMA, len(start)))
    minima = Minima(thetas, jnp.full(MOST_MINIMA, jnp.inf), jnp.zeros(MOST_MINIMA, jnp.int32))
    tally = Tally(blank, blank, minima, count, count, count)
    size = len(jax.eval_shape(propose, tally).points)
    own_start = Starts.of(start[None]).padded(size)._replace(required=jnp.int32(1))
    state = count, jnp.bool_(True), tally
    return jax.lax.while_loop(lambda state: state[1] & (state[0] < rounds), run_round, state)[2]
