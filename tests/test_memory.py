"""A notebook makes a fresh lambda each time that a cell is run. None may leave anything behind."""

import gc
import sys
import weakref

import jax
import jax.numpy as jnp
import numpy as np

import eljax as el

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
