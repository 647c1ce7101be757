"""`el.fit` and `el.log_ratio` on users' own functions and data."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import eljax as el
from eljax.inference.hypotheses.layout import Layout
from eljax.inputs.functions.data import read_data

RNG = np.random.default_rng(0)
X, Y = RNG.exponential(size=(2, 60))
TABLE = {"x": X, "y": Y, "town": ["Ely", "Diss"] * 30, "spare": np.full(60, np.nan)}
POWER = 1.0


def ratio(p, row):
    return row["y"] - p * row["x"]


def values_of(g, data, theta=(0.5,)):
    """The equations on each row, which needs no solver."""
    equations, columns = read_data(g, Layout.of(np.zeros(len(theta))), data, ())
    rows = [column.typed(column.numbers(column.values)) for column in columns]
    return jax.jit(jax.vmap(lambda row: equations(jnp.array(theta), row)))(rows)


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_with_columns_that_are_never_read(container):
    assert_allclose(el.fit(ratio, container(TABLE), 0.0).estimate, [Y.sum() / X.sum()])


@pytest.mark.parametrize(
    ("g", "data"),
    [
        (lambda p, row: row.y - p * row.x, pd.DataFrame(TABLE)),
        (lambda p, row: row[1] - p * row[0], pd.DataFrame(TABLE).to_numpy()),
        (lambda p, row: row[1] - p * row[0], np.column_stack([X, Y, X * np.nan]).tolist()),
        (lambda p, row: row[1] - p * row[0], (X.tolist(), pd.Series(Y), TABLE["town"])),
        (lambda p, row: row["m"][1] - p * row["m"][0], {"m": pd.DataFrame(TABLE), "n": 60}),
        (lambda p, r: r["y"] - p * jnp.array([0.0, r["x"]])[1], {"x": X[:, None], "y": Y}),
        (lambda p, row: row @ jnp.append(-p, 1.0), pl.DataFrame({"x": X, "y": Y})),
        (lambda p, row: row[1] - p * row[0], pa.table(TABLE)),
        (lambda p, row: jax.jit(ratio)(p, row), TABLE),
    ],
)
def test_ways_to_hold_and_read_rows(g, data):
    assert_allclose(values_of(g, data)[:, 0], Y - X / 2)


def test_integer_indices_and_logic_keep_their_types_and_nothing_else_does():
    def g(p, row):
        return [jnp.sin(row["a"]) + p[row["group"]] * ~row["b"], (1 / row["count"],)]

    group, count = np.arange(60) % 2, np.arange(1, 61, dtype=np.int8)
    data = {"group": group, "count": count, "a": X > -1, "b": pd.Series(X > 1, dtype="boolean")}
    expected = np.column_stack([np.sin(1) + (2 + group) * (X <= 1), 1 / count.astype(float)])
    assert_allclose(values_of(g, data, (2.0, 3.0)), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("g", "words"),
    [
        (lambda p, row: row["x"] * (row["town"] == "Ely") - p, "`town` holds text"),
        (lambda p, row: row["x"] * row["town"] - p, "`town` holds text"),
        (lambda p, row: jnp.array([1.0, row["town"]]) - p, "`town` holds text"),
        (lambda p, row: row["spare"] - p, "`spare` has missing"),
        (lambda p, row: row["z"] - p, "column 'z'"),
        (lambda p, row: p if row["x"] > 0 else -p, "jnp.where"),
        (lambda p, row: np.log(row["x"]) - p, "in place of `np.`"),
        (lambda p, row: jnp.ones((2, 2)) * row["x"] - p, r"shape \(2, 2\)"),
        (lambda p, row: jnp.array([row["x"], p])[2], "index 2 on an axis of length 2"),
        (lambda p, row: None, "returned NoneType"),
        (lambda p, row: p - 1, "does not depend on `row`"),
    ],
)
def test_unusable_functions(g, words):
    with pytest.raises((TypeError, ValueError), match=words):
        el.fit(g, TABLE, 0.0)


def test_codes_that_count_from_one_are_refused():
    def g(p, row):
        return (row["x"] - p[row["group"]]) * jnp.array([1.0, row["group"]])

    with pytest.raises(ValueError, match="index 2 on an axis of length 2"):
        el.fit(g, {"x": X, "group": np.arange(60) % 2 + 1}, np.zeros(2))


def test_other_starts_follow_a_search_that_fails():
    def saturation(p, row):
        def curve(p):
            return p[0] * row[0] / (p[1] + row[0])

        return (row[1] - curve(p)) * jax.grad(curve)(p)

    rng = np.random.default_rng(0)
    dose = rng.uniform(0, 10, 80)
    data = np.c_[dose, 200 * dose / (2 + dose) + 8 * rng.normal(size=80)]
    near = el.fit(saturation, data, np.array([200.0, 2.0]))
    for init in ([1.0, 1.0], [100.0, 10.0]):
        assert_allclose(el.fit(saturation, data, np.array(init)).estimate, near.estimate)


def test_a_local_minimum_does_not_pass_for_a_rejected_model():
    data = np.random.default_rng(0).normal([2, 4], [6, 1], (100, 2))
    for init in (1.0, 0.0, -1.0, -5.0):
        fit = el.fit(lambda p, x: (x[0] - p, x[1] - p**2), data, init)
        assert abs(fit.params - 2) < 0.1
        assert fit.overidentification().statistic < 1


def test_a_whole_column_read_in_place_of_a_row_is_explained():
    with pytest.raises(ValueError, match=r"60 equations for one row.*whole column"):
        el.fit(lambda p, x: Y - p * x, X, 0.0)


def test_too_few_equations():
    with pytest.raises(ValueError, match="1 equations for 2 parameters"):
        el.fit(lambda p, x: x - p[0] - p[1], X, np.zeros(2))


@pytest.mark.parametrize(
    ("g", "words"),
    [
        (lambda p, x: (x - p["a"], jnp.log(x - p["b"])), "Equation 1 .* not finite at `init`"),
        (lambda p, x: (x - p["a"] - p["b"], x * (x - p["a"] - p["b"])), "`b` is not .* from `a`"),
        (lambda p, x: (x - p["a"], p["b"] - 2 * p["a"]), "Equation 1 .* constant over the rows"),
        (lambda p, x: (x - p["a"], (x <= p["b"]) - 0.5), "`b` is not identified.*el.quantile"),
    ],
)
def test_a_failure_names_its_cause(g, words):
    with pytest.raises(ValueError, match=words):
        el.fit(g, X, {"a": 1.0, "b": 1.0})


def test_a_jump_is_refused_though_the_jacobian_has_full_rank_and_a_kink_is_not():
    def g(p, x, height):
        return jnp.clip(x - p, -1.0, 1.0) + height * (x > p)

    robust = el.fit(g, X, 1.0, args=(0.0,))
    assert_allclose(np.clip(X - robust.estimate, -1, 1).sum(), 0, atol=1e-8)
    with pytest.raises(ValueError, match=r"jumps.*el\.quantile"):
        el.fit(g, X, 1.0, args=(0.1,))
    fits = jax.jit(jax.vmap(lambda height: el.fit(g, X, 1.0, args=height)))(np.array([0.0, 0.1]))
    assert fits.status.tolist() == [el.Status.CONVERGED, el.Status.INVALID_INPUT]
    assert_allclose(fits.estimate[:, 0], [robust.estimate[0], np.nan])


def test_hubers_scale_is_not_taken_for_a_jump_in_small_samples():
    def g(p, x):
        clipped = jnp.clip((x - p[0]) / p[1], -1.5, 1.5)
        return clipped, clipped**2 - 0.7785

    for x in X.reshape(4, 15):
        assert el.fit(g, x, [x.mean(), x.std()]).ok


def test_new_data_lambdas_globals_and_args_compile_nothing(compilations, monkeypatch):
    def estimate(x, scale, count):
        return el.fit(lambda p, x, k: k * scale * POWER * x - p, x, 0.0, args=(count,)).estimate

    estimate(X, 2.0, 2)
    compilations.clear()
    monkeypatch.setitem(globals(), "POWER", 5.0)
    assert_allclose(estimate(Y[:47], 3.0, 7), [105 * Y[:47].mean()])
    assert not compilations


def test_the_estimate_has_derivatives_in_data_args_and_closures():
    def estimate(x, a, b):
        return el.fit(lambda p, x, a: a * x - b * p, x, 0.0, args=(a,)).estimate[0]

    dx, da, db = jax.jit(jax.grad(estimate, (0, 1, 2)))(X, 3.0, 2.0)
    assert_allclose(dx, 1.5 / 60)
    assert_allclose([da, db], [X.mean() / 2, -3 * X.mean() / 4])


def test_log_ratio_takes_frames_and_never_raises_on_values():
    expected = -el.solve_dual((Y - 0.8 * X)[:, None]).statistic / 2
    assert_allclose(el.log_ratio(ratio, 0.8, pl.DataFrame(TABLE)), expected)
    assert el.log_ratio(ratio, -1.0, TABLE) == -np.inf
    assert np.isnan(el.log_ratio(ratio, np.nan, TABLE))
    assert np.isnan(el.log_ratio(ratio, 0.8, TABLE | {"x": np.append(X[1:], np.nan)}))


def test_weights_by_name_and_omitted_rows():
    counts = np.arange(60) % 3
    data = TABLE | {"n": counts, "y": np.where(X > 2, np.nan, Y)}
    fit = el.fit(ratio, pd.DataFrame(data), 0.0, freq_weights="n", nan_policy="omit")
    kept = np.repeat(np.arange(60), counts * (X <= 2))
    clean = el.fit(ratio, {key: np.asarray(x)[kept] for key, x in TABLE.items()}, 0.0)
    assert fit.nobs == len(kept)
    assert_allclose([fit.estimate, fit.se], [clean.estimate, clean.se])


def test_single_precision_is_refused():
    with jax.enable_x64(False), pytest.raises(ValueError, match="64-bit"):
        el.fit(ratio, TABLE, 0.0)


@pytest.mark.parametrize(
    "options",
    [
        {"divergence": "kl"},
        {"max_steps": 0},
        {"tol": -1.0},
        {"optimizer": "adam"},
        {"cluster": "id"},
    ],
)
def test_bad_options(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        el.fit(ratio, TABLE, 0.0, **options)


TENS = jnp.array([1.0, 10.0])
CODES = {"x": X, "k": np.arange(60.0) % 3}


@pytest.mark.parametrize(
    "pick",
    [
        lambda k: TENS[k],
        lambda k: jax.jit(lambda k: TENS[jnp.array([0, k])].sum())(k),
        lambda k: jax.lax.while_loop(lambda x: x < k, lambda x: x + 1, TENS[k]),
        lambda k: jnp.zeros(2).at[k].set(1.0) @ TENS,
    ],
)
def test_an_index_out_of_range_is_found_wherever_it_comes_from(pick):
    def g(p, row):
        return row["x"] * pick(row["k"].astype(int)) - p

    for call in (lambda: el.fit(g, CODES, 0.0), lambda: el.log_ratio(g, 0.0, CODES)):
        with pytest.raises(ValueError, match="index 2 on an axis of length 2"):
            call()


def test_an_index_that_is_clipped_on_purpose_passes():
    def g(p, row):
        return row["x"] * jnp.take(TENS, row["k"].astype(int), mode="clip") - p

    expected = el.log_ratio(lambda p, x: x - p, 7.0, X * 10 ** (CODES["k"] > 0))
    assert_allclose(el.log_ratio(g, 7.0, CODES), expected)


def test_an_index_out_of_range_fails_its_own_replicate():
    def estimate(k):
        fit = el.fit(lambda p, row: row[0] * TENS[row[1]] - p, (X, k), 0.0)
        return fit.status, fit.estimate[0]

    codes = np.arange(60) % np.array([[2], [3]])
    status, found = jax.jit(jax.vmap(estimate))(codes)
    assert status.tolist() == [el.Status.CONVERGED, el.Status.INVALID_INPUT]
    assert_allclose(found, [np.mean(X * 10 ** codes[0]), np.nan])


def test_missing_values_that_the_equations_mask():
    def masked(p, row):
        return jnp.where(jnp.isnan(row["y"]), 0.0, row["y"] - p)

    def leaky(p, row):
        return jnp.where(jnp.isnan(row["y"]), 0.0, jnp.tanh(row["y"] - p))

    data = {"y": np.where(X > 1, np.nan, Y)}
    expected = -el.solve_dual(Y[X <= 1, None] - 0.8).statistic / 2
    for policy in ("keep", "omit"):
        assert_allclose(el.log_ratio(masked, 0.8, data, nan_policy=policy), expected)
    assert np.isnan(el.log_ratio(masked, 0.8, data))
    traced = jax.jit(lambda data: el.fit(masked, data, 0.0, nan_policy="keep").estimate)
    assert_allclose(traced(data), [Y[X <= 1].mean()])
    with pytest.raises(ValueError, match="derivatives must be finite"):
        el.fit(leaky, data, 0.0, nan_policy="keep")
    with pytest.raises(ValueError, match="not 'keep'"):
        el.mean(data["y"], nan_policy="keep")


def test_a_repeated_column_matters_only_if_it_is_read():
    frame = pd.DataFrame(TABLE)
    assert_allclose(values_of(ratio, frame[["x", "y", "spare", "spare"]])[:, 0], Y - X / 2)
    with pytest.raises(ValueError, match="several columns called `x`"):
        el.fit(ratio, frame[["x", "y", "x"]], 0.0)
