"""Lags and ETEL beside gmm, strata beside survey, and what a design adds to a question."""

import functools
import resource
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.signal import lfilter

import eljax as el
from benchmarks.harness import Job, Peer, duration, measure, row

_N = 1000


def _instrumented(persistence: float) -> dict[str, np.ndarray]:
    """One endogenous predictor and three instruments, from first-order autoregressions."""
    noise = lfilter([1.0], [1.0, -persistence], np.random.default_rng(0).normal(size=(5, _N)))
    x = noise[:3].sum(0) / 2 + noise[3]
    y = 1 + x + (noise[3] + noise[4]) / 2
    return {"y": y, "X": np.c_[np.ones(_N), x], "Z": np.c_[np.ones(_N), noise[:3].T]}


def jobs() -> Iterator[Job]:
    series, independent = _instrumented(0.5), _instrumented(0.0)
    setup = "x <- X[, 2]; z <- Z[, -1]; start <- coef(gmm(y ~ x, z))"
    smooth = "coef(gel(y ~ x, z, start, smooth = TRUE))"
    # gmm has another kernel and bandwidth, so the two agree within a third of a standard error.
    yield Job(
        'Over-identified fit with `lags="auto"`, n = 1,000',
        lambda: el.iv(**series, lags="auto").estimate,
        Peer("gmm", "`gel(smooth = TRUE)`", smooth, series, setup),
        target=20,
        atol=0.015,
    )
    tilted = 'coef(gel(y ~ x, z, start, type = "ETEL"))'
    yield Job(
        "Over-identified ETEL fit, n = 1,000",
        lambda: el.iv(**independent, divergence="etel").estimate,
        Peer("gmm", '`gel(type = "ETEL")`', tilted, independent, setup),
        target=20,
        rtol=1e-3,
    )
    survey = _designs()["`weights`, `cluster`, `strata`"]
    design = "svydesign(~cluster, strata = ~strata, weights = ~weights, data = frame)"
    yield Job(
        "Standard errors of a survey's regression, n = 1,000",
        lambda: el.lm(series["y"], series["Z"], **survey).se,
        Peer(
            "survey",
            "`svydesign` and `svyglm`",
            f"SE(svyglm(y ~ Z.2 + Z.3 + Z.4, {design}))",
            series | survey,
            "frame <- data.frame(y, Z = Z, weights, cluster, strata)",
        ),
    )


def _designs() -> dict[str, dict[str, Any]]:
    rows, weights = np.arange(_N), np.random.default_rng(1).uniform(0.5, 2, _N)
    return {
        "`weights`": {"weights": weights},
        "`strata`": {"strata": rows // 50},
        "`weights`, `cluster`, `strata`": {
            "weights": weights,
            "cluster": rows // 5,
            "strata": rows // 50,
        },
        "`lags=6`": {"lags": 6},
    }


def report() -> Iterator[str]:
    data = _instrumented(0.0)
    questions: dict[str, Callable[[el.Fit], Any]] = {
        "Test": lambda fit: fit.test({1: 0.45}),
        "Interval": lambda fit: fit.confint(1),
        "Bootstrap, 199": lambda fit: fit.test({1: 0.45}, calibration=el.Bootstrap(199, seed=0)),
    }

    def warm(**design: Any) -> list[float]:
        fit = el.lm(data["y"], data["Z"], **design)
        runs = [functools.partial(question, fit) for question in questions.values()]
        runs.append(lambda: questions["Test"](el.lm(data["y"], data["Z"], **design)))
        return [measure(run, time.process_time).warm for run in runs]

    plain = warm()
    yield row("`lm`, 1,000 × 4 (target: at most 1.5×)", *questions, "Fit and test")
    yield row("---", *["--:"] * len(plain))
    yield row("No design", *map(duration, plain))
    for name, design in _designs().items():
        yield row(
            name, *(f"{own / base:.2f}×" for own, base in zip(warm(**design), plain, strict=True))
        )
    yield ""
    yield _fixed_effects()


def _fixed_effects(rows: int = 10**6) -> str:
    rng = np.random.default_rng(0)
    firm, year = rng.integers(0, rows // 10, rows), rng.integers(0, 20, rows)
    a, b, error = rng.normal(size=(3, rows)) + np.sin(firm) + year / 10
    data = {"y": a - b + error, "a": a, "b": b, "firm": firm, "year": year}
    began = time.perf_counter()
    el.lm("y ~ a + b | firm + year", data).confint()
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (
        f"A first fit and two intervals with fixed effects, {rows:,} rows and {rows // 10:,} + 20 "
        f"levels: {duration(seconds)}. The process has held at most {peak / 2**20:.1f} GB."
    )
