"""Differentiable empirical likelihood in JAX."""

import jax

from eljax.base.errors import ConvergenceError
from eljax.base.status import Status

jax.config.update("jax_enable_x64", True)

__all__ = [
    "ConvergenceError",
    "Status",
]
