"""What the studies share: Monte Carlo errors, and printing and saving their results."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

Row = dict[str, Any]


def mean_with_error(name: str, values: Any) -> Row:
    """The columns `name` and `name_se`: the mean over replicates, and its Monte Carlo error."""
    values = np.asarray(values, float)
    error = values.std(ddof=1) / np.sqrt(values.size) if np.isfinite(values).all() else np.nan
    return {name: values.mean(), f"{name}_se": error}


def announce(step: str) -> None:
    """Say what the next progress bar is for, on the stream that it uses."""
    print(step, file=sys.stderr, flush=True)


def as_text(table: pd.DataFrame) -> str:
    """The table, with each column `x_se` in brackets after its column `x`."""
    text = table.map(_cell)
    for name in table.columns:
        if f"{name}_se" in table:
            text[name] += " (" + text.pop(f"{name}_se") + ")"
    return text.rename(columns=lambda name: name.replace("_", " ")).to_string(index=False)


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    if np.isnan(value):
        return "-"
    return f"{value:.4f}" if abs(value) < 1 else f"{value:.3f}"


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
            figure.savefig(self.folder / f"{self.study}-{name}.png", dpi=100)


def panels(count: int) -> tuple[Any, Any]:
    """A figure and its row of axes. It bypasses pyplot, so it needs no display."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1 + 4 * count, 4), layout="constrained")
    axes = figure.subplots(1, count, squeeze=False)[0]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes
