"""How often a test fails or is wrong: `python -m validation.failures [DESIGN ...]`."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.random import exponential, normal

import eljax as el
from eljax.studies import censoring, quantiles, regression
from validation import functionals, slow

TOLERANCE = 1e-4


class Design(NamedTuple):
    """`tests(data)` gives eljax's test by each method, and `check(data, tests)` the slow values."""

    draw: Callable[[jax.Array], Any]
    tests: Callable[[Any], dict[str, el.Test]]
    check: Callable[[Any, dict[str, el.Test]], dict[str, float]]


def _profile(equations, theta, free, centre, spread, n):
    """The statistic at eljax's optimum `theta`, or any lower one that a search finds.

    `theta` is trusted for nothing: it only adds a point, at which the statistic is solved anew.
    """

    def along(nuisance):
        points = np.tile(centre, (len(nuisance), 1))
        points[:, free] = nuisance
        return equations(points[:, None, :])

    starts = 40 if n > 100 else 400 * len(free)
    searched = slow.least(along, centre[free], spread, starts)
    return min(searched, slow.owen(along(theta[None, free]))[0])


def _regression(X, y, theta, fixed, link=lambda eta: eta):
    """Checks a hypothesis that fixes some coefficients. `link` is the inverse of the link."""
    free = [j for j in range(X.shape[1]) if j not in fixed]
    centre = np.zeros(X.shape[1])
    centre[list(fixed)] = list(fixed.values())
    inverse, error = np.linalg.pinv(X[:, free]), y - link(X @ centre)
    centre[free] = inverse @ error
    spread = np.linalg.norm(inverse, axis=1) * error.std()

    def equations(beta):
        return (y - link((X * beta).sum(2)))[..., None] * X

    return _profile(equations, theta, free, centre, spread, len(y))


def section_41(n):
    def tests(data):
        fit = regression.fit(data)
        return {k: fit.test(regression.SLOPES, method=m) for k, m in regression.METHODS.items()}

    def check(data, tests):
        X, y = np.c_[np.ones(n), data["x1"], data["x2"]], data["y"]
        fixed = dict(enumerate(regression.SLOPES.values(), 1))
        error = y - X @ [np.linalg.lstsq(X, y)[0][0], *fixed.values()]
        return {
            "profile": _regression(X, y, tests["profile"].theta, fixed),
            "plug-in": slow.owen((error[:, None] * X[:, 1:])[None])[0],
        }

    return Design(lambda key: regression.draw(key, n), tests, check)


def one_slope(n):
    """The same regression, with two nuisance parameters."""
    name, truth = next(iter(regression.SLOPES.items()))

    def check(data, theta):
        return _regression(np.c_[np.ones(n), data["x1"], data["x2"]], data["y"], theta, {1: truth})

    return _one(
        lambda key: regression.draw(key, n),
        lambda data: regression.fit(data).test({name: truth}),
        check,
    )


def section_42(n):
    def tests(data):
        fit = censoring.fit(data)
        methods = "profile", "synthetic", "weighted"
        return {method: fit.test(censoring.TRUTH, method=method) for method in methods}

    def check(data, _):
        return slow.censored(*data, np.c_[data[0], data[0] > censoring.CUT], censoring.TRUTH)

    return Design(lambda key: censoring.draw(key, n), tests, check)


def earnings(n):
    study = quantiles.Earnings()
    truth, wanted = study.truth(study.lower), [(study.years.index(y), q) for y, q in study.lower]

    def draw(key):
        pairs = zip(jax.random.split(key, 6), study.populations.values(), strict=True)
        return jnp.stack([jax.random.choice(own, values, (n,)) for own, values in pairs])

    return _one(
        draw,
        lambda samples: el.drm(list(samples), "quadratic").quantiles(wanted).test(truth),
        lambda samples, _: slow.drm_quantiles(samples, wanted, truth),
    )


def _one(draw, test, check):
    """A design with one method. Its check gets the optimum that eljax found."""
    return Design(
        draw,
        lambda data: {"profile": test(data)},
        lambda data, tests: {"profile": check(data, tests["profile"].theta)},
    )


def mean(n):
    """Two lognormal means."""
    truth = np.full(2, np.exp(0.5))
    return _one(
        lambda key: jnp.exp(normal(key, (n, 2))),
        lambda x: el.mean(x).test(truth),
        lambda x, _: slow.owen((x - truth)[None])[0] if slow.in_hull(x - truth) else np.inf,
    )


def two_means(n):
    """The means of two lognormal samples are equal."""

    def check(x, theta):
        grid = np.append(np.linspace(x.min(1).max(), x.max(1).min(), 2000), theta[0])
        return sum(slow.owen(sample[:, None] - grid[:, None, None]) for sample in x).min()

    return _one(
        lambda key: jnp.exp(normal(key, (2, n))),
        lambda x: el.means({"a": x[0], "b": x[1]}).test("a = b"),
        check,
    )


def variance(n):
    """An exponential's variance."""

    def check(x, theta):
        def equations(p):
            return np.stack([x - p[..., 0], (x - p[..., 0]) ** 2 - p[..., 1]], axis=2)

        return _profile(equations, theta, [0], np.array([x.mean(), 1.0]), x.std() / 2, n)

    return _one(lambda key: exponential(key, (n,)), lambda x: el.variance(x).test({1: 1.0}), check)


def correlation(n):
    """An exponential and its sum with another."""
    truth = np.sqrt(0.5)

    def check(xy, theta):
        def equations(p):
            u, v = ((xy[j] - p[..., 1 + j]) / np.exp(p[..., 3 + j] / 2) for j in range(2))
            return np.stack([u * v - p[..., 0], u, v, u**2 - 1, v**2 - 1], axis=2)

        centre = np.r_[truth, xy.mean(1), np.log(xy.var(1))]
        spread = np.r_[xy.std(1), 2, 2] / np.sqrt(n)
        theta = np.r_[theta[:3], np.log(theta[3:])]
        return _profile(equations, theta, [1, 2, 3, 4], centre, spread, n)

    return _one(
        lambda key: exponential(key, (2, n)).cumsum(0),
        lambda xy: el.correlation(*xy).test({0: truth}),
        check,
    )


def _slope(n, respond, model, link):
    def draw(key):
        x, noise = exponential(key, (2, n))
        return respond(x, noise), jnp.stack([jnp.ones(n), x], axis=1)

    return _one(
        draw,
        lambda data: model(*data).test({1: 0.5}),
        lambda data, theta: _regression(data[1], data[0], theta, {1: 0.5}, link),
    )


def lm(n):
    """A slope, with exponential predictor and errors."""
    return _slope(n, lambda x, noise: 0.5 * x + noise, el.lm, lambda eta: eta)


def poisson(n):
    """A slope, for over-dispersed counts."""
    return _slope(
        n,
        lambda x, noise: jnp.floor(noise / jnp.log1p(jnp.exp(-0.5 * x))),
        lambda y, X: el.glm(y, X, "poisson"),
        np.exp,
    )


def _functional(model, n):
    """One of `validation.functionals`, judged by SLSQP on the primal."""
    return Design(
        lambda key: model.draw(key, n),
        lambda data: {"profile": model.fit(*data).test({0: model.truth})},
        lambda data, tests: {"profile": model.judge(data, tests["profile"])},
    )


_STUDIES = section_41, one_slope, section_42, earnings
MODELS = {f.__name__: f for f in (*_STUDIES, mean, two_means, variance, correlation, lm, poisson)}
MODELS |= {name: partial(_functional, model) for name, model in functionals.MODELS.items()}
DESIGNS = (
    *("section_41:200", "section_41:2000", "section_42:1000", "earnings:100", "earnings:200"),
    *("mean:10", "two_means:10", "variance:10", "lm:15", "poisson:30", "correlation:20"),
    *("section_41:10", "one_slope:10", "section_42:20", "earnings:30"),
    *(f"{name}:20" for name in functionals.MODELS),
)


def measure(name: str, replicates: int, checked: int) -> dict[str, dict[str, Any]]:
    """For each method, the statuses, and the disagreements among the first `checked` answers."""
    model, n = name.split(":")
    design = MODELS[model](int(n))
    tests = el.simulate(design.tests, design.draw, replicates, seed=0, on_failure="keep")
    found = {method: {"status": test.status, "wrong": []} for method, test in tests.items()}
    draw = jax.jit(lambda index: design.draw(jax.random.fold_in(jax.random.key(0), index)))
    for index in range(checked):
        own = jax.tree.map(lambda leaf, index=index: leaf[index], tests)
        for method, expected in design.check(jax.device_get(draw(index)), own).items():
            statistic = own[method].statistic
            if own[method].ok and not np.isclose(statistic, expected, TOLERANCE, TOLERANCE):
                found[method]["wrong"].append((index, float(statistic), float(expected)))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=DESIGNS, help=f"MODEL:N, for {list(MODELS)}")
    parser.add_argument("--replicates", type=int, default=100_000)
    parser.add_argument("--checked", type=int, default=200)
    options = parser.parse_args()
    checked, details = min(options.checked, options.replicates), []
    print("| Design | Method | Replicates | Outside the hull | Not converged | Refused | Wrong |")
    print("|---" * 7 + "|")
    for name in options.designs:
        for method, found in measure(name, options.replicates, checked).items():
            counts = np.bincount(found["status"], minlength=len(el.Status))
            cells = options.replicates, *counts[1:3], counts[3:].sum()
            wrong = f"{len(found['wrong'])} of {checked:,}"
            print(f"| {name} | {method} |", *(f"{c:,} |" for c in cells), wrong, "|", flush=True)
            details += [
                f"{name}, {method}, replicate {index}: {ours:.6g}, slow solver {theirs:.6g}"
                for index, ours, theirs in found["wrong"]
            ]
            details += [
                f"{name}, {method}, replicate {index}: {el.Status(found['status'][index]).name}"
                for index in np.flatnonzero(found["status"] > el.Status.OUTSIDE_HULL)[:10]
            ]
    print("", *details, sep="\n")


if __name__ == "__main__":
    main()
