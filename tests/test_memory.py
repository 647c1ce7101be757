"""A notebook makes a fresh lambda each time that a cell is run. None may leave anything behind."""

import gc
import sys
import weakref

import jax
import jax.numpy as jnp
import numpy as np

import eljax as el
from eljax.base import cache
from eljax.base.compiled import compiled

X = np.random.default_rng(0).exponential(size=30)


def call_everything(scale):
    """Passes fresh functions that close over a fresh array, and gives a weak reference to it."""
    held = np.full(2, scale)
    fit = el.fit(lambda p, x: x * jnp.sum(held) - p[0], X, np.ones(1))
    found = fit.test(lambda p: p[0] * jnp.mean(held) - 1, method="wald").params
    assert np.isclose(fit.estimate[0], 2 * scale * X.mean()) and np.isfinite(found).all()
    sums = el.simulate(lambda x: x @ held, lambda key: jax.random.uniform(key, (2,)), 2, seed=0)
    assert (sums < 2 * scale).all()
    return weakref.ref(held)


def usage():
    gc.collect()
    return np.array([sys.getallocatedblocks(), len(jax.live_arrays())])


def test_two_hundred_fresh_lambdas_compile_nothing_and_keep_nothing(compilations):
    for scale in np.linspace(1, 2, 10):
        call_everything(scale)
    compilations.clear()
    before = usage()
    held = [call_everything(scale) for scale in np.linspace(2, 3, 200)]
    blocks, arrays = usage() - before
    assert not compilations
    assert sum(reference() is not None for reference in held) <= 2 and arrays <= 2
    # One retained trace is hundreds of blocks.
    assert blocks < 200 * 10


def test_a_process_keeps_a_bounded_number_of_programs_and_those_in_use(compilations, monkeypatch):
    monkeypatch.setattr(cache, "BUDGET", 0)
    monkeypatch.setattr(cache, "_ALWAYS_KEPT", 6)
    monkeypatch.setattr(cache, "_entries", {})
    total = compiled(lambda x: x.sum())

    def programs_after(sizes):
        for size in sizes:
            assert total(np.ones(size)) == size
            assert el.simulate(jnp.sum, lambda _, n=size: jnp.ones(n), 1, seed=0, batch=1) == size
            compilations.clear()
            assert total(np.ones(1)) == 1
            assert size == 1 or not compilations
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    before = programs_after(range(1, 5))
    assert programs_after(range(5, 15)) <= before
