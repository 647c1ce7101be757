"""Sizes, critical values and speed of the tests of Kim and Zhou's section 4.1."""

import time
from typing import Any

import eljax as el
from eljax.studies import regression
from eljax.studies.comparison import LEVEL, coverages, critical_value, simulate
from eljax.studies.report import Report

REPLICATES = 10_000
ROWS = 200
# Each size, and the coverage that it is the complement of.
_SIZES = {"chi2_size": "chi_square", "size": "own_limit", "calibrated_size": "simulated"}


def analysis(data: Any) -> dict[str, el.Test]:
    """Both slopes at their true values, by each method."""
    fit = regression.fit(data)
    return {name: fit.test(regression.SLOPES, method=m) for name, m in regression.METHODS.items()}


def run(replicates: int, report: Report) -> None:
    """Simulate the critical values, and try them on fresh samples."""
    calibrating = simulate(analysis, regression.draw, [ROWS], replicates, seed=0).at()
    began = time.perf_counter()
    fresh = simulate(analysis, regression.draw, [ROWS], replicates, seed=1).at()
    rate, rows = replicates / (time.perf_counter() - began), []
    for name, tests in fresh.items():
        found, row = coverages(tests, calibrating[name]), {"method": name}
        for column, source in _SIZES.items():
            row |= {column: 1 - found[source], f"{column}_se": found[f"{source}_se"]}
        rows.append(row | {"critical_value": critical_value(calibrating[name].statistic)})
    report.table(
        "sizes",
        f"Kim and Zhou (2019), section 4.1: two slopes, n = {ROWS}, {replicates:,} replicates, at "
        f"{rate:,.0f} per second.\nSizes of the {1 - LEVEL:.0%} test, with Monte Carlo errors in "
        "brackets.",
        rows,
    )
    sizes = " and ".join(f"{row['calibrated_size']:.1%}" for row in rows)
    print(
        "The errors have very heavy tails, so at this n the tests reject too often, against the\n"
        "chi-square and against each statistic's own limit (size). The critical values were\n"
        f"simulated on other samples, as `el.Empirical` would use them. They give sizes of {sizes}."
    )
