"""How often each test rejects a true hypothesis: `python -m validation.size [MODEL ...]`."""

import argparse
import zlib
from typing import NamedTuple

import jax
import numpy as np

import eljax as el
from eljax.batch.job import Stage
from eljax.batch.progress import Progress
from eljax.batch.replicate import Replicates
from validation.nulls import NULLS, Null

ALPHA = 0.05
CALIBRATIONS = ("default", "chi2", "f", "bartlett", "empirical", "bootstrap")
# Chance alone puts about one cell in 2,000 this far out.
MOST_ERRORS = 3.5


class Rate(NamedTuple):
    """A rejection rate and its Monte Carlo error. Where Wilks fails, some owe no nominal rate."""

    value: float
    error: float
    applies: bool

    @property
    def is_nominal(self) -> bool:
        return abs(self.value - ALPHA) <= MOST_ERRORS * self.error

    def __str__(self) -> str:
        if not self.applies:
            return f"[{100 * self.value:.1f}]"
        text = f"{100 * self.value:.1f} ({100 * self.error:.1f})"
        return text if self.is_nominal else f"**{text}**"


def _test(null: Null, fit: el.Fit, method, calibration) -> el.Test:
    if isinstance(null.hypothesis, str) and hasattr(fit, null.hypothesis):
        options = {} if method == "profile" else {"method": method}
        return getattr(fit, null.hypothesis)(calibration=calibration, **options)
    return fit.test(null.hypothesis, method=method, calibration=calibration)


def _analyse(key, _, model: str, n: int, calibrations):
    """For each method, the default test, and the null distribution of each other calibration.

    Keeping no more than that of the other tests lets the compiler drop their copies of the solver.
    """
    sample_key, resample_key = jax.random.split(key)
    null = NULLS[model]
    fit = null.fit(sample_key, n)
    results = []
    for method in null.methods:
        given = {"chi2": "chi2", "f": "f", "bootstrap": el.Bootstrap(1, seed=resample_key)}
        if null.bartlett and method == "profile":
            given["bartlett"] = "bartlett"
        others = {
            name: _test(null, fit, method, calibration).reference
            for name, calibration in given.items()
            if name in calibrations
        }
        results.append((_test(null, fit, method, None), others))
    return results


def _rate(pvalues, noise: int = 1, applies: bool = True) -> Rate:
    """`noise` is 2 where the null distribution is itself simulated, from as many draws."""
    error = np.sqrt(noise * ALPHA * (1 - ALPHA) / len(pvalues))
    return Rate(np.mean(pvalues <= ALPHA), error, applies)


def _against(simulated, statistics) -> Rate:
    return _rate(el.Empirical(simulated).reference.tail(statistics), noise=2)


def sizes(name: str, n: int, replicates: int, calibrations=CALIBRATIONS) -> list[dict[str, Rate]]:
    """For each of a model's methods, the rate under each calibration.

    The first half of the replicates is the second's `el.Empirical`. Each replicate has one
    bootstrap resample, and those are pooled into one null distribution: the warp-speed method.
    """
    seed = zlib.crc32(name.encode())
    table = []
    # `el.simulate` watches the status of every test, and so would keep all those copies.
    job = Replicates([Stage(_analyse, (), (name, n, calibrations))], range(replicates), seed)
    with Progress(replicates, None) as progress:
        results = job.run(progress)
    for tests, others in results:
        if not tests.ok.all():
            raise el.ConvergenceError(f"{name}: {np.sum(~tests.ok)} replicates failed.", tests)
        statistics, weights = tests.statistic, tests.chi2_weights
        has_wilks = weights is None or np.allclose(weights, 1)
        row = {
            "default": _rate(tests.pvalue),
            "empirical": _against(*np.array_split(statistics, 2)),
        }
        for calibration, reference in others.items():
            if calibration == "bootstrap":
                row[calibration] = _against(reference.statistics, statistics)
            else:
                row[calibration] = _rate(reference.tail(statistics), applies=has_wilks)
        table.append(row)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of: {'; '.join(NULLS)}")
    parser.add_argument("-n", type=int, default=1000, help="the sample size")
    parser.add_argument("--replicates", type=int, default=2000)
    options = parser.parse_args()
    if unknown := set(options.models) - set(NULLS):
        parser.error(f"unknown models: {sorted(unknown)}")
    print("| Model | Method |", " | ".join(CALIBRATIONS), "|")
    print("|---" * (2 + len(CALIBRATIONS)) + "|")
    for name in options.models or NULLS:
        rows = sizes(name, options.n, options.replicates)
        for method, row in zip(NULLS[name].methods, rows, strict=True):
            cells = [str(row.get(calibration, "")) for calibration in CALIBRATIONS]
            label = method if isinstance(method, str) else "plugin"
            print(f"| {name} | {label} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
