"""A paper's simulation section from a cold start, and a bootstrap among many parameters."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import eljax as el
from benchmarks.harness import Job, duration, row

_RESAMPLES = 99
_SWEEP_SECONDS = 30


def jobs() -> Iterator[Job]:
    """An augmented inverse-probability estimate: three regressions on 19 terms, and the effect."""
    random = np.random.default_rng(0)
    x = np.c_[np.ones(1500), random.normal(size=(1500, 18))]
    treated = 1.0 * (random.random(1500) < 1 / (1 + np.exp(-x[:, 1:4].sum(1) / 3)))
    data = {"x": x, "t": treated, "y": x.sum(1) / 4 + treated + random.normal(size=1500)}
    start = {name: np.zeros(19) for name in ("score", "control", "case")} | {"effect": 0.0}

    def run() -> Any:
        fit = el.fit(_stacked, data, start)
        return fit.confint("effect", calibration=el.Bootstrap(_RESAMPLES, seed=0)).low

    yield Job("Bootstrap interval among 58 stacked parameters, n = 1,500", run, units=_RESAMPLES)


def _stacked(p: Any, row: Any) -> Any:
    x, t, y = row["x"], row["t"], row["y"]
    chance, control, case = jax.nn.sigmoid(x @ p["score"]), x @ p["control"], x @ p["case"]
    effect = case - control + t * (y - case) / chance - (1 - t) * (y - control) / (1 - chance)
    residuals = t - chance, (1 - t) * (y - control), t * (y - case)
    return jnp.hstack([*(x * each for each in residuals), effect - p["effect"]])


def report() -> Iterator[str]:
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", __name__], env=environment, check=True, capture_output=True
    )
    seconds = time.perf_counter() - began
    yield row("Fresh process", "Time", "At most")
    yield row("---", "--:", "--:")
    work = "`sweep`: `lm`'s test and interval by 3 methods, in 2 × 2 × 3 cells of 1,000"
    yield row(
        work, duration(seconds), f"{_SWEEP_SECONDS} s" + " (missed)" * (seconds > _SWEEP_SECONDS)
    )


def _sampler(key: Any, n: int, law: Any, effect: float) -> Any:
    design, errors = jax.random.split(key)
    X = jax.random.normal(design, (n, 3)).at[:, 0].set(1.0)
    return 1 + effect * X[:, 1] + X[:, 2] / 2 + law(errors, (n,)), X


def _analysis(data: Any) -> Any:
    plain, adjusted = el.lm(*data), el.lm(*data, adjusted=True)
    asked = {"profile": (plain, None), "adjusted": (adjusted, None), "Wald": (plain, "wald")}
    return {
        name: (fit.test({1: 0.0}, method=method), fit.confint(1, method=method))
        for name, (fit, method) in asked.items()
    }


def sweep() -> el.Sweep:
    laws = {"normal": jax.random.normal, "skewed": lambda *xs: jax.random.exponential(*xs) - 1}
    grid = {"n": [50, 200], "law": laws, "effect": [0.0, 0.2, 0.4]}
    return el.sweep(_analysis, _sampler, grid, 1000, seed=0)


if __name__ == "__main__":
    print(sweep().summary(truth="effect", null={"effect": 0.0}).to_string())
