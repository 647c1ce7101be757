"""Newton's method beside `optax.lbfgs`, as the number of parameters grows."""

from collections.abc import Iterator

import numpy as np
import optax

import eljax as el
from benchmarks.harness import duration, measure, row

_ROWS_PER_PARAMETER = 100


def report() -> Iterator[str]:
    yield row("Coefficients", "n", "Newton, cold", "Warm", "L-BFGS, cold", "Warm", "Difference")
    yield row(*["--:"] * 7)
    lbfgs = optax.lbfgs()
    for size in (10, 50, 100, 200):
        random, n = np.random.default_rng(0), size * _ROWS_PER_PARAMETER
        X = np.c_[np.ones(n), random.normal(size=(n, size - 1))]
        y = X.sum(axis=1) + random.exponential(size=n)
        cells, found = [], []
        for optimizer in (None, lbfgs):
            fit = el.lm(y, X, optimizer=optimizer)
            null = {1: fit.estimate[1] + 2 * fit.se[1]}
            timing = measure(lambda fit=fit, null=null: fit.test(null).statistic)
            cells += [duration(timing.cold), duration(timing.warm)]
            found.append(timing.value)
        yield row(str(size), f"{n:,}", *cells, f"{abs(found[0] - found[1]):.0e}")
