"""Counts of successes and failures, and the responses that mislead."""

import dataclasses

import numpy as np

from eljax.base.pytree import Array, is_traced, namespace
from eljax.inputs.columns import CheckedInput
from eljax.inputs.containers import as_labels
from eljax.inputs.options import Options
from eljax.inputs.rows import are_counts, as_column, common_length


def one_row_for_each_outcome(
    columns: dict[str, Array], labels: dict[str, list[str]], options: Options
) -> tuple[dict[str, Array], dict[str, list[str]], Options]:
    """Each row twice: all with a response of 1 and their successes as weights, then all with 0."""
    response, given = " + ".join(labels["y"]), dict(columns)
    if options.freq_weights is not None:
        given["freq_weights"] = as_column(options.freq_weights, "freq_weights")
    if options.cluster is not None:
        given["cluster"] = as_labels(options.cluster, "cluster")[0]
    length, counts = common_length(given), given.pop("y")
    twice = {name: namespace(x).concatenate([x, x]) for name, x in given.items()}
    repeats, cluster = twice.pop("freq_weights", np.ones(2 * length)), twice.pop("cluster", None)
    xp = namespace(counts, repeats)
    missing = xp.tile(xp.isnan(counts).any(axis=1), 2)
    counts = xp.where(missing | (repeats == 0), 1.0, counts.T.ravel())
    valid = are_counts(counts)
    if not is_traced(valid) and not valid.all():
        raise ValueError(
            f"Successes and failures must be whole numbers from 0, but `{response}` holds "
            f"{counts[~valid][0]:g}."
        )
    # A bad count or weight stays bad in the weights, which the sample checks.
    weights = xp.where(valid, xp.where(are_counts(repeats), counts, 1.0) * repeats, -1.0)
    twice["y"] = xp.where(missing, np.nan, np.repeat([1.0, 0.0], length))
    options = dataclasses.replace(options, freq_weights=weights, cluster=cluster)
    return twice, labels | {"y": [response]}, options


def refuse_doubtful_response(sample: CheckedInput, response: str, binomial: bool = False) -> None:
    """Refuse the responses on which a true hypothesis would usually be rejected."""
    y, weights, size = sample["y"], sample.data.weights, sample["X"].shape[1]
    weighted = binomial and sample.options.freq_weights is not None
    if weighted and sample.must_refuse(((y != 0) & (y != 1)).any()):
        raise ValueError(
            f"`{response}` is a proportion, and `freq_weights` would say that every trial came out "
            'as that proportion. Give the counts, as in "successes + failures ~ x", or as the '
            "two columns of `y`."
        )
    # The events' own rows are all that the scores vary by, so few of them give a thin hull.
    for usual in (0, 1):
        events, rest = (weights * (y != usual)).sum(), (weights * (y == usual)).sum()
        # Other families diagnose a constant response, and a lone mean has the binomial ratio.
        applies = binomial or (size > 1) & (events > 0) & (rest > size)
        if sample.must_refuse(applies & (events <= size)):
            raise ValueError(
                f"Too few events: `{response}` is constant or nearly so. It is {usual} in all but "
                f"{events:g} observations, and those must outnumber the {size} coefficients. "
                "Drop predictors, or gather more events."
            )
