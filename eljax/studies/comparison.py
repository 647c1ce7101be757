"""Kim and Zhou's comparison: calibrate each method by simulation, then compare the regions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.optimize import brentq

import eljax as el
from eljax.studies.report import Report, Row, announce, mean_with_error, panels, plot_regions

LEVEL = 0.9
# The chi-square with two degrees of freedom is an exponential.
CHI2_CRITICAL = -2 * np.log(1 - LEVEL)
_RESAMPLES = 200


class Method(NamedTuple):
    """What `method=` takes, and the covariance V that the statistic acts as if it had."""

    option: Any
    shape: np.ndarray


class Design(NamedTuple):
    """A model for two parameters. The first method obeys Wilks' theorem, so its V is W."""

    draw: Callable[[jax.Array, int], Any]
    fit: Callable[[Any], el.Fit]
    truth: dict[Any, float]
    methods: dict[str, Method]
    axis_labels: tuple[str, str]


class Outcome(NamedTuple):
    """One method's results, on three independent sets of samples."""

    null_statistics: np.ndarray
    tests: el.Test
    regions: el.Region


def run(design: Design, sizes: Sequence[int], replicates: int, report: Report) -> None:
    """Compare the methods at each sample size, and report two tables and two figures."""
    coverage, areas = [], []
    (qq_figure, qq_axes), (region_figure, region_axes) = panels(len(sizes)), panels(len(sizes))
    for n, qq_ax, region_ax in zip(sizes, qq_axes, region_axes, strict=True):
        outcomes = compare(design, n, replicates)
        coverage += coverage_rows(outcomes, n)
        areas += area_rows(design, outcomes, n)
        for name, outcome in outcomes.items():
            outcome.tests.plot_qq(qq_ax, label=name, against="chi2")
        qq_ax.set_title(f"n = {n:,}")
        regions = {name: outcome.regions for name, outcome in outcomes.items()}
        plot_regions(region_ax, regions, list(design.truth.values()), design.axis_labels)
        region_ax.set_title(f"{LEVEL:.0%} regions, n = {n:,}")
    report.table(
        "coverage",
        f"Coverage of {LEVEL:.0%} regions in {replicates:,} samples, under three calibrations.\n"
        f"The simulated one is from {2 * replicates:,} others. Monte Carlo errors are in brackets.",
        coverage,
    )
    report.table(
        "areas",
        f"Mean areas in {replicates // 10:,} samples under the simulated calibration, beside what "
        "V and W predict.\nlarger: the share of samples in which the first method's is smaller.",
        areas,
    )
    report.figure("qq", qq_figure)
    report.figure("regions", region_figure)


def compare(design: Design, n: int, replicates: int) -> dict[str, Outcome]:
    """Calibrate on twice `replicates` samples, test on `replicates`, and draw a tenth as many."""

    def test_each(data: Any) -> dict[str, el.Test]:
        fit = design.fit(data)
        return {name: fit.test(design.truth, method=m.option) for name, m in design.methods.items()}

    def draw_each(data: Any) -> dict[str, el.Region]:
        fit, which = design.fit(data), list(design.truth)
        return {
            name: fit.region(which, LEVEL, method=m.option, calibration=nulls[name])
            for name, m in design.methods.items()
        }

    def simulate(step: str, analysis: Callable[[Any], Any], count: int, seed: int) -> Any:
        announce(f"n = {n:,}: {step}")
        return el.simulate(analysis, lambda key: design.draw(key, n), count, seed=seed)

    calibrating = simulate("critical values", test_each, 2 * replicates, seed=0)
    nulls = {name: el.Empirical(tests.statistic) for name, tests in calibrating.items()}
    tests = simulate("coverage", test_each, replicates, seed=1)
    regions = simulate("regions", draw_each, replicates // 10, seed=2)
    return {k: Outcome(calibrating[k].statistic, tests[k], regions[k]) for k in design.methods}


def coverage_rows(outcomes: dict[str, Outcome], n: int) -> list[Row]:
    """How often each method's region holds the truth, under each calibration."""
    rows = []
    for name, (null_statistics, tests, regions) in outcomes.items():
        simulated = mean_with_error("simulated", tests.statistic <= regions.critical_value[0])
        of_critical_value = np.sqrt(LEVEL * (1 - LEVEL) / len(null_statistics))
        simulated["simulated_se"] = np.hypot(simulated["simulated_se"], of_critical_value)
        rows.append(
            {"n": n, "method": name}
            | mean_with_error("chi_square", tests.statistic <= CHI2_CRITICAL)
            | mean_with_error("own_limit", tests.pvalue > 1 - LEVEL)
            | simulated
        )
    return rows


def area_rows(design: Design, outcomes: dict[str, Outcome], n: int) -> list[Row]:
    """Critical values, mean areas and their ratios to the first method's, beside their limits."""
    criticals = np.array([each.regions.critical_value[0] for each in outcomes.values()])
    areas = np.array([each.regions.area for each in outcomes.values()])
    nulls = np.array([each.null_statistics for each in outcomes.values()])
    again_critical, again_area = _resample(nulls, areas)
    shapes = [method.shape for method in design.methods.values()]
    limits = [limiting_critical_value(shape, shapes[0]) for shape in shapes]
    limit_areas = np.pi * np.array(limits) * np.sqrt(np.linalg.det(shapes)) / n
    rows = []
    for i, name in enumerate(outcomes):
        alone = {
            "critical": criticals[i],
            "critical_se": again_critical[i].std(),
            "limit": limits[i],
            "area": areas[i].mean(),
            "area_se": again_area[i].std(),
            "predicted_area": limit_areas[i],
        }
        against_first = {
            "ratio": areas[i].mean() / areas[0].mean(),
            "ratio_se": (again_area[i] / again_area[0]).std(),
            "predicted_ratio": limit_areas[i] / limit_areas[0],
            **mean_with_error("larger", areas[i] > areas[0]),
        }
        rows.append({"n": n, "method": name} | alone | (against_first if i else {}))
    return rows


def _resample(nulls: np.ndarray, areas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Critical values and mean areas, methods × resamples, in a bootstrap of the replicates.

    An area is nearly proportional to its critical value, whose own error is often the larger.
    """
    rng = np.random.default_rng(0)

    def critical(statistics: np.ndarray) -> np.ndarray:
        return np.quantile(statistics, LEVEL, axis=1, method="higher")

    def again(values: np.ndarray) -> np.ndarray:
        return rng.choice(values, values.shape[1], axis=1)

    criticals = np.array([critical(again(nulls)) for _ in range(_RESAMPLES)])
    means = np.array([again(areas).mean(axis=1) for _ in range(_RESAMPLES)])
    return criticals.T, (means * criticals / critical(nulls)).T


def limiting_critical_value(shape: np.ndarray, covariance: np.ndarray) -> float:
    """The quantile of w₁Z₁² + w₂Z₂², where the weights are the eigenvalues of V⁻¹W."""
    low, high = np.sort(np.linalg.eigvals(np.linalg.solve(shape, covariance)).real)
    # In polar coordinates the squared radius is exponential, and the angle uniform.
    scales = low + (high - low) * np.sin(np.linspace(0, np.pi, 200, endpoint=False)) ** 2
    return brentq(lambda c: np.exp(-c / (2 * scales)).mean() - (1 - LEVEL), 0, 100 * high)
