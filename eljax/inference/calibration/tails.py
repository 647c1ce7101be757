"""Upper tails and their inverses, in NumPy for concrete values and in JAX under a trace."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, is_traced, namespace

# Nodes on the upper half of a hyperbola that leans right, where exp(−sx) decays, but by less than
# 45°, so that the Gaussian factor of many small weights decays too.
_STEP = 0.1
_TIMES = _STEP * (np.arange(192) + 0.5)
# Most are needed only over a chi-square, which puts a power of s in place of that exponential.
_NODES = 64
_LEAN = 0.45
_CONTOUR = 1j * np.sinh(_TIMES) + _LEAN * (np.cosh(_TIMES) - 1)
_TANGENT = (1j * np.cosh(_TIMES) + _LEAN * np.sinh(_TIMES)) * _STEP / np.pi

# Directions in a quadrant, evenly spaced in the logarithm of their slope, and each one's share.
_SLOPES = np.exp(0.2 * np.arange(-144, 128))
_ARCS = _SLOPES / (1 + _SLOPES**2) / np.sum(_SLOPES / (1 + _SLOPES**2))

# For `invert`, in log x. Bisection alone would bring its bracket of 600 to this within 50 steps.
_TOLERANCE, _MOST_STEPS = 1e-12, 100


def special(*values: Any) -> Any:
    """The module of special functions for these values. SciPy's is imported on first use."""
    if is_traced(values):
        import jax.scipy.special as functions
    else:
        import scipy.special as functions  # type: ignore[no-redef]
    return functions


def chi2_tail(x: Array, df: int) -> Array:
    """P(χ² > x), by the finite sum for a whole `df`: `gammaincc` is slow to compile and to run."""
    if df == 0:
        return 1.0 + 0.0 * x
    powers = [twice / 2 for twice in range(df % 2, df, 2)]
    if isinstance(x, float):
        y = min(max(x / 2, 1e-300), 1e300)
        terms = [math.exp(a * math.log(y) - y - math.lgamma(a + 1)) for a in powers]
        return np.float64(min(sum(terms, df % 2 * math.erfc(math.sqrt(y))), 1.0))
    xp = namespace(x)
    y = xp.clip(x / 2, 1e-300, 1e300)
    tail = special(x).erfc(xp.sqrt(y)) if df % 2 else 0.0
    if powers:
        log_gammas = np.array([math.lgamma(a + 1) for a in powers])
        exponents = xp.log(y)[..., None] * np.array(powers) - y[..., None] - log_gammas
        tail = tail + xp.exp(exponents).sum(-1)
    return xp.minimum(tail, 1.0)


def chi2_critical(alpha: Array, df: int) -> Array:
    """The x at which the chi-square's tail is `alpha`."""
    if df == 0:
        return 0.0 * alpha
    if is_traced(alpha):
        return invert(lambda x: chi2_tail(x, df), alpha, float(df))
    return special().chdtri(df, alpha)


def f_tail(x: Array, df: int, design_df: Array | None) -> Array:
    """P(χ² / S > x), where S is an independent χ²_ν / ν for ν = `design_df`, or 1 without it."""
    if design_df is None:
        return chi2_tail(x, df)
    return special(x, design_df).betainc(design_df / 2, df / 2, design_df / (design_df + x))  # type: ignore[no-any-return]


def f_critical(alpha: Array, df: int, design_df: Array | None) -> Array:
    """The x at which `f_tail` is `alpha`."""
    if design_df is None:
        return chi2_critical(alpha, df)
    if is_traced((alpha, design_df)):
        start = chi2_critical(alpha, df) + 0.0 * design_df
        return invert(lambda x: f_tail(x, df, design_df), alpha, start)
    share = special().betainccinv(df / 2, design_df / 2, alpha)
    return design_df * share / special().betaincinv(design_df / 2, df / 2, alpha)  # type: ignore[no-any-return]


@np.errstate(invalid="ignore", over="ignore")  # a failed replicate is NaN
def weighted_chi2_tail(x: Array, weights: Array, design_df: Array | None = None) -> Array:
    """P(Σ wⱼ Zⱼ² / S > x), with S as in `f_tail` and weights ≥ 0 along the last axis.

    It inverts the moment generating function M along a contour through the saddle point of
    M(s) exp(−sx) / s (Rice, 1980). The integrand has the size of the answer there, so nothing
    cancels however small that is. Below the mean, the saddle left of the pole gives the lower tail.
    It has about ten significant digits.
    """
    xp = namespace(x, weights, design_df)
    largest = xp.maximum(weights.max(-1), 1e-300)
    if weights.shape[-1] == 1:
        return f_tail(x / largest, 1, design_df)
    if weights.shape[-1] == 2:
        return _polar_tail(x, largest, weights.min(-1) / largest, design_df)
    # In these units M(s) = Π (1 − rⱼ s)^(−1/2), and its first branch point is at 1.
    rates = weights / largest[..., None]
    # Beyond this the tail underflows.
    ceiling = 4.0 * weights.shape[-1] + 4000.0 if design_df is None else 1e100
    y = xp.maximum(xp.minimum(x / 2, ceiling * largest) / largest, 1e-100)
    # The mean of exp(−syS) is (1 + sy / a)^(−a), for a = ν / 2.
    a = None if design_df is None else xp.asarray(design_df / 2)
    saddle, width = _saddle(*(jax.lax.stop_gradient((y, rates, a)) if xp is jnp else (y, rates, a)))
    gaps, nodes = 1 - rates * saddle[..., None], slice(_NODES if a is None else None)
    shift = width[..., None] * _CONTOUR[nodes]
    shares = (rates / gaps)[..., None]
    real, imaginary = 1 - shares * shift.real[..., None, :], -shares * shift.imag[..., None, :]
    size, turn = (
        -xp.log(real**2 + imaginary**2).sum(-2) / 4,
        -xp.arctan2(imaginary, real).sum(-2) / 2,
    )
    if a is None:
        exponent, at_saddle = shift * y[..., None], saddle * y
    else:
        exponent = a[..., None] * xp.log(1 + shift * (y / (a + saddle * y))[..., None])
        at_saddle = xp.where(x == np.inf, np.inf, a * xp.log1p(saddle * y / a))
    size, turn = size - exponent.real, turn - exponent.imag
    factor = width[..., None] * _TANGENT[nodes] / (saddle[..., None] + shift)
    integral = (xp.exp(size) * (xp.sin(turn) * factor.real + xp.cos(turn) * factor.imag)).sum(-1)
    return (saddle < 0) + integral * xp.exp(-xp.log(gaps).sum(-1) / 2 - at_saddle)


def _polar_tail(x: Array, largest: Array, ratio: Array, design_df: Array | None) -> Array:
    """The tail for two weights: along each direction, the squared length is exponential."""
    xp = namespace(x, ratio, design_df)
    scales = (1 + _SLOPES**2) / (1 + xp.asarray(ratio)[..., None] * _SLOPES**2)
    x = xp.minimum(x, 4000.0 * largest) if design_df is None else x
    exponents = xp.asarray(x / largest)[..., None] / 2 * scales
    if design_df is not None:
        a = xp.asarray(design_df / 2)[..., None]
        exponents = a * xp.log1p(exponents / a)
    return xp.minimum((_ARCS * xp.exp(-exponents)).sum(-1), 1.0)


def _saddle(y: Array, rates: Array, a: Array | None) -> tuple[Array, Array]:
    """Roughly the saddle point, by bisection, and the width of the integrand about it."""
    xp, half = namespace(y, rates, a), rates.shape[-1] / 2
    upper, spread = y > rates.sum(-1) / 2, 0.0 if a is None else 1 / a

    def point(u: Array) -> Array:
        return xp.where(upper, 1 / (1 + xp.exp(-u)), -xp.exp(-u))

    def halve(state: tuple[Array, Array]) -> tuple[Array, Array]:
        u, step = state
        s = point(u)
        slope = (rates / (1 - rates * s[..., None])).sum(-1) / 2 - y / (1 + spread * s * y) - 1 / s
        return xp.where(slope > 0, u - step, u + step), step / 2

    low = xp.where(upper, -math.log(half + 1), xp.log(y / (half + 1) + spread * y))
    high = xp.log(xp.where(upper, 4 + 2 * y / (1 + spread * y / 2), y + spread * y))
    state = ((low + high) / 2, (high - low) / 4)
    for_each_bit = 7 + int(math.log2(half + 1))
    if xp is jnp:
        state = jax.lax.fori_loop(0, for_each_bit, lambda _, state: halve(state), state)
    else:
        for _ in range(for_each_bit):
            state = halve(state)
    s = point(state[0])
    curvature = ((rates / (1 - rates * s[..., None])) ** 2).sum(-1) / 2 + 1 / s**2
    curvature += spread * (y / (1 + spread * s * y)) ** 2
    return s, 0.8 / xp.sqrt(curvature)


@np.errstate(invalid="ignore")
def invert(tail: Callable[[Array], Array], alpha: Array, start: Array | float, *data: Any) -> Array:
    """The x > 0 at which `tail` is `alpha`, elementwise. `data` is what `tail` closes over.

    Against log x, the function log(−log tail) is nearly straight, so a bracketed secant is fast.
    """
    xp = namespace(alpha, start, data)

    def miss(u: Array) -> Array:
        logs = xp.log(xp.clip(tail(xp.exp(u)), 1e-300, 1 - 1e-16))
        return xp.log(logs / xp.log(alpha))

    def unfinished(state: tuple[Array, ...]) -> Array:
        return (state[0] < _MOST_STEPS) & (xp.abs(state[1] - state[2]) > _TOLERANCE).any()

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, u, last, last_miss, low, high = state
        now, moving = miss(u), xp.abs(u - last) > _TOLERANCE
        low, high = xp.where(now < 0, u, low), xp.where(now > 0, u, high)
        slope = xp.where(count == 0, 2.0, (now - last_miss) / xp.where(moving, u - last, 1.0))
        guess = u - xp.clip(now / xp.maximum(slope, 1e-9), -3.0, 3.0)
        guess = xp.where((guess < low) | (guess > high), (low + high) / 2, guess)
        return count + 1, xp.where(moving, guess, u), u, now, low, high

    def solve(_: Any, u: Array) -> Array:
        state: tuple[Array, ...] = (xp.asarray(0), u, u + 1, 0 * u, u - 300, u + 300)
        if xp is jnp:
            return jax.lax.while_loop(unfinished, advance, state)[1]
        while unfinished(state):
            state = advance(state)
        return state[1]

    first = xp.log(start) + 0.0 * alpha
    if xp is np:
        return np.exp(solve(miss, first))
    return jnp.exp(jax.lax.custom_root(miss, first, solve, lambda g, y: y / g(jnp.ones_like(y))))
