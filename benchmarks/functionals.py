"""Functionals: `aft` beside emplik and statsmodels, Cox's model, and a million rows."""

import resource
import subprocess
import sys
import time
import warnings

import numpy as np

import eljax as el
from benchmarks.harness import Job, Peer, duration, measure

SLOPE = 0.45
PROFILE = (
    "optimize(function(a) WRegTest(x, y, event, beta0 = c(a, slope))[['-2LLR']], "
    "intercept + c(-0.3, 0.3))$objective"
)


def accelerated(n=500):
    """The largest time is an event, which both peers assume."""
    x, noise, limit = np.random.default_rng(0).normal(size=(3, n))
    life, limit = np.exp(1 + 0.5 * x + 0.5 * noise), np.exp(2 + limit)
    seen = np.minimum(life, limit)
    return seen, (life <= limit) | (seen == seen.max()), np.c_[np.ones(n), x]


def hazards(n=5000):
    random = np.random.default_rng(0)
    X = random.normal(size=(n, 5))
    life, limit = random.exponential(size=(2, n)) * [np.exp(X @ [-0.5, 0.3, 0, 0.2, 0.1]), [3] * n]
    return np.minimum(life, limit), life <= limit, X


def million():
    random = np.random.default_rng(0)
    label = random.random(10**6) < 0.3
    score = random.normal(size=10**6) + label
    return {"Gini": lambda: el.gini(np.exp(score)), "AUC": lambda: el.auc(score, label)}


def jobs():
    data = seen, event, X = accelerated()
    given = {"x": X, "y": np.log(seen), "event": event, "slope": SLOPE}
    given["intercept"] = el.censored.aft(*data).estimate[0]
    yield Job(
        "`aft`: fit and profiled test, n = 500",
        lambda: el.censored.aft(*data).test({1: SLOPE}).statistic,
        Peer("emplik", "`WRegTest` under `optimize`", PROFILE, given),
        target=50,
        rtol=1e-4,
    )
    large = hazards()
    yield Job(
        "`cox`: fit and all intervals, 5,000 × 5", lambda: el.censored.cox(*large).confint().low
    )


def report():
    yield _beside_statsmodels()
    for name in million():
        code = f"from benchmarks.functionals import first_interval; first_interval({name!r})"
        done = subprocess.run(
            [sys.executable, "-c", code], check=True, capture_output=True, text=True
        )
        yield done.stdout.strip()


def _beside_statsmodels():
    data = seen, event, X = accelerated()
    ours = measure(lambda: el.censored.aft(*data).confint(1))
    line = f"`aft`: a fit and an interval at n = 500 take {duration(ours.warm)}."
    try:
        from statsmodels.emplike.aft_el import emplikeAFT
    except ImportError:
        return f"{line} statsmodels is not installed."
    ends = np.r_[ours.value.low, ours.value.high]
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        fit = emplikeAFT(np.log(seen), X, 1 * event).fit()
        theirs = fit.ci_beta(1, ends[1] + 0.02, ends[0] - 0.02)
    seconds = time.perf_counter() - began
    return (
        f"{line} statsmodels' `emplikeAFT.ci_beta` takes {duration(seconds)}: "
        f"{seconds / ours.warm:,.0f}× (target 200×). "
        f"The ends differ by {np.abs(ends - theirs).max():.1g}."
    )


def first_interval(name):
    model, began = million()[name], time.perf_counter()
    model().confint()
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"{name}, n = 1,000,000: a first interval takes {duration(seconds)} and {peak // 1024} MB."
    )
