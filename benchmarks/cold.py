"""Whole scripts in fresh processes, beside R's and one that only starts JAX and compiles x + 1."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import duration, r_version, row

_ROWS, _ROUNDS = 640, 5
_BARE = "import jax; jax.jit(lambda x: x + 1)(1.0).block_until_ready()"
_START = "import pandas as pd, eljax as el\nd = pd.read_csv('data.csv')\n"
_R_START = "suppressMessages(library({}))\nd <- read.csv('data.csv')\n"


class Script(NamedTuple):
    name: str
    target: float  # in bare starts
    python: str
    package: str = ""
    r: str = ""


SCRIPTS = [
    Script(
        "A mean: test and interval",
        2,
        "fit = el.mean(d['y']); print(fit.test([1.1]), fit.confint())",
        "melt",
        "fit <- el_mean(d$y, par = 1.1); print(fit); print(confint(fit))",
    ),
    Script(
        "`lm`: summary, a contrast and a region",
        3.5,
        """
fit = el.lm('y ~ a + b + c', d)
print(fit.summary(), fit.test('a - b = 0'), fit.region(['a', 'b']))""",
        "melt",
        """
fit <- el_lm(y ~ a + b + c, d); print(summary(fit)); print(confint(fit))
print(elt(fit, lhs = c(0, 1, -1, 0))); print(dim(confreg(fit, parm = c(2, 3))@.Data))""",
    ),
    Script(
        "Logistic summary",
        3,
        "print(el.glm('yes ~ a + b + c', d, 'binomial').summary())",
        "melt",
        "fit <- el_glm(yes ~ a + b + c, binomial, d); print(summary(fit)); print(confint(fit))",
    ),
    Script(
        "`iv`: over-identification and an interval",
        3,
        """
fit = el.iv('y ~ b + [a ~ z1 + z2 + z3]', d)
print(fit.overidentification(), fit.confint('a'))""",
        "gmm",
        """
start <- coef(tsls(y ~ b + a, ~ b + z1 + z2 + z3, data = d))
fit <- gel(y ~ b + a, ~ b + z1 + z2 + z3, start, data = d)
print(specTest(fit)); print(confint(fit, parm = 3, type = 'invLR'))""",
    ),
    Script(
        "Restricted mean: test and interval",
        2.4,
        """
fit = el.censored.restricted_mean(d['time'], d['event'], 1.5)
print(fit.test([0.75]), fit.confint())""",
        "emplik",
        """
test <- function(mu) el.cen.EM2(d$time, d$event, fun = function(t) pmin(t, 1.5), mu = mu)
found <- test(0.75); print(found$Pval); print(findUL(fun = test, MLE = 0.77)[c('Low', 'Up')])""",
    ),
    Script(
        "Eight follow-ups to one regression",
        4,
        """
fit = el.lm('y ~ a + b + c', d)
print(fit.test({'a': 0.4}), fit.test({'b': 0.3, 'c': 0.0}), fit.test('a - b = 0'))
print(fit.test([1.0, 0.5, 0.3, 0.0]), fit.confint('a + b'), fit.confint(lambda p: p[1] / p[2]))
print(el.lm('y ~ a + b + c', d[:400]).confint('a'), el.lm('y ~ a + b', d).confint('a'))""",
    ),
    Script(
        "A profiled bootstrap, 1,999 resamples",
        5,
        "print(el.lm('y ~ a + b + c', d).test({'c': 0.0}, calibration=el.Bootstrap(1999, seed=0)))",
    ),
]


def data() -> pd.DataFrame:
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(_ROWS, 6)), columns=["a", "b", "c", "z1", "z2", "z3"])
    frame["a"] = (frame["a"] + 0.5 * frame[["z1", "z2", "z3"]].sum(axis=1)) / 1.3
    frame["y"] = 1 + 0.5 * frame["a"] + 0.3 * frame["b"] + random.normal(size=_ROWS)
    frame["yes"] = 1 * (frame["y"] + random.logistic(size=_ROWS) > 1.5)
    life, censor = random.exponential([[1], [3]], (2, _ROWS))
    return frame.assign(time=np.minimum(life, censor), event=1 * (life <= censor))


def report() -> Iterator[str]:
    commands = {"bare": [sys.executable, "-c", _BARE]}
    for name, _, python, package, r in SCRIPTS:
        commands[name] = [sys.executable, "-c", _START + python]
        if package and r_version(package):
            commands[f"R {name}"] = ["Rscript", "-e", _R_START.format(package) + r]
    with tempfile.TemporaryDirectory() as folder:
        data().to_csv(Path(folder, "data.csv"), index=False)
        rounds = [[_seconds(each, folder) for each in commands.values()] for _ in range(_ROUNDS)]
    times = dict(zip(commands, map(statistics.median, zip(*rounds, strict=True)), strict=True))

    yield f"A bare start takes {duration(times['bare'])}.\n"
    yield row("Script", "eljax", "R", "Bare starts", "Target")
    yield row("---", "--:", "--:", "--:", "--:")
    for name, most, _, package, _ in SCRIPTS:
        starts, theirs = times[name] / times["bare"], times.get(f"R {name}")
        peer = f"{duration(theirs)} ({package})" if theirs else package and f"no {package}"
        target = f"{most:g}" + " (missed)" * (starts > most)
        yield row(name, duration(times[name]), peer, f"{starts:.1f}", target)


def _seconds(command: list[str], folder: str) -> float:
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    # An installed package has its bytecode cached.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - began
