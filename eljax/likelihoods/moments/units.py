"""Sampling designs: how rows make up independent units, and how those are resampled."""

from typing import Self

import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, is_traced, record, replace, static
from eljax.likelihoods.resampling import draw_counts
from eljax.solvers.linalg import dot


@record
class Units:
    """Each row is a unit. Every other design is a subclass.

    `counts` says how often each unit is in this sample: its frequency in the data, the times
    that it was drawn in a resample, and 0 for padding. `once` promises ones followed by zeros.
    """

    counts: Array
    once: bool = static(default=False, kw_only=True)

    @property
    def size(self) -> Array:
        """The number of independent units: the n of the asymptotic theory."""
        return self.counts.sum()

    nobs = size

    def gather(self, values: Array) -> Array:
        """From a column for each row to a column for each unit."""
        return values

    def per_row(self, amounts: Array) -> Array:
        """The transpose of `gather`: from an amount for each unit to one for each row."""
        return amounts

    def redrawn(self, key: Array, probabilities: Array | None) -> Self:
        """Efron's (1979) resample of the units, or one drawn with these `probabilities`."""
        counts = self._draw(key, None if probabilities is None else probabilities * self.size)
        return replace(self, counts=counts, once=False)

    def _draw(self, key: Array, expected: Array | None) -> Array:
        if expected is None:
            return draw_counts(key, self.counts, self.once)
        return draw_counts(key, expected, False, self.size if self.once else None)


@record
class Clusters(Units):
    """A unit is the sum of a cluster's rows. Each row has its cluster's code, and a frequency."""

    codes: Array
    frequencies: Array

    @classmethod
    def of(cls, codes: Array, frequencies: Array, size: int) -> Self:
        """Codes are below `size`. A cluster whose rows have no frequency is padding."""
        if is_traced(frequencies):
            return cls(1.0 * (jnp.zeros(size).at[codes].add(frequencies) > 0), codes, frequencies)
        return cls(1.0 * (np.bincount(codes, frequencies, size) > 0), codes, frequencies)

    @property
    def nobs(self) -> Array:
        return self.frequencies.sum()

    def gather(self, values: Array) -> Array:
        sums = jnp.zeros((len(values), len(self.counts)))
        return sums.at[:, self.codes].add(values * self.frequencies)

    def per_row(self, amounts: Array) -> Array:
        return amounts[self.codes] * self.frequencies

    def _draw(self, key: Array, expected: Array | None) -> Array:
        return draw_counts(key, self.counts if expected is None else expected, False, self.size)


def with_added_point(values: Array, units: Units) -> Array:
    """Chen, Variyath and Abraham's (2008) adjustment, which keeps zero inside the convex hull."""
    added = -jnp.maximum(1.0, jnp.log(units.size) / 2) * dot(values, units.counts) / units.size
    return jnp.concatenate([values, added[:, None]], axis=1)
