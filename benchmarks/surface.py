"""Every kind of model and question, small and large, eagerly and in `simulate`.

A cell is the first call's time, the warm time (for one replicate, in `simulate`), and how many
times faster that is than the peer. Each question is timed with its fit, on both sides.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import eljax as el
from benchmarks.harness import Peer, duration, forget_programs, measure, r_version, row, run_peer

_SIZES = (70, 7000)
_RESAMPLES = 199
# A simulation grows until it takes this long, so that tracing the analysis counts for little.
_SIMULATED_SECONDS = 0.3


@dataclasses.dataclass(frozen=True)
class Model:
    """`fit` takes six columns of standard normals, in which its first parameter is `truth`.

    The peer's code is by question, for the same columns `z`, after `setup`.
    """

    name: str
    fit: Callable[[Any], el.Fit]
    truth: float
    package: str = ""
    setup: str = ""
    peer: Mapping[str, str] = dataclasses.field(default_factory=dict)


def _by_melt(fit: str, truth: float, size: int) -> dict[str, str]:
    return {
        "fit": f"coef({fit})",
        "test": f"chisq(elt({fit}, lhs = diag({size})[1, , drop = FALSE], rhs = {truth}))",
        "confint": f"confint({fit}, parm = 1, control = control)",
        "region": f"confreg({fit}, parm = 1:2, npoints = 64L, control = control)@.Data",
    }


def _with_ones(z: Any) -> Any:
    # An eager `jnp` call would add its own time.
    return (np if isinstance(z, np.ndarray) else jnp).column_stack([np.ones(len(z)), z])


def _lifetimes(z: Any) -> tuple[Any, Any]:
    life, follow_up = z[:, 0] ** 2, 3 * z[:, 1] ** 2 + 0.5
    return life - (life > follow_up) * (life - follow_up), life <= follow_up


def _curve(p: Any, z: Any) -> Any:
    return (z[0] + jnp.exp(z[1] / 2) - jnp.exp(p[0] + p[1] * z[1])) * jnp.array([1.0, z[1]])


_MELT = "control <- el_control(nthreads = 2L); X <- z[, 2:4]\n"
_MODELS = [
    Model(
        "mean",
        lambda z: el.mean(z[:, :3]),
        0,
        "melt",
        _MELT,
        _by_melt("el_mean(z[, 1:3], par = rep(0, 3))", 0, 3),
    ),
    Model("variance", lambda z: el.variance(z[:, 0]), 0),
    Model("correlation", lambda z: el.correlation(z[:, 0], z[:, 1]), 0),
    Model("means", lambda z: el.means(list(z.T[:3])), 0),
    Model(
        "lm",
        lambda z: el.lm(z[:, 0], _with_ones(z[:, 1:4])),
        0,
        "melt",
        _MELT,
        _by_melt("el_lm(z[, 1] ~ X, control = control)", 0, 4),
    ),
    Model(
        "glm",
        lambda z: el.glm(z[:, 0] > 0, _with_ones(z[:, 1:4]), "binomial"),
        0,
        "melt",
        _MELT + "y <- 1 * (z[, 1] > 0)",
        _by_melt("el_glm(y ~ X, binomial, control = control)", 0, 4),
    ),
    Model(
        "iv",
        lambda z: el.iv(z[:, 0], _with_ones(z[:, :4].sum(axis=1)), _with_ones(z[:, 1:4])),
        0,
        "gmm",
        "y <- z[, 1]; x <- rowSums(z[, 1:4]); w <- z[, 2:4]",
        {"fit": "coef(gel(y ~ x, ~ w, tet0 = coef(tsls(y ~ x, ~ w))))"},
    ),
    Model("fit", lambda z: el.fit(_curve, z, np.zeros(2)), 0),
    Model("quantile", lambda z: el.quantile(z[:, 0], [0.5, 0.75]), 0),
    Model(
        "censored.restricted_mean",
        lambda z: el.censored.restricted_mean(*_lifetimes(z), [0.5, 1]),
        0.35,
    ),
    Model(
        "drm(...).quantiles",
        lambda z: el.drm(list(z.T[:2]), "quadratic").quantiles([(0, 0.5), (1, 0.5)]),
        0,
    ),
]

_QUESTIONS: dict[str, Callable[[el.Fit, float], Any]] = {
    "fit": lambda fit, _: fit.estimate,
    "test": lambda fit, truth: fit.test({0: truth}).statistic,
    "confint": lambda fit, _: fit.confint(0).low,
    "region": lambda fit, _: fit.region([0, 1]).area,
    "summary": lambda fit, _: fit.summary().pvalue,
    "bootstrap": lambda fit, truth: (
        fit.test({0: truth}, calibration=el.Bootstrap(_RESAMPLES, seed=0)).pvalue
    ),
}


def report() -> Iterator[str]:
    for title, cell, sizes in [
        ("Eager", _eager, _SIZES),
        ("In `simulate`", _simulated, _SIZES[:1]),
    ]:
        yield row(title, "n", *(f"`{question}`" for question in _QUESTIONS))
        yield row("---", *["--:"] * (1 + len(_QUESTIONS)))
        for model in _MODELS:
            for n in sizes:
                forget_programs()
                yield row(f"`{model.name}`", f"{n:,}", *(cell(model, q, n) for q in _QUESTIONS))
        yield ""


def _eager(model: Model, question: str, n: int) -> str:
    z = np.random.default_rng(0).normal(size=(n, 6))
    timing = measure(lambda: _QUESTIONS[question](model.fit(z), model.truth), seconds=0.2)
    cell = f"{duration(timing.cold)} / {duration(timing.warm)}"
    if question not in model.peer or r_version(model.package) is None:
        return cell
    peer = Peer(model.package, question, model.peer[question], {"z": z}, model.setup)
    return f"{cell} ({run_peer(peer)[0] / timing.warm:.3g}×)"


def _simulated(model: Model, question: str, n: int) -> str:
    count = 2

    def run() -> Any:
        return el.simulate(
            lambda z: _QUESTIONS[question](model.fit(z), model.truth),
            lambda key: jax.random.normal(key, (n, 6)),
            count,
            seed=0,
            progress=False,
            on_failure="keep",
        )

    first = timing = measure(run, seconds=0)
    # A short batch costs as much as a full one, so the time must also have begun to grow.
    while timing.warm < max(_SIMULATED_SECONDS, 2 * first.warm):
        count *= 4
        timing = measure(run, seconds=0)
    return f"{duration(first.cold)} / {duration(timing.warm / count)}"
