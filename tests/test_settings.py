"""eljax under JAX settings that are not the default."""

import contextlib
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from batch_worker import bootstrap, study
from numpy.testing import assert_allclose

import eljax as el
from eljax.base.compiled import compiled
from eljax.base.tracing import options
from eljax.base.tracing.settings import with_standard_settings

X = np.random.default_rng(0).exponential(size=(30, 2))
EVENT = X[:, 0] < 2 * X[:, 1]


@contextlib.contextmanager
def strict():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@contextlib.contextmanager
def x64_only_here():
    jax.config.update("jax_enable_x64", False)
    try:
        with jax.enable_x64(True):
            yield
    finally:
        jax.config.update("jax_enable_x64", True)


def mesh(kind):
    return lambda: jax.set_mesh(jax.make_mesh((1,), ("data",), axis_types=(kind,)))


@pytest.mark.parametrize(
    "setting",
    [strict, x64_only_here, mesh(jax.sharding.AxisType.Auto), mesh(jax.sharding.AxisType.Explicit)],
    ids=["strict", "enable_x64", "automatic mesh", "explicit mesh"],
)
def test_simulations_and_bootstraps_ignore_the_setting(setting):
    with setting():
        statistics, resampled = study(batch=8)["statistic"], bootstrap()
        traced = jax.jit(lambda: study(batch=8)["statistic"])()
    assert_allclose([statistics, traced], [study(batch=8)["statistic"]] * 2, rtol=1e-9)
    assert_allclose(resampled, bootstrap(), rtol=1e-9)


@pytest.mark.parametrize(
    "question",
    [
        lambda x: el.lm(x[:, 0], x[:, 1:]).summary(calibration="f").pvalue,
        lambda x: el.censored.restricted_mean(x[:, 0], EVENT, 1.0).test([0.6]).pvalue,
        lambda x: el.fit(el.equations.variance, x[:, 0], np.ones(2)).se,
    ],
    ids=["regression", "censored", "own equations"],
)
def test_strict_promotion_is_no_obstacle_to_later_transformations(question):
    jitted = jax.jit(lambda x: question(x).sum())
    with strict():
        shape = jax.eval_shape(jax.vmap(jax.grad(jitted)), np.stack([X, X])).shape
    assert shape == (2, 30, 2)


def test_rules_that_are_traced_late_get_the_standard_settings():
    def promoting(x):
        return (x + jnp.zeros((1,) * (x.ndim + 1), jnp.int32))[0]

    @jax.custom_batching.custom_vmap
    def exp(x):
        return jnp.exp(x)

    exp.def_vmap(lambda size, batched, x: (exp(promoting(x)), True))

    @jax.custom_jvp
    def growth(x):
        return exp(x)

    growth.defjvp(lambda x, dx: (growth(*x), promoting(growth(*x)) * dx[0]))

    function, x = with_standard_settings(compiled(growth)), np.arange(8.0).reshape(2, 2, 2)
    jitted = jax.jit(lambda x: function(x).sum())
    assert_allclose(jax.vmap(jitted)(x[0]), np.exp(x[0]).sum(-1))
    with strict():
        curvatures = jax.jit(jax.vmap(jax.vmap(jax.jit(jax.hessian(jitted)))))(x)
    assert_allclose(np.diagonal(curvatures, axis1=-2, axis2=-1), np.exp(x))


def test_the_callers_settings_come_back_after_an_error():
    with strict():
        with pytest.raises(ValueError, match="max_steps"):
            el.mean(X, max_steps=0)
        assert jax.config.jax_numpy_rank_promotion == "raise"


def test_public_functions_can_be_sent_to_workers():
    for function in (el.mean, el.censored.mean, el.equations.mean, el.Fit.test):
        assert pickle.loads(pickle.dumps(function)) is function


def test_an_option_that_a_later_xla_lacks_is_left_out(monkeypatch):
    known = options.compiler_options()
    monkeypatch.setitem(options.COMPILER_OPTIONS, "xla_cpu_long_gone", True)
    with pytest.raises(RuntimeError, match="xla_cpu_long_gone"):
        jax.jit(jnp.negative, compiler_options=options.COMPILER_OPTIONS)(1.0)

    monkeypatch.setattr(options, "_NEWEST_TRIED", (0,))
    options.compiler_options.cache_clear()
    try:
        assert compiled(lambda x: 2 * x)(1.5) == 3.0
        assert el.simulate(lambda x: x < 1.25, jax.random.uniform, 3, seed=0).all()
        assert options.compiler_options() == known
    finally:
        options.compiler_options.cache_clear()
