"""Sampling designs: how rows make up independent units, and how those are resampled."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, namespace, record, replace, static
from eljax.likelihoods.resampling import draw_counts, draw_multinomial, splitmix
from eljax.solvers.linalg import dot, whiten

# Andrews' (1991) constant for the Bartlett kernel.
_ANDREWS = 1.1447


@record
class Units:
    """Independent units: the rows, or the sums of those that share one of the `codes`.

    `counts` says how often each unit is in this sample: its frequency in the data, the times
    that it was drawn in a resample, and 0 for padding. `once` promises ones followed by zeros.
    A row is multiplied by its sampling weight, and where rows are summed by its frequency too.
    """

    counts: Array
    _: dataclasses.KW_ONLY
    codes: Array | None = None
    frequencies: Array | None = None
    weights: Array | None = None
    once: bool = static(default=False)

    @property
    def is_plain(self) -> bool:
        """Whether each row is an independent unit, as it stands."""
        return type(self) is Units and self.codes is None and self.weights is None

    @property
    def size(self) -> Array:
        """The number of independent units: the n of the asymptotic theory."""
        return self.counts.sum()

    @property
    def nobs(self) -> Array:
        """The number of observations that have a weight."""
        seen = self.counts if self.frequencies is None else self.frequencies
        return (seen if self.weights is None else seen * (self.weights > 0)).sum()

    @property
    def overlap(self) -> Array | int:
        """How many units each row is in."""
        return 1

    @property
    def design_df(self) -> Array | None:
        """The degrees of freedom of `cov_root`, or None where that is the statistic's own."""
        return None

    def gather(self, values: Array) -> Array:
        """From a column for each row to a column for each unit."""
        values, size = self._weighted(values), len(self.counts)
        if self.codes is not None:
            return jnp.zeros((len(values), size)).at[:, self.codes].add(values)
        spare = size - values.shape[1]
        return jnp.pad(values, ((0, 0), (0, spare))) if spare else values

    def per_row(self, amounts: Array) -> Array:
        """The transpose of `gather`: from an amount for each unit to one for each row."""
        return self._weighted(amounts if self.codes is None else amounts[self.codes])

    def cov_root(self, values: Array) -> Array:
        """A root of the covariance of the units' total, from a column of `values` for each."""
        return values * jnp.sqrt(self.counts)

    def redrawn(self, key: Array, probabilities: Array | None) -> Self:
        """A resample, in which a unit's expected share is its own, or its probability."""
        counts = self._draw(key, None if probabilities is None else probabilities * self.size)
        return replace(self, counts=counts, once=False)

    def _draw(self, key: Array, expected: Array | None) -> Array:
        """Efron's (1979) bootstrap."""
        if expected is None and self.codes is None:
            return draw_counts(key, self.counts, self.once)
        expected = self.counts if expected is None else expected
        return draw_counts(key, expected, False, self.size if self._are_distinct else None)

    @property
    def _are_distinct(self) -> bool:
        """Whether no count is above 1."""
        return self.once or self.codes is not None

    def _weighted(self, values: Array) -> Array:
        for factor in (self.frequencies, self.weights):
            values = values if factor is None else values * factor
        return values


@record
class Strata(Units):
    """Units that were drawn with replacement within strata. Each has its code in `strata`."""

    strata: Array
    sizes: Array  # how many units each stratum has

    @property
    def design_df(self) -> Array:
        return namespace(self.sizes).maximum(self.sizes - 1, 0.0).sum()

    def cov_root(self, values: Array) -> Array:
        sizes = jnp.maximum(self.sizes, 2.0)
        totals = jnp.zeros((len(values), len(sizes))).at[:, self.strata].add(values * self.counts)
        deviations = values - (totals / sizes)[:, self.strata]
        return deviations * jnp.sqrt(self.counts * (sizes / (sizes - 1))[self.strata])

    def redrawn(self, key: Array, probabilities: Array | None) -> Self:
        """The strata's sizes are fixed, so `probabilities` go into the weights of equal draws."""
        drawn = super().redrawn(key, None)
        if probabilities is None:
            return drawn
        tilts = probabilities * self.size / jnp.maximum(self.counts, 1.0)
        tilts = tilts if self.codes is None else tilts[self.codes]
        return replace(drawn, weights=tilts if self.weights is None else tilts * self.weights)

    def _draw(self, key: Array, expected: Array | None) -> Array:
        """Rao and Wu's (1988): one unit fewer than each stratum has, scaled up to its size."""
        sizes, present = jnp.asarray(self.sizes), self.counts > 0
        if self._are_distinct:
            # In this order each stratum is a run of places, and all but its first make a draw.
            order = jnp.argsort(jnp.where(present, self.strata, len(sizes)))
            own, places = jnp.asarray(self.strata)[order], jnp.arange(len(order))
            first = (jnp.cumsum(sizes) - sizes)[own]
            drawn = (first + jnp.floor(splitmix(key, len(order)) * sizes[own])).astype(jnp.int32)
            draws = 1.0 * ((places > first) & (places < sizes.sum()))
            counts = jnp.zeros(len(order)).at[order[drawn]].add(draws)
        else:
            members = self.counts * (self.strata == jnp.arange(len(sizes))[:, None])
            members = jnp.where(sizes[:, None] > 0, members, 1.0)
            counts = draw_multinomial(key, members, jnp.maximum(sizes - 1, 0.0), None).sum(0)
        return counts * (sizes / jnp.maximum(sizes - 1, 1.0))[self.strata]


@record
class Windows(Units):
    """Sums over each `lags + 1` consecutive times that hold a row.

    The rows are the times, unless `codes` gives those. Each window counts for 1 / (lags + 1) of a
    unit, which divides the statistic by that and makes the covariance Newey and West's (1987).
    There is `room` for so many lags, and all of it is used unless there are `traced_lags`.
    """

    traced_lags: Array | None
    room: int = static()

    @classmethod
    def over(cls, times: Units, room: int, traced_lags: Array | None = None) -> Self:
        """The windows over units that are in time order, with counts of 0 or 1."""
        xp = namespace(times.counts, traced_lags)
        lags = room if traced_lags is None else traced_lags
        seen = xp.cumsum(xp.pad(times.counts, (1, room)))
        before = seen[xp.maximum(np.arange(len(seen) - 1) - lags, 0)]
        return cls(
            (seen[1:] > before) / (lags + 1.0),
            traced_lags,
            room,
            codes=times.codes,
            frequencies=times.counts if times.codes is None else times.frequencies,
            weights=times.weights,
        )

    @property
    def overlap(self) -> Array | int:
        return 1 + (self.room if self.traced_lags is None else self.traced_lags)

    def gather(self, values: Array) -> Array:
        return self._trailing_sums(super().gather(values))

    def per_row(self, amounts: Array) -> Array:
        return super().per_row(self._trailing_sums(amounts[None, ::-1])[0, ::-1][: -self.room])

    def _trailing_sums(self, values: Array) -> Array:
        room = self.room
        if self.traced_lags is None:
            window, padding = (1, room + 1), ((0, 0), (room, 0))
            return jax.lax.reduce_window(values, 0.0, jax.lax.add, window, (1, 1), padding)  # type: ignore[no-any-return]
        totals = jnp.cumsum(values, 1)
        earlier, start = jnp.pad(totals, ((0, 0), (room + 1, 0))), room - self.traced_lags
        return totals - jax.lax.dynamic_slice_in_dim(earlier, start, values.shape[1], 1)

    def _draw(self, key: Array, expected: Array | None) -> Array:
        """As many windows as would cover the times without overlap."""
        most = len(self.counts) // (self.room + 1 if self.traced_lags is None else 1) + 1
        expected = self.counts if expected is None else expected
        return draw_multinomial(key, expected, jnp.round(self.size), most, splitmix)


@compiled
def automatic_lags(values: Array, counts: Array) -> Array:
    """Andrews' (1991) rule, which fits an AR(1) to each whitened equation. Columns are times."""
    values, counts = jax.lax.stop_gradient((values, counts))
    values = (values - dot(values, counts)[:, None] / counts.sum()) * counts
    white = dot(whiten(values)[0], values)
    rho = (white[:, 1:] * white[:, :-1]).sum(1)
    # Each equation counts by the square of its long-run variance.
    importance = ((1 + rho) / (1 - rho)) ** 2
    alpha = dot(importance, (2 * rho / (1 - rho**2)) ** 2) / importance.sum()
    return jnp.floor(_ANDREWS * (alpha * counts.sum()) ** (1 / 3))


def with_added_point(values: Array, units: Units) -> Array:
    """Chen, Variyath and Abraham's (2008) adjustment, which keeps zero inside the convex hull."""
    factor = jnp.maximum(1.0, jnp.log(units.size * units.overlap) / 2)
    added = -factor * dot(values, units.counts) / units.size
    return jnp.concatenate([values, added[:, None]], axis=1)
