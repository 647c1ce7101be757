"""`simulate` in every cell of a crossed design."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from eljax.base.tracing.jaxprs import is_eager
from eljax.batch.checkpoints.folder import check_folder
from eljax.batch.failures import raise_on_failed_replicates
from eljax.batch.grid import Cell, Grid
from eljax.batch.progress import Progress
from eljax.batch.simulate import Replicate, Study, require_functions
from eljax.inference.sweeps import measures
from eljax.inference.sweeps.results import COLUMNS, Sweep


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
) -> Sweep:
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
        if name in COLUMNS:
            raise ValueError(f"The table has a column {name!r}: give that factor another name.")
        if name not in takes[0] + takes[1]:
            raise ValueError(
                f"Neither `analysis` nor `sampler` has the factor {name!r} as a keyword."
            )
    folder = None if checkpoint is None else check_folder(checkpoint)
    methods: dict[Cell, list[Any]] = {}

    def trace(cell: Cell) -> Replicate:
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

    with Progress(len(design.cells) * len(study.replicates), progress) as bar:
        # A mistake in the last cell must not wait for the others to run.
        traced = {cell: trace(cell) for cell in design.cells}
        found = dict(_run_cells(study, design, traced, bar, folder))
    results = {cell: {k: found[cell]["result"][k] for k in methods[cell]} for cell in design.cells}
    statuses = {cell: found[cell]["status"] for cell in design.cells}
    runs = Sweep(design, len(study.replicates), results, statuses)
    for cell in design.cells if on_failure == "raise" else ():
        with _in_cell(design, cell):
            raise_on_failed_replicates(statuses[cell], study.replicates.start, runs)
    return runs


def _run_cells(
    study: Study, design: Grid, traced: dict[Cell, Replicate], bar: Progress, folder: Path | None
) -> Iterator[tuple[Cell, Any]]:
    """Cells that share an analysis run together, while the next analysis compiles."""
    groups: dict[Any, list[Cell]] = {}
    for cell, replicate in traced.items():
        groups.setdefault(replicate.analysing.form, []).append(cell)
    folders = {cell: folder and folder / design.folder_name(cell) for cell in traced}

    def plan(cells: list[Cell]) -> dict[Cell, Any]:
        plans = {cell: study.plan(traced[cell]) for cell in cells}
        # A stored cell may need no program.
        if unstored := [cell for cell in cells if not ((own := folders[cell]) and own.exists())]:
            study.prepare(plans[unstored[0]])
        return plans

    for plans, _ in itertools.pairwise(map(plan, [*groups.values(), []])):
        for cell, own in plans.items():
            with _in_cell(design, cell):
                yield cell, study.run(traced[cell], own, bar, folders[cell])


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
