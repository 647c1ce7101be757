"""One-sided answers, from the signed root of the statistic (Owen, 2001).

They keep the root's square, with its sign: −2 log R where the estimate lies on the alternative's
side of the hypothesised value, and its negative otherwise. So large values reject, as always.
A `side` is 1 for the alternative "greater", −1 for "less", and 0 for both.
"""

from typing import Any

import numpy as np

from eljax.base.pytree import Array, namespace, record
from eljax.inference import questions
from eljax.inference.calibration.bootstrap import Bootstrap
from eljax.inference.calibration.procedure import Procedure
from eljax.inference.calibration.references import Reference
from eljax.likelihoods.base import forwarded
from eljax.likelihoods.quantities import Quantity

_SIDES = {"two-sided": 0, "greater": 1, "less": -1}
# The two-sided level that stands for 0, at which no tail can be inverted.
_LEAST_LEVEL = 1e-7


@record
class Symmetric(Reference):
    """The signed statistic whose size has the distribution `size`, and whose sign is a coin's."""

    size: Reference

    name = forwarded("size.name")
    weights = forwarded("size.weights")
    statistics = forwarded("size.statistics")

    def tail(self, statistic: Array) -> Array:
        xp = namespace(statistic, self)
        half = self.size.tail(xp.abs(statistic)) / 2
        return xp.where(statistic < 0, 1 - half, half)[()]

    def critical(self, level: Array) -> Array:
        xp = namespace(level)
        size = self.size.critical(xp.maximum(abs(2 * level - 1), _LEAST_LEVEL))
        return size * xp.sign(level - 0.5)


def read_side(alternative: Any, procedure: Procedure) -> int:
    """The side of an alternative, if the method has sides."""
    if not isinstance(alternative, str) or alternative not in _SIDES:
        raise ValueError(f"`alternative` must be one of {tuple(_SIDES)}, not {alternative!r:.80}.")
    if _SIDES[alternative] and questions.spare_df(procedure.likelihood, procedure.method):
        raise ValueError(
            'With more equations than parameters, `method="anderson_rubin"` has no one-sided '
            "`alternative`: its statistic is not zero at the estimate, so it has no signed root."
        )
    return _SIDES[alternative]


def signed(procedure: Procedure, side: int) -> Procedure:
    """The procedure whose statistic has a sign."""
    method = questions.Signed(procedure.method, side)
    return procedure._replace(method=method) if side else procedure


def reference_for(procedure: Procedure, side: int, quantity: Quantity, *weights: Any) -> Reference:
    """`procedure.reference` for one side. A bootstrap keeps the signs, and so sees skewness."""
    if not side or isinstance(procedure.calibration, Bootstrap):
        return signed(procedure, side).reference(quantity, *weights)
    return Symmetric(procedure.reference(quantity, *weights))


def one_sided_pieces(pieces: Array, estimate: Array, critical: Array, side: int) -> Array:
    """What a one-sided test accepts, from the `pieces` where −2 log R is at most |`critical`|.

    Against "greater" that is those below the estimate, and every value above it. With a negative
    critical value it is only the gaps above the estimate. Leading axes are several quantities.
    """
    if side < 0:
        return _mirrored(one_sided_pieces(_mirrored(pieces), -estimate, critical, 1))
    xp, rank = namespace(pieces, estimate, critical), np.arange(pieces.shape[-2])
    lows, highs = pieces[..., 0], pieces[..., 1]
    # The piece that holds the estimate. Rounding may leave its lower end just above it.
    gaps = xp.maximum(lows - estimate[..., None], estimate[..., None] - highs)
    own = xp.argmin(xp.where(xp.isnan(gaps), np.inf, gaps), axis=-1)[..., None]
    # At level one half the limit is the estimate, whose derivatives a search of no steps lacks.
    lows = xp.where((rank == own) & (critical == 0)[..., None], estimate[..., None], lows)
    below = xp.stack([lows, xp.where(rank == own, np.inf, highs)], axis=-1)
    following = xp.where(rank + 1 < _count(pieces), xp.roll(lows, -1, axis=-1), np.inf)
    above = xp.stack([highs, following], axis=-1)
    gaps_above = _kept(above, (rank >= own) & (highs < np.inf))
    return xp.where((critical < 0)[..., None, None], gaps_above, _kept(below, rank <= own))


def _count(pieces: Array) -> Array:
    return (pieces[..., 0] == pieces[..., 0]).sum(-1, keepdims=True)


def _kept(pieces: Array, wanted: Array) -> Array:
    """The wanted rows in order, followed by NaN."""
    xp = namespace(pieces, wanted)
    pieces = xp.where(wanted[..., None], pieces, np.nan)
    return xp.take_along_axis(pieces, xp.argsort(pieces[..., :1], axis=-2), axis=-2)


def _mirrored(pieces: Array) -> Array:
    return _kept(-pieces[..., ::-1], np.ones(pieces.shape[:-1], bool))
