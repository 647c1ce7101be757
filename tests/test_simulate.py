"""`simulate` on one device. The analyses are small, since each one compiles."""

import _thread
import signal
import threading
import types

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eljax as el
from eljax.base.pytree import record
from eljax.base.tracing.footprint import batch_size, footprint

SHIFT = 1.0


def draw(key, *_):
    return jax.random.uniform(key, (4,))


def total(x):
    return x.sum()


def drawn(n, seed=0, start=0):
    root = jax.random.key(seed)
    return np.array([draw(jax.random.fold_in(root, start + i)) for i in range(n)])


@record
class Result:
    value: jax.Array
    status: jax.Array

    @property
    def ok(self):
        return self.status <= 1


@pytest.mark.parametrize("batch", [None, 1, 7, 10**12])
def test_each_replicate_has_its_own_key_whatever_the_batch(batch):
    sums = el.simulate(total, draw, 30, seed=5, start=11, batch=batch)
    assert type(sums) is np.ndarray
    assert_allclose(sums, drawn(30, seed=5, start=11).sum(axis=1), rtol=1e-14)


def test_every_kind_of_seed_gives_the_same_replicates():
    expected = el.simulate(total, draw, 5, seed=3)
    for seed in (np.int32(3), jnp.asarray(3), jax.random.key(3), jax.random.PRNGKey(3)):
        assert_array_equal(el.simulate(total, draw, 5.0, seed=seed), expected)


def test_new_values_are_seen_and_compile_nothing(compilations, monkeypatch):
    def study(n, scale, offsets):
        return el.simulate(
            lambda x, scale: scale * (x + offsets) + SHIFT, draw, n, seed=n, args=(scale,)
        )

    study(10, 2.0, np.zeros(4))
    assert compilations
    compilations.clear()
    monkeypatch.setitem(globals(), "SHIFT", 7.0)
    results = study(5000, 3.0, np.arange(4.0))
    assert not compilations
    assert_allclose(results[:9], 3 * (drawn(9, seed=5000) + np.arange(4)) + 7)


@pytest.mark.parametrize("kind", ["rbg", "unsafe_rbg"])
def test_replicates_of_other_generators_ignore_the_batch_too(kind):
    def sampler(key):
        first, second = jax.random.split(key)
        return jax.vmap(draw)(jax.random.split(first)).ravel() + jax.random.normal(second)

    root = jax.random.key(3, impl=kind)
    expected = [sampler(jax.random.fold_in(root, i)) for i in range(7)]
    for batch in (1, 3, 8):
        assert_allclose(el.simulate(lambda x: x, sampler, 7, seed=root, batch=batch), expected)

    def total_of(scale):
        return el.simulate(lambda x: scale * x, sampler, 7, seed=root, batch=4).sum()

    assert_allclose(jax.jit(jax.grad(total_of))(2.0), np.sum(expected))


def test_a_numpy_draw_in_the_analysis():
    def analysis(x):
        return el.mean(x + np.random.default_rng().normal(size=30)).test([0.0]).pvalue

    with pytest.raises(ValueError, match=r"jax.random"):
        el.simulate(analysis, lambda key: jax.random.normal(key, (30,)), 10, seed=0)


def test_a_numpy_draw_is_refused_after_a_constant_of_the_same_form():
    def study(shift):
        return el.simulate(lambda x: x + shift(), draw, 3, seed=0)

    rng = np.random.default_rng(0)
    assert_allclose(study(lambda: np.random.default_rng(1).random()), drawn(3) + 0.5118216247)
    for _ in range(2):
        with pytest.raises(ValueError, match="without its key"):
            study(rng.random)


def test_a_numpy_draw_is_refused_behind_a_cached_trace():
    noisy = jax.jit(lambda x: x + np.random.default_rng().random())
    for _ in range(2):
        with pytest.raises(ValueError, match="without its key"):
            el.simulate(noisy, draw, 3, seed=0)


def test_a_custom_batching_rule_compiles_once_and_is_seen_to_change(compilations, tmp_path):
    def study(rule, **options):
        doubled = jax.custom_batching.custom_vmap(lambda x: 2 * x)
        doubled.def_vmap(rule)
        return el.simulate(doubled, draw, 3, seed=0, batch=4, **options)

    assert_allclose(study(lambda size, batched, x: (3 * x, True)), 3 * drawn(3))
    study(lambda size, batched, x: (2 * x, True), checkpoint=tmp_path)
    compilations.clear()
    assert_allclose(study(lambda size, batched, x: (2 * x, True)), 2 * drawn(3))
    assert_allclose(
        study(lambda size, batched, x: (2 * x, True), checkpoint=tmp_path), 2 * drawn(3)
    )
    assert not compilations


def test_a_column_in_args_is_an_array():
    shifted = el.simulate(jnp.add, draw, 3, seed=0, args=(pd.Series([1.0, 2, 3, 4]),))
    assert_allclose(shifted, drawn(3) + np.arange(1, 5))


def test_a_failed_fit_is_seen_behind_a_decision():
    def sampler(key):
        x = draw(key)
        return jnp.where(x > 0.95, jnp.nan, x)

    with pytest.raises(el.ConvergenceError) as raised:
        el.simulate(jax.jit(lambda x: el.mean(x).estimate > 0.5), sampler, 40, seed=0)
    bad = (drawn(40) > 0.95).any(axis=1)
    assert f"{bad.sum()} with INVALID_INPUT" in str(raised.value)
    assert_array_equal(raised.value.results[~bad, 0], drawn(40)[~bad].mean(axis=1) > 0.5)


def test_callbacks_that_differ_share_no_code():
    def through(function):
        def analysis(x):
            return jax.pure_callback(function, x, x, vmap_method="expand_dims")

        return el.simulate(analysis, draw, 3, seed=0, batch=4)

    assert_allclose(through(lambda x: np.asarray(x) + 1), drawn(3) + 1)
    assert_allclose(through(lambda x: np.asarray(x) + 2), drawn(3) + 2)


def test_nan_is_a_failure_unless_a_good_status_accounts_for_it():
    def run(analysis):
        return el.simulate(analysis, draw, 20, seed=0, batch=8)

    count = (drawn(20)[:, 0] < 0.5).sum()
    with pytest.raises(el.ConvergenceError, match=f"{count} with NaN"):
        run(lambda x: {"log": jnp.log(x[0] - 0.5)})
    with pytest.raises(el.ConvergenceError, match=f"{count} with NOT_CONVERGED"):
        run(lambda x: [Result(x, 2 * (x[0] < 0.5))])
    results = run(lambda x: Result(jnp.log(x[0] - 0.5), 1 * (x[0] < 0.5)))
    assert np.isnan(results.value).sum() == count


def test_it_can_be_compiled_and_differentiated():
    def mean_square(scale):
        return el.simulate(lambda x: (scale * x[0]) ** 2, draw, 10, seed=0, batch=4).mean()

    value, slope = jax.jit(jax.value_and_grad(mean_square))(3.0)
    assert_allclose([value, slope], np.array([9, 6]) * np.mean(drawn(10)[:, 0] ** 2))


def test_a_solver_is_differentiated_through_a_batch():
    def mean_statistic(centre):
        def analysis(x):
            return el.solve_dual(jnp.append(x, np.array([-1.0, 2.0])) - centre).statistic

        return el.simulate(analysis, draw, 4, seed=0, batch=4).mean()

    secant = (mean_statistic(0.3001) - mean_statistic(0.2999)) / 2e-4
    assert_allclose(jax.jit(jax.grad(mean_statistic))(0.3), secant, rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"n_replicates": 0}, ValueError, "`n_replicates` must be a whole number from 1"),
        ({"n_replicates": 2.5}, ValueError, "`n_replicates`"),
        ({"n_replicates": "9"}, TypeError, "`n_replicates`"),
        ({"start": -1}, ValueError, "`start`"),
        ({"start": 2**32 - 1}, ValueError, r"2\*\*32"),
        ({"batch": 0}, ValueError, "`batch`"),
        ({"seed": None}, TypeError, "`seed`"),
        ({"seed": 0.5}, TypeError, "`seed`"),
        ({"seed": 2**70}, ValueError, "`seed`"),
        ({"args": np.ones(3)}, TypeError, r"args=\(value,\)"),
        ({"args": ("text",)}, TypeError, "`args` must hold only arrays"),
        ({"devices": []}, ValueError, "`devices`"),
        ({"devices": 2}, TypeError, "`devices`"),
        ({"on_failure": "skip"}, ValueError, "`on_failure`"),
        ({"progress": "yes"}, ValueError, "`progress`"),
        ({"checkpoint": True}, TypeError, "`checkpoint`"),
        ({"sampler": np.ones(3)}, TypeError, "`sampler` must be a function"),
        ({"sampler": lambda key: np.random.default_rng().random(3)}, ValueError, "without its key"),
        (
            {"sampler": lambda key: jax.random.normal(key) + np.random.default_rng().random(3)},
            ValueError,
            "without its key",
        ),
        ({"analysis": lambda x: None}, ValueError, "nothing to stack"),
        ({"analysis": lambda x: "done"}, TypeError, "What `analysis` returns"),
        ({"analysis": lambda x: np.log(x)}, TypeError, "traces `sampler` and `analysis`"),
    ],
)
def test_bad_arguments_are_named(changes, error, message):
    call = {"analysis": total, "sampler": draw, "n_replicates": 5, "seed": 0}
    with pytest.raises(error, match=message):
        el.simulate(**call | changes)


def test_a_bar_appears_when_asked_for_or_when_the_run_is_long(capsys, monkeypatch):
    def shows(progress):
        el.simulate(total, draw, 30, seed=0, progress=progress)
        return "30/30" in capsys.readouterr().err

    monkeypatch.setattr("eljax.batch.progress._QUIET_SECONDS", 1e6)
    assert shows(True)
    assert not shows(None)
    monkeypatch.setattr("eljax.batch.progress._QUIET_SECONDS", 0.0)
    assert shows(None)
    assert not shows(False)


@pytest.fixture
def interruptible():
    """A process that a shell starts in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_an_interrupt_starts_no_further_batch(interruptible):
    seen, released = [], threading.Event()

    def note(x):
        seen.append(x)
        if x is seen[0]:
            _thread.interrupt_main()
        assert released.wait(60)

    def analysis(x):
        jax.debug.callback(note, x)
        return x

    with pytest.raises(KeyboardInterrupt):
        el.simulate(analysis, draw, 100_000, seed=0, batch=1)
    released.set()
    for thread in threading.enumerate():
        if thread.name.startswith("eljax"):
            thread.join()
    assert 0 < len(seen) < 1000


def needs_of(n):
    def analysis(key, shared):
        def step(state):
            return state[0] + 1, state[1] + jnp.sum(shared @ shared.T)

        x = jax.random.normal(key, (n,))
        jnp.outer(x, x)
        return jax.lax.while_loop(lambda state: state[0] < 3, step, (0, x))[1].sum()

    return footprint(jax.make_jaxpr(analysis)(jax.random.key(0), np.ones((900, 9))).jaxpr, [1, 0])


def test_shared_and_unused_arrays_do_not_shrink_the_batch():
    assert needs_of(1000).largest == 1000
    cpu = types.SimpleNamespace(platform="cpu")
    assert batch_size(needs_of(1000), cpu) == 4 * batch_size(needs_of(4000), cpu)
    assert batch_size(needs_of(10**7), cpu) == 1


def test_a_replicate_with_a_batch_of_its_own_narrows_the_batch():
    def halvings(x):
        return jax.lax.while_loop(lambda x: x > 1, lambda x: x / 2, x)

    cpu = types.SimpleNamespace(platform="cpu")
    alone = footprint(jax.make_jaxpr(halvings)(1.0).jaxpr, [True])
    nested = footprint(jax.make_jaxpr(jax.vmap(halvings))(np.ones(64)).jaxpr, [True])
    assert batch_size(alone, cpu) == 64 * batch_size(nested, cpu)


def test_the_batch_size_follows_what_a_custom_batching_rule_does():
    def halvings(x):
        return jax.lax.while_loop(lambda y: y.sum() > 1, lambda y: y / 2, jnp.outer(x, x)).sum()

    side_by_side = jax.custom_batching.custom_vmap(halvings)
    side_by_side.def_vmap(lambda size, batched, x: (jax.vmap(halvings)(x), True))
    together, in_turn = (
        footprint(jax.make_jaxpr(function)(np.ones(30)).jaxpr, [True])
        for function in (side_by_side, jax.custom_batching.sequential_vmap(halvings))
    )
    assert (together.largest, together.loops, together.lanes) == (900, 1, 1)
    assert in_turn.peak < 100 and (in_turn.loops, in_turn.lanes) == (0, 1)


def test_an_accelerator_is_filled_but_not_exhausted():
    def card(gigabytes):
        stats = {"bytes_limit": gigabytes * 2**30}
        return types.SimpleNamespace(platform="gpu", memory_stats=lambda: stats)

    needs = needs_of(1000)
    assert needs.peak >= 2000
    assert batch_size(needs, card(80)) * 1000 > 10**7
    assert 2**30 / 16 < batch_size(needs, card(1)) * needs.peak * 8 <= 2**30 / 4
