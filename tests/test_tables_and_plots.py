"""How results are shown."""

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import eljax as el

NAMES = ["<b>", r"$\x$"]
FRAME = pd.DataFrame(np.random.RandomState(0).gamma(2.0, size=(40, 2)), columns=NAMES)


@pytest.fixture(scope="module")
def fit():
    return el.mean(FRAME)


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()  # it raises if a name is read as mathematics


def test_names_stay_text(fit):
    wald = {"method": "wald"}
    for result in (fit, fit.confint(**wald), fit.summary(**wald), fit.region(**wald)):
        assert all(name in repr(result) for name in NAMES)
        html = result._repr_html_()
        assert "&lt;b&gt;" in html and "<b>" not in html and r"$\x$" not in html
    assert list(fit.confint(**wald).to_frame().index) == NAMES


def test_a_test_as_a_table(fit):
    test = fit.test([-1.0, 2.0])
    assert test.to_frame().iloc[0].tolist() == [np.inf, 2, 0, el.Status.OUTSIDE_HULL]
    assert "OUTSIDE_HULL" in repr(test) and "OUTSIDE_HULL" in test._repr_html_()


def test_regions_overlay(fit, ax):
    region = fit.region(method="wald")
    assert region.plot(ax) is ax
    fit.region(level=0.5, method="wald").plot(ax, label=r"_half $\x$")
    assert len(ax.get_legend().get_texts()) == 2
    assert_allclose(ax.lines[0].get_xydata()[:-1], region.boundary)
    assert_allclose(ax.lines[1].get_xydata(), [fit.estimate])


def test_intervals_overlay_by_name_and_show_unbounded_ends(fit, ax):
    found = fit.confint(method="wald")
    found.plot(ax, "wald")
    fit.confint(1, method="wald", calibration=el.Empirical([1.0])).plot(ax, "unbounded")
    first, second = (np.array(bars.get_segments()) for bars in ax.collections)
    assert_allclose(first[:, :, 0].T, [found.low, found.high])
    assert np.isfinite(second).all() and round(second[0, 0, 1]) == 1


def test_profile_crosses_its_cut_off_at_the_ends(fit, ax):
    curve, cut_off = fit.plot_profile(1, method="wald", ax=ax).lines
    found = fit.confint(1, method="wald")
    at_ends = np.interp([found.low[0], found.high[0]], *curve.get_data())
    assert_allclose(at_ends, cut_off.get_ydata(), rtol=1e-3)


def test_qq_plot_of_stacked_tests(fit, ax):
    values = fit.estimate[0] + fit.se[0] * stats.norm.isf((np.arange(200) + 0.5) / 400)
    tests = jax.jit(jax.vmap(lambda value: fit.test({0: value}, method="wald")))(values)
    assert_allclose(*tests.plot_qq(ax).lines[0].get_data(), rtol=1e-6)
    assert "..." in repr(tests) and len(tests.to_frame()) == 200
