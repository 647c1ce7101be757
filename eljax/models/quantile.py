"""Quantiles of one sample."""

import functools
from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, is_traced, namespace
from eljax.base.status import Status, first_status, worst
from eljax.inference.fit import Fit, make_fit
from eljax.inference.hypotheses.layout import Layout
from eljax.inputs.columns import CheckedInput, align
from eljax.inputs.diagnosis import refuse_constant
from eljax.inputs.options import Keywords, Options, shows_options
from eljax.inputs.rows import as_column, as_numbers, bucket
from eljax.likelihoods.quantile.one_sample import fit_sample_quantiles
from eljax.likelihoods.quantile.summed import SummedQuantile, fit_summed_quantile
from eljax.likelihoods.quantile.tallies import distinct_ranks

# Beyond this many observations for each row, a resample is quicker as counts than as draws.
_DRAWS_PER_ROW = 32
_SMOOTH = "`el.fit` takes a smoothed equation, such as `jax.nn.sigmoid((p - x) / width) - q`."


@functools.partial(shows_options, without=("adjusted", "optimizer"))
def quantile(x: Any, q: Any, **options: Unpack[Keywords]) -> Fit:
    """The quantiles of a sample at the probabilities `q`, named like `quantile[0.5]`.

    ξ is a q-quantile where F(ξ−) ≤ q ≤ F(ξ), so tests are right on tied data. Intervals are
    exact, and end at observations, or at infinity where the sample is too small to bound them.
    `options` are those of `el.fit`, less `adjusted` and `optimizer`. With `cluster` or
    `divergence`, `q` is one probability.

    >>> fit = el.quantile(np.arange(1.0, 41.0), 0.5)
    >>> interval = fit.confint()
    >>> fit.estimate, interval.low, interval.high
    (array([20.]), array([14.]), array([27.]))
    """
    given, chosen = align({"x": x}, Options.of(options))
    levels, labels, status = read_levels(q)
    if chosen.adjusted or chosen.optimizer is not None:
        raise ValueError(f"`el.quantile` takes neither `adjusted=` nor `optimizer=`. {_SMOOTH}")
    sample = CheckedInput.of({"x": as_column(given["x"], "x")}, chosen, 1)
    values, data, settings = sample["x"], sample.data, chosen.settings
    if not is_traced(values):
        refuse_constant(np.asarray(values)[:, None], ["x"])
    rows, counts = merge_ties(values, data.weights[None])
    capacity = resample_capacity(data.weights[None], data.unit_weights)
    grid, status = values[rows], worst(status, data.status)
    likelihood: Any
    if sample.clusters is None and chosen.divergence == "el":
        likelihood = fit_sample_quantiles(
            grid, counts[0], levels, data.weights, status, capacity=capacity
        )
    elif len(levels) == 1:
        xp = namespace(grid, counts)
        grid = xp.where(counts[0] > 0, grid, xp.inf)
        weights, units, seen, capacity = _units(sample, capacity)
        ranks = xp.searchsorted(grid, values)
        likelihood = SummedQuantile(
            grid, ranks, weights, units, seen, levels, settings, chosen.divergence, capacity
        )
        likelihood = fit_summed_quantile(likelihood, status)
    else:
        raise ValueError(
            f"With `cluster=` or `divergence=`, `el.quantile` takes one `q` at a time. {_SMOOTH}"
        )
    layout = Layout.vector([f"quantile[{label}]" for label in labels])
    return make_fit(likelihood, layout, rows=data.rows, notes=sample.notes)


def _units(sample: CheckedInput, capacity: int | None) -> tuple[Any, Any, Any, Any]:
    """Each row's weight in its independent unit, that unit, their counts, and a bound on those."""
    weights = sample.data.weights
    if sample.clusters is None:
        return np.ones(len(weights)), np.arange(len(weights)), weights, capacity
    size = bucket(sample.n_clusters)
    return weights, sample.clusters, 1.0 * (np.arange(size) < sample.n_clusters), size


def read_levels(q: Any, populations: Any = 0) -> tuple[Array, list[str], Array]:
    """Probabilities as a vector, with labels and a status. One population's must differ."""
    levels = as_numbers(q, "q")
    if levels.ndim > 1 or not levels.size:
        raise ValueError(f"`q` must be a probability or a list of them, not shape {levels.shape}.")
    levels = levels.reshape(-1)
    groups = np.broadcast_to(populations, levels.shape)
    inside = (levels > 0) & (levels < 1)
    repeated = ((levels[:, None] == levels) & np.tril(groups[:, None] == groups, -1)).any(1)
    if is_traced(levels):
        valid = inside.all() & ~repeated.any()
        harmless = np.linspace(0, 1, len(levels) + 2)[1:-1]
        labels = [str(j) for j in range(len(levels))]
        return (
            jnp.where(valid, levels, harmless),
            labels,
            first_status((~valid, Status.INVALID_INPUT)),
        )
    if not inside.all():
        raise ValueError(
            "A quantile's probability must lie strictly between 0 and 1, not "
            f"{levels[~inside][0]:g}. The 20th percentile is 0.2."
        )
    if repeated.any():
        raise ValueError(f"The {levels[repeated][0]:g} quantile is asked for twice. Give it once.")
    return levels, [f"{level:.12g}" for level in levels], np.array(Status.CONVERGED, np.int32)


def merge_ties(values: Array, counts: Array) -> tuple[Array, Array]:
    """A row for each distinct value in increasing order, and the K × n `counts` summed on them.

    Entries without a count follow, as padding.
    """
    rows, ranks = distinct_ranks(values)
    if is_traced((ranks, counts)):
        # Flat, since a batch of scatters along the last axis is transposed three times.
        places = ranks + len(rows) * np.arange(len(counts))[:, None]
        return rows, jnp.zeros(counts.size).at[places].add(counts).reshape(counts.shape)
    size = bucket(len(rows))
    merged = np.stack([np.bincount(ranks, weights, size) for weights in counts])
    return np.pad(rows, (0, size - len(rows))), merged


def resample_capacity(counts: Array, unit_weights: bool) -> int | None:
    """A bound on the sizes of the samples with these K × n counts, where a small one is known."""
    if namespace(counts) is not np:
        return counts.shape[1] if unit_weights else None
    largest = int(counts.sum(1).max())
    return bucket(largest) if largest <= _DRAWS_PER_ROW * counts.shape[1] else None
