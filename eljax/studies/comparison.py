"""Kim and Zhou's comparison: calibrate each method by simulation, then compare the regions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.optimize import brentq

import eljax as el
from eljax.studies.report import Report, Row, mean_with_error, panels, plot_regions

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


def simulate(analysis: Any, draw: Any, sizes: Any, count: int, seed: int, **more: Any) -> el.Sweep:
    """A sweep over sample sizes, and any `more` factors, that stops at a failure."""
    grid = {"n": np.ravel(sizes), **more}
    return el.sweep(analysis, draw, grid, count, seed=seed, on_failure="raise")


def run(design: Design, sizes: Sequence[int], replicates: int, report: Report) -> None:
    """Compare the methods at each sample size, and report two tables and two figures."""
    coverage, areas, sweeps = [], [], compare(design, sizes, replicates)
    (qq_figure, qq_axes), (region_figure, region_axes) = panels(len(sizes)), panels(len(sizes))
    for n, qq_ax, region_ax in zip(sizes, qq_axes, region_axes, strict=True):
        nulls, tests, regions = (each.at(n=n) for each in sweeps)
        areas += area_rows(design, nulls, regions, n)
        for name in design.methods:
            coverage.append({"n": n, "method": name} | coverages(tests[name], nulls[name]))
            tests[name].plot_qq(qq_ax, label=name, against="chi2")
        qq_ax.set_title(f"n = {n:,}")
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


def compare(design: Design, sizes: Any, replicates: int) -> list[el.Sweep]:
    """Calibrate on twice `replicates` samples, test on `replicates`, and draw a tenth as many."""

    def test_each(data: Any) -> dict[str, el.Test]:
        fit = design.fit(data)
        return {name: fit.test(design.truth, method=m.option) for name, m in design.methods.items()}

    def draw_each(data: Any, n: int) -> dict[str, el.Region]:
        fit, which = design.fit(data), list(design.truth)
        simulated = {name: el.Empirical(tests.statistic) for name, tests in nulls.at(n=n).items()}
        return {
            name: fit.region(which, LEVEL, method=m.option, calibration=simulated[name])
            for name, m in design.methods.items()
        }

    nulls = simulate(test_each, design.draw, sizes, 2 * replicates, seed=0)
    tests = simulate(test_each, design.draw, sizes, replicates, seed=1)
    return [nulls, tests, simulate(draw_each, design.draw, sizes, replicates // 10, seed=2)]


def critical_value(statistics: Any) -> Any:
    """The simulated one, along the last axis."""
    return np.quantile(statistics, LEVEL, axis=-1, method="higher")


def coverages(tests: el.Test, nulls: el.Test) -> Row:
    """How often the truth is accepted under each calibration, the last simulated from `nulls`."""
    simulated = mean_with_error("simulated", tests.statistic <= critical_value(nulls.statistic))
    of_critical_value = np.sqrt(LEVEL * (1 - LEVEL) / len(nulls.statistic))
    return (
        mean_with_error("chi_square", tests.statistic <= CHI2_CRITICAL)
        | mean_with_error("own_limit", tests.pvalue > 1 - LEVEL)
        | simulated
        | {"simulated_se": np.hypot(simulated["simulated_se"], of_critical_value)}
    )


def area_rows(design: Design, nulls: Any, regions: Any, n: int) -> list[Row]:
    """Critical values, mean areas and their ratios to the first method's, beside their limits."""
    criticals = np.array([each.critical_value[0] for each in regions.values()])
    areas = np.array([each.area for each in regions.values()])
    again_critical, again_area = _resample(np.array([x.statistic for x in nulls.values()]), areas)
    shapes = [method.shape for method in design.methods.values()]
    limits = [limiting_critical_value(shape, shapes[0]) for shape in shapes]
    limit_areas = np.pi * np.array(limits) * np.sqrt(np.linalg.det(shapes)) / n
    rows = []
    for i, name in enumerate(regions):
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

    def again(values: np.ndarray) -> np.ndarray:
        return rng.choice(values, values.shape[1], axis=1)

    criticals = np.array([critical_value(again(nulls)) for _ in range(_RESAMPLES)])
    means = np.array([again(areas).mean(axis=1) for _ in range(_RESAMPLES)])
    return criticals.T, (means * criticals / critical_value(nulls)).T


def limiting_critical_value(shape: np.ndarray, covariance: np.ndarray) -> float:
    """The quantile of w₁Z₁² + w₂Z₂², where the weights are the eigenvalues of V⁻¹W."""
    low, high = np.sort(np.linalg.eigvals(np.linalg.solve(shape, covariance)).real)
    # In polar coordinates the squared radius is exponential, and the angle uniform.
    scales = low + (high - low) * np.sin(np.linspace(0, np.pi, 200, endpoint=False)) ** 2
    return brentq(lambda c: np.exp(-c / (2 * scales)).mean() - (1 - LEVEL), 0, 100 * high)
