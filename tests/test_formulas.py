"""Formulas give the matrix that one would make by hand, whatever holds the data."""

import datetime
import enum
import re
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import eljax as el
from eljax.inputs.regression.designs import read_design

N = 48
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": RNG.normal(size=N),
        "x": RNG.normal(size=N),
        "z": RNG.normal(size=N),
        "k": RNG.integers(1, 4, N),
        "a": RNG.random(N) < 0.5,
        "b": RNG.random(N) < 0.5,
        "site": np.tile(["west", "east", "north"], N // 3),
        "arm": np.repeat(["u", "v"], N // 2),
    }
)
GAPPY = DATA.convert_dtypes().apply(lambda x: x.mask(RNG.random(N) < 0.1))
HOLDERS = {
    "pandas": lambda frame: frame.set_axis(np.arange(N)[::-1] // 2),
    "arrow dtypes": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "dict": lambda frame: pl.from_pandas(frame).to_dict(as_series=False),
}


def design(formula, data, scope=None, **options):
    found = read_design(formula, data, scope or {}, options)
    return found.names, found.real("X")


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize(
    ("term", "by_hand"),
    [
        ("I(x > 0)", lambda d: d.x > 0),
        ("(x > 0).astype(int)", lambda d: d.x > 0),
        ("np.where(site == 'east', k, 0)", lambda d: (d.site == "east").astype("Int64") * d.k),
        ("I(a + b)", lambda d: 1 * d.a + d.b),
        ("I(-a)", lambda d: -1 * d.a),
        ("I(~a)", lambda d: ~d.a),
        ("I((x > 0) + (z > 0))", lambda d: 1 * (d.x > 0) + (d.z > 0)),
        ("np.log1p(a)", lambda d: np.log1p(1.0 * d.a)),
        ("a.diff()", lambda d: (1 * d.a).diff()),
        ("k.pow(50)", lambda d: d.k**50.0),
        ("lag(x, 2)", lambda d: d.x.shift(2)),
        ("lag(a)", lambda d: d.a.shift()),
        ("I(lag(x) > 0)", lambda d: d.x.shift() > 0),
        ("x.groupby(DATA.site.values).shift()", lambda d: d.x.groupby(DATA.site).shift()),
        ("x.fillna(0)", lambda d: d.x.fillna(0)),
        ("x.apply(lambda x: x**2)", lambda d: d.x**2),
    ],
)
def test_a_term_is_the_column_made_before_the_fit(hold, term, by_hand):
    made = by_hand(GAPPY)[GAPPY.y.notna()].dropna()
    _, x = design(f"y ~ 0 + {{{term}}}", hold(GAPPY), {"DATA": DATA}, nan_policy="omit")
    assert_allclose(x[:, 0], made.astype(float), rtol=1e-14)


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize(
    "terms",
    [
        "scale(x) + poly(z, 2) + bs(x, df=4) + cr(z, df=3)",
        "C(k, Sum) + C(a) + site:x + I(a & b)",
        "pd.cut(x, [-99, -9, 0, 9]) + C(k // 2)",
    ],
)
def test_omitted_and_repeated_rows_are_as_if_written_out(hold, terms):
    counts, formula = np.arange(N) % 3, f"y ~ {terms}"
    used = DATA.columns.intersection(re.findall(r"\w+", formula))
    rows = np.flatnonzero(GAPPY[used].notna().all(axis=1) & (counts > 0))
    names, x = design(formula, hold(GAPPY), {"pd": pd}, nan_policy="omit", freq_weights=counts)
    clean = design(formula, DATA.iloc[rows.repeat(counts[rows])], {"pd": pd})
    assert names == clean[0]
    assert_allclose(x.repeat(counts[rows], axis=0), clean[1], atol=1e-12)


def test_a_lag_ignores_weights_and_can_be_centred():
    counts = np.arange(N) % 3
    _, x = design("y ~ 0 + center(lag(x))", DATA, freq_weights=counts, nan_policy="omit")
    lagged = DATA.x.shift()[counts > 0]
    assert_allclose(x[:, 0], lagged - np.average(lagged, weights=counts[counts > 0]))


@pytest.mark.parametrize("site", ["east", "north", "west"])
@pytest.mark.parametrize("arm", ["u", "v"])
@pytest.mark.parametrize("terms", ["site * arm", "site:arm", "site / arm", "0 + arm:site"])
def test_an_empty_cell_has_no_coefficient(site, arm, terms):
    rows = DATA[(DATA.site != site) | (DATA.arm != arm)]
    _, x = design(f"y ~ {terms}", rows)
    assert x.shape[1] == 5
    means = rows.groupby(["site", "arm"]).y.transform("mean")
    assert_allclose(x @ np.linalg.lstsq(x, rows.y)[0], means)


def test_awkward_names():
    data = DATA[["y", "x", "z", "k", "site"]].set_axis(["in", 1, "a.b", "log", "I"], axis=1)
    names, x = design("center(`in`) ~ . - I + I(log(log)) + C(I)", data, {"center": 2, "C": None})
    assert names == ["Intercept", "1", "a.b", "log", "I(log(log))", "C(I)[T.north]", "C(I)[T.west]"]
    assert_allclose(x[:, 1:5].T, [DATA.x, DATA.z, DATA.k, np.log(DATA.k)])
    dummies = {"y": DATA.y, "None": DATA.a, True: DATA.b}
    assert design("y ~ .**2", dummies)[0] == ["Intercept", "None", "True", "None:True"]
    assert design("Q('in') ~ 0 + np.abs(`a.b`)", data)[0] == ["np.abs(`a.b`)"]


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y + z ~ x", r"I\(y \+ z\)"),
        ("y / z ~ x", r"I\(y / z\)"),
        ("y - 1 ~ x", r"I\(y - 1\)"),
        ("y**2 ~ x", r"I\(y\*\*2\)"),
        ("-y ~ x", r"I\(-y\)"),
        ("y ~ z + x * x", r"I\(x\*\*2\)"),
        ("y ~ (x - 1)^2", r"I\(x\*\*2\)"),
        ("y ~ I(k^2)", r"Cannot evaluate `I\(k \^ 2\)`"),
        ("y ~ x | site | site", "form"),
        ("y ~ x.sort_values()", "index"),
        ("y ~ x + short", "`short` lacks"),
        ("y ~ C(site, levels=['east'])", "outside of the nominated"),
        ("y ~ twice", "several columns called `twice`"),
        ("y ~ day", r"`day`.*C\(day\)"),
        ("y ~ I(day - day.min())", "durations"),
        ("y ~ unknown(x)", "no function `unknown`"),
    ],
)
def test_formulas_that_would_be_misread(formula, words):
    days = [datetime.date(2024, 1, int(k)) for k in DATA.k]
    data = pa.table(
        [DATA.y, DATA.x, DATA.z, DATA.k, DATA.site, DATA.x, DATA.z, days],
        ["y", "x", "z", "k", "site", "twice", "twice", "day"],
    )
    with pytest.raises((TypeError, ValueError), match=words):
        design(formula, data, {"short": pd.Series([1.0, 2, 3])})


@pytest.mark.parametrize("rows_each", [1, 5])
def test_an_identifier_is_refused_before_its_dummies_are_made(rows_each):
    y = np.arange(30_000)
    data = {"y": y, "id": np.char.add("p", (y // rows_each).astype(str))}
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"`id` has \d+ levels"):
            el.lm("y ~ .", data)
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()


Site = enum.Enum("Site", ["west", "south", "north", "east"])
ORDER = [site.name for site in Site]
SITES = pd.Categorical(GAPPY.site, ORDER)


@pytest.mark.parametrize(
    ("labels", "order"),
    [
        (SITES, "west north east"),
        (pa.chunked_array([pa.array(SITES)]), "west north east"),
        (pl.Series(GAPPY.site).cast(pl.Enum(ORDER)), "west north east"),
        (pl.Series(GAPPY.site).cast(pl.Categorical), "east north west"),
        ([Site.__members__.get(x) for x in SITES], "Site.west Site.north Site.east"),
    ],
)
def test_labels_keep_their_order_and_their_gaps(labels, order):
    fit = el.means(DATA.y, by=labels, nan_policy="omit")
    assert fit.names == tuple(order.split())
    means = DATA.y.groupby(GAPPY.site).mean()
    assert_allclose(fit.estimate, [means[name.removeprefix("Site.")] for name in fit.names])
    names, x = design("y ~ 0 + g", {"y": DATA.y, "g": labels}, nan_policy="omit")
    assert (names, len(x)) == ([f"g[{name}]" for name in fit.names], GAPPY.site.count())
    with pytest.raises(ValueError, match="`cluster` has missing"):
        el.mean(DATA.y, cluster=labels)


def test_large_identifiers_stay_distinct_beside_a_null():
    ids = [None, *(2**60 + j for j in range(N - 1))]
    for labels in (ids, pl.Series(ids), pa.array(ids), pd.array(ids)):
        sample = read_design("y ~ x", DATA, {}, {"cluster": labels, "nan_policy": "omit"}).sample
        assert sample.n_clusters == N - 1


def test_a_label_of_two_parts_is_missing_where_either_is():
    pairs = pd.MultiIndex.from_frame(GAPPY[["site", "k"]])
    complete = GAPPY[["site", "k"]].dropna()
    for labels in (pairs, list(pairs)):
        data = read_design("y ~ x", DATA, {}, {"cluster": labels, "nan_policy": "omit"}).sample
        assert (data.data.rows, data.n_clusters) == (len(complete), len(complete.drop_duplicates()))


def test_arrays_by_keyword():
    y, X = DATA.y, DATA[["x", "z"]]
    for fit in (el.lm(y=y, X=X), el.lm(y, X=X)):
        assert_allclose(fit.estimate, np.linalg.lstsq(X, y)[0])
    for call in (
        lambda: el.lm(y, X, y=y),
        lambda: el.lm("y ~ x", DATA, X=X),
        lambda: el.lm(y, X, offset=y),
        lambda: el.iv(y=y, X=X),
    ):
        with pytest.raises(TypeError, match=r"formula|Unknown keyword"):
            call()


def test_a_series_is_a_hypothesis_by_its_labels():
    fit = el.means(DATA.y, by=DATA.k)
    means = DATA.y.groupby(DATA.k).mean()
    assert_allclose(fit.test(means[::-1]).statistic, 0, atol=1e-12)
