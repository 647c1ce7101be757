"""The ready-made models: against closed forms, on awkward designs, and in simulations."""

import functools
import inspect

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

import eljax as el
from eljax.equations import FAMILIES
from eljax.inputs.options import Keywords

RNG = np.random.default_rng(1)
A, B, E = RNG.normal(size=(3, 80))
FRAME = pd.DataFrame({"a": A, "b": B, "y": 1 + A - B + E, "cured": RNG.logistic(size=80) < A})
X = np.column_stack([np.ones(80), A, B])

MEANS = {
    "identity": lambda eta: eta,
    "log": mpmath.exp,
    "inverse": lambda eta: 1 / eta,
    "sqrt": lambda eta: eta**2,
    "logit": lambda eta: 1 / (1 + mpmath.exp(-eta)),
    "probit": mpmath.ncdf,
    "cloglog": lambda eta: -mpmath.expm1(-mpmath.exp(eta)),
    "cauchit": lambda eta: 0.5 + mpmath.atan(eta) / mpmath.pi,
}
LOG_LIKELIHOODS = {
    "gaussian": lambda mean, y: -((y - mean) ** 2) / 2,
    "binomial": lambda mean, y: y * mpmath.log(mean) + (1 - y) * mpmath.log(1 - mean),
    "poisson": lambda mean, y: y * mpmath.log(mean) - mean,
    "gamma": lambda mean, y: -y / mean - mpmath.log(mean),
}
TAILS = {"probit": [-45, -21, -19, 0, 19, 45], "cloglog": [-80, 0, 6], "logit": [-800, 800]}


@pytest.mark.parametrize(("family", "link"), [(f, k) for f in FAMILIES for k in FAMILIES[f].scores])
def test_scores_and_their_slopes_are_the_likelihoods(family, link):
    etas = np.array([-0.4 if link == "log" else 0.4, *TAILS.get(link, [])])

    def score(eta):
        return el.equations.glm(eta[None], np.ones(1), 0.3, family, link)[0]

    def log_likelihood(eta):
        return LOG_LIKELIHOODS[family](MEANS[link](eta), 0.3)

    found = jax.jit(jax.vmap(jax.value_and_grad(score)))(etas)
    with mpmath.workdps(500):
        expected = [[float(mpmath.diff(log_likelihood, x, k)) for x in etas] for k in (1, 2)]
    assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    "model", [el.lm, el.glm, el.iv, el.mean, el.means, el.variance, el.correlation, el.quantile]
)
def test_signatures_show_the_keywords_of_fit(model):
    shown, expected = (inspect.signature(f).parameters for f in (model, el.fit))
    assert list(expected)[4:] == list(Keywords.__annotations__)
    refused = {"adjusted", "optimizer"} if model is el.quantile else set()
    assert not shown.keys() & {"options", *refused}
    for name in Keywords.__annotations__.keys() - refused:
        assert shown[name] == expected[name]


def sandwich(x, scores):
    bread = np.linalg.inv(x.T @ x)
    return bread @ scores.T @ scores @ bread


def test_lm_by_formula_arrays_and_under_vmap():
    y, shift = FRAME["y"].to_numpy(), 2.0  # noqa: F841
    beta = np.linalg.lstsq(X, y)[0]
    fit = el.lm("y ~ I(a + shift - 2) + np.positive(b)", FRAME)
    assert_allclose(fit.estimate, beta)
    assert_allclose(fit.cov, sandwich(X, X * (y - X @ beta)[:, None]))
    rows = FRAME.set_axis(np.arange(80) + 100)
    shuffled = el.lm(rows["y"].sample(frac=1, random_state=0), rows[["a", "b"]].assign(one=1))
    assert shuffled.names == ("a", "b", "one")
    assert_allclose(shuffled.estimate, beta[[1, 2, 0]])
    fits = jax.jit(jax.vmap(lambda x: el.lm(y, x)))(np.stack([X, X[:, [0, 1, 1]], X * np.nan]))
    assert fits.status.tolist() == [0, el.Status.SINGULAR, el.Status.INVALID_INPUT]
    assert_allclose(fits.estimate, [beta, beta * np.nan, beta * np.nan])


@pytest.mark.parametrize(
    "model", [lambda x, **k: el.mean(x[:, 1:], **k), lambda x, **k: el.lm(E, x, **k)]
)
def test_numpy_and_the_compiled_fit_agree(model, compilations):
    counts = np.arange(80) % 3
    eager = model(X, freq_weights=counts).likelihood
    assert not compilations
    traced = jax.jit(lambda x: model(x, freq_weights=counts))(X).likelihood
    assert jax.tree.structure(eager) == jax.tree.structure(traced)
    for summary in (
        lambda fit: fit.solution.estimate,
        lambda fit: np.inner(fit.solution.cov_root, fit.solution.cov_root),
        lambda fit: np.asarray(fit.dual_solution.whitener),
        lambda fit: np.inner(fit.dual_jacobian, fit.solution.cov_root),
    ):
        assert_allclose(summary(eager), summary(traced), rtol=1e-9, atol=1e-12)


def test_units_and_origins():
    moved = FRAME.assign(a=A * 1e-9, b=B * 10 + 1e8, y=FRAME["y"] * 1e6)
    for model, formula in [(el.lm, "y ~ a + b"), (logit, "cured ~ a + b")]:
        plain, fit = model(formula, FRAME), model(formula, moved)
        assert_allclose((fit.estimate / fit.se)[1:], (plain.estimate / plain.se)[1:], rtol=1e-5)


def logit(formula, data):
    return el.glm(formula, data, "binomial")


@pytest.mark.parametrize(
    ("model", "formula", "words"),
    [
        (el.lm, "y ~ a + I(2 * a + 1)", r"`I\(2 \* a \+ 1\)` is a linear .* `Intercept`, `a`"),
        (el.lm, "y ~ a + I(0 * a)", "zero in every row"),
        (el.lm, "y ~ a + I(a == a.max())", r"a.max\(\)\)` rests on rows"),
        (el.lm, "I(0.1 + a / 3) ~ a + b", "exact function"),
        (el.lm, "I(0 * a + 0.1) ~ a + b", "constant"),
        (logit, "I(a > 0.2) ~ a + b", "Separation: `a` can"),
        (logit, "I(a > b) ~ a + b", "Separation: `a`, `b` can"),
        (logit, "I(cured | (b > 1)) ~ a + I(b > 1)", r"Separation: `I\(b > 1\)` can"),
        (logit, "I(cured | (b > 1)) ~ a + I(b < 1)", r"Separation: `I\(b < 1\)` can"),
        (logit, "I(cured + 1) ~ a + b", "between 0 and 1.*holds 2"),
        (el.iv, "y ~ [a + b ~ cured]", "not identified"),
        (el.iv, "y ~ a + [a ~ b]", "both endogenous and exogenous"),
        (el.iv, "y ~ a + b", "bracket"),
    ],
)
def test_designs_that_have_no_answer(model, formula, words):
    with pytest.raises(ValueError, match=words):
        model(formula, FRAME)


def test_separation_and_bad_responses_under_a_trace():
    x = np.column_stack([np.ones(80), A, B < 1])
    cured = FRAME["cured"].to_numpy()
    responses = 1.0 * np.stack([cured, A > 0, cured | (B > 1), 2 * cured])
    fits = jax.jit(jax.vmap(lambda y: el.glm(y, x, "binomial")))(responses)
    assert fits.ok.tolist() == [True, False, False, False]
    assert fits.status[3] == el.Status.INVALID_INPUT
    assert_allclose(fits.estimate[0], el.glm(cured, x, "binomial").estimate)


def test_poisson_rates_with_an_offset_by_name():
    data = {"n": np.arange(80) % 7 * 1000, "g": A > 0, "log_time": B + 20}
    fit = el.glm("n ~ g", data, "poisson", offset="log_time")
    rates = [data["n"][rows].sum() / np.exp(B + 20)[rows].sum() for rows in (A <= 0, A > 0)]
    assert_allclose(np.exp(np.cumsum(fit.estimate)), rates)
    with pytest.raises(ValueError, match="Separation: `g`"):
        el.glm("I(n * g) ~ g", data, "poisson", offset="log_time")


def test_a_likelihood_that_is_not_concave_is_climbed():
    x, y = X[:, :2], np.exp(1 + 1.5 * A) + E
    expected = least_squares(lambda beta: np.exp(x @ beta) - y, [1, 1.5], xtol=1e-14, ftol=1e-14).x
    assert_allclose(el.glm(y, x, "gaussian", "log").estimate, expected, rtol=1e-7)


def test_iv_puts_the_exogenous_first():
    data = FRAME.assign(x=B + E)
    fit = el.iv("y ~ [x ~ b] + a", data)
    x = np.column_stack([np.ones(80), A, B + E])
    assert fit.names == ("Intercept", "a", "x")
    assert_allclose(fit.estimate, np.linalg.solve(X.T @ x, X.T @ FRAME["y"]))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: el.mean(FRAME.assign(flat=0.1)), "`flat` is constant"),
        (lambda: el.mean(FRAME.assign(b=np.nan)), "`b` has missing"),
        (lambda: el.means({"u": A, "v": [2.0, 2.0]}), "'v'.* is constant"),
        (lambda: el.means({"u": A, "v": [2.0]}), "at least 2.*'v'"),
        (lambda: el.variance(A > 0), "two values"),
        (lambda: el.correlation(A, 3 - A), "`y` is a linear combination of `x`"),
        (lambda: el.mean(A, weight=A), "Unknown keyword `weight`.*freq_weights"),
        (lambda: el.mean(A, cluster=["all"] * 80), "Too few clusters"),
        (lambda: el.join([el.mean(A)] * 2), "the same fit"),
        (lambda: el.join({"u": A}), "takes fits"),
    ],
)
def test_samples_that_have_no_answer(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


def test_groups_are_sorted_by_label_and_compile_nothing(compilations):
    fit = el.means(np.append(A, B), by=np.repeat([2020, 2018, 2019], [20, 40, 100]))
    assert fit.names == ("mean[2018]", "mean[2019]", "mean[2020]")
    assert_allclose(fit.params[2020], A[:20].mean())
    assert not compilations


def test_groups_have_nothing_to_plug_in():
    fit = el.means({"u": A, "v": B})
    plugged = fit.test([0.1, 0.0], method="plugin")
    assert_allclose(plugged.statistic, fit.test([0.1, 0.0]).statistic)
    assert 0 < plugged.statistic < np.inf


def test_a_predictor_that_marks_one_cluster_is_explained():
    labels = np.arange(80) % 16
    with pytest.raises(ValueError, match="at least two clusters"):
        el.lm("y ~ a + b", FRAME.assign(b=labels == 3, id=labels), cluster="id")


def test_clustered_covariance():
    y, labels = FRAME["y"].to_numpy(), np.arange(80) % 16
    fit = el.lm("y ~ a + b", FRAME.assign(id=[f"s{i}" for i in labels]), cluster="id")
    scores = X * (y - X @ fit.estimate)[:, None]
    assert_allclose(fit.cov, sandwich(X, np.eye(16)[labels].T @ scores))


def test_paired_groups_as_clusters():
    fit = el.means(np.append(A, A + B), by=["u"] * 80 + ["v"] * 80, cluster=np.arange(160) % 80)
    assert_allclose(fit.cov, np.cov(A, A + B, ddof=0) / 80)


def assert_covers(analysis, sampler):
    """95% of 2,000 tests accept, within three standard errors and the error at this n."""
    tests = el.simulate(analysis, sampler, 2000, seed=0)
    assert 0.93 < np.mean(tests.pvalue > 0.05) < 0.965


def test_coverage_with_clusters():
    labels = np.repeat(np.arange(100), np.arange(100) % 5 + 1)

    def sampler(key):
        shared, own = jax.random.normal(key, (2, len(labels)))
        return shared[labels] + own

    assert_covers(lambda x: el.mean(x, cluster=labels).test([0.0]), sampler)


def test_coverage_of_joined_fits():
    def analysis(z):
        fit = el.join({"u": el.mean(jnp.abs(z[:150])), "v": el.mean(3 * z[150:])})
        return fit.test(f"u - v = {np.sqrt(2 / np.pi)}")

    assert_covers(analysis, lambda key: jax.random.normal(key, (250,)))


@pytest.mark.parametrize(
    ("model", "event"),
    [
        (el.lm, 1.0),
        (functools.partial(el.glm, family="poisson"), 3.0),
        (functools.partial(el.glm, family="binomial"), 0.5),
    ],
)
def test_a_regression_on_one_event_is_refused(model, event):
    data = {"x": np.linspace(0, 1, 40), "y": event * (np.arange(40) == 17)}
    with pytest.raises(ValueError, match="Too few events: `y`"):
        model("y ~ x", data)
