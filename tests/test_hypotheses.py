"""Names, constraint strings and the other forms of hypothesis. Nothing here is compiled."""

import collections
import contextlib

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from eljax.inference.hypotheses.forms import read_hypothesis
from eljax.inference.hypotheses.layout import Layout
from eljax.inference.hypotheses.strings import MAX_LENGTH, parse_constraints
from eljax.inference.hypotheses.targets import find_targets

NESTED = Layout.of({"z": 0, "beta": np.zeros(3), "noise": {"sd": 1.0, "df": 4.0}})
PLAIN = ("x", "x1", "x1:x2", "C(race)[T.2]", "mean[2018]", "poids_né", "dose in mg", "e", "lambda")
AWKWARD = ("6-MP", "a,b", "7", "x=1")
NAMES = PLAIN + AWKWARD
seeded = settings(max_examples=300, derandomize=True, database=None, deadline=None)


def test_names_and_params_keep_the_order_written():
    assert NESTED.names == ("z", "beta[0]", "beta[1]", "beta[2]", "noise.sd", "noise.df")
    params = NESTED.unflatten(np.arange(6.0))
    assert list(params) == ["z", "beta", "noise"] and list(params["noise"]) == ["sd", "df"]
    assert_array_equal(NESTED.flatten(dict(reversed(params.items()))), np.arange(6))
    assert NESTED.unflatten(np.zeros((7, 6)))["beta"].shape == (7, 3)


def test_other_structures():
    Pair = collections.namedtuple("Pair", "location scale")
    assert Layout.of(Pair(0, 1)).unflatten(np.array([2.0, 3.0])) == Pair(2, 3)
    assert Layout.of([0, 0.5]).names == ("theta[0]", "theta[1]")
    assert Layout.of((0.0, np.zeros((1, 2)))).names[-1] == "theta[1][0, 1]"
    with pytest.raises(TypeError, match="numbers for a"):
        Layout.of({"a": "one"})


def test_joined_names():
    one, two = Layout.vector(["mean"]), Layout.of({"a": 0.0, "b": np.zeros(1)})
    joined = Layout.join({"OJ": one, 2018: one, "trt": two})
    assert joined.names == ("OJ", "mean[2018]", "trt.a", "trt.b[0]")
    assert joined.unflatten(np.arange(4.0))["trt"]["a"] == 2
    quantity, _, _ = read_hypothesis("OJ - mean[2018] = 2 * trt.b[0]", joined)
    assert_array_equal(quantity.matrix, [[1, -1, 0, -2]])
    joined_vector = Layout.join({"trt": two, "ctl": Layout.vector(["x", "y"])})
    quantity, _, _ = read_hypothesis({"ctl": {"y": 1}, "trt": {"b": 0}}, joined_vector)
    assert quantity.involved.tolist() == [1, 3]
    assert [target.name for target in find_targets("trt", joined)] == ["trt.a", "trt.b[0]"]


@pytest.mark.parametrize(
    "hypothesis",
    [
        {"beta[1]": 2, "noise.sd": -1e-3},
        {4: -1e-3, -4: 2},
        {"noise": {"sd": -1e-3}, "2 * beta[1] + 1": 5},
        pd.Series({"noise.sd": -1e-3, "beta[1]": 2}),
        "noise.sd = -1e-3, `beta[1]` == 2",
        "-beta[1] / 2 = -1, noise.sd + 0.001, 3 * beta[1] = 6",
        "beta[1] + noise.sd = 1.999, beta[1] - noise.sd = 2.001",
        ["beta[1] = 2", "noise.sd = -.001"],
    ],
    ids=str,
)
def test_every_way_to_fix_two_parameters(hypothesis):
    quantity, value, _ = read_hypothesis(hypothesis, NESTED)
    assert quantity.selects
    assert_allclose(value[np.argsort(quantity.involved)], [2, -1e-3], rtol=1e-9)
    assert sorted(quantity.involved) == [2, 4]


def test_redundant_constraints_are_dropped_in_any_units():
    text = "z = 1e-15 * beta[0], 1e-15 * beta[0] = beta[1] + 0.1, z - beta[1] = 0.1"
    assert read_hypothesis(text, NESTED)[0].size == 2
    assert read_hypothesis("z + 1e-15 * beta[0] = 0, z = 0", NESTED)[0].size == 2
    assert read_hypothesis("beta[0] = beta[1] = beta[2]", NESTED)[0].size == 2


@pytest.mark.parametrize(
    ("hypothesis", "words"),
    [
        ({"zeta": 1}, "'zeta' is unknown.*'beta\\[0\\]'"),
        ("beta[3] = 1", "'beta\\[3\\]' is unknown"),
        (lambda p: p["zeta"], "unknown name 'zeta'"),
        (lambda p: p["beta"][3], "out of bounds"),
        ({6: 1}, "positions"),
        ({"z": np.nan}, "finite"),
        ({"z": "1"}, "numbers"),
        ({"beta": [1, 2]}, "size 3"),
        ({}, "empty"),
        ([1, 2], "6 parameters"),
        ({"z": 1, 0: 2}, "contradict"),
        ("z = 1e-20, z = 2e-20", "contradict"),
        ("z - z = 0", "no parameter"),
        ("z ^ 2 = 1", r"\*\*"),
        ("z // 2 = 1", "not an arithmetic"),
        ("z * 9 ** 9 ** 9", "finite"),
        ("z * log(-1)", "finite"),
        ("exp(z) = 1, z * z = 4", "2 constraints on 1"),
        ("*".join("z" * 150), "100 operations"),
        (lambda p: p["beta"]["x"], r"fit.confint\('noise.df / z'\)"),
        ("z > 0", "alternative"),
        ("z ^ 2 = 1", "may appear"),
        ("z / 0 = 1", "finite"),
        ("z / 1e999 = 1", "finite"),
        ("print(z) = 1", "only functions are exp, log, sqrt"),
        ("-" * 9000 + "z", "deeply"),
        ("z" + " " * MAX_LENGTH, "10,000 characters"),
        (lambda p: p["z"] == 1, "return `a - b`"),
        (lambda p: np.log(p["z"]), "jax.numpy"),
        (lambda p: 1.0, "depends"),
    ],
    ids=lambda value: "function" if callable(value) else str(value)[:20],
)
def test_refusals(hypothesis, words):
    with pytest.raises((ValueError, TypeError), match=words):
        read_hypothesis(hypothesis, NESTED)


def test_a_long_sum():
    (constraint,) = parse_constraints(" + ".join(["x"] * 2000) + " = 1", NAMES)
    assert constraint.row[0] == 2000


@pytest.mark.parametrize(
    ("text", "value", "involved"),
    [
        ("log(x) - `a,b` / exp", np.log(2) - 5 / 3, [0, 1, 2]),
        ("exp (exp) + 1", np.exp(3) + 1, [1]),
        ("-x ** 2 + 2 ** -exp", -4 + 1 / 8, [0, 1]),
        ("(1 - exp) ** 3 / sqrt(2 * x + 5)", -8 / 3, [0, 1]),
        ("3 * (x * exp - 1) / 2 + x ** 0.5", 7.5 + 2**0.5, [0, 1]),
        ("sqrt(exp) ** x", 3.0, [0, 1]),
        ("log(y) * x", 14.0, [0, 3]),  # a parameter's own name comes first
    ],
)
def test_nonlinear_strings(text, value, involved):
    layout, theta = Layout.vector(["x", "exp", "a,b", "log(y)"]), np.array([2.0, 3, 5, 7])
    ((_, quantity),) = find_targets(text, layout)
    assert_allclose(quantity(theta), value, rtol=1e-14)
    assert quantity.involved.tolist() == involved
    for hypothesis in (f"{text} = 4", {text: 4}):
        quantity, null, direction = read_hypothesis(hypothesis, layout)
        assert_allclose(direction * (quantity(theta) - null), value - 4, rtol=1e-14)


def test_what_is_linear_stays_linear():
    quantity, value, _ = read_hypothesis("z ** 1 * sqrt(4) + 0 * exp(z) = 2 ** 3", NESTED)
    assert quantity.selects and value == [4]


def test_functions_tell_which_parameters_they_read():
    quantity, _, _ = read_hypothesis(lambda p: p["beta"][-1] / p["noise"]["df"], NESTED)
    assert quantity.involved.tolist() == [3, 5]
    for function in (
        lambda p: p["beta"][1:] - p["z"],
        lambda p: jnp.array([p["beta"][1] / p["z"], p["z"] * p["beta"][2]]),
    ):
        targets = find_targets(function, NESTED)
        assert [target.quantity.involved.tolist() for target in targets] == [[0, 2], [0, 3]]


numbers = st.floats(-1e6, 1e6, allow_subnormal=False).filter(bool)


@seeded
@given(st.dictionaries(st.sampled_from(NAMES), numbers, min_size=1), numbers, st.booleans())
def test_what_is_written_is_what_is_read(coefficients, value, quoted):
    terms = [
        f"{number!r}*{name}" if name in PLAIN and not quoted else f"`{name}` * ({number!r})"
        for name, number in coefficients.items()
    ]
    (found,) = parse_constraints(f"{'+'.join(terms)} = {value!r}", NAMES)
    assert_array_equal(found.row, [coefficients.get(name, 0) for name in NAMES])
    assert found.constant == -value and not found.curved


pieces = [*NAMES, *"+-*/=,()[]`. \n\0", "**", "1", "1e308", "1j", "True", "_p0", "_ｐ99", " if "]


@seeded
@given(st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=9).map("".join))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(ValueError):
        quantity, value, _ = read_hypothesis(text, Layout.vector(NAMES))
        assert np.isfinite(value).all()
        assert quantity.curved or np.linalg.matrix_rank(quantity.matrix, tol=0) == len(value)
        assert all(NAMES[position] in text for position in quantity.involved)
