"""Drawing a column of a sweep's table along one factor."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eljax.inference.results.plots import plain

_PANEL_INCHES, _MARGIN_INCHES = (3.2, 2.7), (1.2, 0.5)
_MARKERS = "osD^vPX"


def draw_curves(
    table: Any, x: str, levels: Sequence[Any], y: str, others: dict[str, int], ax: Any
) -> Any:
    """A line for each method and quantity, and a panel for each cell of the `others` factors.

    `others` counts their levels. Given `ax`, all lines go there.
    """
    varied = [name for name in ("method", "quantity") if table[name].nunique() > 1] or ["method"]
    if ax is None:
        import matplotlib.pyplot as plt

        counts = list(others.values()) or [1]
        shape = int(np.prod(counts[:-1])), counts[-1]
        size = np.multiply(_PANEL_INCHES, shape[::-1]) + _MARGIN_INCHES
        ax = plt.subplots(*shape, sharex=True, sharey=True, figsize=size, layout="constrained")[1]
    else:
        varied, others = [*varied, *others], {}
    is_numeric = all(isinstance(level, int | float) and math.isfinite(level) for level in levels)
    places = {level: level if is_numeric else j for j, level in enumerate(levels)}
    styles = list(_groups(table, varied))
    for panel, (title, rows) in zip(
        np.ravel(ax), _groups(table, list(others)).items(), strict=True
    ):
        for label, line in _groups(rows, varied).items():
            at, style = np.array([places[level] for level in line[x]]), styles.index(label)
            order, errors = np.argsort(at), line.get(f"{y}_se", 0 * line[y])
            heights, bars = (np.where(np.isfinite(v), v, np.nan)[order] for v in (line[y], errors))
            look = {
                "color": f"C{style}",
                "marker": _MARKERS[style % len(_MARKERS)],
                "markersize": 4,
            }
            panel.errorbar(at[order], heights, 2 * bars, label=plain(label), **look)
        if not is_numeric:
            panel.set_xticks(list(places.values()), list(map(plain, levels)))
        panel.set(xlabel=plain(x), ylabel=y)
        if others:
            panel.set_title(plain(title), fontsize="medium")
            panel.label_outer()
    np.ravel(ax)[0].legend(frameon=False)
    return ax


def _groups(table: Any, columns: list[str]) -> dict[str, Any]:
    """The rows for each combination of the columns, by its description, in the table's order."""
    described = [
        ", ".join(
            f"{value}" if name in ("method", "quantity") else f"{name} = {value}"
            for name in columns
            if isinstance(value := row[name], str) or name != "quantity"
        )
        for _, row in table.iterrows()
    ]
    return {label: table[np.array(described) == label] for label in dict.fromkeys(described)}
