"""The distributions that a statistic is compared with. Leading axes are stacked replicates."""

import hashlib
from typing import Any

import numpy as np

from eljax.base.pytree import Array, is_traced, namespace, record, static
from eljax.inference.calibration.tails import (
    chi2_critical,
    chi2_tail,
    invert,
    special,
    weighted_chi2_tail,
)
from eljax.likelihoods.base import TIE


class Reference:
    """A null distribution. A statistic is accepted where it is at most the critical value."""

    @property
    def failures(self) -> Array | None:
        """For a bootstrap, how many resamples failed."""
        return None

    @property
    def name(self) -> str:
        raise NotImplementedError

    def tail(self, statistic: Array) -> Array:
        """The p-value."""
        raise NotImplementedError

    def critical(self, level: Array) -> Array:
        """The largest statistic whose p-value is above 1 − `level`."""
        raise NotImplementedError


@record
class ChiSquare(Reference):
    """The chi-square, times Bartlett's factor if there is one."""

    factor: Array | None
    df: int = static()

    @property
    def name(self) -> str:
        return "chi-square" if self.factor is None else "Bartlett-corrected chi-square"

    def tail(self, statistic: Array) -> Array:
        return chi2_tail(statistic if self.factor is None else statistic / self.factor, self.df)

    def critical(self, level: Array) -> Array:
        return chi2_critical(1 - level, self.df) * (1.0 if self.factor is None else self.factor)


@record
class WeightedChiSquare(Reference):
    """Σ wⱼ Zⱼ², for independent standard normal Zⱼ."""

    weights: Array

    @property
    def name(self) -> str:
        return "weighted chi-square"

    def tail(self, statistic: Array) -> Array:
        return weighted_chi2_tail(statistic, self.weights)

    def critical(self, level: Array) -> Array:
        df = self.weights.shape[-1]
        if_equal = self.weights.mean(-1) * chi2_critical(1 - level, df)
        return if_equal if df == 1 else invert(self.tail, 1 - level, if_equal)


@record
class ScaledF(Reference):
    """k (n − 1) / (n − k) times F(k, n − k), which is the distribution of Hotelling's T²."""

    nobs: Array
    df: int = static()

    @property
    def name(self) -> str:
        return "F"

    def tail(self, statistic: Array) -> Array:
        n, k = self.nobs, self.df
        return special(statistic, n).betainc((n - k) / 2, k / 2, (n - 1) / (n - 1 + statistic))

    def critical(self, level: Array) -> Array:
        start = chi2_critical(1 - level, self.df) + 0.0 * self.nobs
        return invert(self.tail, 1 - level, start)


class _Sample(Reference):
    """Simulated statistics, along the last axis."""

    statistics: Any

    def _ordered(self) -> Array:
        return namespace(self.statistics).sort(self.statistics, axis=-1)

    def _count_from(self, statistic: Array) -> Array:
        return (self.statistics >= namespace(statistic).asarray(statistic)[..., None]).sum(-1)

    def tail(self, statistic: Array) -> Array:
        return (1 + self._count_from(statistic / TIE)) / (self.statistics.shape[-1] + 1)

    def critical(self, level: Array) -> Array:
        ordered = self._ordered()
        xp, count = namespace(ordered, level), ordered.shape[-1]
        # The allowance keeps 0.95 × 10,000 from being rounded up to 9,501.
        rank = namespace(level).ceil(level * (count + 1) * (1 - 1e-13))
        found = xp.take(ordered, xp.clip(rank.astype(int) - 1, 0, count - 1), axis=-1)
        return xp.where(rank > count, xp.inf, found) + 0.0 * rank  # NaN if the level is


@record
class Resampled(_Sample):
    """Statistics that belong to one data set: a bootstrap's, or traced ones from the user."""

    statistics: Array
    n_failed: Array | None

    @property
    def failures(self) -> Array | None:
        return self.n_failed

    @property
    def name(self) -> str:
        kind = "simulated" if self.n_failed is None else "bootstrap"
        return f"{self.statistics.shape[-1]:,} {kind} statistics"

    def tail(self, statistic: Array) -> Array:
        return super().tail(statistic) * self._validity()

    def critical(self, level: Array) -> Array:
        return super().critical(level) * self._validity()

    def _validity(self) -> Array:
        """NaN where the statistics hold one, which traced ones could not be refused for."""
        xp = namespace(self.statistics)
        return xp.where(xp.isnan(self.statistics).any(-1), np.nan, 1.0)


class Constant:
    """An array that is part of a tree's structure, so that stacking does not repeat it."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.ordered = values, np.sort(values)
        self.digest = hashlib.sha256(values.tobytes()).hexdigest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and other.digest == self.digest

    def __repr__(self) -> str:
        return f"Constant({self.digest})"


@record
class Tabulated(_Sample):
    """Statistics that all replicates share."""

    table: Constant = static()

    @property
    def statistics(self) -> np.ndarray:  # type: ignore[override]
        return self.table.values

    @property
    def name(self) -> str:
        return f"{len(self.statistics):,} simulated statistics"

    def _ordered(self) -> Array:
        return self.table.ordered

    def _count_from(self, statistic: Array) -> Array:
        below = namespace(statistic).searchsorted(self.table.ordered, statistic)
        return len(self.statistics) - below.astype(float)


def check_level(level: Any) -> Array:
    """A confidence level as a float. A traced one outside (0, 1) becomes NaN."""
    if is_traced(level):
        if np.ndim(level) == 0:
            return namespace(level).where((level > 0) & (level < 1), level, np.nan)
    elif np.ndim(level) == 0 and np.asarray(level).dtype.kind == "f" and 0 < float(level) < 1:
        return np.float64(level)
    raise ValueError(f"`level` must be one number between 0 and 1, such as 0.95: got {level!r}.")


def bootstrap_notes(n_failed: Array | None, critical: Array = 0.0) -> tuple[str, ...]:
    """What a table says of a bootstrap's failed resamples, and of a critical value that is inf."""
    notes = []
    if n_failed is not None and np.any(n_failed):
        notes.append(f"{np.sum(n_failed):,} resamples failed, and count as infinite.")
    if n_failed is not None and np.isinf(critical).any():
        notes.append(
            "Every value is accepted where the critical value is infinite: there are too few "
            "resamples, or too many are outside the convex hull. Use more, fewer equations, or "
            "`adjusted=True`."
        )
    return tuple(notes)
