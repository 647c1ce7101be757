"""Sizes, critical values and speed of the tests of Kim and Zhou's section 4.1."""

import time
from functools import partial
from typing import Any

import numpy as np

import eljax as el
from eljax.studies import regression
from eljax.studies.comparison import CHI2_CRITICAL
from eljax.studies.report import Report, Row, announce, mean_with_error

REPLICATES = 10_000
ROWS = 200
ALPHA = 0.1  # That of `CHI2_CRITICAL`.


def run(replicates: int, report: Report) -> None:
    """Simulate each test under the null."""
    rows = [_calibrate(name, replicates) for name in regression.METHODS]
    title = (
        f"Kim and Zhou (2019), section 4.1: two slopes, n = {ROWS}, {replicates:,} replicates.\n"
        f"Sizes of the {ALPHA:.0%} test, with Monte Carlo errors in brackets."
    )
    report.table("sizes", title, rows)
    print(
        "size: against the statistic's own limit, a weighted chi-square for the plug-in.\n"
        f"chi2 size: against the chi-square's critical value, {CHI2_CRITICAL:.3f}.\n"
        "critical value: the simulated one, which `el.Empirical` uses to make the size right.\n"
        "per second: replicates drawn, fitted and tested, once compiled.\n"
        "The errors have very heavy tails, so at this n both limits reject too often."
    )


def _calibrate(name: str, replicates: int) -> Row:
    def analysis(data: Any) -> el.Test:
        return regression.fit(data).test(regression.SLOPES, method=regression.METHODS[name])

    def timed(count: int, progress: bool | None) -> tuple[el.Test, float]:
        start = time.perf_counter()
        sampler = partial(regression.draw, n=ROWS)
        tests = el.simulate(analysis, sampler, count, seed=0, progress=progress)
        return tests, time.perf_counter() - start

    announce(f"Compiling and running the {name} test")
    _, compiling = timed(1, False)
    tests, running = timed(replicates, None)
    return {
        "method": name,
        **mean_with_error("size", tests.pvalue < ALPHA),
        **mean_with_error("chi2_size", tests.statistic > CHI2_CRITICAL),
        "critical_value": np.quantile(tests.statistic, 1 - ALPHA, method="higher"),
        "per_second": round(replicates / running),
        "compile_seconds": compiling,
    }
