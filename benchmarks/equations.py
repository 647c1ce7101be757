"""The bootstrap, a simulation of the profile test, and one large dual, beside melt."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import eljax as el
from benchmarks.harness import Job, Peer

_RESAMPLES = 10_000
_REPLICATES = 10_000
_PEER_REPLICATES = 200


def jobs() -> Iterator[Job]:
    for shape in [(50, 1), (200, 3), (1000, 5)]:
        yield _bootstrap(*shape)
    yield _profile()
    yield _dual(700_000, 8, 3)
    yield _dual(10**6, 10, 2)


def _bootstrap(n: int, r: int) -> Job:
    x = np.random.default_rng(0).normal(size=(n, r))
    fit = el.mean(x)

    def run() -> Any:
        test = fit.test(np.zeros(r), calibration=el.Bootstrap(_RESAMPLES, seed=0))
        return test.statistic, test.pvalue

    peer = Peer(
        "melt",
        '`elt(calibrate = "boot")`, 2 threads',
        'test <- elt(fit, rhs = rep(0, ncol(x)), calibrate = "boot", control = control)\n'
        "c(chisq(test), pVal(test))",
        {"x": x},
        "set.seed(0); fit <- el_mean(x, par = rep(0, ncol(x)))\n"
        f"control <- el_control(b = {_RESAMPLES}L, nthreads = 2L)",
    )
    # The two draw different resamples: this is four standard errors of the p-values' difference.
    return Job(f"Bootstrap of a mean, {n:,} × {r}", run, peer, target=3, atol=(1e-8, 0.03))


def _profile() -> Job:
    def run() -> Any:
        return el.simulate(profile_test, draw_regression, _REPLICATES, seed=0, progress=False)

    samples = el.simulate(lambda data: data, draw_regression, _PEER_REPLICATES, seed=0)
    peer = Peer(
        "melt",
        "`elt(lhs = …)` alone",
        "sapply(fits, function(fit) chisq(elt(fit, lhs = cbind(0, diag(2)), rhs = c(1, 0.5))))",
        samples,
        "fits <- lapply(seq_len(nrow(y)), function(i)\n"
        "  el_lm(y ~ x1 + x2, data.frame(y = y[i, ], x1 = x1[i, ], x2 = x2[i, ])))",
        units=_PEER_REPLICATES,
    )
    name = "Sampling, fit and profile test, n = 200"
    return Job(name, run, peer, target=15, units=_REPLICATES, rtol=1e-3, atol=1e-3)


def draw_regression(key: Any, n: int = 200) -> dict[str, Any]:
    """A regression with a skewed regressor that also scales the error."""
    z = jax.random.normal(key, (3, n))
    return {"x1": z[0], "x2": z[1] ** 2, "y": 1 + z[0] + (0.5 + z[2]) * z[1] ** 2}


def _least_squares(p: Any, row: Any) -> Any:
    residual = row["y"] - p["a"] - p["b1"] * row["x1"] - p["b2"] * row["x2"]
    return residual * jnp.array([1.0, row["x1"], row["x2"]])


def profile_test(data: Any) -> Any:
    """The statistic for both slopes at their true values, with the intercept profiled out."""
    fit = el.fit(_least_squares, data, {"a": 0.0, "b1": 0.0, "b2": 0.0})
    return fit.test({"b1": 1.0, "b2": 0.5}).statistic


def _dual(n: int, size: int, target: float) -> Job:
    x = np.random.default_rng(0).normal(size=(n, size))
    peer = Peer("melt", "`el_mean`", "chisq(el_mean(x, par = rep(0, ncol(x))))", {"x": x})
    return Job(f"`solve_dual`, {n:,} × {size}", lambda: el.solve_dual(x).statistic, peer, target)
