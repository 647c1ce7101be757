"""The NumPy evaluator gives what XLA gives, and hands over to it when that pays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

from eljax.base import waiting
from eljax.base.compiled import compiled, map_items
from eljax.base.tracing.evaluator import tiers
from eljax.base.tracing.evaluator.control import Meter

RNG = np.random.default_rng(0)
ODD = np.array([np.nan, -np.inf, np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 1e30, 0.5])
WHOLE = np.array([0, 1, -1, 7, -7, 2, 3, -2, 63, 5, 64, 2**62])
A, WIDE = RNG.normal(size=(4, 4)), RNG.normal(size=(3, 5, 900))
AT = np.array([3, -1, 0, 9, 2, -7, 1])

UNARY = "abs neg exp exp2 expm1 log log1p sqrt rsqrt cbrt sign tanh atan floor ceil logistic erf"
UNARY += " erfc erf_inv square is_finite sinh cosh asin acos asinh acosh atanh"
BINARY = "add sub mul div rem max min eq ne lt le gt ge"


def floats(x):
    pairs = jnp.meshgrid(x, x)
    unary = [getattr(lax, name)(x) for name in UNARY.split()]
    binary = [getattr(lax, name)(*pairs) for name in [*BINARY.split(), "atan2", "pow"]]
    powers = [x**k for k in (-3, -1, 0, 1, 2, 5, 6)]
    casts = x.astype(int), x.astype(jnp.int32), x.astype(bool), x.astype(jnp.float32) ** WHOLE[3]
    bits = lax.bitcast_convert_type(x[1:], jnp.int64)
    return unary, binary, powers, casts, bits, jnp.round(x), lax.round(x), lax.clamp(-1.0, x, 2.0)


def integers(k):
    a, b = jnp.meshgrid(k, k)
    names = (
        "bitwise_and bitwise_or bitwise_xor shift_left shift_right_arithmetic shift_right_logical"
    )
    binary = [getattr(lax, name)(a, b) for name in f"{BINARY} {names}".split()]
    return (
        binary,
        a // b,
        a % b,
        ~k,
        ~(k > 0),
        lax.select_n((k % 3).astype(jnp.int32), k, -k, 2 * k),
    )


def orders(x):
    ties = jnp.sign(x[1:])
    by_two = lax.sort((ties, -x[1:], jnp.arange(11)), num_keys=2)
    found = [jnp.searchsorted(jnp.sort(x), x, side) for side in ("left", "right")]
    table = x.reshape(3, 4)
    places = jnp.argsort(table, 0), table.argmax(1), table.argmin(0), lax.top_k(ties, 7)
    return by_two, found, places, jnp.argsort(x, descending=True), table.max(0), x[:0].sum()


def running(a):
    each = lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp
    totals = a.prod(0), (a > 0).all(1), (a > 0).any(), (a > 0).sum(dtype=jnp.int32), a[:0].prod()
    totals += (lax.reduce_window(a, 0.0, lax.add, (2, 3), (2, 1), [(1, 0), (2, 2)], (1, 2)),)
    return [f(a, axis, reverse) for f in each for axis, reverse in [(0, True), (1, False)]], totals


def shapes(a):
    padded = [
        lax.pad(a, 9.0, [(1, -1, 2), edges]) for edges in [(-2, 3, 0), (0, 0, 1), (-1, -1, 1)]
    ]
    parts = jnp.split(a, [1, 1, 3], 1), jnp.unstack(a), jnp.tile(a, (2, 1)), jnp.stack([a, -a], 1)
    spread = jnp.broadcast_to(a[0, :, None], (2, 4, 3))
    if jax.__version_info__ >= (0, 12):  # Before that, the axes had to be in order.
        parts += (lax.broadcast_in_dim(a[:3], (4, 2, 3), (2, 0)),)
    return padded, parts, a[::-1, 1::2], lax.reshape(a, (2, 8), (1, 0)), spread.sum(0), spread + 1


def indices(a, at):
    reads = [a.at[at].get(mode=mode) for mode in ("fill", "clip")], a[at, at[::-1]], a[:, at]
    row = jnp.arange(7.0)
    adds = [a.at[at, 1].add(row, mode=mode) for mode in ("drop", "clip")]
    writes = a.at[:, at[2:]].set(row[2:]), a.at[at].max(0.5), a.at[at].min(0.0), a.at[1, at].mul(3)
    windows = jax.vmap(lambda k: lax.dynamic_slice(a, (k, 1), (2, 2)))(at)
    own = jax.vmap(lambda x, k: (x[k], x.at[k].add(1.0), lax.dynamic_update_slice(x, x[:2], (k,))))
    single = lax.dynamic_slice(a, at[2:4], (2, 3)), lax.dynamic_update_slice(a, a[:2], at[3:5])
    return reads, adds, writes, windows, own(a, at[:4]), single, a[at[0], at[2]], jnp.diagonal(a)


def products(x):
    sums = (x[:, :, None] * x[:, None]).sum(-1), (x * x[0, 0]).sum(2), (x[:, :1] * x).sum((0, 2))
    spread = (jnp.broadcast_to(x[0, 0], x.shape) * x[:, :1]).sum(2), (x * x[:, :, :1]).sum(2)
    return sums, spread, (x * x).sum(), jnp.einsum("abn,cbn->cba", x, x), x[0].T @ x[1, :, :2]


def factors(a):
    stack = jnp.stack([a, a.T, jnp.nan * a])
    flags = [
        dict(left_side=k & 1, lower=k & 2, transpose_a=k & 4, unit_diagonal=k & 8)
        for k in range(16)
    ]
    solves = [
        lax.linalg.triangular_solve(a, a.T, **{k: bool(v) for k, v in f.items()}) for f in flags
    ]
    values, vectors = jnp.linalg.eigh(stack + stack.mT)
    return solves, jnp.linalg.solve(stack, stack.mT), lax.linalg.lu(a[:, :3]), values, vectors**2


def loops(a):
    halve = jax.vmap(lambda x: lax.while_loop(lambda x: abs(x).max() > 0.2, lambda x: x / 2, x))
    scanned = lax.scan(lambda total, x: (total + x, total @ x), a[0], a, reverse=True)
    chosen = [lax.switch(k, [jnp.sin, jnp.cos, jnp.exp], a) for k in (1, a.argmax(), -a.argmax())]
    return halve(a), scanned, chosen, jax.grad(lambda a: jax.nn.softplus(a).sum())(a)


def masks(x):
    """A user's `(y - mean) * observed` must not be NaN at first, and right once it is compiled."""
    seen = jnp.isfinite(x)
    return x * seen, (seen * x).sum(), x[0] * seen[0], x[0] * seen, x[:, None] * jnp.ones(2)


def densities(a):
    special, stack = jax.scipy.special, jnp.stack([a @ a.T, -a @ a.T])
    waves = jax.value_and_grad(lambda a: abs(jnp.exp(1j * a).mean(0) / (a[0] + 2j)).sum())(a)
    gamma = jax.vmap(jax.grad(special.digamma))(abs(a[0])), special.betainc(2.0, 3.0, a**2 / 9)
    gamma += special.log_ndtr(20 * a), jax.grad(lambda a: jnp.tanh(a).sum())(a), jnp.log2(a)
    many = jnp.select([a > k / 30 for k in range(70, 0, -1)], list(range(70)))
    return waves, gamma, many, jnp.linalg.cholesky(stack), special.i0e(a), lax.complex(a, 1.0).imag


def left_to_jax(a):
    draws = jax.random.uniform(jax.random.fold_in(jax.random.key(1), a.argmax()), (3,))
    return draws, jnp.convolve(a[0], a[1]), jnp.fft.fft(a[0]).real


CASES = [(floats, ODD), (integers, WHOLE), (orders, ODD), (running, A), (shapes, A)]
CASES += [(indices, A, AT), (products, WIDE), (factors, A), (loops, A), (left_to_jax, A)]
CASES += [(masks, ODD), (densities, A)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_numpy_gives_what_xla_gives(case):
    function, *inputs = case
    found = tiers.Evaluator(jax.make_jaxpr(function)(*inputs))(Meter(np.inf), *inputs)
    expected = jax.tree.leaves_with_path(jax.jit(function)(*inputs))
    for own, (path, other) in zip(found, expected, strict=True):
        assert (own.shape, own.dtype) == (other.shape, other.dtype), path
        if own.dtype.kind == "f":
            assert_allclose(own, other, 1e4 * np.finfo(own.dtype).eps, 1e-13, err_msg=str(path))
        else:
            assert (own == other).all(), path


@pytest.mark.own_path
def test_a_loop_soon_compiles_and_only_once(compilations):
    total = compiled(lambda x: x.sum())
    for calls in range(1, 100):
        assert int(total(np.full(3, calls))) == 3 * calls
        assert len(compilations) == (calls > tiers.MOST_EVALUATIONS)


@pytest.mark.own_path
def test_long_work_is_compiled_at_its_first_call(compilations):
    count = compiled(lambda last: lax.while_loop(lambda k: k < last, lambda k: k + 1, 0 * last))
    assert count(np.int64(100)) == 100 and not compilations
    assert int(count(np.int64(10**8))) == 10**8 and len(compilations) == 1


@pytest.mark.own_path
def test_all_pairs_of_rows_are_not_stored(compilations):
    assert int(compiled(lambda x: abs(x[:, None] - x).max())(np.arange(5000.0))) == 4999
    assert len(compilations) == 1


@pytest.mark.own_path
def test_a_loop_may_give_random_keys():
    def draws(x):
        keys = lax.map(jax.random.key, x)
        return keys, jax.vmap(jax.random.uniform)(keys)

    assert_allclose(compiled(draws)(np.arange(2))[1], jax.jit(draws)(np.arange(2))[1])


@pytest.mark.own_path
def test_a_loop_goes_on_where_jit_is_disabled():
    same = compiled(lambda x: x)
    with jax.disable_jit():
        assert [same(np.array(k)) for k in range(60)] == list(range(60))


@pytest.mark.own_path
def test_a_result_does_not_change_with_the_input():
    x = np.ones(3)
    same = compiled(lambda x: x[::-1])(x)
    x[:] = 0
    assert same.tolist() == [1, 1, 1]


@pytest.mark.own_path
def test_a_users_callback_runs_once():
    seen = []

    def noisy(x):
        jax.debug.callback(seen.append, x)
        return x + 1

    assert compiled(noisy)(np.float64(1)) == 2
    jax.effects_barrier()
    assert seen == [1]


@pytest.mark.own_path
@pytest.mark.parametrize("evaluations", [0, 50])
def test_only_a_long_call_shows_progress(evaluations, monkeypatch, capsys):
    monkeypatch.setattr(tiers, "MOST_EVALUATIONS", evaluations)
    power = compiled(lambda a: lax.fori_loop(0, 200, lambda _, b: jnp.tanh(a @ b), a))
    matrices = [np.eye(200)] * 3
    monkeypatch.setattr(waiting, "QUIET_SECONDS", 1e6)
    map_items(compiled(jnp.tanh), matrices)
    assert not capsys.readouterr().err
    monkeypatch.setattr(waiting, "QUIET_SECONDS", 0.0)
    map_items(power, matrices)
    assert "of 3 answers" in capsys.readouterr().err
