"""Several fits' estimates and intervals, side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from eljax.base.pytree import is_traced
from eljax.inference.fit import Fit
from eljax.inference.hypotheses.targets import find_targets
from eljax.inference.results.intervals import Intervals, written
from eljax.inference.results.summary import Summary


def table(
    fits: Mapping[Any, Any],
    which: Any = None,
    level: float = 0.95,
    *,
    method: Any = None,
    calibration: Any = None,
) -> Any:
    """A DataFrame with a row for each name, and each fit's `estimate`, `low` and `high`.

    A fit that lacks a name has NaN in the rows that use it, and one with gaps in an interval has
    a column `pieces`. The other arguments are those of `Fit.confint`. In place of a fit there may
    be its `Intervals` or its `Summary`, which is shown as it is.
    Names stay text in `to_html`, `to_latex` and `style`.

    >>> x = np.random.default_rng(0).exponential(size=30)
    >>> table = el.table({"EL": el.mean(x), "Wald": el.mean(x).confint(method="wald")})
    >>> table.loc["mean"].round(2).tolist()
    [1.18, 0.81, 1.78, 1.18, 0.72, 1.65]
    """
    import pandas

    from eljax.inference.results.frames import TextFrame

    if isinstance(fits, list | tuple):
        fits = dict(enumerate(fits))
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError('`el.table` takes a dict of fits, as in {"OLS": fit0, "IV": fit1}.')
    for label, fit in fits.items():
        if not isinstance(fit, Fit | Intervals | Summary):
            raise TypeError(f"`el.table` takes fits, but {label!r} is a {type(fit).__name__}.")
        if is_traced(fit) or np.ndim(fit.estimate) > 1:
            raise ValueError(f"`el.table` shows single fits, but {label!r} is a stack, or traced.")
    is_list = isinstance(which, list | tuple | np.ndarray | pandas.Index)
    asked = list(which) if is_list else [which]

    # What no fit has is a mistake, which is left for `confint` to explain.
    somewhere = [any(_has(fit, item) for fit in fits.values()) for item in asked]
    blocks = {}
    for label, found in fits.items():
        if isinstance(found, Fit):
            own = [x for x, had in zip(asked, somewhere, strict=True) if _has(found, x) or not had]
            if asked and not own:
                blocks[label] = pandas.DataFrame(columns=["estimate", "low", "high"], dtype=float)
                continue
            try:
                chosen = own if is_list else which
                found = found.confint(chosen, level, method=method, calibration=calibration)
            except Exception as error:
                error.add_note(f"That is in the table's column {label!r}.")
                raise
        block = found.to_frame()[["estimate", "low", "high"]]
        if not np.isnan(found.pieces[:, 1]).all():
            block = block.assign(pieces=[*map(written, found.pieces)])
        if block.index.has_duplicates:
            raise ValueError(f"{label!r} has two rows of one name, so they cannot be lined up.")
        blocks[label] = block
    rows = dict.fromkeys(name for block in blocks.values() for name in block.index)
    rows = dict.fromkeys(x for x in asked if isinstance(x, str) and x in rows) | rows
    labels = [(label, key) for label, block in blocks.items() for key in block]
    frame = pandas.concat([block.reindex([*rows]) for block in blocks.values()], axis=1)
    return TextFrame(
        frame.set_axis(pandas.MultiIndex.from_tuples(labels), axis=1).rename_axis(None)
    )


def _has(fit: Fit | Intervals | Summary, item: Any) -> bool:
    """Whether it has the names that an item of `which` uses."""
    if not isinstance(item, str) or item in fit.names:
        return True
    try:
        return isinstance(fit, Fit) and bool(find_targets(item, fit.layout))
    except ValueError:
        return False
