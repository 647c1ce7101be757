"""A sweep's replicates, and their table and plot."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from eljax.base.status import is_ok
from eljax.batch.failures import UNEXPLAINED_NAN, has_status
from eljax.batch.grid import Cell, Grid, is_same
from eljax.inference.calibration.references import check_level
from eljax.inference.sweeps import measures
from eljax.inference.sweeps.curves import draw_curves
from eljax.inference.sweeps.measures import MEASURES, Evidence

if TYPE_CHECKING:
    import pandas as pd

_COUNTS = ("method", "quantity", "replicates", "failed")
COLUMNS = (*_COUNTS, *(name + suffix for name in MEASURES for suffix in ("", "_se")))


class Sweep:
    """Every replicate of every cell, from `sweep`.

    >>> def analysis(x):
    ...     return {"Wald": el.mean(x).confint(method="wald")}
    >>> def sampler(key, n):
    ...     return jax.random.normal(key, (n,))
    >>> runs = el.sweep(analysis, sampler, {"n": [50]}, 9, seed=0)
    >>> runs
    Sweep of 1 cell of 9 replicates, over n; 0 replicates had a failure
    >>> runs.at(n=50)["Wald"].low.shape
    (9, 1)
    """

    def __init__(
        self, grid: Grid, count: int, results: dict[Cell, Any], statuses: dict[Cell, np.ndarray]
    ) -> None:
        self._grid, self._count, self._results, self._statuses = grid, count, results, statuses

    def __repr__(self) -> str:
        cells, failed = len(self._results), sum((~is_ok(s)).sum() for s in self._statuses.values())
        return (
            f"Sweep of {cells:,} cell{'s' * (cells > 1)} of {self._count:,} replicates, over "
            f"{', '.join(self._grid.levels) or 'no factor'}; {failed:,} replicates had a failure"
        )

    def at(self, /, **labels: Any) -> dict[Any, Any]:
        """One cell's results, stacked as by `simulate`. Each factor is given by its label."""
        return self._results[self._grid.find(labels)]

    def summary(
        self, level: float = 0.95, truth: Any = None, null: Mapping[str, Any] | None = None
    ) -> "pd.DataFrame":
        """A row for each cell, method and quantity, with Monte Carlo errors as in `rejected_se`.

        Replicates in which a method failed are counted in `failed`, and left out of its other
        columns. `length` and `area` are medians, and like `coverage` are at the result's own level.

        Args:
            level: Tests reject at 1 − `level`.
            truth: For `coverage`, `bias` and `rmse`: a number for all quantities, a vector in
                their order, a dict by name or like `params`, the name of a factor that holds one
                of those, or a function of the factors that it names.
            null: The labels at which the hypothesis is true, like `{"effect": 0.0}`. `adjusted`
                is the power against the critical value that was simulated there.
        """
        import pandas as pd

        if null is not None and not (isinstance(null, Mapping) and null):
            raise TypeError(f"`null` must be a dict from factor to label, not {null!r}.")
        level, evidence = float(check_level(level)), functools.cache(self._evidence)
        rows, has_truth = [], False
        for cell, results in self._results.items():
            labels = self._grid.labels(cell)
            nulls = evidence(self._grid.find({**labels, **null})) if null else {}
            for method, about in evidence(cell).items():
                truths = measures.true_values(self._truth(truth, cell), results[method])
                has_truth |= bool(truths)
                for name, own in about.items():
                    under_null = nulls.get(method, {}).get(name)
                    found = measures.measure(name, own, under_null, truths, level)
                    row = labels | dict(
                        zip(_COUNTS, (method, name, self._count, (~own.ok).sum()), strict=True)
                    )
                    for column, (value, error) in found.items():
                        row |= {column: value, f"{column}_se": error}
                    rows.append(row)
        if has_truth and not any({"coverage", "bias"} & row.keys() for row in rows):
            names = list(dict.fromkeys(row["quantity"] for row in rows))
            raise ValueError(f"`truth` names none of the quantities, which are {names}.")
        table = pd.DataFrame(rows)
        for name, levels in self._grid.levels.items():
            if None in levels:  # pandas would make it NaN
                table[name] = pd.Series([row[name] for row in rows], dtype=object)
        return table[[*self._grid.levels, *(name for name in COLUMNS if name in table)]]

    def plot(
        self,
        x: str,
        y: str = "rejected",
        *,
        level: float = 0.95,
        truth: Any = None,
        null: Mapping[str, Any] | None = None,
        ax: Any = None,
    ) -> Any:
        """Draw the column `y` of `summary` along the factor `x`, with bars of two errors.

        Each method has a line, and each cell of the other factors a panel, unless `ax` is given.
        For `"adjusted"`, `null` is by default where `x` is 0. Returns the matplotlib axes.
        """
        levels = self._grid.levels
        if x not in levels:
            raise ValueError(f"{x!r} is no factor. Choose from {list(levels)}.")
        if y == "adjusted" and null is None and any(is_same(label, 0) for label in levels[x]):
            null = {x: 0}
        table = self.summary(level, truth, null)
        if y not in (drawn := [name for name in ("failed", *MEASURES) if name in table]):
            raise ValueError(
                f"The table has no column {y!r} to draw. It has {drawn}. 'adjusted' needs `null`, "
                "and 'coverage', 'bias' and 'rmse' need `truth`."
            )
        others = {name: len(own) for name, own in levels.items() if name != x and len(own) > 1}
        shown = table.groupby("method", sort=False)[y].transform("count") > 0
        return draw_curves(
            table[shown] if shown.any() else table, x, list(levels[x]), y, others, ax
        )

    def _evidence(self, cell: Cell) -> dict[Any, dict[str | None, Evidence]]:
        results, status = self._results[cell], self._statuses[cell]
        # A failed call whose result was not returned may have spoilt any method.
        sound = is_ok(status) | (status == UNEXPLAINED_NAN)
        for result in filter(has_status, measures.results_in(results)):
            sound |= (result.status.reshape(len(status), -1) == status[:, None]).any(1)
        return {method: measures.gather_evidence(own, sound) for method, own in results.items()}

    def _truth(self, truth: Any, cell: Cell) -> Any:
        values = self._grid.values(cell)
        if isinstance(truth, str) and truth not in values:
            raise ValueError(f"`truth` is {truth!r}, which is none of the factors {list(values)}.")
        if callable(truth):
            return truth(**{name: values[name] for name in self._grid.named_by(truth, 0)})
        return values[truth] if isinstance(truth, str) else truth
