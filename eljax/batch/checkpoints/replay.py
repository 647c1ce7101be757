"""Telling by its results whether a file that other software wrote is from this run."""

import jax
import numpy as np

from eljax.batch.checkpoints.header import Leaf
from eljax.batch.checkpoints.journal import Journal
from eljax.batch.failures import has_status
from eljax.batch.job import Runner

# Enough replicates to show a change that touches one in a hundred, at a small part of a run's cost.
_REPLAYED = 1000
# Other software rounds differently, and its solvers stop at other points within their tolerance.
_REPLAY_TOLERANCE = 1e-6


def replayed_leaves(journal: Journal, runner: Runner, leaves: list[Leaf]) -> list[Leaf] | None:
    """Those of today's `leaves` that the file holds too, or None if it is from another run.

    A release may add, drop or reshape leaves, and change the inner ones of a result. Any other
    leaf that comes out differently shows another analysis.
    """
    stored, fresh = _replay(journal, runner, leaves)
    if not stored:
        return []
    shared = [leaf for leaf in leaves if leaf in stored]
    agreeing = [leaf for leaf in shared if _agree(stored[leaf], fresh[leaf])]
    if len(agreeing) == len(stored):
        return agreeing
    inner = dict(zip(leaves, _are_inner(runner), strict=True))
    if not all(leaf in agreeing or inner[leaf] for leaf in shared):
        return None
    # What is left to compare must be evidence, and two analyses may share a level or a status.
    results = (stored[leaf] for leaf in agreeing if not leaf[0].endswith("status"))
    return agreeing if any(map(_varies, results)) else None


def _replay(journal: Journal, runner: Runner, leaves: list[Leaf]) -> list[dict[Leaf, np.ndarray]]:
    """The file's first replicates, as it holds them and as they come out today."""
    run, left = runner.prepare(), _REPLAYED
    stored, fresh = [], []
    for first, arrays in journal.batches():
        count = min(len(arrays[0]), left)
        stored.append([array[:count] for array in arrays])
        for low in range(first, first + count, runner.step):
            fresh.append(run(low, min(low + runner.step, first + count)))
        left -= count
        if not left:
            break
    return [
        dict(zip(names, map(np.concatenate, zip(*batches, strict=True)), strict=False))
        for names, batches in ((journal.leaves, stored), (leaves, fresh))
    ]


def _are_inner(runner: Runner) -> list[bool]:
    """For each leaf, whether it lies within a member of one of eljax's results."""
    nodes = jax.tree.leaves(runner.job.results, is_leaf=has_status)
    return [len(path) > 1 for node in nodes for path, _ in jax.tree.leaves_with_path(node)]


def _varies(replicates: np.ndarray) -> bool:
    return len(replicates) == 1 or len({row.tobytes() for row in replicates}) > 1


def _agree(stored: np.ndarray, fresh: np.ndarray) -> bool:
    if stored.dtype.kind not in "fc":
        return np.array_equal(stored, fresh)
    sizes = np.abs(stored[np.isfinite(stored)])
    rounding = _REPLAY_TOLERANCE * np.median(sizes) if sizes.size else 0.0
    return np.allclose(fresh, stored, rtol=_REPLAY_TOLERANCE, atol=rounding, equal_nan=True)
