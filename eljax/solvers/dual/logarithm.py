"""log(1 + z), on a CPU in plain arithmetic, which the compiler vectorises.

There XLA's own calls the C library once for each number, a third of a bootstrap's time.
"""

import math

import jax
import jax.numpy as jnp

from eljax.solvers.shapes import PerRow, Vector

_BITS_OF_ROOT_HALF = 0x3FE6A09E667F3BCD
_MANTISSA_BITS = 52


@jax.custom_jvp
def log1p(z: PerRow) -> Vector:
    """Accurate to about one rounding for finite z > −1, and NaN for any other."""
    value = jax.lax.platform_dependent(z, cpu=_by_series, default=jnp.log1p)
    return jnp.where((z > -1) & (z < jnp.inf), value, jnp.nan)


def _by_series(z: PerRow) -> Vector:
    bits = jax.lax.bitcast_convert_type(1 + z, jnp.int64)
    exponent = (bits - _BITS_OF_ROOT_HALF) >> _MANTISSA_BITS
    mantissa = jax.lax.bitcast_convert_type(bits - (exponent << _MANTISSA_BITS), jnp.float64)
    excess = jnp.where(exponent == 0, z, mantissa - 1)
    # log(1 + x) = 2 artanh(x / (2 + x)), and here that argument is below 0.172.
    ratio, series = excess / (2 + excess), jnp.full_like(z, 1 / 21)
    for power in range(19, 0, -2):
        series = series * ratio**2 + 1 / power
    return 2 * ratio * series + exponent.astype(jnp.int32) * math.log(2)


log1p.defjvps(lambda change, _, z: change / (1 + z))
