"""Means and least squares on concrete, well-conditioned data, fitted in NumPy.

For these, compiling the general fit takes longer than all else that a short script does, and
calling it longer than the arithmetic. Whatever is doubtful is left to it, and so is every status.
"""

from typing import Any

import numpy as np

from eljax.base.pytree import replace
from eljax.base.status import Status
from eljax.likelihoods.base import Solution
from eljax.likelihoods.moments.catalogue import LeastSquares, Mean
from eljax.likelihoods.moments.likelihood import Moments
from eljax.likelihoods.moments.statistic import MomentStatistic
from eljax.solvers.dual.maximum import Multiplier
from eljax.solvers.settings import Settings

# A pivot below this share of its diagonal entry costs a Gram matrix too many digits.
_LEAST_PIVOT = 1e-5
# A parameter this many standard errors from zero suggests that the residuals are rounding errors.
_MOST_ERRORS = 1e10


def fit_on_host(sample: MomentStatistic, settings: Settings) -> Moments | None:
    """What `fit_moments` gives for independent rows in NumPy, or None where it must be asked."""
    solve = {Mean: _mean, LeastSquares: _least_squares}.get(type(sample.equations))
    if solve is None:
        return None
    rows, weights = sample.rows, np.asarray(sample.units.counts)
    rows = tuple(leaf.T.copy() for leaf in rows) if isinstance(rows, tuple) else rows.T.copy()
    try:
        with np.errstate(all="ignore"):
            theta, values, jacobian, inverse = solve(rows, weights)
            root = _cholesky((values * weights) @ values.T)
            whitener = np.linalg.inv(root)
            if not np.abs(whitener @ jacobian * theta).max() < _MOST_ERRORS:
                return None
    except np.linalg.LinAlgError:
        return None
    solution = Solution(theta, inverse @ root, np.array(Status.CONVERGED, np.int32))
    dual = Multiplier(np.zeros(len(theta)), whitener)
    return Moments(replace(sample, rows=rows), solution, settings, dual, whitener.T)


def _cholesky(gram: np.ndarray) -> np.ndarray:
    root = np.linalg.cholesky(gram)
    if not (root.diagonal() ** 2 / gram.diagonal()).min() > _LEAST_PIVOT:
        raise np.linalg.LinAlgError
    return root


def _mean(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """The estimate, the equations' values there, their summed Jacobian, and its inverse."""
    count, identity = weights.sum(), np.eye(len(rows))
    theta = rows @ weights / count
    return theta, rows - theta[:, None], identity * -count, identity / -count


def _least_squares(rows: Any, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    x, y = rows
    weighted = x * weights
    gram = weighted @ x.T
    factor = np.linalg.inv(_cholesky(gram))
    inverse = factor.T @ factor
    beta = inverse @ (weighted @ y)
    beta += inverse @ (weighted @ (y - beta @ x))
    return beta, x * (y - beta @ x), -gram, -inverse
