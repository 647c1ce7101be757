"""What the studies share: Monte Carlo errors, and printing and saving their results."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import eljax as el

Row = dict[str, Any]


def mean_with_error(name: str, values: Any) -> Row:
    """The columns `name` and `name_se`: the mean over replicates, and its Monte Carlo error."""
    values = np.asarray(values, float)
    error = values.std(ddof=1) / np.sqrt(values.size) if np.isfinite(values).all() else np.nan
    return {name: values.mean(), f"{name}_se": error}


def as_text(table: pd.DataFrame) -> str:
    """The table, with each column `x_se` in brackets after its column `x`."""
    errors = {name: table.get(f"{name}_se") for name in table.columns if not name.endswith("_se")}
    text = {name.replace("_", " "): _cells(table[name], error) for name, error in errors.items()}
    return pd.DataFrame(text).to_string(index=False)


def _cells(values: pd.Series, errors: pd.Series | None) -> list[str]:
    """A column, to the digits that its errors leave meaningful. What does not apply is blank."""
    if values.dtype.kind != "f":
        return [f"{value:,}" if isinstance(value, int) else value for value in values]
    if errors is None:
        return ["" if np.isnan(value) else f"{value:#.3g}" for value in values]
    cells = []
    for value, error in zip(values, errors, strict=True):
        digits = max(0, 1 - int(np.floor(np.log10(error)))) if 0 < error < np.inf else 2
        cells.append("" if np.isnan(value) else f"{value:.{digits}f} ({error:.{digits}f})")
    return cells


class Report:
    """Prints a study's tables, and saves them and its figures as `folder/study-name.*`."""

    def __init__(self, study: str, folder: Path | None) -> None:
        self.study, self.folder = study, folder
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)

    def table(self, name: str, title: str, rows: list[Row]) -> None:
        """Print the rows, and save them as a CSV."""
        table = pd.DataFrame(rows)
        print(f"\n{title}\n\n{as_text(table)}\n", flush=True)
        if self.folder is not None:
            table.to_csv(self.folder / f"{self.study}-{name}.csv", index=False)

    def figure(self, name: str, figure: Any) -> None:
        """Save a matplotlib figure as a PNG."""
        if self.folder is not None:
            figure.savefig(self.folder / f"{self.study}-{name}.png", dpi=120)


def panels(count: int) -> tuple[Any, Any]:
    """A figure and its row of axes. It bypasses pyplot, so it needs no display."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1 + 4 * count, 4), layout="constrained")
    axes = figure.subplots(1, count, squeeze=False)[0]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plot_regions(
    ax: Any, regions: dict[str, el.Region], truth: Any, labels: tuple[str, str]
) -> None:
    """The first replicate's region by each method, and the truth."""
    for name, stacked in regions.items():
        region = jax.tree.map(lambda leaf: leaf[0], stacked)
        region.plot(ax, label=f"{name}, area {region.area:#.3g}")
        ax.fill(*region.boundary.T, color=ax.lines[-1].get_color(), alpha=0.08)
    ax.plot(*truth, "kD", markersize=5, label="truth")
    low, high = ax.get_ylim()
    # The top is raised to make room for the legend.
    ax.set(xlabel=labels[0], ylabel=labels[1], ylim=(low, high + 0.3 * (high - low)))
    ax.legend(frameon=False, loc="upper left", fontsize="small")
