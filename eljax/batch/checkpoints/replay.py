"""Telling by its results whether a file is from this run, where the programs cannot tell."""

import numpy as np

from eljax.batch.checkpoints.header import Leaf
from eljax.batch.checkpoints.journal import Journal
from eljax.batch.failures import are_inner
from eljax.batch.passes import Runner
from eljax.batch.rounding import replicates_agree

# Enough replicates to show a change that touches one in a hundred, at a small part of a run's cost.
_REPLAYED = 1000


def replayed_leaves(journal: Journal, runner: Runner, leaves: list[Leaf]) -> list[Leaf] | None:
    """Those of today's `leaves` that the file holds too, or None if it is from another run.

    A release may add, drop or reshape leaves, and change the inner ones of a result. Any other
    leaf that comes out differently shows another analysis.
    """
    stored, fresh = _replay(journal, runner, leaves)
    if not stored:
        return []
    shared = [leaf for leaf in leaves if leaf in stored]
    agreeing = [leaf for leaf in shared if replicates_agree(stored[leaf], fresh[leaf])]
    if len(agreeing) == len(stored):
        return agreeing
    inner = dict(zip(leaves, are_inner(runner.job.results), strict=True))
    if not all(leaf in agreeing or inner[leaf] for leaf in shared):
        return None
    # What is left to compare must be evidence, and two analyses may share a level or a status.
    results = (stored[leaf] for leaf in agreeing if not leaf[0].endswith("status"))
    return agreeing if any(map(_varies, results)) else None


def _replay(journal: Journal, runner: Runner, leaves: list[Leaf]) -> list[dict[Leaf, np.ndarray]]:
    """The file's first replicates, as it holds them and as they come out today."""
    runner.prepare()
    stored, fresh, left = [], [], _REPLAYED
    for first, arrays in journal.batches():
        count = min(len(arrays[0]), left)
        stored.append([array[:count] for array in arrays])
        fresh.append(runner.run(first, first + count))
        left -= count
        if not left:
            break
    return [
        dict(zip(names, map(np.concatenate, zip(*batches, strict=True)), strict=False))
        for names, batches in ((journal.leaves, stored), (leaves, fresh))
    ]


def _varies(replicates: np.ndarray) -> bool:
    return len(replicates) == 1 or len({row.tobytes() for row in replicates}) > 1
