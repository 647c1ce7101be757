"""Sample quantiles, and the searches that all quantile models share, against brute force."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import chdtri

import eljax as el

FAR = 1e6
RNG = np.random.default_rng(0)
SAMPLES = {
    "continuous": RNG.lognormal(size=24),
    "heaped": 1.0 + RNG.poisson(4, size=90),
    "tenths": (1 + RNG.poisson(6, size=40)) / 10,
}
each_sample = pytest.mark.parametrize("x", SAMPLES.values(), ids=SAMPLES)


def brute_statistic(x, levels, values):
    """The least multinomial statistic over every choice of binding sides that meets the null."""
    # Mass may lie outside the sample's range, where a row of no weight to speak of carries it.
    outside = [v for v in values if not x.min() <= v <= x.max()]
    rows, weights = np.append(x, outside), np.append(np.ones(len(x)), [1e-12] * len(outside))
    counts = np.array([[weights @ (rows < v), weights @ (rows <= v)] for v in values])
    best = np.inf
    for sides in itertools.product((None, 0, 1), repeat=len(levels)):
        pins = [(counts[j, s], levels[j]) for j, s in enumerate(sides) if s is not None]
        knots, shares = np.array([(0, 0), *pins, (weights.sum(), 1)]).T
        cells = np.diff(knots)
        if (cells > 1e-13).all():
            below, through = np.interp(counts.T, knots, shares)
            if (below <= np.add(levels, 1e-12)).all() and (through >= np.add(levels, -1e-12)).all():
                best = min(best, 2 * cells @ np.log(cells / len(x) / np.diff(shares)))
    return best


def unbounded(values):
    """`FAR` stands for infinity."""
    return np.where(np.abs(values) > FAR / 10, np.copysign(np.inf, values), values)


def points_and_gaps(x):
    """Each distinct value and ± `FAR`, with the middle of each gap at the odd places."""
    grid = np.unique([*x, -FAR, FAR])
    return np.interp(np.arange(2 * len(grid) - 1) / 2, np.arange(len(grid)), grid)


def brute_table(x, levels):
    at = points_and_gaps(x)
    return at, np.array([[brute_statistic(x, levels, (a, b)) for b in at] for a in at])


@each_sample
def test_statistic_at_points_and_in_gaps(x):
    levels, at = [0.2, 0.5, 0.7], np.append(points_and_gaps(x), [-1, 99])
    fit, rng = el.quantile(x, levels), np.random.default_rng(1)
    assert_array_equal(fit.estimate, np.quantile(x, levels, method="inverted_cdf"))
    draws = rng.choice(at, (200, 3))
    for values in [*np.sort(draws), *draws[:20], fit.estimate]:
        expected = brute_statistic(x, levels, values)
        assert_allclose(fit.test(values).statistic, expected, atol=1e-9)


@each_sample
@pytest.mark.parametrize("levels", [[0.3, 0.6], [0.02, 0.05], [0.5, 0.98]])
def test_interval_region_and_difference(x, levels):
    fit, (at, table) = el.quantile(x, levels), brute_table(x, levels)
    for level in (0.5, 0.95, 0.9999):
        first, second = (at[places] for places in np.nonzero(table <= chdtri(1, 1 - level)))
        interval, spread = fit.confint(level=level), fit.confint(lambda q: q[1] - q[0], level)
        assert_array_equal(interval.low, unbounded([first.min(), second.min()]))
        assert_array_equal(interval.high, unbounded([first.max(), second.max()]))
        assert_allclose([*spread.low, *spread.high], unbounded(np.quantile(second - first, [0, 1])))

        accepted, widths = table <= chdtri(2, 1 - level), np.diff(at[::2])
        region = fit.region(level=level)
        assert_allclose(region.area, unbounded(widths @ accepted[1::2, 1::2] @ widths), atol=1e-12)
        if region.area == np.inf:
            continue
        u, v = region.boundary.T
        assert_allclose((u @ np.roll(v, -1) - v @ np.roll(u, -1)) / 2, region.area, atol=1e-12)
        assert accepted[np.searchsorted(at, u), np.searchsorted(at, v)].all()
        assert_array_equal([u.min(), u.max()], at[np.flatnonzero(accepted.any(1))[[0, -1]]])


@each_sample
@pytest.mark.parametrize("levels", [[0.3, 0.6], [0.02, 0.05], [0.97, 0.99]])
def test_difference_and_ratio_are_least_over_their_null_sets(x, levels):
    grid = np.unique([*x, x.min() / 99, x.max() * 99])
    fit = el.quantile(x, levels)
    for share in (0.0, 0.1, 0.2, 0.5, 1.0, 1.5):
        gap = np.round(share * np.ptp(x), 1)
        line = np.round(np.append(grid, grid - gap), 12)
        pairs = np.column_stack([line, np.round(line + gap, 12)])
        expected = min(brute_statistic(x.round(12), levels, pair) for pair in pairs)
        test = fit.test(lambda q, gap=gap: q[1] - q[0] - gap)
        assert_allclose(test.statistic, expected, atol=1e-9)
        if np.isfinite(expected):
            assert_allclose(np.diff(test.params), gap, atol=1e-9)
    for ratio in (1.07, 2.03, 3.1):
        pairs = [*zip(grid, grid * ratio, strict=True), *zip(grid / ratio, grid, strict=True)]
        expected = min(brute_statistic(x, levels, pair) for pair in pairs)
        test = fit.test(lambda q, ratio=ratio: q[1] / q[0] - ratio)
        assert_allclose(test.statistic, expected, atol=1e-9)


def test_a_ratio_needs_its_sign_only_where_it_is_searched():
    x = np.random.default_rng(2).lognormal(size=100)
    dented = np.where(x < np.quantile(x, 0.03), x - 1, x)

    def ratio(sample, value):
        return el.quantile(sample, [0.5, 0.8]).test(lambda q: q[1] / q[0] - value).statistic

    assert_allclose(ratio(dented, 4.0), ratio(x, 4.0))
    with pytest.raises(ValueError, match="monotone"):
        ratio(x - 0.8, 400.0)
    with pytest.raises(ValueError, match="monotone"):
        el.quantile(x, [0.5, 0.8]).confint(lambda q: q[1] - (q[0] - 1) ** 2)


def test_questions_without_an_exact_search_are_refused():
    fit = el.quantile(SAMPLES["continuous"], [0.2, 0.5, 0.7])
    with pytest.raises(ValueError, match="wald"):
        fit.test(lambda q: q[0] + q[2] - 2 * q[1])
    with pytest.raises(ValueError, match="wald"):
        fit.confint(lambda q: q.sum())
    with pytest.raises(ValueError, match="wald"):
        fit.region([0, lambda q: q[2] - q[1]])


def test_joined_medians():
    fits = [el.quantile(x, 0.5) for x in (SAMPLES["heaped"], 10 * SAMPLES["tenths"])]
    samples = [SAMPLES["heaped"], 10 * SAMPLES["tenths"], 5 * SAMPLES["continuous"]]
    fit = el.join(dict(zip("abc", [*fits, el.quantile(samples[2], 0.5)], strict=True)))
    grid = np.unique(np.concatenate([*samples, [-FAR, FAR]]))
    own = np.array([[brute_statistic(x, [0.5], [v]) for v in grid] for x in samples])
    test = fit.test("a = b, b = c")
    assert test.df == 2
    assert_allclose(test.statistic, own.sum(0).min())
    with pytest.raises(ValueError, match="no exact answer"):
        fit.test("a = b, b = c + 1")
    first, second = np.nonzero(own[0][:, None] + own[2] <= chdtri(1, 0.05))
    interval = fit.confint("c - a")
    assert_allclose(
        [*interval.low, *interval.high], np.quantile(grid[second] - grid[first], [0, 1])
    )


def test_a_median_joined_to_a_mean():
    median, mean = el.quantile(SAMPLES["heaped"], 0.5), el.mean(SAMPLES["continuous"])
    fit = el.join({"mean": mean, "median": median})
    expected = median.test([4.0]).statistic + mean.test([1.3]).statistic
    assert_allclose(fit.test({"median": 4.0, "mean": 1.3}).statistic, expected)
    assert_array_equal(fit.confint("median").high, median.confint().high)
    with pytest.raises(ValueError, match="wald"):
        fit.test("mean = median")


def test_weights_omission_and_tracing():
    x = SAMPLES["heaped"] - 5
    values, counts = np.unique(x, return_counts=True)
    expected = el.quantile(x, [0.3, 0.6])
    weighted = el.quantile(
        [*values, np.nan, 99], [0.3, 0.6], freq_weights=[*counts, 1, 0], nan_policy="omit"
    )
    assert_allclose(weighted.cov, expected.cov)
    assert_array_equal(weighted.confint().low, expected.confint().low)
    statistic = jax.jit(lambda x: el.quantile(x, [0.3, 0.6]).test([0.0, 0.0]).statistic)
    signed_zeros = jnp.asarray(x * np.where(x == 0, np.resize([1, -1], len(x)), 1))
    assert_allclose(statistic(signed_zeros), expected.test([0.0, 0.0]).statistic)


def test_clusters_of_copies_count_once():
    x = SAMPLES["heaped"]
    plain = el.quantile(x, 0.3)
    copied = el.quantile(np.tile(x, 3), 0.3, cluster=np.tile(np.arange(len(x)), 3))
    for value in [*points_and_gaps(x), 99]:
        assert_allclose(copied.test([value]).statistic, plain.test([value]).statistic, atol=1e-9)


def test_wald_covariance_is_the_asymptotic_one():
    x = np.random.default_rng(3).normal(size=100_000)
    bridge = np.array([[0.1875, 0.125], [0.125, 0.25]]) / len(x)
    densities = np.array([0.31778, 0.39894])
    assert_allclose(el.quantile(x, [0.25, 0.5]).cov, bridge / np.outer(densities, densities), 0.06)


def test_bootstrap_draws_from_the_fit_constrained_at_its_estimate():
    # F(3) = 1/2 in that world, so half of its resamples fall short and give a chi-square.
    x = np.repeat([1, 2, 3, 4, 5], [80, 120, 150, 100, 50])
    test = el.quantile(x, 0.5).test([3.0], calibration=el.Bootstrap(1999, seed=0))
    assert test.pvalue == 1
    assert 0.44 < (test.null_statistics > 1e-9).mean() < 0.53
    assert_allclose(test.critical_value(0.95), chdtri(1, 0.1), atol=0.45)


def test_a_critical_value_that_ties_with_the_statistic_accepts_both_sides():
    fit = el.quantile(np.arange(1.0, 21), 0.5)
    for below in range(2, 19):
        tied = el.Empirical(np.full(99, fit.test([below + 0.5]).statistic))
        interval, least = fit.confint(calibration=tied), min(below, 20 - below)
        assert (interval.low, interval.high) == (least, 21 - least)


@pytest.mark.parametrize(
    ("x", "q", "options", "words"),
    [
        ([1, 2, 3], 50, {}, "between 0 and 1"),
        ([1, 2, 3], [0.5, 0.5], {}, "twice"),
        ([2, 2, 2], 0.5, {}, "constant"),
        ([1, np.nan, 3], 0.5, {}, "missing"),
        ([[1, 2], [3, 4]], 0.5, {}, "one column"),
        ([1, 2, 3], [0.2, 0.5], {"cluster": [0, 0, 1]}, "one `q`"),
    ],
)
def test_bad_input(x, q, options, words):
    with pytest.raises(ValueError, match=words):
        el.quantile(x, q, **options)


def test_resamples_that_tie_with_the_statistic_count_towards_the_pvalue():
    test = el.quantile(np.arange(1.0, 21), 0.5).test([13.5], calibration=el.Bootstrap(999, seed=0))
    at_least = np.sum(test.null_statistics > test.statistic - 1e-6)
    assert np.isclose(test.null_statistics, test.statistic).sum() > 50
    assert test.pvalue == (1 + at_least) / 1000
