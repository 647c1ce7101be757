"""Intervals for a regression's fitted mean at new rows.

The likelihood ratio does not depend on the scale, so the search is for the linear predictor, and
its ends go through the inverse link. Only a link whose inverse turns back is searched through.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from eljax.base.pytree import Array, namespace, record, static
from eljax.base.status import Status, first_status, nan_unless_ok, worst
from eljax.base.tracing.jaxprs import is_eager
from eljax.inference import questions, sides
from eljax.inference.calibration.bootstrap import Bootstrap
from eljax.inference.calibration.procedure import Procedure
from eljax.inference.calibration.tails import special
from eljax.inference.hypotheses.targets import Target
from eljax.inference.results import intervals
from eljax.inference.results.intervals import Intervals
from eljax.likelihoods.base import Ends
from eljax.likelihoods.quantities import Linear, Nonlinear, Quantity

# From the linear predictor to the mean, in the array module `xp`.
_MEANS: dict[str, Callable[[Any, Array], Array]] = {
    "identity": lambda xp, eta: eta,
    "log": lambda xp, eta: xp.exp(eta),
    "logit": lambda xp, eta: special(eta).expit(eta),
    "probit": lambda xp, eta: special(eta).ndtr(eta),
    "cloglog": lambda xp, eta: -xp.expm1(-xp.exp(eta)),
    "cauchit": lambda xp, eta: xp.arctan2(1.0, -eta) / np.pi,
    "inverse": lambda xp, eta: 1 / eta,
    "sqrt": lambda xp, eta: eta**2,
}
_NOT_INCREASING = ("inverse", "sqrt")
# Eagerly, rows are searched this many at a time, so that any number of them compiles once. Fewer
# than a quarter of that are asked one by one, which needs no program of its own.
_CHUNK = 64
# A band's critical value needs a matrix of its rows by thousands of directions.
_MOST_SIMULTANEOUS = 1000


class NewRows(NamedTuple):
    """The mean of row i is the inverse `link` of `matrix[i] @ theta + offset[i]`."""

    names: tuple[str, ...]
    matrix: Array
    offset: Array
    link: str


@record
class _Mean:
    row: Array
    offset: Array
    link: str = static()

    def __call__(self, theta: Array) -> Array:
        return _mean(self.link, (self.row * theta).sum(keepdims=True) + self.offset)


@np.errstate(all="ignore")  # an end may be infinite
def _mean(link: str, eta: Array) -> Array:
    return _MEANS[link](namespace(eta), eta)


def predict(
    procedure: Procedure, rows: NewRows, level: Array, simultaneous: bool, side: int
) -> Intervals:
    """An interval for each new row."""
    names, matrix, offset, link = rows
    xp, back = namespace(matrix, offset), np.arange(len(names))
    valid = xp.isfinite(matrix).all(1) & xp.isfinite(offset)
    # A row of zeros has a known mean. In the search, another row stands in for it.
    known = ~xp.any(matrix, axis=1)
    usable = valid & ~known
    stand_in = xp.where(usable.any(), matrix[usable.argmax()], 1.0)
    matrix, offset = xp.where(usable[:, None], matrix, stand_in), xp.where(valid, offset, 0.0)
    first = back
    if xp is np:  # rows that are alike are searched once
        _, first, back = np.unique(np.c_[matrix, offset], True, True, axis=0)
    if simultaneous and len(first) > _MOST_SIMULTANEOUS:
        raise ValueError(
            f"A `simultaneous` band takes up to {_MOST_SIMULTANEOUS:,} distinct rows, not "
            f"{len(first):,}. Use a coarser grid."
        )
    quantities, labels = _quantities(matrix[first], offset[first], link), [names[j] for j in first]

    few = len(first) < _CHUNK // 4 and is_eager()
    # These have a null distribution for each row, which takes a call of its own.
    apart = isinstance(procedure.calibration, Bootstrap) or _has_spare_weights(procedure)
    if few or simultaneous or apart:
        targets = [Target(name, _pick(quantities, j)) for j, name in enumerate(labels)]
        found = intervals.find_intervals(procedure, targets, level, simultaneous, side)
    else:
        found = _in_one_loop(procedure, quantities, labels, level, side)
    each = found.estimate, found.pieces, found.critical_value, found.status, found.n_failed
    estimate, pieces, critical, status, n_failed = _pick(each, back)

    xp = namespace(pieces, matrix, offset)
    if link not in _NOT_INCREASING:
        estimate = _mean(link, estimate + offset)
        # Infinite ends and the padding pass through as constants, or derivatives would be NaN.
        finite = xp.isfinite(pieces)
        inner = _mean(link, xp.where(finite, pieces, 0.0) + offset[:, None, None])
        outer = jax.lax.stop_gradient(pieces) if xp is not np else pieces
        pieces = xp.where(finite, inner, _mean(link, outer))
    certain = _mean(link, xp.where(known, offset, 1.0))
    point = xp.where(np.arange(pieces.shape[1])[:, None] == 0, certain[:, None, None], np.nan)
    status = worst(status, first_status((~valid, Status.INVALID_INPUT)))
    procedure.check(status, "The prediction")
    estimate = nan_unless_ok(status, xp.where(known, certain, estimate))
    pieces = nan_unless_ok(status[:, None, None], xp.where(known[:, None, None], point, pieces))
    numbers = estimate, *intervals.enclosure(pieces), pieces, nan_unless_ok(status, critical)
    return Intervals(*numbers, status, n_failed, level, names, found.kind)


def _has_spare_weights(procedure: Procedure) -> bool:
    likelihood = procedure.likelihood
    spare = questions.spare_df(likelihood, procedure.method)
    return spare > 0 and likelihood.true_cov_root is not None


def _quantities(matrix: Array, offset: Array, link: str) -> Quantity:
    """A stack with each row's quantity."""
    everything = np.broadcast_to(np.arange(matrix.shape[1]), matrix.shape)
    if link in _NOT_INCREASING:
        return Nonlinear(_Mean(matrix, offset, link), everything, 1)
    return Linear(matrix[:, None], everything, False)


def _pick(stack: Any, rows: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[rows], stack)


def _in_one_loop(
    procedure: Procedure, quantities: Quantity, names: list[str], level: Array, side: int
) -> Intervals:
    """What `find_intervals` gives, without a call for each row."""
    likelihood, method, count = procedure.likelihood, procedure.method, len(names)
    traced = not is_eager()

    def in_chunks(question: Callable[..., Any], *stacks: Any) -> Any:
        if traced:
            return question(likelihood, *stacks, method=method)
        chunks = np.minimum(np.arange(-(-count // _CHUNK) * _CHUNK), count - 1).reshape(-1, _CHUNK)
        found = [question(likelihood, *_pick(stacks, rows), method=method) for rows in chunks]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *found)

    weights = in_chunks(questions.limit_weights_each, quantities)
    critical = sides.reference_for(procedure, side, _pick(quantities, 0), weights).critical(level)
    xp = namespace(critical)
    critical = xp.broadcast_to(critical, (count,))
    usable = xp.where(xp.isfinite(critical), xp.abs(critical), 1.0)
    found: tuple[Ends, Array] = in_chunks(questions.invert_each, quantities, usable)
    for j in () if traced else np.flatnonzero(found[0].status == Status.NOT_CONVERGED):
        ends, estimate = procedure.invert(_pick(quantities, j), usable[j])
        again = ends._replace(pieces=ends.padded_pieces()), estimate
        jax.tree.map(lambda stack, own, j=j: stack.__setitem__(j, own), found, again)
    estimate, low, high, pieces, critical, status = intervals.settled(*found, critical, side)
    intervals.raise_for_rows(procedure, status, names, "The interval")
    kind = intervals.kind_of(procedure, side)
    return Intervals(estimate, low, high, pieces, critical, status, None, level, (*names,), kind)
