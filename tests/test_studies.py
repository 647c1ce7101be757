"""The command line, the studies' designs, and the arithmetic behind their tables."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import eljax as el
from eljax.__main__ import main
from eljax.studies import censoring, comparison, nuisance, quantiles, regression
from eljax.studies.report import Report, as_text, mean_with_error


def saved(folder, study, *figures):
    """The study's tables by name, once its figures have been found."""
    for figure in figures:
        assert (folder / f"{study}-{figure}.png").read_bytes().startswith(b"\x89PNG")
    return {path.stem.split("-")[1]: pd.read_csv(path) for path in folder.glob(f"{study}-*.csv")}


@pytest.mark.slow
def test_no_study_runs_the_calibration_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main(["--replicates", "1000"])
    printed = capsys.readouterr().out
    assert "per second" in printed and "1,000 replicates" in printed
    assert not list(tmp_path.iterdir())

    main(["calibration", "--replicates", "1000"])
    profile, plugin = saved(tmp_path / "results", "calibration")["sizes"].itertuples()
    assert f"{profile.size:.3f} ({profile.size_se:.3f})" in printed
    assert 0.17 < profile.size == profile.chi2_size < 0.27 < plugin.chi2_size
    assert profile.critical_value < plugin.critical_value
    for row in profile, plugin:
        assert abs(row.calibrated_size - 0.1) < 3 * row.calibrated_size_se < 0.05
        assert f"{row.calibrated_size:.1%}" in printed.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["figure3"], "invalid choice"),
        (["--replicates", "0"], "at least"),
        (["--replicates", "many"], "invalid int"),
        (["--out", __file__], "cannot make the folder"),
    ],
)
def test_bad_arguments_are_refused(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_censoring_study(tmp_path):
    main(["censoring", "--replicates", "200", "--out", str(tmp_path)])
    tables = saved(tmp_path, "censoring", "qq", "regions")
    coverage, areas = tables["coverage"], tables["areas"]
    assert list(coverage["method"]) == ["censored", "synthetic", "weighted"]
    assert (abs(coverage["simulated"] - 0.9) < 3 * coverage["simulated_se"]).all()
    # Only the censored likelihood obeys Wilks' theorem, and its regions are the smallest.
    assert 0.84 < coverage["chi_square"][0] == coverage["own_limit"][0] < 0.96
    assert coverage["chi_square"][2] < 0.8 < coverage["own_limit"][2]
    assert (areas["predicted_ratio"][1:] > 1).all() and (areas["ratio_se"][1:] > 0).all()
    assert_allclose(areas["area"], areas["predicted_area"], rtol=0.5)


@pytest.mark.slow
def test_quantile_study(tmp_path, monkeypatch):
    monkeypatch.setattr(quantiles, "SIZES", (100,))
    main(["quantiles", "--replicates", "100", "--out", str(tmp_path)])
    table = saved(tmp_path, "quantiles", "qq", "regions")["coverage"].set_index(["level", "method"])
    assert_allclose(table["coverage"], table["slides_coverage"], atol=0.1)
    assert (table["area"]["95%"] > table["area"]["90%"]).all()
    assert table["area"]["90%", "nonparametric"] > table["area"]["90%", "Wald"]


def test_the_regression_shapes_are_those_of_a_large_sample():
    n = 2_000_000
    data = jax.device_get(regression.draw(jax.random.key(0), n))
    x = np.column_stack([np.ones(n), data["x1"], data["x2"]])
    error = data["y"] - x @ [1, *regression.SLOPES.values()]

    def sandwich(x):
        scores = x * error[:, None] @ np.linalg.inv(x.T @ x / n)
        return np.cov(scores.T)[-2:, -2:]

    assert_allclose(sandwich(x), nuisance.PROFILE_SHAPE, rtol=0.08, atol=0.1)
    assert_allclose(sandwich(x[:, 1:]), nuisance.PLUGIN_SHAPE, rtol=0.08, atol=0.1)


def test_the_censored_shapes_have_their_closed_forms():
    shapes = censoring.shapes()
    survival, before = np.exp(-0.5), np.exp(-0.1)
    weighted = [[1, survival / 2], [survival / 2, survival * (1 - survival)]]
    assert_allclose(shapes["weighted"], weighted)
    assert_allclose(shapes["profile"][0, 0], 1 - before + before / 0.4)
    assert_allclose(shapes["synthetic"][1, 1], np.exp(-0.06 - 0.2) / 0.4 - survival**2)
    _, event = censoring.draw(jax.random.key(0), 100_000)
    assert_allclose(1 - np.mean(event), before * 0.6 / 1.6, atol=0.005)


def test_limiting_critical_values():
    shape = np.array([[2.0, 1.0], [1.0, 3.0]])
    chi2 = stats.chi2.ppf(0.9, 2)
    assert_allclose(comparison.limiting_critical_value(shape, 3 * shape), 3 * chi2)
    nearly_one_term = comparison.limiting_critical_value(np.diag([1.0, 1e9]), np.eye(2))
    assert_allclose(nearly_one_term, stats.chi2.ppf(0.9, 1), rtol=1e-6)


def test_a_small_comparison_writes_its_tables_and_figures(tmp_path):
    methods = {"wald": comparison.Method("wald", np.eye(2))}
    design = comparison.Design(
        lambda key, n: jax.random.normal(key, (n, 2)), el.mean, {0: 0, 1: 0}, methods, ("x", "y")
    )
    comparison.run(design, [200], 400, Report("normal", tmp_path))
    tables = saved(tmp_path, "normal", "qq", "regions")
    assert_allclose(tables["coverage"]["simulated"], 0.9, atol=0.06)
    assert_allclose(tables["areas"]["area"], tables["areas"]["predicted_area"], rtol=0.2)


def test_a_failed_replicate_stops_a_study():
    def draw(key, n):
        x = jax.random.normal(key, (n, 2))
        return jax.numpy.where(x > 2.5, np.nan, x)

    methods = {"wald": comparison.Method("wald", np.eye(2))}
    design = comparison.Design(draw, el.mean, {0: 0.0, 1: 0.0}, methods, ("x", "y"))
    with pytest.raises(el.ConvergenceError, match="INVALID_INPUT"):
        comparison.compare(design, 30, 20)


def test_errors_are_printed_beside_their_means():
    table = pd.DataFrame([mean_with_error("hit_rate", [True, False, True, False])])
    assert as_text(table).split() == ["hit", "rate", "0.50", "(0.29)"]
