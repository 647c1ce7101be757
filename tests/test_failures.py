"""`simulate` sees a failed call wherever the analysis makes it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Primitive
from jax.interpreters import mlir
from numpy.testing import assert_allclose, assert_array_equal

import eljax as el
from eljax.base.errors import raise_on_failure

FUTURE = ("jax_remat3", "jax_custom_jvp3", "jax_custom_vjp3")


@pytest.fixture(params=["present", "future"])
def defaults(request):
    """JAX as it is, and with the options that it means to make its defaults."""
    names = [name for name in FUTURE if request.param == "future" and name in jax.config.values]
    before = {name: jax.config.values[name] for name in names}
    for name in names:
        jax.config.update(name, True)
    yield
    for name, value in before.items():
        jax.config.update(name, value)


def draw(key):
    return jax.random.uniform(key, (4,))


def drawn(n, start=0):
    return el.simulate(lambda x: x, draw, n, seed=0, start=start, batch=8)


def solve(x):
    """Stands for an eljax call that fails on some data, and whose caller keeps only a boolean."""
    raise_on_failure(jnp.where(x[0] > 0.8, el.Status.SINGULAR, el.Status.CONVERGED), "The fit")
    return x[1] < 0.5


def weigh(x):
    return x[2] * solve(x)


def in_while(x):
    state = jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, solve(x)), (0, False))
    return state[1]


def in_condition(x):
    return jax.lax.while_loop(lambda done: solve(x) & ~done, lambda _: True, False)


def in_scan(x):
    rows = jnp.stack([x * 0, x])
    return jax.lax.scan(lambda n, row: (n + x[0], solve(row)), 0.0, rows)[1][1]


def with_jvp(x):
    function = jax.custom_jvp(weigh)
    function.defjvp(lambda x, dx: (weigh(*x), 7 * dx[0][0]))
    return function(x)


def with_vjp(x):
    function = jax.custom_vjp(weigh)
    function.defvjp(lambda x: (weigh(x), None), lambda _, dy: (7 * dy * jnp.eye(4)[0],))
    return function(x)


PLACES = {
    "plain": solve,
    "jit": jax.jit(solve),
    "checkpoint": lambda x: jax.checkpoint(solve)(x),
    "vmap": lambda x: jax.vmap(solve)(jnp.stack([x * 0, x]))[1],
    "cond": lambda x: jax.lax.cond(x[0] >= 0, solve, lambda x: False, x),
    "scan": in_scan,
    "while": in_while,
    "condition": in_condition,
    "custom_jvp": lambda x: with_jvp(x) > 0,
    "custom_vjp": lambda x: with_vjp(x) > 0,
    "custom_vmap": jax.custom_batching.sequential_vmap(solve),
    "grad of jit": lambda x: jax.grad(jax.jit(weigh))(x)[2] > 0,
    "grad of checkpoint": lambda x: jax.grad(jax.checkpoint(weigh))(x)[2] > 0,
    "grad of scan": lambda x: jax.grad(lambda x: jax.lax.map(weigh, x[None])[0])(x)[2] > 0,
}


@pytest.mark.parametrize("place", PLACES)
def test_a_failure_is_seen_behind_a_boolean(place, defaults):
    x, analysis = drawn(20, start=100), PLACES[place]
    failed = ", ".join(map(str, 100 + np.flatnonzero(x[:, 0] > 0.8)))
    with pytest.raises(el.ConvergenceError, match=rf"SINGULAR \(index {failed}\)") as raised:
        el.simulate(analysis, draw, 20, seed=0, start=100, batch=8)
    assert_array_equal(raised.value.results, x[:, 1] < 0.5)
    kept = el.simulate(analysis, draw, 20, seed=0, start=100, batch=8, on_failure="keep")
    assert_array_equal(kept, x[:, 1] < 0.5)


def test_a_failure_inside_a_custom_derivative_is_seen():
    def rejects(x):
        return 1.0 * (el.mean(x, max_steps=1).test([2.0]).pvalue < 0.05)

    wrapped = jax.custom_jvp(rejects)
    wrapped.defjvp(lambda x, dx: (rejects(*x), 0.0 * dx[0].sum()))
    with pytest.raises(el.ConvergenceError):
        el.simulate(wrapped, lambda key: jax.random.exponential(key, (30,)), 4, seed=0)


@pytest.mark.parametrize("function", [with_jvp, with_vjp])
def test_a_custom_derivative_survives_being_watched(function, defaults):
    def mean(shift):
        return el.simulate(lambda x: function(x + shift), draw, 4, seed=0, batch=2).mean()

    assert_allclose(jax.jit(jax.grad(mean))(0.0), 7)


def test_a_call_inside_a_primitive_that_cannot_be_watched_is_refused():
    def in_linear_solve(x):
        return jax.lax.custom_linear_solve(lambda v: v, x, lambda _, b: b * solve(x))

    with pytest.raises(TypeError, match="inside the primitive `custom_linear_solve`"):
        el.simulate(in_linear_solve, draw, 2, seed=0)

    opaque = Primitive("opaque")
    opaque.def_abstract_eval(lambda x: x)
    mlir.register_lowering(opaque, mlir.lower_fun(lambda x: x * solve(x), multiple_results=False))
    with pytest.raises(TypeError, match="cannot see whether the call failed"):
        el.simulate(opaque.bind, draw, 2, seed=0, batch=1)


def test_an_inner_simulation_passes_on_its_failures_unless_it_keeps_them():
    def study(on_failure):
        def inner(key):
            return el.simulate(solve, draw, 30, seed=key, on_failure=on_failure).mean()

        return el.simulate(inner, lambda key: key, 2, seed=0, batch=2)

    assert study("keep").shape == (2,)
    with pytest.raises(el.ConvergenceError, match="2 with SINGULAR"):
        study("raise")
