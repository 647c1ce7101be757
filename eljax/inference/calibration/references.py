"""The distributions that a statistic is compared with. Leading axes are stacked replicates."""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from eljax.base.pytree import Array, is_traced, namespace, record, static
from eljax.inference.calibration import tails
from eljax.likelihoods.base import TIE


class Reference:
    """A null distribution. A statistic is accepted where it is at most the critical value."""

    n_failed: Array | None = None  # for a bootstrap, how many resamples failed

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
    """The chi-square, times Bartlett's factor (DiCiccio, Hall and Romano, 1991) if there is one."""

    factor: Array | None
    df: int = static()

    @property
    def name(self) -> str:
        return "chi-square" if self.factor is None else "Bartlett-corrected chi-square"

    def tail(self, statistic: Array) -> Array:
        scaled = statistic if self.factor is None else statistic / self.factor
        return tails.chi2_tail(scaled, self.df)

    def critical(self, level: Array) -> Array:
        factor = 1.0 if self.factor is None else self.factor
        return tails.chi2_critical(1 - level, self.df) * factor


@record
class WeightedChiSquare(Reference):
    """Σ wⱼ Zⱼ², for independent standard normal Zⱼ (Hjort, McKeague and Van Keilegom, 2009).

    Weights that rest on ν = `design_df` degrees of freedom put it over an independent χ²_ν / ν.
    """

    weights: Array
    design_df: Array | None = None

    @property
    def name(self) -> str:
        return "weighted chi-square" if self.design_df is None else "the design's weighted F"

    def tail(self, statistic: Array) -> Array:
        return tails.weighted_chi2_tail(statistic, self.weights, self.design_df)

    def critical(self, level: Array) -> Array:
        df = self.weights.shape[-1]
        if_equal = self.weights.mean(-1) * tails.f_critical(1 - level, df, self.design_df)
        return if_equal if df == 1 else tails.invert(self.tail, 1 - level, if_equal)


@record
class ScaledF(Reference):
    """k (n − 1) / (n − k) times F(k, n − k), as for Hotelling's T² (Owen, 2001)."""

    nobs: Array
    df: int = static()
    name = "F"

    def tail(self, statistic: Array) -> Array:
        n, k = self.nobs, self.df
        return tails.f_tail(statistic * (n - k) / (n - 1), k, n - k)

    def critical(self, level: Array) -> Array:
        n, k = self.nobs, self.df
        return tails.f_critical(1 - level, k, n - k) * (n - 1) / (n - k)


class _Simulated(Reference):
    """Simulated statistics, along the last axis."""

    statistics: Any

    def _ordered(self) -> Array:
        return namespace(self.statistics).sort(self.statistics, axis=-1)

    def _count_from(self, statistic: Array) -> Array:
        return (self.statistics >= namespace(statistic).asarray(statistic)[..., None]).sum(-1)

    def tail(self, statistic: Array) -> Array:
        tied = namespace(statistic).minimum(statistic / TIE, statistic * TIE)  # it may have a sign
        return (1 + self._count_from(tied)) / (self.statistics.shape[-1] + 1)

    def critical(self, level: Array) -> Array:
        ordered = self._ordered()
        xp, count = namespace(ordered, level), ordered.shape[-1]
        # The allowance keeps 0.95 × 10,000 from being rounded up to 9,501.
        rank = namespace(level).ceil(level * (count + 1) * (1 - 1e-13))
        found = xp.take(ordered, xp.clip(rank.astype(int) - 1, 0, count - 1), axis=-1)
        return xp.where(rank > count, xp.inf, found) + 0.0 * rank  # NaN if the level is


@record
class Resampled(_Simulated):
    """Statistics that belong to one data set: a bootstrap's, or traced ones from the user."""

    statistics: Array
    n_failed: Array | None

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


@dataclasses.dataclass(frozen=True)
class _Constant:
    """Arrays that are part of a tree's structure, so that stacking does not repeat them."""

    digest: str
    values: np.ndarray = dataclasses.field(compare=False, repr=False)
    ordered: np.ndarray = dataclasses.field(compare=False, repr=False)


@record
class Tabulated(_Simulated):
    """Statistics that all replicates share."""

    table: _Constant = static()

    @classmethod
    def of(cls, values: np.ndarray) -> "Tabulated":
        return cls(_Constant(hashlib.sha256(values.tobytes()).hexdigest(), values, np.sort(values)))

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
        return np.asarray(level, float)[()]
    raise ValueError(f"`level` must be one number between 0 and 1, such as 0.95: got {level!r}.")
