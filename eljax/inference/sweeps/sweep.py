"""`simulate` in every cell of a crossed design."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from eljax.base.status import is_ok
from eljax.base.tracing.jaxprs import is_eager
from eljax.batch.checkpoints.folder import check_folder
from eljax.batch.failures import raise_on_failed_replicates
from eljax.batch.grid import Cell, Grid
from eljax.batch.progress import Progress
from eljax.batch.simulate import Study, require_functions
from eljax.inference.calibration.references import check_level
from eljax.inference.sweeps import measures
from eljax.inference.sweeps.curves import draw_curves
from eljax.inference.sweeps.measures import MEASURES, Evidence

if TYPE_CHECKING:
    import pandas as pd

_COUNTS = ("method", "quantity", "replicates", "failed")
_COLUMNS = (*_COUNTS, *(name + suffix for name in MEASURES for suffix in ("", "_se")))


def sweep(
    analysis: Callable[..., Any],
    sampler: Callable[..., Any],
    grid: Mapping[str, Any],
    n_replicates: int,
    *,
    seed: Any,
    args: tuple[Any, ...] = (),
    start: int = 0,
    batch: int | None = None,
    devices: Any = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    on_failure: Literal["raise", "keep"] = "keep",
) -> "Sweep":
    """`simulate` in every cell of a crossed design, with the same keys in each.

    The analysis compiles once for each shape of the data. The options are those of `simulate`, but
    by default failed replicates are kept, and `summary` counts them.

    Args:
        analysis: From one data set to a dict from each method's name to a result, or a tuple of
            results. It also gets, by keyword, the factors that its signature names.
        sampler: From a `jax.random` key, and the factors that it names, to one data set.
        grid: A dict from each factor's name to a list of values, or a dict from label to value.
        n_replicates: How many to run in each cell.

    >>> def sampler(key, n, effect):
    ...     return effect + jax.random.normal(key, (n,))
    >>> def analysis(x):
    ...     return {"Wald": el.mean(x).test([0.0], method="wald")}
    >>> runs = el.sweep(analysis, sampler, {"n": [50], "effect": [0.0, 1.0]}, 1000, seed=0)
    >>> runs.summary()["rejected"].round(1).tolist()
    [0.1, 1.0]
    """
    if not is_eager():
        raise ValueError("`sweep` makes a table, so under `jit`, `vmap` or `grad` use `simulate`.")
    study, design = Study(n_replicates, seed, args, start, batch, devices, on_failure), Grid(grid)
    require_functions(analysis=analysis, sampler=sampler)
    takes = [design.named_by(function, 1 + len(args)) for function in (analysis, sampler)]
    for name in design.levels:
        if name in _COLUMNS:
            raise ValueError(f"The table has a column {name!r}: give that factor another name.")
        if name not in takes[0] + takes[1]:
            raise ValueError(
                f"Neither `analysis` nor `sampler` has the factor {name!r} as a keyword."
            )
    folder = None if checkpoint is None else check_folder(checkpoint)
    methods: dict[Cell, list[Any]] = {}

    def trace(cell: Cell) -> Any:
        values = design.values(cell)
        analyse, draw = (
            functools.partial(function, **{name: values[name] for name in names})
            for function, names in zip((analysis, sampler), takes, strict=True)
        )

        def checked(*inputs: Any) -> Any:
            results = _check_methods(analyse(*inputs))
            methods[cell] = list(results)  # JAX would sort them.
            return results

        with _in_cell(design, cell):
            return study.trace(checked, draw)

    runs = Sweep(design, len(study.replicates))
    with Progress(len(design.cells) * len(study.replicates), progress) as bar:
        # A mistake in the last cell must not wait for the others to run.
        programs = [trace(cell) for cell in design.cells]
        for cell, program in zip(design.cells, programs, strict=True):
            with _in_cell(design, cell):
                found = study.run(program, bar, folder and Path(folder, design.folder_name(cell)))
            runs._results[cell] = {method: found["result"][method] for method in methods[cell]}
            runs._statuses[cell] = found["status"]
    for cell in design.cells if on_failure == "raise" else ():
        with _in_cell(design, cell):
            raise_on_failed_replicates(runs._statuses[cell], study.replicates.start, runs)
    return runs


@contextlib.contextmanager
def _in_cell(design: Grid, cell: Cell) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"This was in the sweep's cell {design.describe(cell)}.")
        raise


def _check_methods(results: Any) -> dict[Any, Any]:
    if not isinstance(results, Mapping):
        raise TypeError(
            "`analysis` must return a dict from each method's name to its results, like "
            f"{{'EL': fit.test(...)}}, not {type(results).__name__}."
        )
    for method, outcome in results.items():
        measures.check_method(method, outcome)
    return dict(results)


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

    def __init__(self, grid: Grid, n_replicates: int) -> None:
        self._grid, self._count = grid, n_replicates
        self._results: dict[Cell, dict[Any, Any]] = {}
        self._statuses: dict[Cell, np.ndarray] = {}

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
            truth: For `coverage`, `bias` and `rmse`: a number, a vector, a dict by quantity, the
                name of a factor that holds one, or a function of the factors that it names.
            null: The labels at which the hypothesis is true, like `{"effect": 0.0}`. `adjusted`
                is the power against the critical value that was simulated there.
        """
        import pandas as pd

        if null is not None and not (isinstance(null, Mapping) and null):
            raise TypeError(f"`null` must be a dict from factor to label, not {null!r}.")
        level, evidence = float(check_level(level)), functools.cache(self._evidence)
        rows, named = [], set()
        for cell, results in self._results.items():
            labels = self._grid.labels(cell)
            nulls = evidence(self._grid.find({**labels, **null})) if null else {}
            for method, about in evidence(cell).items():
                truths = measures.true_values(self._truth(truth, cell), results[method])
                for name, own in about.items():
                    under_null = nulls.get(method, {}).get(name)
                    found = measures.measure(name, own, under_null, truths, level)
                    row = labels | dict(
                        zip(_COUNTS, (method, name, self._count, (~own.ok).sum()), strict=True)
                    )
                    for column, (value, error) in found.items():
                        row |= {column: value, f"{column}_se": error}
                    rows.append(row)
                    named |= found.keys()
        if isinstance(truth, Mapping) and not named & {"coverage", "bias"}:
            names = list(dict.fromkeys(row["quantity"] for row in rows))
            raise ValueError(f"`truth` names none of the quantities, which are {names}.")
        table = pd.DataFrame(rows)
        for name, levels in self._grid.levels.items():
            if None in levels:  # pandas would make it NaN
                table[name] = pd.Series([row[name] for row in rows], dtype=object)
        return table[[*self._grid.levels, *(name for name in _COLUMNS if name in table)]]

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
        if y == "adjusted" and null is None and 0 in levels[x]:
            null = {x: 0}
        table = self.summary(level, truth, null)
        if y not in (drawn := [name for name in ("failed", *MEASURES) if name in table]):
            raise ValueError(
                f"The table has no column {y!r} to draw. It has {drawn}. 'adjusted' needs `null`, "
                "and 'coverage', 'bias' and 'rmse' need `truth`."
            )
        others = {name: len(own) for name, own in levels.items() if name != x and len(own) > 1}
        shown = table.groupby("method", sort=False)[y].transform("count") > 0
        return draw_curves(table[shown], x, list(levels[x]), y, others, ax)

    def _evidence(self, cell: Cell) -> dict[Any, dict[str | None, Evidence]]:
        results = self._results[cell]
        # A failed call whose result was not returned may have spoilt any method.
        shown = np.all(list(map(measures.succeeded, measures.results_in(results))), axis=0)
        sound = is_ok(self._statuses[cell]) | ~shown
        return {method: measures.gather_evidence(own, sound) for method, own in results.items()}

    def _truth(self, truth: Any, cell: Cell) -> Any:
        values = self._grid.values(cell)
        if isinstance(truth, str) and truth not in values:
            raise ValueError(f"`truth` is {truth!r}, which is none of the factors {list(values)}.")
        if callable(truth):
            return truth(**{name: values[name] for name in self._grid.named_by(truth, 0)})
        return values[truth] if isinstance(truth, str) else truth
