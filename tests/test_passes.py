"""Hard replicates wait for a later pass, and wide batches leave their finished members behind."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eljax as el
from eljax.base.tracing.footprint import Footprint
from eljax.base.tracing.passes.deferred import only_where
from eljax.base.tracing.passes.narrowing import WIDE
from eljax.batch.replicate import choose_batch
from eljax.solvers.search import minimum


def draw(key, *_):
    return jax.random.uniform(key, (3,))


def drawn(n):
    return el.simulate(lambda x: x, draw, n, seed=0)


def product(operands):
    return operands["x"] * operands["scale"].sum()


def searched(x, above=0.8):
    """Stands for a search, whose global stage multiplies by 10."""
    return only_where(x > above, product, {"x": x, "scale": np.array([4.0, 6.0])}, x)


def expected(x):
    return np.where(x > 0.8, 10 * x, x)


PLACES = {
    "plain": (lambda x: searched(x[0]), lambda x: expected(x[:, 0])),
    "jit": (jax.jit(lambda x: searched(x[0])), lambda x: expected(x[:, 0])),
    "vmap": (jax.vmap(searched), expected),
    "map": (lambda x: jax.lax.map(searched, x), expected),
    "in turn": (
        lambda x: searched(searched(x[0]) / 5 + x[1] / 2),
        lambda x: expected(expected(x[:, 0]) / 5 + x[:, 1] / 2),
    ),
    "map of vmap": (
        lambda x: jax.lax.map(lambda a: jax.vmap(lambda b: searched(a + b))(x), x),
        lambda x: expected(x[:, None] + x[..., None]),
    ),
    "grad": (lambda x: jax.grad(lambda a: a * searched(a))(x[0]), lambda x: expected(x[:, 0])),
    "branch": (
        lambda x: jax.lax.cond(x[1] > 0.5, searched, lambda a: a, x[0]),
        lambda x: np.where(x[:, 1] > 0.5, expected(x[:, 0]), x[:, 0]),
    ),
    "loop": (
        lambda x: jax.lax.fori_loop(0, 2, lambda _, a: searched(a), x[0]),
        lambda x: expected(expected(x[:, 0])),
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_deferred_call_is_answered_wherever_it_is(place):
    analysis, truth = PLACES[place]
    assert_allclose(el.simulate(analysis, draw, 300, seed=0, batch=16), truth(drawn(300)))
    traced = jax.jit(lambda: el.simulate(analysis, draw, 20, seed=0, batch=8))
    assert_allclose(traced(), truth(drawn(20)))


@pytest.mark.parametrize("batch", [1, 7, WIDE])
def test_answers_do_not_depend_on_the_batch_or_on_a_resume(batch, tmp_path):
    analysis, truth = PLACES["in turn"]
    n = max(2 * batch, 40)
    el.simulate(analysis, draw, 25, seed=0, start=5, checkpoint=tmp_path)
    found = el.simulate(analysis, draw, n, seed=0, batch=batch, checkpoint=tmp_path)
    assert_allclose(found, truth(drawn(n)), rtol=1e-14)


@pytest.mark.parametrize(
    "wrap", [lambda f: f, jax.jit, lambda f: lambda x: jax.lax.map(f, x[None])]
)
def test_it_is_traced_only_once_a_replicate_needs_it(wrap):
    traces = []

    def negative(x):
        traces.append(x)
        return -x

    def study(above):
        analysis = wrap(lambda pair: only_where(pair[0] > pair[1], negative, pair[0], pair[0]))
        return el.simulate(analysis, lambda key: draw(key).at[1].set(above), 50, seed=0).ravel()

    x = drawn(50)[:, 0]
    assert_array_equal(study(2.0), x)
    assert not traces
    assert_array_equal(study(0.5), np.where(x > 0.5, -x, x))
    assert len(traces) == 1


def test_a_failure_of_the_stand_in_is_not_the_replicates():
    def analysis(x):
        return only_where(x[0] > 0.5, jnp.abs, x[0], jnp.sqrt(0.5 - x[0]))

    assert np.isfinite(el.simulate(analysis, draw, 50, seed=0)).all()


def collatz(x):
    """Nested loops, whose lengths vary widely."""

    def step(state):
        odd, count = state
        even = 3 * odd + 1
        return jax.lax.while_loop(lambda k: k % 2 == 0, lambda k: k // 2, even), count + 1

    start = (1000 * x[0]).astype(int) | 1
    return jax.lax.while_loop(lambda state: state[0] > 1, step, (start, 0))[1]


def test_a_wide_batch_gives_each_member_its_own_steps():
    def analysis(x):
        return jax.lax.map(jax.jit(collatz), jnp.stack([x, x[::-1]])), jax.vmap(collatz)(x[:, None])

    wide, narrow = (el.simulate(analysis, draw, WIDE, seed=0, batch=size) for size in (WIDE, 64))
    assert wide[0].max() > 50
    jax.tree.map(assert_array_equal, wide, narrow)


def test_a_short_run_shrinks_an_accelerators_batch():
    card = types.SimpleNamespace(platform="gpu", process_index=0, memory_stats=lambda: None)
    needs = Footprint(100, 1000, 1, 1)
    assert choose_batch(needs, 10**7, [card], None) == 2**17
    assert choose_batch(needs, 999, [card], None) == 1024
    assert choose_batch(needs, 999, [card] * 8, None) == 128


def test_a_new_sampler_of_the_same_shape_compiles_only_itself(compilations):
    def study(sampler):
        return el.simulate(lambda x: 0.5 * jnp.cumsum(x), sampler, 9, seed=0)

    study(draw)
    compilations.clear()
    found = study(lambda key: 2.5 * draw(key) + np.arange(3.0))
    assert len(compilations) == 1
    assert_allclose(found, np.cumsum(2.5 * drawn(9) + np.arange(3), axis=1) / 2)


def test_a_sampler_may_hand_over_anything():
    def sampler(key):
        x = draw(key)
        hidden = types.SimpleNamespace(x=2 * x, key=key)
        return {"x": x, "name": "twice", "hidden": hidden, "fixed": jnp.arange(3.0), "rows": 2}

    def analysis(data):
        assert data["name"] == "twice"
        again = draw(data["hidden"].key)
        return (data["hidden"].x + data["x"] + again + data["fixed"])[: data["rows"]]

    assert_allclose(el.simulate(analysis, sampler, 9, seed=0), 4 * drawn(9)[:, :2] + [0, 1])


def test_a_failure_in_the_sampler_is_seen():
    def sampler(key):
        x = draw(key)
        el.mean(jnp.where(x > 0.9, jnp.nan, x))
        return x

    count = (drawn(30) > 0.9).any(axis=1).sum()
    with pytest.raises(el.ConvergenceError, match=f"{count} with INVALID_INPUT"):
        el.simulate(jnp.sum, sampler, 30, seed=0)


def regression(key):
    z = jax.random.t(key, 3.0, (15, 3))
    return z[:, 0], z.at[:, 0].set(1.0)


@pytest.mark.slow
def test_the_global_search_mends_the_replicates_that_need_it(monkeypatch):
    def analysis(data):
        return el.lm(*data).test({1: 0.8}).statistic

    found = el.simulate(analysis, regression, 60, seed=0)
    y, X = el.simulate(lambda data: data, regression, 60, seed=0)
    assert_allclose(found, list(map(analysis, zip(y, X, strict=True))), rtol=1e-6)

    # Without it, some would be wrong.
    def local_only(local, _, operands, effort):
        return local(operands)[0]

    monkeypatch.setattr(minimum, "escalate", local_only)
    monkeypatch.setattr("eljax.base.cache._entries", {})
    local = el.simulate(analysis, regression, 60, seed=0, on_failure="keep")
    assert not np.allclose(local, found, rtol=1e-3)
