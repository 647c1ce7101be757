"""Replicates per second on whatever device there is, and how time and memory grow."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import eljax as el
from benchmarks.equations import draw_regression, profile_test
from benchmarks.harness import Job, Peer, duration, measure, row


def jobs() -> Iterator[Job]:
    x = np.random.default_rng(0).normal(size=(20_000, 200))
    peer = Peer("melt", "`el_eval`", "el_eval(x)$statistic", {"x": x})
    yield Job("200 equations, n = 20,000", lambda: el.solve_dual(x).statistic, peer, target=2)


def report() -> Iterator[str]:
    for table in (_rates, _growth_in_replicates, _growth_in_rows):
        yield from table()
        yield ""


def bootstrap(replicates: int) -> Any:
    x = np.random.default_rng(0).normal(size=(200, 3))
    return el.mean(x).test(np.zeros(3), calibration=el.Bootstrap(replicates, seed=0)).pvalue


def profile(replicates: int, n: int = 200) -> Any:
    return _simulate(profile_test, lambda key: draw_regression(key, n), replicates)


def censored(replicates: int) -> Any:
    def sampler(key: Any) -> Any:
        life, follow_up = jax.random.exponential(key, (2, 1000)) * jnp.array([[1.0], [2.0]])
        return jnp.minimum(life, follow_up), life <= follow_up

    def analysis(data: Any) -> Any:
        horizons = np.array([1.0, 2.0])
        return el.censored.restricted_mean(*data, horizons).test(1 - np.exp(-horizons)).statistic

    return _simulate(analysis, sampler, replicates)


def drm(replicates: int) -> Any:
    def sampler(key: Any) -> Any:
        return list(jax.random.normal(key, (6, 100)) + jnp.linspace(0, 0.5, 6)[:, None])

    def analysis(samples: Any) -> Any:
        medians = el.drm(samples, basis="quadratic").quantiles([(0, 0.5), (5, 0.5)])
        return medians.test([0.0, 0.5]).statistic

    return _simulate(analysis, sampler, replicates)


def _simulate(analysis: Callable[..., Any], sampler: Callable[..., Any], replicates: int) -> Any:
    return el.simulate(analysis, sampler, replicates, seed=0, progress=False)


def _rates() -> Iterator[str]:
    yield row("Work", "Replicates", "Replicates per second")
    yield row("---", "--:", "--:")
    for name, run in [
        ("Bootstrap of a mean, 200 × 3", bootstrap),
        ("Profile test, n = 200", profile),
        ("Censored test, n = 1,000, two constraints", censored),
        ("DRM test of two quantiles, 6 × 100", drm),
    ]:
        # Enough replicates to keep this device busy, however fast it is.
        count = 1000
        while (seconds := measure(lambda: run(count)).warm) < 0.5:  # noqa: B023
            count *= 10
        yield row(name, f"{count:,}", f"{count / seconds:,.0f}")


def _growth_in_replicates() -> Iterator[str]:
    yield row("Profile tests, n = 200", "Time", "Each", "Peak memory of the process")
    yield row("--:", "--:", "--:", "--:")
    # A peak never comes down, so these runs have their own process, smallest first.
    command = [sys.executable, "-m", "benchmarks.scale"]
    # This process may hold most of a GPU's memory.
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    yield subprocess.check_output(command, env=environment, text=True).rstrip()


def _print_time_and_memory() -> None:
    profile(1)
    for count in (10**4, 10**5, 10**6):
        began = time.perf_counter()
        profile(count)
        seconds = time.perf_counter() - began
        memory = f"{_peak_bytes() / 1e6:,.0f} MB"
        print(row(f"{count:,}", duration(seconds), duration(seconds / count), memory))


def _peak_bytes() -> int:
    """Linux's `ru_maxrss` starts from the parent's peak, so there it comes from /proc."""
    if sys.platform == "linux":
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _growth_in_rows() -> Iterator[str]:
    count = 2000
    yield row(f"n, for {count:,} profile tests", "Time", "Each", "Each, per 1,000 rows")
    yield row("--:", "--:", "--:", "--:")
    for n in (200, 2000, 20_000):
        seconds = measure(lambda: profile(count, n)).warm  # noqa: B023
        each = seconds / count
        yield row(f"{n:,}", duration(seconds), duration(each), duration(1000 * each / n))


if __name__ == "__main__":
    _print_time_and_memory()
