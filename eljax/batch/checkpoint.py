"""Resuming a run from a folder, and refusing a folder that belongs to another."""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from eljax.base.program import Program, equations
from eljax.base.pytree import Array
from eljax.batch.job import Runner
from eljax.batch.journal import Journal, Writer, journals
from eljax.batch.pool import Store

_REPLAYED = 1000
_REPLAY_TOLERANCE = 1e-6


class Checkpoint:
    """The folder of one simulation."""

    def __init__(self, folder: Any, key: Array, args: Any, program: Program) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise TypeError(f"`checkpoint` must be the path of a folder, not {folder!r}.")
        self._folder = Path(folder).expanduser()
        if self._folder.is_file():
            raise ValueError(f"`checkpoint` must be a folder, and {self._folder} is a file.")
        jaxpr = program.form.jaxpr
        self._calls_python = any(e.primitive.name == "pure_callback" for e in equations(jaxpr))
        self._header: dict[str, Any] = {
            "seed": np.asarray(jax.random.key_data(key)).tolist(),
            "args": [_describe_argument(leaf) for leaf in jax.tree.leaves(args)],
            "software": _software(),
            "program": program.fingerprint(),
        }

    def restore(self, runner: Runner, wanted: range, keep: Store) -> None:
        """Hand the stored replicates among `wanted` to `keep`."""
        self._header["leaves"] = _describe_results(runner.job.results)
        self._folder.mkdir(parents=True, exist_ok=True)
        stored = journals(self._folder)
        for journal in stored:
            self._require_same_run(journal, runner)
        for journal in stored:
            for first, leaves in journal.batches():
                low, high = max(first, wanted.start), min(first + len(leaves[0]), wanted.stop)
                if low < high:
                    keep(low, [leaf[low - first : high - first] for leaf in leaves])

    @contextlib.contextmanager
    def saving(self, keep: Store) -> Iterator[Store]:
        """`keep`, with each batch written to the folder first."""
        with contextlib.closing(Writer(self._folder, self._header)) as writer:

            def store(first: int, leaves: list[np.ndarray]) -> None:
                writer.append(first, leaves)
                keep(first, leaves)

            yield store

    def _require_same_run(self, journal: Journal, runner: Runner) -> None:
        def differs(field: str) -> bool:
            return journal.header[field] != self._header[field]

        # Other software traces the same functions to another jaxpr, so only results can tell.
        if differs("seed"):
            other = "another seed"
        elif differs("args"):
            other = "other `args`"
        elif differs("leaves"):
            other = "another analysis, whose results have other names, shapes or types"
        elif differs("program") and not differs("software"):
            other = "another analysis or sampler, or other values of the variables that they read"
        elif (differs("software") or self._calls_python) and not _replays(journal, runner):
            other = "another analysis or sampler: its replicates come out differently now"
        else:
            return
        if differs("software"):
            versions = ", ".join(f"{k} {v}" for k, v in journal.header["software"].items())
            other += f" (it was written by {versions})"
        raise ValueError(
            f"The checkpoint in {self._folder} is from a run with {other}. Give this run a "
            "folder of its own. `el.read_checkpoint` still opens that one."
        )


def read_checkpoint(folder: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Every replicate in a checkpoint, by index, without the functions that made them.

    It reads a run that is unfinished or still going, and one from any earlier release.
    `"index"` has each replicate's number, `"status"` its gravest status, and the names that
    begin with `"result"` the arrays that the analysis returned.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = el.simulate(lambda x: {"x": x}, jax.random.normal, 3, seed=0, checkpoint=folder)
    ...     stored = el.read_checkpoint(folder)
    >>> list(stored), stored["index"]
    (['index', 'result.x', 'status'], array([0, 1, 2]))
    """
    stored = journals(Path(folder).expanduser())
    if not stored:
        raise ValueError(f"There is no checkpoint in {folder}.")
    header = stored[0].header
    for journal in stored:
        fields = ["seed", "args", "leaves"]
        fields += ["program"] * (journal.header["software"] == header["software"])
        if any(journal.header[field] != header[field] for field in fields):
            raise ValueError(f"{journal.path} and {stored[0].path} are from different runs.")
    empty = [np.empty((0, *leaf["shape"]), leaf["dtype"]) for leaf in header["leaves"]]
    batches = [(0, empty), *(batch for journal in stored for batch in journal.batches())]
    indices = np.concatenate([first + np.arange(len(leaves[0])) for first, leaves in batches])
    indices, order = np.unique(indices, return_index=True)
    return {"index": indices} | {
        leaf["name"]: np.concatenate([leaves[position] for _, leaves in batches])[order]
        for position, leaf in enumerate(header["leaves"])
    }


def _replays(journal: Journal, runner: Runner) -> bool:
    """Whether the first stored replicates come out the same today, up to rounding."""
    run, left = runner.prepare(), _REPLAYED
    for first, leaves in journal.batches():
        count = min(len(leaves[0]), left)
        for low in range(0, count, runner.step):
            high = min(low + runner.step, count)
            fresh = run(first + low, first + high)
            if not all(_agree(a[low:high], b) for a, b in zip(leaves, fresh, strict=True)):
                return False
        left -= count
        if not left:
            break
    return True


def _agree(stored: np.ndarray, fresh: np.ndarray) -> bool:
    if stored.dtype.kind not in "fc":
        return np.array_equal(stored, fresh)
    sizes = np.abs(stored[np.isfinite(stored)])
    rounding = _REPLAY_TOLERANCE * np.median(sizes) if sizes.size else 0.0
    return np.allclose(fresh, stored, rtol=_REPLAY_TOLERANCE, atol=rounding, equal_nan=True)


def _describe_argument(leaf: Any) -> str:
    """Part of the format: it must not change with eljax or JAX, as `fingerprint` may."""
    is_key = jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)
    array = np.asarray(jax.random.key_data(leaf) if is_key else leaf)
    return f"{array.dtype.str} {list(array.shape)} {hashlib.sha256(array.tobytes()).hexdigest()}"


def _describe_results(results: Any) -> list[dict[str, Any]]:
    return [
        {
            "name": jax.tree_util.keystr(path, simple=True, separator="."),
            "dtype": leaf.dtype.str,
            "shape": list(leaf.shape),
        }
        for path, leaf in jax.tree.leaves_with_path(results)
    ]


@functools.cache
def _software() -> dict[str, str]:
    """What a jaxpr depends on. eljax goes by its source: two commits may share a version."""
    source = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source.update(path.read_bytes())
    libraries = {name: importlib.metadata.version(name) for name in ("jax", "jaxopt", "optax")}
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {
        "eljax": source.hexdigest()[:12],
        **libraries,
        "numpy": np.__version__,
        "python": python,
    }
