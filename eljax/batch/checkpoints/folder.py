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

from eljax.base.pytree import Array
from eljax.base.tracing.jaxprs import is_key
from eljax.base.tracing.passes.stages import contents_of
from eljax.base.tracing.program import Program
from eljax.batch.checkpoints.header import Leaf, differ, leaves_of
from eljax.batch.checkpoints.journal import Journal, Writer, journals
from eljax.batch.checkpoints.replay import replayed_leaves
from eljax.batch.failures import has_status
from eljax.batch.passes import Runner
from eljax.batch.pool import Store
from eljax.batch.rounding import sketch


def check_folder(folder: Any) -> Path:
    """The path that `checkpoint=` names."""
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"`checkpoint` must be the path of a folder, not {folder!r}.")
    if (path := Path(folder).expanduser()).is_file():
        raise ValueError(f"`checkpoint` must be a folder, and {path} is a file.")
    return path


class Checkpoint:
    """The folder of one simulation."""

    def __init__(self, folder: Any, key: Array, args: Any, program: Program) -> None:
        self._folder = check_folder(folder)
        self._calls_python = "pure_callback" in program.primitives(nested=True)
        self._header: dict[str, Any] = {
            "seed": np.asarray(jax.random.key_data(key)).tolist(),
            "args": [_describe_argument(leaf) for leaf in jax.tree.leaves(args)],
            "software": _software(),
            "program": program.fingerprint(),
            "sketches": {"args": _sketch_arguments(args), "program": sketch(contents_of(program))},
        }
        self._given = list(map(_describe_argument, _given_arguments(args)))
        # For each file that was found to be from this run, the leaves that are still good.
        self._usable: dict[Path, list[Leaf]] = {}

    def restore(self, runner: Runner, wanted: range, keep: Store) -> None:
        """Hand the stored replicates among `wanted` to `keep`, if they have every leaf."""
        self._header["leaves"] = _describe_results(runner.job.results)
        self._folder.mkdir(parents=True, exist_ok=True)
        stored, leaves = self._own_journals(runner), leaves_of(self._header)
        self._header["attempt"] = 1 + max((journal.attempt for journal in stored), default=0)
        for journal in stored:
            if not set(leaves) <= set(self._usable[journal.path]):
                continue  # Its replicates run again, into a new file.
            positions = [journal.leaves.index(leaf) for leaf in leaves]
            for first, arrays in journal.batches():
                low, high = max(first, wanted.start), min(first + len(arrays[0]), wanted.stop)
                if low < high:
                    keep(low, [arrays[j][low - first : high - first] for j in positions])

    @contextlib.contextmanager
    def saving(self, runner: Runner, keep: Store) -> Iterator[Store]:
        """`keep`, with each batch written to the folder first."""
        # Another run may have begun on the folder since `restore`.
        writer = Writer(self._folder, self._header, lambda: self._own_journals(runner))
        with contextlib.closing(writer):

            def store(first: int, leaves: list[np.ndarray]) -> None:
                writer.append(first, leaves)
                keep(first, leaves)

            yield store

    def _own_journals(self, runner: Runner) -> list[Journal]:
        """The folder's files, which must all be from this run."""
        stored = journals(self._folder)
        for journal in stored:
            if journal.path not in self._usable:
                self._usable[journal.path] = self._usable_leaves(journal, runner)
        return stored

    def _usable_leaves(self, journal: Journal, runner: Runner) -> list[Leaf]:
        def differs(field: str) -> bool:
            return differ(journal.header, self._header, field)

        rounded = any(journal.header[field] != self._header[field] for field in ("args", "program"))

        # Without sketches, only results can tell an estimate's last bits from other numbers.
        stored = iter(journal.header["args"])
        unsure = "sketches" not in journal.header and all(each in stored for each in self._given)

        # Other software traces the same functions to another program, so only results can tell.
        if differs("seed"):
            other = "another seed"
        elif differs("args") and not unsure:
            other = "other `args`"
        elif differs("leaves") and not differs("software"):
            other = "another analysis, whose results have other names, shapes or types"
        elif differs("program") and not differs("software"):
            other = "another analysis or sampler, or other values of the variables that they read"
        elif not (differs("software") or rounded or self._calls_python):
            return journal.leaves
        elif (usable := replayed_leaves(journal, runner, leaves_of(self._header))) is None:
            cause = "other `args`" if differs("args") else "another analysis or sampler"
            other = f"{cause}: its replicates come out differently now"
        else:
            return usable
        message = (
            f"The checkpoint in {self._folder} is from a run with {other}. Give this run a "
            "folder of its own. `el.read_checkpoint` still opens that one."
        )
        if differs("software"):
            versions = ", ".join(f"{k} {v}" for k, v in journal.header["software"].items())
            message += (
                f" It was written by {versions}. If the call is the same, the upgrade has changed "
                "its numbers: to keep the stored replicates, `start` the new run after them."
            )
        raise ValueError(message)


def _given_arguments(args: Any) -> list[Any]:
    """Those that no release computes differently: not eljax's results, nor arrays of floats."""
    leaves = [leaf for leaf in jax.tree.leaves(args, is_leaf=has_status) if not has_status(leaf)]
    return [leaf for leaf in leaves if not (np.ndim(leaf) and leaf.dtype == float)]


def _describe_argument(leaf: Any) -> str:
    """Part of the format: it must not change with eljax or JAX, as `fingerprint` may."""
    array = np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
    return f"{array.dtype.str} {list(array.shape)} {hashlib.sha256(array.tobytes()).hexdigest()}"


def _sketch_arguments(args: Any) -> dict[str, Any]:
    """Its form is part of the format too."""
    leaves = [jax.random.key_data(x) if is_key(x) else x for x in jax.tree.leaves(args)]
    arrays = list(map(np.asarray, leaves))
    form = [
        f"{x.dtype.str} {x.shape}" if x.dtype.kind == "f" else _describe_argument(x) for x in arrays
    ]
    return sketch(arrays) | {"form": form}


def _describe_results(results: Any) -> list[dict[str, Any]]:
    described: dict[str, dict[str, Any]] = {}
    for path, leaf in jax.tree.leaves_with_path(results):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        while name in described:  # as for {"a.b": ..., "a": {"b": ...}}
            name += "'"
        described[name] = {"name": name, "dtype": leaf.dtype.str, "shape": list(leaf.shape)}
    return list(described.values())


@functools.cache
def _software() -> dict[str, str]:
    """What a program depends on. eljax goes by its source: two commits may share a version."""
    source = hashlib.sha256()
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        source.update(path.read_bytes())
    versions = {name: importlib.metadata.version(name) for name in ("jax", "jaxopt", "optax")}
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {"eljax": source.hexdigest()[:12], **versions, "numpy": np.__version__, "python": python}
