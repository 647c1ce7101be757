"""Functionals for the tables of sizes and of failures, with a general optimiser to judge them.

`python -m validation.functionals` compares their coverage in small samples with Wald's.

Each is written again here in NumPy, from its definition, with n × n matrices. They take a stack of
complex masses, so that one call gives SciPy's SLSQP an exact Jacobian by the complex step.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.random import exponential, normal
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri

import eljax as el

_STEP = 1e-30


def primal(equations, n, nuisance=(), starts=12, also=None):
    """The least −2 Σ log(n wᵢ) with `equations(w, nuisance) == 0`, or inf if none is found.

    The starts are equal masses, random ones, and `also`, a pair of masses and nuisance.
    """

    def constraints(x):
        masses = np.exp(x[..., :n])
        return equations(masses / masses.sum(-1, keepdims=True), x[..., n:]).reshape(len(x), -1)

    def jacobian(x):
        return constraints(x + 1j * _STEP * np.eye(len(x))).imag.T / _STEP

    def objective(x):
        z = x[:n]
        return 2 * (np.expm1(z) - z).sum(), np.append(2 * np.expm1(z), 0 * x[n:])

    random, first = np.random.default_rng(0), np.append(np.zeros(n), nuisance)
    scale = 1 / np.linalg.norm(jacobian(first), axis=1)
    condition = {
        "type": "eq",
        "fun": lambda x: constraints(x[None])[0] * scale,
        "jac": lambda x: jacobian(x) * scale[:, None],
    }
    points = [np.append(random.normal(size=n) * (k > 0), nuisance) for k in range(starts)]
    points += [] if also is None else [np.append(np.log(n * also[0]), also[1])]
    options = {"jac": True, "method": "SLSQP", "options": {"ftol": 1e-11, "maxiter": 300}}
    bounds = [(-25, 6)] * n + [(None, None)] * len(nuisance)
    with np.errstate(all="ignore"):
        ends = [
            minimize(objective, x, constraints=condition, bounds=bounds, **options) for x in points
        ]
        met = [end.fun for end in ends if np.abs(condition["fun"](end.x)).max() < 1e-7]
    return min(met, default=np.inf)


def _below(x):
    """Row i has 1 for each smaller value, and a half for each equal one."""
    return (np.sign(x[:, None] - x) + 1) / 2


def gini(w, x):
    return (w @ np.abs(x[:, None] - x) * w).sum(-1) / (2 * w @ x)


def auc(w, score, case):
    return ((w * case) @ _below(score) * w * ~case).sum(-1) / (w @ case * (w @ ~case))


def spearman(w, x, y):
    u, v = (w @ _below(values).T - 0.5 for values in (x, y))
    return (w * u * v).sum(-1) / np.sqrt((w * u * u).sum(-1) * (w * v * v).sum(-1))


def skewness(w, x):
    deviations = x - (w @ x)[..., None]
    return (w * deviations**3).sum(-1) / (w * deviations**2).sum(-1) ** 1.5


def _at_risk(time, entry=-np.inf):
    """Row i marks those at risk at its time."""
    return 1.0 * ((entry < time[:, None]) & (time[:, None] <= time))


def kaplan_meier(w, time, event, entry=-np.inf):
    """The mass on each row."""
    at_risk = w @ _at_risk(time, entry).T
    hazards = (w * event) @ (time[:, None] == time) / at_risk
    distinct = ~np.tril(time[:, None] == time, -1).any(1)
    earlier = (time < time[:, None]) & distinct
    return np.where(earlier, 1 - hazards[..., None, :], 1).prod(-1) * w * event / at_risk


def cox(w, beta, time, event, X, entry=-np.inf):
    exposures = (w * np.exp(beta @ X.T))[..., None, :] * _at_risk(time, entry)
    return ((w * event)[..., None] * (X - exposures @ X / exposures.sum(-1)[..., None])).sum(-2)


def aft(w, beta, time, event, X):
    return kaplan_meier(w, time, event | (time == time.max())) * (np.log(time) - beta @ X.T) @ X


class Model(NamedTuple):
    """The first parameter of `fit(*draw(key, n))` is `truth`.

    `slow(w, *data)` is that parameter, or `slow(w, theta, *data)` the equations.
    """

    draw: Callable[[jax.Array, int], tuple[Any, ...]]
    fit: Callable[..., el.Fit]
    truth: float
    slow: Callable[..., Any]

    def sampled(self, key, n):
        return self.fit(*self.draw(key, n))

    def judge(self, data, test, value=None):
        """The optimiser's statistic. Where that is higher, eljax's masses are one more start."""
        if not test.ok:
            return np.nan
        value, n = self.truth if value is None else value, len(data[0])
        nuisance = np.nan_to_num(test.theta[1:])

        def equations(w, rest):
            if not len(nuisance):
                return self.slow(w, *data) - value
            return self.slow(w, np.column_stack([np.full(len(w), value), rest]), *data)

        found = primal(equations, n, nuisance)
        if found > test.statistic * (1 + 1e-5) + 1e-6:
            masses = self.fit(*data).probabilities_under({0: value})
            found = min(found, primal(equations, n, nuisance, 0, (masses, nuisance)))
        return found


def _scores(key, n):
    case = np.arange(n) % 2 == 0
    return normal(key, (n,)) + case * np.sqrt(2) * ndtri(0.9), case


def _correlated(key, n):
    x, noise = normal(key, (2, n))
    return x, 0.6 * x + 0.8 * noise


def _censor(life, limit):
    return jnp.minimum(life, limit), life <= limit


def _hazards(key, n):
    first, second, life, limit = exponential(key, (4, n))
    X = jnp.stack([first, jnp.log(second)], axis=1)
    return *_censor(life / jnp.exp(X @ np.array([0.5, -0.3])), 1.5 * limit), X


def _accelerated(key, n):
    x, noise, limit = jax.random.uniform(key, (3, n))
    life = jnp.exp(0.5 * x + (0.5 + x) * (noise - 0.5))
    return *_censor(life, 5 * limit), jnp.stack([x, jnp.ones(n)], axis=1)


def _causes(key, n):
    waits = exponential(key, (3, n)) / np.array([[0.3], [1.0], [0.5]])
    return waits.min(0), waits.argmin(0)


def _late(key, n):
    """Half enter late. An exponential lifetime begins anew at any entry."""
    wait, life, limit = exponential(key, (3, n))
    entry = wait * (np.arange(n) % 2) / 2
    time, event = _censor(life, 3 * limit)
    return entry + time, event, entry


MODELS = {
    "functional": Model(
        lambda key, n: (jax.random.uniform(key, (n,)) ** 2,),
        lambda x: el.functional(skewness, x),
        2 * 5**0.5 / 7,
        skewness,
    ),
    "gini": Model(
        lambda key, n: (jnp.exp(0.7 * normal(key, (n,))),),
        el.gini,
        2 * ndtr(0.7 / 2**0.5) - 1,
        gini,
    ),
    "auc": Model(_scores, el.auc, 0.9, auc),
    "spearman": Model(
        _correlated,
        lambda x, y: el.correlation(x, y, method="spearman"),
        6 / np.pi * np.arcsin(0.3),
        spearman,
    ),
    "censored.cox": Model(_hazards, el.censored.cox, 0.5, cox),
    "censored.aft": Model(_accelerated, lambda *x: el.censored.aft(*x, tail="last"), 0.5, aft),
    "censored.incidence": Model(
        _causes,
        lambda time, cause: el.censored.incidence(time, cause, 0.6),
        -np.expm1(-0.9) / 1.5,
        lambda w, time, cause: kaplan_meier(w, time, cause > 0) @ ((cause == 1) & (time <= 0.6)),
    ),
    "censored.survival, entry": Model(
        _late,
        lambda time, event, entry: el.censored.survival(time, event, 0.7, entry=entry),
        np.exp(-0.7),
        lambda w, time, event, entry: 1 - kaplan_meier(w, time, event, entry) @ (time <= 0.7),
    ),
}


def late_median(key, n):
    time, event, entry = _late(key, n)
    return el.censored.quantile(time, event, 0.5, entry=entry)


def start_stop(key, n):
    """Each subject has two rows, which meet at half its time, and is in one of two groups."""
    time, event, X = _hazards(key, n)
    entry, group = jnp.append(0 * time, time / 2), np.arange(2 * n) % n % 2
    rows = jnp.append(time / 2, time), jnp.append(event & False, event), jnp.tile(X, (2, 1))
    return el.censored.cox(*rows, entry=entry, by=group, cluster=np.arange(2 * n) % n)


def main() -> None:
    """An interval covers where the test of the truth accepts. A sample that fails counts apart."""
    print("| Model | n | Profile | Wald | Refused or failed |\n|---|--:|--:|--:|--:|")
    for name, n in ("auc", 50), ("gini", 50), ("spearman", 30), ("censored.cox", 50):
        model = MODELS[name]

        def analysis(data, model=model):
            fit = model.fit(*data)
            return [fit.test({0: model.truth}, method=method) for method in ("profile", "wald")]

        draw = functools.partial(model.draw, n=n)
        tests = el.simulate(analysis, draw, 10_000, seed=0, on_failure="keep", progress=False)
        covered = (f"{100 * np.mean(test.pvalue[tests[0].ok] > 0.05):.1f}%" for test in tests)
        print(f"| {name} | {n} |", " | ".join(covered), f"| {np.sum(~tests[0].ok)} |", flush=True)


if __name__ == "__main__":
    main()
