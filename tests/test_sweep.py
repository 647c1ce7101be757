"""Sweeps, against `simulate` in each cell and the arithmetic written out."""

import pickle

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eljax as el
from eljax.batch.checkpoints.journal import journals
from eljax.inference.sweeps.measures import Evidence, measure

LAWS = {"normal": jax.random.normal, "laplace": jax.random.laplace}


def sampler(key, n, law, effect):
    return effect + law(key, (n,))


def analysis(x):
    fit = el.mean(x)
    methods = {"EL": "profile", "Wald": "wald"}
    return {k: (fit.test([0.0], method=m), fit.confint(method=m)) for k, m in methods.items()}


def wald(x):
    fit = el.mean(x)
    return {"Wald": (fit.test([0.0], method="wald"), fit.confint(method="wald"))}


def small(analysis=wald, sampler=sampler, n_replicates=200, options=(), **factors):
    grid = {"n": [15], "law": LAWS, "effect": [0.0, 0.5]} | factors
    return el.sweep(analysis, sampler, grid, n_replicates, **{"seed": 0, **dict(options)})


@pytest.mark.slow
def test_a_sweep_is_simulate_in_every_cell():
    grid = {"n": [15, 40], "law": LAWS, "effect": [0.0, 0.5]}
    runs = el.sweep(analysis, sampler, grid, 400, seed=0)
    table = runs.summary(level=0.9, truth="effect", null={"effect": 0.0})
    assert len(table) == 16
    row = table.query("n == 40 and law == 'laplace' and effect == 0.5 and method == 'EL'").iloc[0]

    def cell(effect):
        return el.simulate(analysis, lambda k: sampler(k, 40, LAWS["laplace"], effect), 400, seed=0)

    (null, _), (test, interval) = cell(0.0)["EL"], cell(0.5)["EL"]
    rate = np.mean(test.pvalue <= 0.1)
    assert_allclose(runs.at(n=40, law="laplace", effect=0.5)["EL"][0].statistic, test.statistic)
    assert_allclose([row.rejected, row.rejected_se], [rate, np.sqrt(rate * (1 - rate) / 400)], 2e-3)
    adjusted = np.mean(test.statistic > np.quantile(null.statistic, 0.9))
    assert_allclose(row.adjusted, adjusted, atol=0.02)
    assert_allclose(row.coverage, np.mean((interval.low <= 0.5) & (interval.high >= 0.5)))
    assert_allclose(row.length, np.median(interval.high - interval.low))
    assert row.failed == 0


def test_a_new_law_compiles_only_its_sampler_and_a_new_float_nothing(compilations):
    def series(key, n, law, effect):
        return jax.lax.scan(lambda x, e: (effect * x + e,) * 2, 0.0, law(key, (n,)))[1]

    small()
    compilations.clear()
    small(effect=[0.1, 7.0])
    assert not compilations
    small(law={"skewed": lambda key, shape: jax.random.exponential(key, shape) - 1.0})
    assert len(compilations) == 1
    runs = small(lambda x: {"x": x}, series, law=[jax.random.normal], effect=[0.0])
    compilations.clear()
    later = small(lambda x: {"x": x}, series, law=[jax.random.normal], effect=[0.5]).at()["x"]
    assert not compilations
    assert_allclose(later[:, 1:] - 0.5 * later[:, :-1], runs.at(law="normal")["x"][:, 1:])


def test_each_shape_compiles_once_however_little_the_cache_holds(compilations, monkeypatch):
    monkeypatch.setattr("eljax.base.cache.BUDGET", 0)
    monkeypatch.setattr("eljax.base.cache._ALWAYS_KEPT", 1)
    jax.random.key(0)
    compilations.clear()
    grid = {"effect": [0.0, 1.0, 2.0], "law": [jax.random.uniform], "n": [3, 4]}
    runs = el.sweep(lambda x: {"sum": x.sum()}, sampler, grid, 9, seed=0)
    assert len(compilations) == 4
    assert_allclose(runs.at(effect=2, n=4)["sum"], runs.at(effect=0, n=4)["sum"] + 8)


def test_failed_replicates_are_counted_for_their_method_and_left_out():
    def fragile(x):
        return {"fragile": wald(jnp.where(x[0] > 1, jnp.nan, x))["Wald"], "x": x} | wald(x)

    runs = small(fragile, effect=[0.0, 2.0, 50.0])
    table = runs.summary(truth="effect", null={"effect": 0}).set_index(["law", "effect", "method"])
    results = runs.at(law="normal", effect=2.0)
    bad, row = results["x"][:, 0] > 1, table.loc["normal", 2.0, "fragile"]
    assert list(results) == ["fragile", "x", "Wald"]
    assert (row.replicates, row.failed, row.rejected, row.adjusted) == (200, bad.sum(), 1, 1)
    assert_allclose(row.bias, results["x"][~bad].mean() - 2)
    assert_allclose(row.rmse, np.mean((results["x"][~bad].mean(1) - 2) ** 2) ** 0.5)
    assert table.loc["normal", 2.0, "Wald"].failed == 0
    assert table.loc["normal", 50.0, "fragile"][["rejected", "length", "rmse"]].isna().all()
    with pytest.raises(el.ConvergenceError, match="INVALID_INPUT") as raised:
        small(fragile, options={"on_failure": "raise"})
    assert (
        "law='normal'" in raised.value.__notes__[0] and raised.value.results.summary().failed.any()
    )


def test_a_failed_call_that_is_not_returned_fails_every_method():
    def pretested(x):
        return wald(jnp.where(el.mean(jnp.where(x[0] > 1, jnp.nan, x)).estimate > 0, x, -x))

    failed = small(pretested).summary().failed
    assert (failed > 10).all()
    # A NaN in a plain array is no account of it, and fails no other method.
    table = small(lambda x: pretested(x) | {"padded": x * np.nan}).summary()
    assert_array_equal(table.failed[table.method == "Wald"], failed)


def test_the_truth_in_every_form_and_a_region():
    def pairs(key, shift):
        return jax.random.normal(key, (40, 2)) + np.array([shift, 3.0])

    def both(x):
        fit = el.mean(x)
        return {"fit": fit, "Wald": (fit.confint(method="wald"), fit.region(method="wald"))}

    runs = el.sweep(both, pairs, {"shift": np.linspace(0, 0.6, 3)}, 300, seed=0)
    table, names = runs.summary(truth=lambda shift: [shift, 3]), runs.at(shift=0.3)["fit"].names
    assert list(table.quantity[:5]) == [*names, *names, " and ".join(names)]
    assert table.coverage.dropna().between(0.88, 0.98).all() and table.coverage.count() == 9
    assert (table.bias.abs() < 3 * table.bias_se).sum() == 12
    assert_allclose(table.area.dropna(), np.pi * 5.99 / 40, rtol=0.1)
    assert runs.summary(truth={names[1]: 3}).bias.count() == 6
    assert runs.summary(truth=[np.nan, 3]).equals(runs.summary(truth={names[1]: 3}))
    assert runs.summary(truth=lambda shift: {"mean": [shift, 3]}).equals(table)
    wrong = [([1, 2, 3], "3 values"), ("shaft", "none of"), (lambda: {"a": 1}, "none of")]
    for truth, message in wrong:
        with pytest.raises(ValueError, match=message):
            runs.summary(truth=truth)


def test_levels_as_numpy_makes_them():
    def sized(key, shape, effect):
        return effect + jax.random.normal(key, shape)

    grid = {"shape": list(zip(np.array([15]))), "effect": np.arange(-0.3, 0.05, 0.1)}
    runs = el.sweep(wald, sized, grid, 199, seed=0)
    assert 0 not in grid["effect"]
    assert_allclose(runs.plot("effect", "adjusted").lines[0].get_ydata()[-1], 9 / 199)
    plt.close("all")


def test_gaps_empty_sets_and_exact_p_values():
    pieces = np.full((4, 2, 2), np.nan)
    pieces[0], pieces[1, 0], pieces[2, 0] = [[-2, -1], [1, 3]], [-1, 1], [-np.inf, 5]
    own = Evidence(np.ones(4, bool), None, np.array([0.1, 0.11, 0, 1]), None, pieces)
    found = measure("a", own, None, {"a": 0.0}, 0.9)
    assert [found[name][0] for name in ("rejected", "coverage", "length")] == [0.5, 0.5, 2.5]


def test_monte_carlo_errors_are_the_spread_between_studies():
    def study(z):
        ok, ends = np.ones(len(z), bool), np.stack([z - np.exp(z), z + 1], -1)[:, None]
        own = Evidence(ok, (z + 1.5) ** 2, np.exp(-(z**2)), z + 1, ends)
        return measure("a", own, Evidence(ok, z**2), {"a": 0.0}, 0.95)

    studies = list(map(study, np.random.default_rng(0).normal(size=(500, 1000))))
    for name in ("rejected", "adjusted", "coverage", "length", "bias", "rmse"):
        values, errors = np.transpose([found[name] for found in studies])
        assert_allclose(errors.mean(), values.std(), rtol=0.12, err_msg=name)


def test_one_folder_resumes_a_larger_design_and_one_bar_counts_it(tmp_path, capsys):
    small(n_replicates=50, options={"checkpoint": tmp_path}, law={"../a": jax.random.normal})
    laws = {"../a": jax.random.normal, "../A": jax.random.laplace}
    runs = small(options={"checkpoint": tmp_path, "progress": True}, law=laws)
    assert "800/800" in (shown := capsys.readouterr().err) and shown.count("\n") == 1
    assert runs.summary().equals(small(law=laws).summary())
    assert sorted(len(journals(cell)) for cell in tmp_path.iterdir()) == [1, 1, 2, 2]
    with pytest.raises(ValueError, match="another seed"):
        small(options={"checkpoint": tmp_path, "seed": 1}, law=laws)
    with pytest.raises(ValueError, match="folder for each cell"):
        el.read_checkpoint(tmp_path)


def test_it_pickles_and_plots():
    laws = {"$a": lambda key, shape: jax.random.normal(key, shape), "b": jax.random.laplace}
    runs = pickle.loads(pickle.dumps(small(law=laws, effect=[0.5, 0.0])))
    table, axes = runs.summary(null={"effect": 0.0}), runs.plot("effect", "adjusted")
    assert [ax.get_title() for ax in axes] == [r"law = \$a", "law = b"]
    assert_array_equal(axes[1].lines[0].get_xydata(), table[["effect", "adjusted"]][:1:-1])
    assert len(runs.plot("law", "length", ax=plt.subplots()[1]).containers) == 2
    plt.close("all")
    with pytest.raises(ValueError, match="need `truth`"):
        runs.plot("effect", "coverage")
    with pytest.raises(ValueError, match=r"`law` must be one of \['\$a', 'b'\]"):
        runs.at(effect=0.5)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"n": 15}, TypeError, r"like \[15\]"),
        ({"n": []}, ValueError, "no level"),
        ({"n": [15, 15]}, ValueError, "distinct labels"),
        ({"effect": [np.zeros(2)]}, ValueError, "dict from label"),
        ({"efect": [1.0]}, ValueError, "Neither"),
        ({"method": ["wald"]}, ValueError, "another name"),
        ({"effect": range(10**3), "n": range(10**3)}, ValueError, "fewer levels"),
        (
            {"options": {"args": (1, 2)}, "sampler": lambda *_, **__: 0},
            TypeError,
            r"wald\(\) takes",
        ),
        ({"analysis": el.solve_dual}, TypeError, "must return a dict"),
        ({"analysis": lambda x: {"twice": wald(x)["Wald"] * 2}}, ValueError, "two tests"),
    ],
)
def test_bad_designs_are_named(changes, error, message):
    with pytest.raises(error, match=message):
        small(**changes)
