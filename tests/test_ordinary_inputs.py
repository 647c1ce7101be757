"""Ordinary inputs, of kinds that users of other packages have reported. Every input is our own."""

import datetime
import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import eljax as el

N = 96


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=N),
            "z": rng.normal(size=N),
            "dose": rng.integers(1, 9, N),
            "site": np.tile(["east", "north", "west"], N // 3),
            "arm": np.repeat(["control", "treated"], N // 2),
            "person": np.repeat(np.arange(N // 4), 4),
            "visit": np.tile(np.arange(4), N // 4),
            "fever": rng.random(N) < 0.5,
            "cough": rng.random(N) < 0.5,
        }
    )
    frame["y"] = 1 + frame.x + frame.x**2 / 2 + frame.fever + frame.cough + rng.normal(size=N)
    frame["area"] = np.exp(frame.z)
    frame["count"] = rng.poisson(2 * frame.area)
    frame["lever"] = frame.x + frame.z
    return frame


def assert_same(fit, clean):
    assert fit.nobs == clean.nobs
    np.testing.assert_allclose(fit.estimate, clean.estimate, rtol=1e-7, atol=1e-12)
    np.testing.assert_allclose(fit.se, clean.se, rtol=1e-7)


def assert_same_or_told(call, clean, remedy):
    """The clean data's answer, or else an error or a warning that matches `remedy`."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        try:
            fit = call()
        except (TypeError, ValueError, UserWarning) as error:
            problem = error
        else:
            return assert_same(fit, clean)
    with pytest.raises(type(problem), match=remedy):
        raise problem


class TestArithmeticInTheResponse:
    """In R the left side is arithmetic. What is subtracted must not just be dropped."""

    def test_change_score(self, data):
        clean = el.lm("I(y - z) ~ x", data)
        assert_same_or_told(lambda: el.lm("y - z ~ x", data), clean, r"I\(y - z\)")


class TestLagsBesideOmittedRows:
    """A lag is the row before in the data, whether or not that row is used."""

    @pytest.mark.parametrize(
        ("term", "column"),
        [
            ("lag(x)", lambda d: d.x.shift()),
            ("lag(y)", lambda d: d.y.shift()),
            ("x.diff()", lambda d: d.x.diff()),
        ],
        ids=["lagged predictor", "lagged response", "difference"],
    )
    def test_gaps_in_the_response(self, data, term, column):
        data["y"] = data.y.mask(data.index % 7 == 3)
        clean = el.lm("y ~ made", data.assign(made=column(data)), nan_policy="omit")
        assert_same_or_told(
            lambda: el.lm(f"y ~ {term}", data, nan_policy="omit"), clean, "before the fit"
        )


class TestArithmeticOnBools:
    """Bools give the answer of zeros and ones, as they do in `el.fit`."""

    @pytest.mark.parametrize("term", ["I(fever + cough)", "I(fever - cough)", "np.log1p(fever)"])
    def test_predictor(self, data, term):
        clean = data.astype({"fever": int, "cough": int})
        assert_same(el.lm(f"y ~ {term}", data), el.lm(f"y ~ {term}", clean))


class TestIntegersThatAreAlsoInC:
    """A column keeps its float arithmetic when another term has it inside `C`."""

    def test_square_of_billions(self, data):
        data["sales"] = (4e9 * data.area).astype("int64")
        formula = "y ~ C(sales > 4e9) + I(sales**2 / 1e18)"
        assert_same(el.lm(formula, data), el.lm(formula, data.astype({"sales": float})))


class TestPowers:
    @pytest.mark.parametrize("square", ["x**2", "x^2"])
    def test_bare_square_is_not_dropped_in_silence(self, data, square):
        clean = el.lm("y ~ x + I(x**2)", data)
        assert_same_or_told(lambda: el.lm(f"y ~ x + {square}", data), clean, r"I\(x ?\*\* ?2\)")


class TestDatesAndDurations:
    """Every container gets the refusal that `datetime64` and `timedelta64` get."""

    @pytest.mark.parametrize(
        "convert",
        [
            lambda day: day.dt.date,
            lambda day: day.dt.tz_localize("UTC"),
            lambda day: day.dt.to_period("W"),
        ],
        ids=["date objects", "time zone", "periods"],
    )
    def test_date_as_a_predictor(self, data, convert):
        data["day"] = convert(pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * data.dose, "D"))
        with pytest.raises((TypeError, ValueError), match=r"`day`.*C\(day\)"):
            el.lm("y ~ day", data)

    @pytest.mark.parametrize("formula", ["y ~ stay", "stay ~ y"])
    def test_timedelta_objects_are_not_read_as_nanoseconds(self, data, formula):
        stay = [datetime.timedelta(days=int(days)) for days in data.dose]
        with pytest.raises((TypeError, ValueError), match="`stay`"):
            el.lm(formula, {"y": data.y.to_numpy(), "stay": stay})

    @pytest.mark.parametrize(
        ("zone", "part"), [("America/Chicago", "hour"), ("Asia/Tokyo", "day_of_week")]
    )
    def test_polars_keeps_its_time_zone(self, data, zone, part):
        when = pd.date_range("2024-01-08", periods=N, freq="7h", tz=zone)
        instants = pl.Series(when.tz_convert(None).to_numpy()).dt.replace_time_zone("UTC")
        frame = pl.DataFrame({"y": data.y.to_numpy(), "when": instants.dt.convert_time_zone(zone)})
        clean = el.lm("y ~ local", data.assign(local=getattr(when, part)))
        assert_same(el.lm(f"y ~ I(when.dt.{part})", frame), clean)


class TestMissingValuesThatTheUserHandles:
    def test_outcome_seen_in_a_subsample(self, data):
        def g(p, row):
            return [row["x"] - p[0], jnp.where(row["fever"], row["y"] - p[1], 0.0)]

        gappy = data.assign(y=data.y.where(data.fever))
        with pytest.raises(ValueError, match="keep"):
            el.fit(g, gappy, np.zeros(2))
        fit = el.fit(g, gappy, np.zeros(2), nan_policy="keep")
        np.testing.assert_allclose(fit.estimate, [data.x.mean(), data.y[data.fever].mean()])


class TestRepeatedColumnNames:
    """Columns that are not used may hold anything."""

    def test_formula(self, data):
        merged = pd.concat([data, data[["person"]]], axis=1)
        assert_same(el.lm("y ~ x", merged), el.lm("y ~ x", data))


class TestNamesThatClash:
    def test_callers_number_called_c(self, data):
        C = 1.0  # noqa: F841
        assert_same(el.lm("y ~ C(site)", data), el.lm("y ~ site", data))

    def test_column_called_c(self, data):
        assert_same(el.lm("y ~ C + C(arm)", data.assign(C=data.x)), el.lm("y ~ x + arm", data))

    @pytest.mark.parametrize(
        ("formula", "clean"),
        [("np.log(`yield`) ~ x", "np.log(area) ~ x"), ("y ~ C(`class`)", "y ~ C(visit)")],
    )
    def test_keyword_in_backticks(self, data, formula, clean):
        renamed = data.rename(columns={"area": "yield", "visit": "class"})
        assert_same(el.lm(formula, renamed), el.lm(clean, data))

    @pytest.mark.parametrize("formula", ["y ~ Intercept + x", "y ~ ."])
    def test_column_called_intercept(self, data, formula):
        design = data[["y", "x"]].assign(Intercept=1.0)
        assert_same_or_told(lambda: el.lm(formula, design), el.lm("y ~ x", data), "Intercept")


class TestEmptyCells:
    """A cell that no row has is like a level that no row has. A formula cannot drop it."""

    def test_cell_means(self, data):
        rows = data[(data.site != "west") | (data.arm != "treated")]
        means = rows.groupby(["site", "arm"]).y.mean()
        fit = el.lm("y ~ 0 + site:arm", rows)
        np.testing.assert_allclose(np.sort(fit.estimate), np.sort(means))


class TestLabels:
    def test_clusters_as_a_list_of_pairs(self, data):
        pairs = list(zip(data.site, data.dose, strict=True))
        clean = el.lm("y ~ x", data, cluster=data.site + data.dose.astype(str))
        assert_same(el.lm("y ~ x", data, cluster=pairs), clean)

    def test_ordered_groups_keep_their_order(self, data):
        levels = ["low", "medium", "high"]
        grade = pd.Categorical.from_codes(np.arange(N) % 3, levels, ordered=True)
        assert list(el.means(data.y, by=pd.Series(grade)).names) == levels


class TestRowsAndLabels:
    def test_a_fresh_index_beside_a_shuffled_one(self, data):
        rows = data.sample(frac=1, random_state=0)
        rebuilt = pd.DataFrame(np.column_stack([np.ones(N), rows.x]))
        with pytest.raises(ValueError, match="index"):
            el.lm(rows.y, rebuilt)

    def test_an_array_beside_two_orders(self, data):
        X = data[["x"]].set_axis(data.index + 1).sort_values("x")
        with pytest.raises(ValueError, match="index"):
            el.lm(data.y.set_axis(data.index + 1), X, freq_weights=data.dose.to_numpy())

    def test_a_labelled_point_in_a_region(self, data):
        columns = data[["x", "y"]]
        assert el.mean(columns).region().contains(columns.mean()[["y", "x"]])

    def test_nulls_in_an_arrow_dictionary(self, data):
        site = data.site.astype("category").mask(data.index < 20)
        table = pa.Table.from_pandas(data[["y"]].assign(site=site))
        assert_same(el.lm("y ~ site", table, nan_policy="omit"), el.lm("y ~ site", data[20:]))


class TestOwnFunctions:
    def test_a_code_beyond_the_table(self, data):
        def g(p, row):
            return row["y"] * jnp.array([1.0, 2.0, 3.0, 4.0])[row["code"].astype(int)] - p[0]

        with pytest.raises((IndexError, ValueError)):
            el.fit(g, data.assign(code=data.visit + 1.0), [0.0])
