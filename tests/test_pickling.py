"""Results go to other processes, and answer there as they did here."""

import collections
import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from batch_worker import finish, launch
from numpy.testing import assert_allclose, assert_array_equal

import eljax as el
from eljax.base.tracing.program import trace

X, Y = np.random.default_rng(0).exponential(size=(2, 30))
SCALE = 2.0


def reloaded(value):
    return pickle.loads(pickle.dumps(value))


def test_a_fit_can_be_pickled():
    data = pd.DataFrame({"x": X, "y": Y + 1})
    fit = el.fit(lambda p, row: jnp.tanh(row["y"] - p["centre"]), data, {"centre": 0.0})
    again = pickle.loads(pickle.dumps(fit))
    assert again.test([2.0]).statistic == pytest.approx(fit.test([2.0]).statistic)


def test_a_fit_answers_in_a_fresh_process_as_its_function_was(tmp_path, monkeypatch):
    fit = el.fit(lambda p, x: jax.nn.softplus(SCALE * (x - p[0])) - 1, X, np.ones(1))
    expected = fit.test([1.0]).statistic
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    (tmp_path / "fit").write_bytes(pickle.dumps(fit))
    finish(launch("testing_a_pickle", tmp_path))
    assert_allclose(pickle.loads((tmp_path / "test").read_bytes()).statistic, expected, rtol=1e-12)


@jax.custom_jvp
def sine_on_host(x):
    return jax.pure_callback(lambda x: np.sin(x), x, x, vmap_method="expand_dims")


sine_on_host.defjvps(lambda change, _, x: change * jnp.cos(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.nn.relu(x) * jax.scipy.special.log_ndtr(x) + jnp.logaddexp(x, 1.0),
        lambda x: jnp.linalg.solve(jnp.eye(2) + jnp.outer(x, x), x) @ jnp.eye(2),
        lambda x: jax.lax.scan(lambda c, y: (c * y, c), 1.0, jnp.sort(x)[jnp.array([1, 0])])[1],
        lambda x: jax.lax.cond(x[0] > 0, jax.checkpoint(jax.vmap(jax.nn.softplus)), jnp.cos, x),
        lambda x: x**2 * jax.random.normal(jax.random.key(0), (2,)),
        lambda x: jax.lax.custom_root(
            lambda y: y**3 - x, x, lambda *_: jnp.cbrt(x), lambda g, y: y / g(jnp.ones(2))
        ),
        sine_on_host,
    ],
    ids=["rules", "linear algebra", "loops", "branches", "random", "root", "callback"],
)
def test_a_traced_function_keeps_its_values_and_derivatives(function):
    def answers(program):
        both = jax.vmap(lambda x: (program(x), jax.hessian(program)(x)))
        return np.concatenate([part.ravel() for part in jax.jit(both)(X[:4].reshape(2, 2))])

    program = trace(function, X[:2])
    unused, expected = reloaded(program), answers(program)
    assert_array_equal(answers(unused), expected)
    assert reloaded(reloaded(program)).fingerprint() == program.fingerprint()


def test_a_loaded_callback_is_not_mistaken_for_one_at_the_same_address():
    with_callback, without = trace(sine_on_host, X), trace(jnp.sin, X)
    assert reloaded(with_callback).form != with_callback.form
    assert reloaded(without).form == without.form


def fit_with_local_parts():
    init = collections.namedtuple("Parameters", "centre")(1.0)
    return el.fit(lambda p, x: x - p.centre, X, init, optimizer=optax.adam(0.1))


RESULTS = {
    "local parts": fit_with_local_parts,
    "region": lambda: el.mean(np.c_[X, Y]).region([0, lambda p: p[0] * p[1]], method="wald"),
    "intervals": lambda: el.mean(X).confint(calibration=el.Empirical(np.arange(40.0) / 9)),
    "drm": lambda: el.drm([X, Y], basis=lambda x: jnp.array([x])),
    "curve": lambda: el.censored.kaplan_meier(X, X < Y),
    "stacked": lambda: el.simulate(el.mean, lambda key: jax.random.normal(key, (9,)), 3, seed=0),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_is_the_same_after_pickling_or_copying(name):
    result = RESULTS[name]()
    for again in (reloaded(result), copy.deepcopy(result), copy.copy(result)):
        assert type(again) is type(result) and repr(again) == repr(result)
        for mine, theirs in zip(jax.tree.leaves(again), jax.tree.leaves(result), strict=True):
            assert_array_equal(mine, theirs)
    # So a copy compiles nothing.
    assert jax.tree.structure(copy.deepcopy(result)) == jax.tree.structure(result)


def test_an_error_carries_its_replicates_to_another_process():
    error = reloaded(el.ConvergenceError("failed", X))
    assert str(error) == "failed"
    assert_array_equal(error.results, X)
