"""Whole fresh processes, as multiples of one that only imports JAX and compiles `x + 1`."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.harness import duration, row

_ROUNDS = 5
_BASELINE = "import jax; jax.jit(lambda x: x + 1)(1.0).block_until_ready()"
_START = "import numpy as np, eljax as el; draw = np.random.default_rng(0).exponential\n"
_JOBS = [
    (
        "`mean`: a test and an interval, printed",
        "fit = el.mean(draw(size=100)); print(fit.test([1.1]), fit.confint())",
        2.5,
    ),
    (
        "`lm(...).summary()` on a DataFrame",
        "import pandas as pd; frame = pd.DataFrame(draw(size=(200, 3)), columns=list('yab'))\n"
        "print(el.lm('y ~ a + b', frame).summary())",
        5,
    ),
    (
        "`mean(x).test(...)` at 50 different n",
        "for n in range(60, 110): el.mean(draw(size=n)).test([1.1])",
        3,
    ),
]


def report() -> Iterator[str]:
    programs = [_BASELINE, *(_START + code for _, code, _ in _JOBS)]
    rounds = [[_seconds(program) for program in programs] for _ in range(_ROUNDS)]
    baseline, *times = map(statistics.median, zip(*rounds, strict=True))
    yield row("Fresh process", "Time", "Multiple", "At most")
    yield row("---", "--:", "--:", "--:")
    yield row("Import JAX and compile `x + 1`", duration(baseline), "1×", "")
    for (name, _, most), seconds in zip(_JOBS, times, strict=True):
        target = f"{most:g}×" + " (missed)" * (seconds > most * baseline)
        yield row(name, duration(seconds), f"{seconds / baseline:.1f}×", target)


def _seconds(program: str) -> float:
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    # An installed package has its bytecode cached.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", program], env=environment, check=True, capture_output=True
    )
    return time.perf_counter() - began
