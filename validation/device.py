"""Check eljax on the devices that JAX finds: `python -m validation.device [JOB ...]`.

It runs the tests of batching there, compares the replicates of each job with the CPU's, and prints
how many a second both run. It fails if a test does, or if the replicates differ.
"""

import subprocess
import sys
import time
from typing import Any

import jax
import numpy as np

from benchmarks.harness import duration, hardware, row
from eljax.batch.rounding import replicates_agree
from validation.batches import MAIN, RESAMPLERS, Job

_TESTS = ["tests/test_passes.py", "tests/test_stored.py"]
_COMPARED = 1024
# An accelerator's batch is at most this, so that a longer run compiles nothing more.
_FULL_BATCH = 2**17


def measure(job: Job, devices: list[Any]) -> tuple[np.ndarray, float, float]:
    """The first replicates, the seconds that the first call took, and the warm rate."""

    def timed(count: int) -> tuple[np.ndarray, float]:
        began = time.perf_counter()
        return job(count, devices=devices), time.perf_counter() - began

    count = len(devices) * (_COMPARED if devices[0].platform == "cpu" else _FULL_BATCH)
    replicates, cold = timed(count)
    # A longer run may be the first to need a global search, and compile it.
    while (seconds := timed(count)[1]) < 0.5 or (seconds := timed(count)[1]) < 0.5:
        count *= 4
    return replicates[:_COMPARED], cold, count / seconds


def main(names: list[str]) -> int:
    # Before this process takes most of a card's memory.
    failed = (
        not names and subprocess.run([sys.executable, "-m", "pytest", "-q", *_TESTS]).returncode
    )
    jax.config.update("jax_enable_compilation_cache", False)
    devices, cpu = jax.local_devices(), jax.local_devices(backend="cpu")[:1]
    print(hardware(), "There is no other device to compare." * (devices == cpu), end="\n\n")
    print(row("Job", "Cold", "Per second", "On the CPU", "Ratio", "Largest difference", "Agree"))
    print(row("---", *["--:"] * 5, "---"))
    for name in names or [*MAIN, "frequencies"]:
        job = (MAIN | RESAMPLERS)[name]
        found, cold, rate = own = measure(job, devices)
        expected, _, cpu_rate = own if devices == cpu else measure(job, cpu)
        apart, agree = found != expected, replicates_agree(expected, found)
        gap = np.abs(found[apart] - expected[apart]).max(initial=0)
        figures = f"{rate:,.0f}", f"{cpu_rate:,.0f}", f"{rate / cpu_rate:,.1f}×", f"{gap:.0e}"
        print(row(name, duration(cold), *figures, "yes" if agree else "NO"), flush=True)
        failed |= not agree
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
