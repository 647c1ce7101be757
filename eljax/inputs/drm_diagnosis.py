"""Why the basis of a density ratio model gives no finite estimate."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eljax.inputs.diagnosis import first_dependent


def explain_singular(
    labels: Sequence[Any], terms: Sequence[str], basis: Any, counts: Any, heading: Any
) -> None:
    """Raise for a collinear basis, or else for the samples whose coefficients were escaping."""
    distinct = np.unique(basis[:, counts.sum(0) > 0].T, axis=0)
    if len(distinct) < len(terms):
        raise ValueError(
            f"The basis is collinear on the pooled samples {list(labels)}: it has {len(terms)} "
            f"terms with the constant, and takes only {len(distinct)} distinct value(s). Use a "
            "smaller basis."
        )
    dependent = first_dependent(distinct)
    if dependent or not heading.any():
        term = f"its term `{terms[dependent[0]]}`" if dependent else "one of its terms"
        raise ValueError(
            f"The basis is collinear on the pooled samples {list(labels)}: {term} is a linear "
            "combination of the others. Leave it out. The constant is always added."
        )
    rates = np.vstack([np.zeros(len(terms)), heading.reshape(-1, len(terms))])
    together = np.abs(rates[:, None] - rates).max(-1) < 1e-2 * np.abs(rates).max()
    group = together[::-1][np.argmin(together.sum(1)[::-1])]
    apart, rest = ([x for x, own in zip(labels, group, strict=True) if own == s] for s in (1, 0))
    raise ValueError(
        f"The basis separates the sample(s) {apart} from {rest}: they do not overlap enough, so "
        "the coefficients have no finite estimate. Use a smaller basis, or leave those out. One "
        "value far beyond all the others, like 999999 for a missing one, can have this effect too."
    )
