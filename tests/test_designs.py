"""Weights, strata and lags with every model, question and calibration, or refused by name."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats

import eljax as el
from eljax.inference.calibration import tails

N = 120
RNG = np.random.default_rng(1)
NOISE, TIME = RNG.normal(size=(N, 4)), np.arange(N)
PAIRS, STRATA = TIME // 2, TIME // 12
W = RNG.uniform(0.5, 2, N) * (TIME % 11 > 0)
X = np.c_[np.ones(N), NOISE[:, :2].sum(1) + NOISE[:, 3] / 2]
Z = np.c_[np.ones(N), NOISE[:, :3]]
Y = X.sum(1) + NOISE[:, 3] + (STRATA - 4.5) / 3
FRAME = pd.DataFrame({"y": Y, "x": X[:, 1], "w": W, "pair": PAIRS, "stratum": STRATA})
SURVEY = {"weights": W, "cluster": PAIRS, "strata": STRATA}


def answers(fit):
    test = fit.test({len(fit.names) - 1: 1.1})
    return [*fit.estimate, *fit.se, test.statistic, test.pvalue, fit.nobs]


def windows(values, lags):
    return np.convolve(values, np.ones(lags + 1))


@pytest.mark.parametrize("design_df", [1.0, 4.0, 40.0, 1e6])
@pytest.mark.parametrize("weights", [[0.4], [0.3, 2.0], [1e-3, 0.2, 1.0], [1.0] * 12])
def test_the_reference_is_a_mixture_over_the_denominator(weights, design_df):
    weights, scale = np.array(weights), stats.gamma(design_df / 2, scale=2 / design_df)
    for x in (0.01, weights.sum(), 8 * weights.sum()):
        logs = np.linspace(np.log(scale.ppf(1e-15)), np.log(scale.isf(1e-15)), 600)
        terms = tails.weighted_chi2_tail(x * np.exp(logs), np.tile(weights, (600, 1)))
        expected = integrate.trapezoid(terms * scale.pdf(np.exp(logs)) * np.exp(logs), logs)
        assert_allclose(tails.weighted_chi2_tail(x, weights, design_df), expected, rtol=1e-6)
    assert tails.weighted_chi2_tail(np.float64(np.inf), weights, design_df) == 0


def test_wald_with_strata_is_students():
    fit = el.mean(Y, **SURVEY)
    interval = fit.confint(method="wald")
    assert_allclose(interval.high - fit.estimate, stats.t.ppf(0.975, 60 - 10) * fit.se)
    both = el.mean(NOISE[:, :2], strata=STRATA).confint(method="wald", simultaneous=True)
    assert stats.f.ppf(0.974, 1, 110) < both.critical_value[0] < stats.f.ppf(0.975, 1, 110)


def test_spare_equations_follow_the_strata():
    fit = el.iv(Y, X, Z, **SURVEY)
    sums = (Z * (W * (Y - X @ fit.estimate))[:, None]).reshape(10, 6, 2, 4).sum(2)
    plain, centred = (x.reshape(60, 4) for x in (sums, sums - sums.mean(1, keepdims=True)))
    white = linalg.inv(linalg.sqrtm(plain.T @ plain))
    true, slopes = white @ centred.T @ centred @ white * 6 / 5, white @ (Z.T * W) @ X

    def limit(free):
        basis = linalg.null_space(free.T)
        return linalg.eigvalsh(basis.T @ true @ basis)

    assert_allclose(fit.cov, linalg.pinv(slopes) @ true @ linalg.pinv(slopes).T)
    for whole in fit, el.join({"iv": fit, "other": el.mean(Y)}):
        assert_allclose(whole.overidentification().chi2_weights, limit(slopes))
        robust = whole.test({1: 1.0}, method="anderson_rubin")
        assert_allclose(robust.chi2_weights, limit(slopes[:, :1]))
        assert robust.reference.design_df == 50


def test_a_join_answers_for_each_part_as_it_would_alone():
    parts = [el.mean(Y, **SURVEY), el.mean(Y, lags=3), el.quantile(Y, 0.5, strata=STRATA)]
    parts.append(el.quantile(Y, 0.4))
    joined = el.join(parts)
    for position, part in enumerate(parts):
        assert_allclose(joined.test({position: 1.3}).pvalue, part.test([1.3]).pvalue, rtol=1e-6)


def test_joined_surveys_are_one_survey():
    first, second = (el.mean(Y[x], weights=W[x], strata=STRATA[x]) for x in (TIME < 60, TIME >= 60))
    whole = el.means(Y, by=TIME >= 60, weights=W, strata=STRATA)
    tests = [fit.test(lambda p: p[1] - p[0] - 1.2) for fit in (el.join([first, second]), whole)]
    assert_allclose(*([test.statistic, test.pvalue] for test in tests), rtol=1e-6)


@pytest.mark.parametrize("divergence", ["el", "etel"])
def test_log_ratio_takes_the_design(divergence):
    def at(**design):
        return -2 * el.log_ratio(
            lambda p, r: r["y"] - p, 1.3, FRAME, divergence=divergence, **design
        )

    def of(values):
        return el.solve_dual(values, divergence=divergence).statistic

    sums = np.bincount(PAIRS, W * (Y - 1.3))
    assert_allclose(at(weights="w", cluster="pair", strata="stratum"), of(sums))
    assert_allclose(at(weights="w", cluster="pair", lags=2), of(windows(sums, 2)) / 3)
    assert_allclose(at(freq_weights=TIME % 3), of(np.repeat(Y - 1.3, TIME % 3)))


def test_an_omitted_row_keeps_its_time():
    gaps = np.where((TIME % 7 == 0) | (abs(TIME - 50) < 4), np.nan, Y)
    sums = windows(np.nan_to_num(gaps - np.nanmean(gaps)), 2)
    fit = el.mean(gaps, lags=2, nan_policy="omit")
    assert_allclose(fit.se**2, (sums**2).sum() / 3 / np.isfinite(gaps).sum() ** 2)
    formula = el.lm("y ~ 1", {"y": gaps}, lags=2, nan_policy="omit")
    assert_allclose(answers(formula), answers(fit))


def test_automatic_lags_are_andrews_and_ignore_units():
    centred = Y + 3 * np.sin(TIME / 9) - (Y + 3 * np.sin(TIME / 9)).mean()
    rho = centred[1:] @ centred[:-1] / (centred @ centred)
    expected = 1.1447 * (N * (2 * rho / (1 - rho**2)) ** 2) ** (1 / 3)
    assert el.mean(centred, lags="auto").lags == int(expected) > 3
    assert (
        el.lm(centred, X, lags="auto").lags == el.lm(1e6 * centred, X * [1, 1e-5], lags="auto").lags
    )
    assert el.mean(1.0 * TIME, lags="auto").lags == N / 2 - 1


def test_rows_outside_the_domain_may_hold_anything():
    counts = np.round(np.exp(Y / 2))
    clean = el.glm(counts, X, "poisson", weights=W, strata=STRATA)
    frame = FRAME.assign(y=np.where(W > 0, counts, -9), x=np.where(W > 0, X[:, 1], np.nan))
    frame = frame.assign(stratum=[f"s{h}" for h in STRATA]).sample(frac=1, random_state=0)
    for data in frame, frame.convert_dtypes(), pl.from_pandas(frame):
        fit = el.glm("y ~ x", data, "poisson", weights="w", strata="stratum")
        assert_allclose(answers(fit), answers(clean), rtol=1e-6)
    assert clean.nobs == np.count_nonzero(W)
    assert_allclose(clean.probabilities, W / W.sum())


@pytest.mark.parametrize("design", [{"strata": "stratum"}, {"lags": 2}])
def test_binomial_counts_are_their_trials(design):
    frame = FRAME.assign(s=1 + TIME % 3, f=(Y > 1) + TIME % 2, time=TIME)
    trials = pd.concat([frame.loc[np.repeat(TIME, frame[k])].assign(y=k == "s") for k in "sf"])
    times = {"cluster": "time"} if "lags" in design else {}
    expected = el.glm("y ~ x", trials, "binomial", weights="w", **design, **times)
    assert_allclose(
        answers(el.glm("s + f ~ x", frame, "binomial", weights="w", **design)),
        answers(expected),
        1e-6,
    )


def test_group_means_take_weights_in_the_form_of_their_samples():
    high = TIME >= 60
    by = el.means(Y, by=high, weights=W)
    listed = el.means([Y[~high], Y[high]], weights=[W[~high], W[high]])
    assert_allclose(answers(by), answers(listed))
    assert_allclose(by.se[1], el.mean(Y[high], weights=W[high]).se[0])
    assert_allclose(answers(el.means(Y, by=np.where(W > 0, high, np.nan), weights=W)), answers(by))
    with pytest.raises(ValueError, match=r"0 in every row of `samples\[False\]`"):
        el.means(Y, by=high, weights=W * high)
    assert el.means([Y, NOISE[:, 0]], lags="auto").lags[0] == el.mean(Y, lags="auto").lags


@pytest.mark.parametrize("design", [SURVEY, {"lags": "auto"}, {"divergence": "etel"}])
def test_a_quantile_is_the_mean_of_its_indicator(design):
    fit = el.quantile(Y, 0.4, **design)
    design = design | {"lags": fit.lags}
    test, mean = fit.test([1.2]), el.mean(Y <= 1.2, **design).test([0.4])
    assert_allclose(test.statistic, mean.statistic)
    if "strata" in design:
        at_estimate = el.mean(fit.estimate >= Y, **design).test([0.4])
        assert_allclose(test.chi2_weights, at_estimate.chi2_weights, rtol=0.01)
    interval = fit.confint()
    assert fit.test(interval.high).pvalue > 0.05 > fit.test(interval.high + 1e-9).pvalue


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"strata": STRATA, "lags": 2}, "`strata` and `lags`"),
        ({"cluster": ["pair", "stratum"]}, "Two-way"),
        ({"cluster": "pair + stratum"}, "Two-way"),
        ({"cluster": FRAME[["pair", "stratum"]]}, "Two-way"),
        ({"cluster": (PAIRS, STRATA)}, "Two-way"),
        ({"cluster": ["pair"]}, "one column's name"),
        ({"strata": ["pair", "stratum"]}, "`strata` takes one label"),
        ({"weights": W - 0.6}, "`weights` must not be negative"),
        ({"weights": 0 * W}, "`weights` is 0 in every row"),
        ({"weights": np.where(W > 0, W, np.inf)}, "`weights` must be finite"),
        ({"weights": np.where(W > 0, W, np.nan)}, "`weights` has missing"),
        ({"weights": W[1:]}, "differ in length"),
        ({"weights": 1.0 * (TIME < 2)}, "Too few observations"),
        ({"weights": 1.0 * (TIME < 20), "cluster": STRATA}, "Too few clusters"),
        ({"strata": np.where(W > 0, STRATA, np.nan)}, "`strata` has missing"),
        ({"strata": STRATA, "cluster": STRATA}, "stratum 0 has only one cluster"),
        ({"lags": 60}, "`lags` is 60, more than 120 times can bear.*the most is 59"),
        ({"lags": 10**12}, "can bear"),
        ({"lags": 5, "cluster": STRATA}, "more than 10 times"),
        ({"lags": 1, "freq_weights": 1 + TIME % 2}, "With `lags`.*`freq_weights`"),
        *(({"lags": bad}, "`lags` must be") for bad in (-1, 1.5, True, "many", [1], np.nan)),
        *(({"divergence": bad}, "`divergence` must be") for bad in ("hd", np.inf, True, None)),
    ],
)
def test_what_has_no_answer_is_refused_by_name(options, words):
    with pytest.raises(ValueError, match=words):
        el.lm("y ~ x", FRAME, **options)


def test_questions_that_a_design_cannot_answer_are_refused():
    with pytest.raises(ValueError, match=r"Bartlett.*no design"):
        el.mean(Y, lags=1).test([1.0], calibration="bartlett")
    few = el.mean(NOISE[:, :3], strata=TIME // 60, cluster=TIME % 2)
    with pytest.raises(ValueError, match="no more constraints than there are clusters less strata"):
        few.test([0.0, 0.0, 0.0], method="wald")
    with pytest.raises(ValueError, match=r"lags=fit\.lags"):
        el.log_ratio(lambda p, y: y - p, 1.0, Y, lags="auto")


@pytest.mark.slow
@pytest.mark.parametrize(
    "design", [{"cluster": PAIRS, "strata": STRATA}, {"strata": STRATA}, {"lags": "auto"}]
)
def test_traced_answers_are_the_eager_ones(design):
    def analysis(y, w):
        fit = el.mean(y, weights=w, nan_policy="omit", adjusted=True, **design)
        return jnp.array([*answers(fit), fit.confint().low[0]]), fit.status

    gaps = np.where(abs(TIME - 50) < 4, np.nan, Y + 2 * np.sin(TIME / 9))
    found, status = jax.jit(jax.vmap(analysis, (None, 0)))(gaps, np.stack([W, W - 0.6]))
    assert_allclose(found[0], analysis(gaps, W)[0], rtol=1e-6)
    assert list(status) == [el.Status.CONVERGED, el.Status.INVALID_INPUT]


@pytest.mark.slow
def test_derivatives_in_the_weights():
    def pvalue(shift):
        return el.mean(Y, **SURVEY | {"weights": W * jnp.exp(shift * X[:, 1])}).test([1.2]).pvalue

    assert_allclose(jax.jit(jax.grad(pvalue))(0.0), (pvalue(1e-5) - pvalue(-1e-5)) / 2e-5, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "design",
    [
        {"strata": STRATA},
        {"strata": STRATA, "freq_weights": 1 + TIME % 2},
        {"weights": W, "cluster": PAIRS, "strata": TIME // 4},
        {"lags": 3},
    ],
    ids=["rows", "frequencies", "two clusters each", "windows"],
)
def test_resampled_estimates_have_the_designs_variance(design):
    fit = el.mean(Y, **design)
    draws = el.simulate(
        lambda x: x, lambda k: fit.likelihood.resample(k).solution.estimate, 4000, seed=0
    )
    assert_allclose(draws.std(), fit.se[0], rtol=0.05)
    assert abs(draws.mean() - fit.estimate[0]) < 0.1 * fit.se[0]


@pytest.mark.slow
def test_a_bootstrap_of_spare_equations_satisfies_them():
    fit = el.mean(NOISE[:, 0], strata=STRATA)
    wrong = el.fit(lambda p, row: row - p, NOISE[:, :2] + [0, 0.4], 0.0, strata=STRATA)
    test = wrong.overidentification(calibration=el.Bootstrap(499, seed=0))
    assert test.statistic > 6 and 0.7 < test.null_statistics.mean() < 1.4
    median = el.quantile(Y, 0.5, **SURVEY)
    null = median.test([1.0], calibration=el.Bootstrap(499, seed=0)).null_statistics
    assert 0.6 < null.mean() / median.test([1.0]).chi2_weights[0] < 1.4
    wald = fit.test([0.0], method="wald", calibration=el.Bootstrap(499, seed=0))
    assert wald.n_failed == 0 and 0.8 < wald.null_statistics.mean() < 1.2
