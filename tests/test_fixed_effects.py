"""Fixed effects against their dummies, and the strength of instruments against a regression."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import eljax as el

N = 300
RNG = np.random.default_rng(4)
FIRM, YEAR = RNG.integers(0, 40, N), RNG.integers(2001, 2007, N)
Z1, Z2, U, V = RNG.normal(size=(4, N))
PANEL = pd.DataFrame(
    {"firm": FIRM, "year": YEAR, "z1": Z1, "z2": Z2, "w": RNG.uniform(0.5, 2, N)}
    | {"x": Z1 + Z2 + U + FIRM / 9, "kind": RNG.choice(list("abc"), N), "half": FIRM % 2}
).eval("y = x + @U + @V + firm / 5 + year / 3")


def swept(columns, factors, weights=1.0):
    root = np.sqrt(weights * np.ones(N))[:, None]
    dummies = np.hstack([pd.get_dummies(factor, dtype=float) for factor in factors])
    columns = np.asarray(columns, float)
    return columns - dummies @ np.linalg.lstsq(root * dummies, root * columns)[0]


def answers(fit):
    return [*fit.estimate, *fit.se, fit.test({0: 0.9}).statistic]


def test_an_unbalanced_panel_with_weights_and_a_factor():
    columns = np.c_[PANEL[["y", "x"]], PANEL.kind == "b", PANEL.kind == "c"]
    rows = swept(columns, [FIRM, YEAR], PANEL.w.to_numpy())
    expected = answers(el.lm(rows[:, 0], rows[:, 1:], weights=PANEL.w, cluster=FIRM))
    awkward = PANEL.assign(firm=[f"f{i}" for i in FIRM], x=PANEL.x + 1e6).sample(
        frac=1, random_state=0
    )
    for formula, data in [
        ("y ~ x + kind | firm + year", PANEL),
        ("y ~ 0 + x + kind | C(firm) + year + half", awkward),
        ("y ~ . - z1 - z2 - w - half | firm + year", pl.from_pandas(PANEL)),
    ]:
        fit = el.lm(formula, data, weights="w")
        assert fit.names == ("x", "kind[T.b]", "kind[T.c]")
        assert_allclose(answers(fit), expected, rtol=1e-6)


def test_instruments_an_interaction_and_lags():
    rows = swept(PANEL[["y", "x", "z1", "z2"]], [FIRM, 2 * YEAR + FIRM % 2])
    for options in {"cluster": FIRM}, {"cluster": YEAR, "lags": 1}:
        fit = el.iv("y ~ [x ~ z1 + z2] | firm + year:half", PANEL, **options)
        expected = el.iv(rows[:, 0], rows[:, 1], rows[:, 2:], **options)
        assert_allclose(answers(fit), answers(expected), rtol=1e-6)


def test_rows_are_chosen_before_the_sweep():
    gaps = PANEL.assign(firm=PANEL.firm.where(Z1 < 1.5), x=PANEL.x.where(Z2 < 1.5))
    formula = "y ~ x | firm + year"
    expected = answers(el.lm(formula, gaps.dropna()))
    assert_allclose(answers(el.lm(formula, gaps, nan_policy="omit")), expected)
    assert_allclose(answers(el.lm(formula, gaps, weights=(Z1 < 1.5) & (Z2 < 1.5))), expected)
    with pytest.raises(ValueError, match="`firm` has missing"):
        el.lm("y ~ z1 | firm", gaps)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: el.lm("y ~ x + half | firm + year", PANEL), "`half` is collinear with the fixed"),
        (lambda: el.lm("y ~ x + I(x + year) | firm + year", PANEL), "predictors.*are collinear"),
        (lambda: el.lm("half ~ x | firm", PANEL), "`half` is collinear"),
        (lambda: el.lm("y ~ 1 | firm", PANEL), "no predictor"),
        (lambda: el.lm("y ~ x |", PANEL), "followed by factors"),
        (lambda: el.lm("y ~ x | frim", PANEL), "uses `frim`"),
        (lambda: el.lm("y ~ x | firm", PANEL, lags=1), "`lags` needs the time"),
        (lambda: el.glm("half ~ x | year", PANEL, "binomial"), "Fixed effects.*linear models"),
        (lambda: el.rq("y ~ x | year", PANEL), "Fixed effects.*linear models"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize("design", [{}, {"lags": 3}, {"weights": "w", "strata": "year"}])
def test_a_first_stage_is_its_regressions_wald_test(design):
    fit = el.iv("y ~ kind + year + [x ~ z1 + z2]", PANEL, **design)
    first = el.lm("x ~ kind + year + z1 + z2", PANEL, **design)
    expected = first.test({"z1": 0.0, "z2": 0.0}, method="wald").statistic / 2
    assert fit.first_stage == pytest.approx({"x": expected})
    assert f"robust F: {expected:.4g} for x" in str(fit.summary(method="wald"))
