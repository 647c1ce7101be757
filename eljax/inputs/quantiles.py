"""The probabilities of quantiles, and a sample as counts on its distinct values."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, is_traced, namespace
from eljax.base.status import Status, first_status
from eljax.inputs.rows import as_numbers, bucket
from eljax.likelihoods.quantile.tallies import distinct_ranks

# Beyond this many observations for each row, a resample is quicker as counts than as draws.
_DRAWS_PER_ROW = 32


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
        status = first_status((~valid, Status.INVALID_INPUT))
        return jnp.where(valid, levels, harmless), labels, status
    if not inside.all():
        raise ValueError(
            "A quantile's probability must lie strictly between 0 and 1, not "
            f"{levels[~inside][0]:g}. The 20th percentile is 0.2."
        )
    if repeated.any():
        raise ValueError(f"The {levels[repeated][0]:g} quantile is asked for twice. Give it once.")
    return levels, [f"{level:.12g}" for level in levels], np.array(Status.CONVERGED, np.int32)


def merge_ties(values: Array, *tables: Array) -> tuple[Array, ...]:
    """A row for each distinct value in increasing order, and each K × n table summed on them.

    Entries without a count follow, as padding.
    """
    rows, ranks = distinct_ranks(values)
    size = len(rows) if is_traced((ranks, tables)) else bucket(len(rows))

    def merged(counts: Array) -> Array:
        if not is_traced((ranks, tables)):
            return np.stack([np.bincount(ranks, weights, size) for weights in counts])
        # Flat, since a batch of scatters along the last axis is transposed three times.
        places = ranks + size * np.arange(len(counts))[:, None]
        return jnp.zeros(len(counts) * size).at[places].add(counts).reshape(-1, size)

    return namespace(rows).pad(rows, (0, size - len(rows))), *map(merged, tables)


def resample_capacity(counts: Array, unit_weights: bool) -> int | None:
    """A bound on the sizes of the samples with these K × n counts, where a small one is known."""
    if namespace(counts) is not np:
        return counts.shape[1] if unit_weights else None
    largest = int(counts.sum(1).max())
    return bucket(largest) if largest <= _DRAWS_PER_ROW * counts.shape[1] else None
