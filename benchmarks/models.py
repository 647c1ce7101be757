"""The ready-made models, beside melt and gmm."""

import numpy as np

import eljax as el
from benchmarks.harness import Job, Peer

THREADS = "control <- el_control(nthreads = 2L)"


def design(rng, rows, columns):
    return np.column_stack([np.ones(rows), rng.normal(size=(rows, columns - 1))])


def ends(intervals):
    return intervals.low, intervals.high


def jobs():
    rng = np.random.default_rng(0)

    X = design(rng, 1000, 5)
    y = X @ np.linspace(1, -1, 5) + rng.normal(size=1000)
    model = "el_lm(y ~ X - 1, control = control)"
    yield Job(
        "`lm(y, X).confint()`, 1,000 × 5",
        lambda: ends(el.lm(y, X).confint()),
        Peer("melt", "`confint`, 2 threads", f"confint({model})", {"y": y, "X": X}, THREADS),
        target=30,
        rtol=1e-3,
        atol=1e-3,
    )

    points = len(el.lm(y, X).region([1, 2]).boundary)
    yield Job(
        f"`lm(y, X).region([1, 2])`, 1,000 × 5, {points} points",
        lambda: el.lm(y, X).region([1, 2]).boundary,
        Peer(
            "melt",
            "`confreg`, 2 threads",
            f"confreg({model}, parm = c(2, 3), npoints = {points}L)@.Data",
            {"y": y, "X": X},
            THREADS,
        ),
        target=20,
        rtol=None,
    )

    wide = design(rng, 5000, 10)
    cured = 1.0 * (rng.logistic(size=5000) < wide @ np.linspace(0.5, -0.5, 10))
    yield Job(
        "Logistic `glm(y, X).confint()`, 5,000 × 10",
        lambda: ends(el.glm(cured, wide, "binomial").confint()),
        Peer(
            "melt",
            "`confint`, 2 threads",
            "confint(el_glm(y ~ X - 1, family = binomial, control = control))",
            {"y": cured, "X": wide},
            THREADS,
        ),
        target=30,
        rtol=1e-3,
        atol=1e-3,
    )

    Z = design(rng, 1000, 5)
    shock, noise = rng.normal(size=(2, 1000))
    regressors = np.column_stack([Z[:, :2], Z[:, 2:].sum(axis=1) / 2 + shock])
    outcome = regressors @ [1.0, 0.5, -1.0] + shock + noise
    yield Job(
        "`iv(y, X, Z)`, 1,000 rows, 3 coefficients, 5 instruments",
        lambda: el.iv(outcome, regressors, Z).estimate,
        Peer(
            "gmm",
            "`gel`",
            "coef(gel(y ~ x, ~ z, tet0 = coef(tsls(y ~ x, ~ z))))",
            {"y": outcome, "x": regressors[:, 1:], "z": Z[:, 1:]},
        ),
        target=20,
        rtol=1e-3,
    )

    x, mu = rng.normal(size=(200, 3)), np.full(3, 0.05)
    yield Job(
        "One eager `mean(x).test(mu)`, 200 × 3",
        lambda: [el.mean(x).test(mu).statistic for _ in range(100)],
        Peer(
            "melt",
            "`el_mean`",
            "replicate(100, chisq(el_mean(x, par = mu)))",
            {"x": x, "mu": mu},
            units=100,
        ),
        target=2,
        units=100,
    )
