"""Drawing on matplotlib axes. Matplotlib is imported on first use."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def axes_or_new(ax: Any) -> Any:
    """The axes given, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def plain(text: Any) -> str:
    """Text that matplotlib won't read as mathematics, nor leave out of a legend."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def require_one(replicates: Sequence[int]) -> None:
    """Refuse to draw a stack of results."""
    if replicates:
        raise ValueError(
            "This is a stack of results. Pick one to plot, as in "
            "`jax.tree.map(lambda leaf: leaf[0], results)`."
        )


def draw_intervals(
    ax: Any, names: Sequence[str], estimate: Any, pieces: Any, label: str | None
) -> Any:
    """A row of bars for each name. Further bars on the same axes go a little below the first."""
    ax = axes_or_new(ax)
    earlier = sum(line.get_gid() == "eljax estimates" for line in ax.lines)
    rows = [tick.get_text() for tick in ax.get_yticklabels()] if earlier else []
    rows += [name for name in dict.fromkeys(map(plain, names)) if name not in rows]
    heights = np.array([rows.index(plain(name)) for name in names]) + 0.15 * earlier
    (points,) = ax.plot(estimate, heights, "o", gid="eljax estimates", label=label and plain(label))
    colour = points.get_color()
    used = ~np.isnan(pieces[..., 0])
    (low, high), heights = pieces[used].T, heights[np.nonzero(used)[0]]
    known = np.concatenate([estimate, low, high, ax.dataLim.intervalx])
    known = known[np.isfinite(known)]
    margin = 0.2 * (np.ptp(known) or abs(known).max() or 1.0)
    left, right = np.maximum(low, known.min() - margin), np.minimum(high, known.max() + margin)
    ax.hlines(heights, left, right, color=colour)
    for drawn, end, arrow in ((left, low, "<"), (right, high, ">")):
        ax.plot(drawn[np.isinf(end)], heights[np.isinf(end)], arrow, color=colour)
    ax.set_yticks(range(len(rows)), rows)
    ax.set_ylim(len(rows) - 0.5 + 0.15 * earlier, -0.5)
    if label:
        ax.legend()
    return ax


def draw_region(ax: Any, names: Sequence[str], boundary: Any, estimate: Any, label: str) -> Any:
    """Closed outlines, broken where they are unbounded, with the estimate marked."""
    ax = axes_or_new(ax)
    curves = np.split(boundary, np.flatnonzero(np.isnan(boundary[:, 0])))
    curves = [curve[~np.isnan(curve[:, 0])] for curve in curves]
    ends = (curve[:1] if np.isfinite(curve).all() else curve[:0] for curve in curves)
    gap = np.full((1, 2), np.nan)
    closed = np.vstack([x for pair in zip(curves, ends, strict=True) for x in (*pair, gap)])[:-1]
    closed[~np.isfinite(closed).all(axis=1)] = np.nan
    (line,) = ax.plot(*closed.T, label=plain(label))
    ax.plot(*estimate, "+", color=line.get_color(), markersize=9)
    ax.set(xlabel=plain(names[0]), ylabel=plain(names[1]))
    # Left to itself, the legend settles inside the outline, on top of the estimate.
    rising = np.nansum(np.prod(closed - estimate, axis=1)) > 0
    ax.legend(loc="upper left" if rising else "upper right")
    return ax


def draw_profile(
    ax: Any, name: str, grid: Any, statistics: Any, critical: float, label: str, cut_off: str
) -> Any:
    """The statistic along a grid, and the line where it is cut off."""
    ax = axes_or_new(ax)
    shown = np.where(np.isfinite(statistics), statistics, np.nan)
    (line,) = ax.plot(grid, shown, label=plain(label))
    if np.isfinite(critical):
        ax.axhline(critical, color=line.get_color(), linestyle="--", linewidth=1, label=cut_off)
        top = 2.5 * np.fmax(critical, np.fmin.reduce(shown))  # The curve may never come down to it.
        ax.set_ylim(0, max(top, ax.get_ylim()[1] if len(ax.lines) > 2 else 0) or None)
    ax.set(xlabel=plain(name), ylabel="statistic")
    ax.legend()
    return ax


def draw_qq(ax: Any, expected: Any, observed: Any, limit: str, label: str | None) -> Any:
    """Sorted statistics against their limit's quantiles, with the line of equality."""
    ax = axes_or_new(ax)
    finite = np.isfinite(observed)
    if not finite.all():
        left_out = f"{np.sum(~finite):,} infinite, not shown"
        label = f"{label} ({left_out})" if label else left_out
    ax.plot(expected[finite], observed[finite], ".", markersize=4, label=label and plain(label))
    ax.axline((0, 0), slope=1, color="0.4", linewidth=1)
    ax.set(xlabel=f"quantiles of the reference: {limit}", ylabel="simulated statistics")
    if label:
        ax.legend()
    return ax


def draw_distributions(ax: Any, labels: Any, x: Any, masses: Any, difference: bool) -> Any:
    """Distribution functions on the sorted `x`: the samples' `masses`, and then the fitted ones."""
    ax, grid = axes_or_new(ax), np.append(x[0], x)
    empirical, fitted = np.split(np.pad(masses.cumsum(1), ((0, 0), (1, 0))), 2)
    for label, own, model in zip(labels, empirical, fitted, strict=True):
        shown = own - model if difference else model
        (line,) = ax.step(grid, shown, where="post", linewidth=1.2, label=plain(label))
        if not difference:
            ax.step(grid, own, ":", where="post", linewidth=1.2, color=line.get_color())
    if difference:
        ax.axhline(0, color="0.4", linewidth=1)
    else:
        ax.plot([], [], "-", color="0.4", linewidth=1.2, label="fitted")
        ax.plot([], [], ":", color="0.4", linewidth=1.2, label="empirical")
    ax.set(xlabel="x", ylabel="empirical less fitted" if difference else "distribution function")
    ax.legend()
    return ax
