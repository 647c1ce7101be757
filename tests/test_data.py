"""Containers, weights, missing values and padding: what happens before any solver runs."""

import decimal

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import eljax as el
from eljax.inputs.containers import aligned, as_labels, as_numbers
from eljax.inputs.regression.designs import read_design
from eljax.inputs.rows import as_samples, bucket, prepare


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 0],
        [decimal.Decimal(1), pd.NA, False],
        np.ma.array([1, 7, 0], mask=[0, 1, 0]),
        np.array([1, np.nan, 0], dtype=np.float16),
        pd.Series([1, None, 0], dtype="Int8"),
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series([1, None, 0], dtype="category"),
        pd.Series([1, None, 0], dtype="int64[pyarrow]"),
        pl.Series([True, None, False]),
        pl.DataFrame({"a": [1, None, 0]}),
        pa.chunked_array([[1, None], [0]]),
        pa.chunked_array([pa.array([1, None, 0]).dictionary_encode()]),
        pa.array([1, None, 0]).dictionary_encode(null_encoding="encode"),
        pa.table({"a": [True, None, False]}),
    ],
)
def test_containers_become_floats_with_nan_for_missing(values):
    numbers = as_numbers(values, "x")
    assert numbers.dtype == np.float64
    assert_array_equal(numbers.ravel(), [1, np.nan, 0])


def test_a_null_in_an_arrow_dictionary_is_a_missing_label():
    column = pa.chunked_array([["b", None], ["a", "b"]]).dictionary_encode(null_encoding="encode")
    codes, labels = as_labels(column, "by")
    assert labels == ["b", "a"]
    assert_array_equal(codes, [0, np.nan, 1, 0])


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (["1.5", "2"], "`x` holds numbers stored as strings"),
        (pl.Series(["1", "n/a"]), "`x` holds text, such as 'n/a'"),
        (pd.DataFrame({"a": [1], "town": ["Ely"]}), "`town` holds text"),
        (pd.to_datetime(["2020-01-01"]), "dates"),
        ([1j, 2], "real numbers"),
        ([[1, 2], [3]], "differ in length"),
    ],
)
def test_what_is_not_numbers_is_refused(values, words):
    with pytest.raises((TypeError, ValueError), match=words):
        as_numbers(values, "x")


def test_buckets_waste_at_most_a_quarter():
    sizes = np.arange(128, 5000)
    padded = np.array([bucket(int(n)) for n in sizes])
    assert (padded >= sizes).all() and (padded <= 1.25 * sizes).all()
    assert len(set(padded)) < 25 and bucket(2) == 128


def test_rows_without_weight_may_hold_anything():
    data = prepare({"x": [np.inf, 1.0, np.nan, 2.0]}, freq_weights=[0, 1, 0, 3])
    assert set(data.columns["x"]) == {1.0, 2.0}
    assert (data.rows, data.weights.sum(), data.unit_weights) == (4, 4, False)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "`x` has missing values .* position 1"),
        ({"nan_policy": "drop"}, "nan_policy"),
        ({"nan_policy": "omit", "min_rows": 3}, "at least 3"),
        ({"freq_weights": [1.5, 0, 1]}, "Survey"),
        ({"freq_weights": [-1, 0, 1]}, "whole numbers"),
        ({"freq_weights": [1, 1]}, "`freq_weights` has 2"),
    ],
)
def test_bad_rows_and_weights(options, words):
    with pytest.raises(ValueError, match=words):
        prepare({"x": [1.0, np.nan, 2.0]}, **options)


def test_traced_replicates_get_their_own_status():
    x = np.array([[1, 2, 3], [1, np.nan, 3], [1, 2, 3], [1, np.nan, 3]])
    weights = np.array([[1, 1, 1], [1, 1, 1], [1, 0.5, 1], [1, 0, 1]])

    def check(policy):
        def one(x, w):
            data = prepare({"x": x}, freq_weights=w, nan_policy=policy)
            return data.status == el.Status.INVALID_INPUT, data.columns["x"]

        invalid, values = jax.jit(jax.vmap(one))(x, weights)
        assert np.isfinite(values).all()
        return invalid.tolist()

    assert check("raise") == [False, True, True, False]
    assert check("omit") == [False, False, True, False]


def test_pandas_rows_are_matched_by_label():
    first = pd.Series([1, 2, 3], index=[7, 8, 9])
    shuffled = pd.Series([30, 10, 20], index=[9, 7, 8])
    fresh = pd.Series([10, 20, 30])
    for other in (shuffled, fresh):
        assert aligned({"a": first, "b": other})["b"].tolist() == [10, 20, 30]
    for unclear in (
        {"a": first, "b": pd.Series([1, 2, 3], index=[4, 5, 6])},
        {"a": fresh[::-1], "b": fresh},
        {"b": fresh, "a": fresh[::-1]},
        {"c": fresh, "a": first, "b": shuffled},
        {"a": first, "b": shuffled, "c": [1, 2, 3]},
    ):
        with pytest.raises(ValueError, match="indices of `a` and `b`"):
            aligned(unclear)


def test_matching_neither_repeats_nor_drops_rows():
    stacked = pd.concat([pd.Series([1.0, 2.0]), pd.Series([3.0, 4.0])])
    fresh = pd.Series([10.0, 20.0, 30.0, 40.0])
    assert aligned({"a": stacked, "b": fresh})["b"].tolist() == [10, 20, 30, 40]
    with pytest.raises(ValueError, match="differ in length"):
        prepare({"a": fresh[:3], "b": fresh})


def test_samples_by_label():
    x, by = [1, 2, 3, 4], ["b", "a", None, "b"]
    samples = as_samples(x, by, [5, 6, 7, 8], nan_policy="omit")
    assert [(k, v.tolist(), w.tolist()) for k, (v, w) in samples.items()] == [
        ("a", [2], [6]),
        ("b", [1, 4], [5, 8]),
    ]
    with pytest.raises(ValueError, match="`by` has missing"):
        as_samples(x, by)


TABLE = {
    "y": [1.0, 4, 2, 8, 5, 7, 3, 9, 6],
    "dose in mg": [1, 2, None, 4, 5, 6, 7, 8, 100],
    "arm": ["b", "a", "c", "b", "a", "b", "a", "b", None],
    "site": [1, 2, 1, 2, 2, 1, 1, 2, None],
    "note": [None, "x"] * 4 + ["y"],
}


def matrix(formula, data, scope=None, **options):
    design = read_design(formula, data, scope or {}, options)
    return design.names, design.real("X")


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(TABLE).convert_dtypes().set_axis([0] * 9),
        pd.DataFrame(TABLE).astype({"arm": "category", "site": "Int8"}),
        pl.DataFrame(TABLE),
        pl.DataFrame(TABLE).cast({"arm": pl.Categorical}),
        pl.DataFrame(TABLE).cast({"arm": pl.Enum(["z", "a", "b", "c"])}),
        pa.table(TABLE),
        TABLE,
    ],
)
def test_levels_and_transforms_come_from_the_rows_that_are_kept(frame):
    names, x = matrix("y ~ center(`dose in mg`) + arm + C(site)", frame, nan_policy="omit")
    assert names == ["Intercept", "center(`dose in mg`)", "arm[T.b]", "C(site)[T.2]"]
    dose = np.array([1, 2, 4, 5, 6, 7, 8])
    expected = [np.ones(7), dose - dose.mean(), [1, 0, 1, 0, 1, 0, 1], [0, 1, 1, 1, 0, 0, 1]]
    np.testing.assert_allclose(x.T, expected)


def test_a_callers_series_is_aligned_and_loses_the_same_rows():
    data = pd.DataFrame(TABLE, range(1, 10))
    extra = pd.Series(np.arange(9.0), data.index)[::-1]
    _, x = matrix("y ~ extra + site", data, {"extra": extra}, nan_policy="omit")
    assert_array_equal(x[:, 1], np.arange(8))


def test_a_callers_frame_is_aligned_and_loses_the_same_rows():
    data = pd.DataFrame({"y": [1, np.nan, 4, 3, 9], "a": [1.0, 2, 3, 4, 5]}, [3, 5, 4, 1, 2])
    scope = {"other": data.sort_index()}
    _, x = matrix("y ~ I(other.a * a)", data, scope, nan_policy="omit")
    assert_array_equal(x[:, 1], [1, 9, 16, 25])


def test_transforms_count_a_row_as_often_as_its_weight():
    data = {"y": [1, 2, 4, 3], "a": [1.0, 2, 5, 7]}
    _, x = matrix("y ~ center(a)", data, freq_weights=[2, 1, 0, 2])
    np.testing.assert_allclose(x[:, 1], np.array([1, 2, 7]) - 18 / 5)
    many = np.array([2, 1, 0, 2]) * 10**9
    assert_array_equal(matrix("y ~ I(a**2)", data, freq_weights=many)[1][:, 1], [1, 4, 49])
    with pytest.raises(ValueError, match=r"center.*`freq_weights`"):
        matrix("y ~ center(a)", data, freq_weights=many)


def test_a_categorical_response_of_numbers_is_numbers():
    data = pd.DataFrame({"y": pd.Categorical([1, 0, 1]), "a": [1, 2, 4]})
    assert_array_equal(read_design("y ~ a", data, {}, {}).real("y"), [1, 0, 1])


def test_small_integers_do_not_overflow():
    _, x = matrix("y ~ I(a**2)", {"y": [1, 2, 4], "a": np.array([1, 20, 100], dtype=np.int8)})
    assert_array_equal(x[:, 1], [1, 400, 10_000])


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ arm", "`arm` has missing"),
        ("y ~ absent", "`absent`"),
        ("y ~ np.log(y - 2)", r"np.log\(y - 2\).*nan_policy"),
        ("y ~ np.log(y - 1)", r"np.log\(y - 1\)` must be finite"),
        ("y ~ text", "`text` holds numbers stored as strings"),
        ("y ~ junk", "`junk` holds text, such as 'n/a'"),
        ("y ~ one", "`one` is constant"),
        ("one ~ y", "response `one`"),
        ("~ y", "form"),
        ("y ~ (", "Cannot read"),
        ("y ~ [site ~ arm]", "el.iv"),
    ],
)
def test_bad_formulas(formula, words):
    data = TABLE | {"text": list("123456789"), "junk": [*"12345678", "n/a"], "one": ["a"] * 9}
    with pytest.raises((TypeError, ValueError), match=words):
        matrix(formula, data, {"np": np})
