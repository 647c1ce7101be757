"""Counts of successes and failures, and the responses that mislead."""

import dataclasses

import numpy as np

from eljax.base.pytree import Array, is_traced, namespace
from eljax.inputs.columns import CheckedInput
from eljax.inputs.containers import as_series
from eljax.inputs.options import Options
from eljax.inputs.rows import are_counts, as_column, common_length


def one_row_for_each_outcome(
    columns: dict[str, Array], labels: dict[str, list[str]], options: Options
) -> tuple[dict[str, Array], dict[str, list[str]], Options]:
    """Each row twice: all with a response of 1 and their successes as weights, then all with 0."""
    response, given = " + ".join(labels["y"]), dict(columns)
    for key in ("freq_weights", "weights"):
        if (values := getattr(options, key)) is not None:
            given[key] = as_column(values, key)
    named = {"cluster": options.cluster, "strata": options.strata}
    named = {key: as_series(values, key) for key, values in named.items() if values is not None}
    length, counts = common_length(given | named), given.pop("y")
    twice = {name: namespace(x).concatenate([x, x]) for name, x in given.items()}
    order = np.tile(np.arange(length), 2)
    design = {key: values.take(order) for key, values in named.items()}
    if options.has_lags:
        design.setdefault("cluster", order)  # a row's trials share its time
    repeats = twice.pop("freq_weights", np.ones(2 * length))
    design["weights"] = twice.pop("weights", None)
    is_outside = design["weights"] is not None and design["weights"] == 0
    xp = namespace(counts, repeats, is_outside)
    missing = xp.tile(xp.isnan(counts).any(axis=1), 2)
    counts = counts.T.ravel()
    counts = xp.where(missing | (repeats == 0) | (is_outside & ~are_counts(counts)), 1.0, counts)
    valid = are_counts(counts)
    if not is_traced(valid) and not valid.all():
        raise ValueError(
            f"Successes and failures must be whole numbers from 0, but `{response}` holds "
            f"{counts[~valid][0]:g}."
        )
    # A bad count or weight stays bad in the weights, which the sample checks.
    weights = xp.where(valid, xp.where(are_counts(repeats), counts, 1.0) * repeats, -1.0)
    twice["y"] = xp.where(missing, np.nan, np.repeat([1.0, 0.0], length))
    options = dataclasses.replace(options, freq_weights=weights, **design)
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
