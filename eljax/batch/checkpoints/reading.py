"""Opening a checkpoint without the functions that made it."""

import functools
import os
import warnings
from pathlib import Path

import numpy as np

from eljax.batch.checkpoints.header import Leaf, differ
from eljax.batch.checkpoints.journal import Journal, journals


def read_checkpoint(folder: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Every replicate in a checkpoint, by index, without the functions that made them.

    It reads a run that is unfinished or still going, and one from any earlier release.
    `"index"` has each replicate's number, `"status"` its gravest status, and the names that
    begin with `"result"` the arrays that the analysis returned. Where releases that
    shared the folder stored different arrays, one that some replicates lack is masked there.
    Damaged batches are left out, with a warning.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = el.simulate(lambda x: {"x": x}, jax.random.normal, 3, seed=0, checkpoint=folder)
    ...     stored = el.read_checkpoint(folder)
    >>> list(stored), stored["index"]
    (['index', 'result.x', 'status'], array([0, 1, 2]))
    """
    path, losses = Path(folder).expanduser(), []
    stored = journals(path, lambda file: losses.append(f"all of {file.name}, by its header"))
    if not stored:
        journals(path)  # If there are only damaged files, it says so.
        cell = next(path.glob("*/*.eljax"), None)
        hint = f" A sweep has a folder for each cell, such as {cell.parent}." if cell else ""
        raise ValueError(f"There is no checkpoint in {folder}.{hint}")

    def note(journal: Journal, size: int) -> None:
        losses.append(f"{size:,} bytes of {journal.path.name}")

    # Each leaf's indices and values, from the latest file back.
    pieces: dict[Leaf, list[tuple[np.ndarray, np.ndarray]]] = {}
    filled = []
    for journal in reversed(stored):
        batches = list(journal.batches(functools.partial(note, journal)))
        filled += [journal] * bool(batches)
        for first, arrays in batches:
            indices = first + np.arange(len(arrays[0]))
            for leaf, array in zip(journal.leaves, arrays, strict=True):
                pieces.setdefault(leaf, []).append((indices, array))
    _require_one_run(filled)
    empty = {name: np.empty((0, *shape), dtype) for name, dtype, shape in stored[-1].leaves}
    columns = _columns(pieces) if pieces else {"index": np.arange(0)} | empty
    if losses:
        warnings.warn(
            f"The checkpoint in {folder} is damaged, and replicates were lost: "
            f"{'; '.join(losses)}. The {len(columns['index']):,} sound ones are returned. The "
            "same call of `simulate` computes any that are still missing.",
            stacklevel=3,
        )
    return columns


def _require_one_run(stored: list[Journal]) -> None:
    """Each field is compared among the files that describe it in the same way."""
    first_of: dict[str | bool, Journal] = {}
    for journal in stored:
        alike = first_of.setdefault(str(journal.header["software"]), journal)
        sketched = first_of.setdefault("sketches" in journal.header, journal)
        others = {"seed": stored[0], "args": sketched, "program": alike, "leaves": alike}
        for field, other in others.items():
            if differ(journal.header, other.header, field):
                raise ValueError(
                    f"{journal.path} and {other.path} are from different runs. Move one of them "
                    "to a folder of its own."
                )


def _columns(pieces: dict[Leaf, list[tuple[np.ndarray, np.ndarray]]]) -> dict[str, np.ndarray]:
    """Each leaf's latest values, with a row for every replicate that has any leaf."""
    statuses = (own for leaf, own in pieces.items() if leaf[0] == "status")
    index = np.unique(np.concatenate([indices for own in statuses for indices, _ in own]))
    columns = {"index": index}
    for (name, dtype, shape), own in pieces.items():
        indices, values = map(np.concatenate, zip(*own, strict=True))
        indices, latest = np.unique(indices, return_index=True)
        column = values[latest]
        if len(indices) < len(index):
            blank = np.nan if column.dtype.kind in "fc" else 0
            column = np.ma.array(np.full((len(index), *shape), blank, dtype), mask=True)
            column[np.searchsorted(index, indices)] = values[latest]
        # A leaf whose shape or type has changed keeps its earlier values under a longer name.
        columns[f"{name} {dtype} {list(shape)}" if name in columns else name] = column
    return columns
