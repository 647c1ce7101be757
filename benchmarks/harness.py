"""Timing eljax beside an R peer, on the same data and in the same run.

A suite is a module in this folder with `jobs()`, which yields `Job`s, or `report()`, which
yields lines of its own, or both:

    def jobs():
        x = np.random.default_rng(0).normal(size=(1000, 3))
        yield Job(
            "Test of a mean, 1,000 × 3",
            lambda: el.mean(x).test(np.zeros(3)).statistic,
            Peer("melt", "el_mean", "chisq(el_mean(x, par = rep(0, 3)))", {"x": x}),
            target=2,
        )
"""

import dataclasses
import functools
import os
import platform
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

from eljax.base import cache
from eljax.base.tracing.evaluator import tiers

# Each side repeats until it has taken this long, and the median counts.
_SECONDS = 1.0
_MOST_REPEATS = 25


@dataclasses.dataclass(frozen=True)
class Peer:
    """R code to time. `data` are its variables: numbers, vectors, matrices or arrays.

    `setup` runs first and is not timed. The value of `code` is compared with eljax's, so it is
    numeric. `units` is how many pieces of work it does, such as data sets in a loop.
    """

    package: str
    label: str
    code: str
    data: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    setup: str = ""
    units: int = 1


@dataclasses.dataclass(frozen=True)
class Job:
    """One row of a table. Warm times are for one of `units`, and so is the ratio.

    `run` returns the numbers that the peer's must match to `rtol` and `atol`. A peer that does
    fewer units is matched with the first of them. `rtol=None` says that they differ by design.
    """

    name: str
    run: Callable[[], Any]
    peer: Peer | None = None
    target: float | None = None
    units: int = 1
    rtol: float | None = 1e-6
    atol: float | tuple[float, ...] = 1e-8


@dataclasses.dataclass(frozen=True)
class Timing:
    """The seconds of the first call, and the median of those that run compiled."""

    cold: float
    warm: float
    value: Any


class Bench:
    """Runs jobs, and remembers whether any disagreed with its peer.

    `cpu` counts processor time in place of wall time, for tuning on a busy machine.
    """

    def __init__(self, cpu: bool = False) -> None:
        self.cpu, self.disagreed = cpu, False

    def table(self, jobs: Iterable[Job]) -> Iterator[str]:
        """The lines of a Markdown table, each as soon as it is measured."""
        yield row("Work", "Cold", "Warm", "Peer", "Peer's time", "Ratio", "Target", "Agree")
        yield row("---", "--:", "--:", "---", "--:", "--:", "--:", "---")
        for job in jobs:
            forget_programs()
            ours = measure(job.run, time.process_time if self.cpu else time.perf_counter)
            warm = duration(ours.warm / job.units) + (" each" if job.units > 1 else "")
            yield row(job.name, duration(ours.cold), warm, *self._beside_peer(job, ours))

    def _beside_peer(self, job: Job, ours: Timing) -> list[str]:
        peer, target = job.peer, f"{job.target:g}×" if job.target else ""
        if peer is None:
            return ["", "", "", target, ""]
        version = r_version(peer.package)
        if version is None:
            return [f"{peer.package} is not installed", "", "", target, ""]
        seconds, theirs = run_peer(peer, self.cpu)
        ratio = (seconds / peer.units) / (ours.warm / job.units)
        if job.target and ratio < job.target:
            target += " (missed)"
        name = f"{peer.package} {version}, {peer.label}"
        agreement = self._agreement(job, ours.value, theirs)
        return [name, duration(seconds / peer.units), f"{ratio:,.1f}×", target, agreement]

    def _agreement(self, job: Job, value: Any, theirs: np.ndarray) -> str:
        if job.rtol is None:
            return "not compared"
        ours = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(value)])
        if job.units > 1:
            ours = ours[: len(theirs)]
        if ours.size != theirs.size:
            self.disagreed = True
            return f"NO: {ours.size} numbers against {theirs.size}"
        apart = np.flatnonzero(~np.isclose(ours, theirs, job.rtol, np.array(job.atol)))
        if apart.size:
            self.disagreed = True
            example = f"{ours[apart[0]]:.8g} against {theirs[apart[0]]:.8g}"
            return f"NO: {apart.size} of {ours.size} differ, such as {example}"
        return "yes"


def forget_programs() -> None:
    """Make the next call a first one."""
    jax.clear_caches()
    cache.clear()


def measure(
    run: Callable[[], Any],
    clock: Callable[[], float] = time.perf_counter,
    seconds: float = _SECONDS,
) -> Timing:
    """Time the first call of `run`, and then for about `seconds` those of a long loop."""

    def once() -> tuple[float, Any]:
        began = clock()
        value = jax.block_until_ready(run())
        return clock() - began, value

    cold, value = once()
    # A loop compiles by itself within 50 calls. This spares the benchmark making them.
    with mock.patch.object(tiers, "MOST_EVALUATIONS", 0):
        times = [once()[0]]
        while len(times) < 2 or (sum(times[1:]) < seconds and len(times) <= _MOST_REPEATS):
            times.append(once()[0])
    return Timing(cold, statistics.median(times[1:]), value)


_R_SCRIPT = """
suppressMessages(library({package}))
{data}
{setup}
.run <- function() {{
{code}
}}
.seconds <- c()
while (sum(.seconds) < {seconds} && length(.seconds) < {repeats}) {{
  .began <- {clock}
  .value <- .run()
  .seconds <- c(.seconds, {clock} - .began)
}}
writeBin(c(median(.seconds), as.numeric(unlist(.value))), "result")
"""


def run_peer(peer: Peer, cpu: bool = False) -> tuple[float, np.ndarray]:
    """The median seconds of the peer's code, without R's start, and its value as a vector."""
    with tempfile.TemporaryDirectory() as name:
        folder, reads = Path(name), []
        for variable, value in peer.data.items():
            array = np.asarray(value, dtype=float)
            (folder / f"{variable}.bin").write_bytes(array.tobytes(order="F"))
            read = f'readBin("{variable}.bin", "double", {array.size})'
            shaped = f"array({read}, c{array.shape})" if array.ndim > 1 else read
            reads.append(f"{variable} <- {shaped}")
        script = _R_SCRIPT.format(
            package=peer.package,
            data="\n".join(reads),
            setup=peer.setup,
            code=peer.code,
            seconds=_SECONDS,
            repeats=_MOST_REPEATS,
            clock="sum(proc.time()[1:2])" if cpu else "as.numeric(Sys.time())",
        )
        (folder / "peer.R").write_text(script)
        done = subprocess.run(["Rscript", "peer.R"], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{peer.package}'s {peer.label} failed:\n{done.stderr}")
        result = np.fromfile(folder / "result")
    return float(result[0]), result[1:]


@functools.cache
def r_version(package: str) -> str | None:
    """The version of an R package, or None if it or R is not installed."""
    if shutil.which("Rscript") is None:
        return None
    command = ["Rscript", "-e", f'cat(format(packageVersion("{package}")))']
    done = subprocess.run(command, capture_output=True, text=True)
    return None if done.returncode else done.stdout


def hardware() -> str:
    """A sentence on the machine and the software."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    processor = names[0] if names else platform.processor() or platform.machine()
    devices = jax.devices()
    return (
        f"{processor}, {os.cpu_count()} cores; JAX {jax.__version__} on {len(devices)} × "
        f"{devices[0].device_kind}; Python {platform.python_version()}."
    )


def row(*cells: str) -> str:
    """A line of a Markdown table."""
    return f"| {' | '.join(cells)} |"


def duration(seconds: float) -> str:
    """Three digits, in a unit that suits them."""
    scale, unit = (
        (1e6, "µs") if seconds < 9.995e-4 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    )
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"
