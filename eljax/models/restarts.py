"""Other starts for a user's equations, where the search from `init` fails or ends in doubt.

They run on the host and call the fit that is compiled already, so a good fit pays nothing.
"""

from collections.abc import Callable

import numpy as np

from eljax.inference.tails import chi2_tail
from eljax.likelihoods.moments import Moments
from eljax.models.sample import has_failed

_STARTS_AFTER_FAILURE, _STARTS_IN_DOUBT = 40, 8
# A local minimum looks like a model that is rejected, at a p-value below this.
_DOUBTFUL = 1e-3
# About how many arithmetic operations all the further searches may take, if each runs to its end.
_BUDGET = 1e10
# Two roots are one within this many standard errors, and two minima within this much.
_SAME = 1e-3


def best_of_starts(
    fit_from: Callable[[np.ndarray], Moments], start: np.ndarray, first: Moments
) -> Moments:
    """`first`, the fit from `start`, unless other starts agree on a better one."""
    failed, spare = has_failed(first), first.overidentification_df
    if not (failed or (spare and chi2_tail(np.asarray(first.minimum), spare) < _DOUBTFUL)):
        return first
    work = first.settings.max_steps * len(start) * len(first.drift) * len(first.sample.weights)
    count = min(_STARTS_AFTER_FAILURE if failed else _STARTS_IN_DOUBT, int(_BUDGET // work))
    fits = [fit for fit in map(fit_from, _starts(start, spare > 0)[:count]) if not has_failed(fit)]
    least = min((float(fit.minimum) for fit in fits), default=np.inf)
    if not fits or (not failed and first.minimum <= least + _SAME):
        return first
    fits = [fit for fit in fits if fit.minimum <= least + _SAME]
    # A scale that enters squared has a mirror image, and the signs of `init` say which is meant.
    flips = [np.sum((fit.solution.estimate < 0) != (start < 0), where=start != 0) for fit in fits]
    fits = [fit for fit, flipped in zip(fits, flips, strict=True) if flipped == min(flips)]
    # No root is better than another, so a choice between rivals is left to the user's `init`.
    roots = np.array([fit.solution.estimate for fit in fits])
    errors = np.linalg.norm([fit.solution.frame for fit in fits], axis=-1)
    reach = _SAME * np.minimum(errors, errors[:, None])
    votes = (abs(roots - roots[:, None]) <= reach).all(axis=-1).sum(axis=-1)
    return fits[votes.argmax()] if spare or 2 * votes.max() > len(fits) else first


def _starts(start: np.ndarray, any_sign: bool) -> np.ndarray:
    """Starts ever further in size from `start` and from 1, by turns."""
    rng, shape = np.random.default_rng(0), (_STARTS_AFTER_FAILURE, len(start))
    powers = np.linspace(1, 5, shape[0])[:, None] * rng.uniform(-1, 1, shape)
    centres = np.resize([np.where(start == 0, 1.0, start), np.where(start < 0, -1.0, 1.0)], shape)
    if any_sign:  # safe only where the statistic can tell a false solution from the true one
        centres[0] *= -1
        centres[3::3] *= rng.choice([-1, 1], centres[3::3].shape)
    return centres * 10.0**powers
