"""Differentiable empirical likelihood in JAX."""

import jax

from eljax.base.errors import ConvergenceError
from eljax.base.status import Status
from eljax.batch.checkpoint import read_checkpoint
from eljax.batch.simulate import simulate
from eljax.inference.bootstrap import Bootstrap
from eljax.inference.calibration import Empirical
from eljax.inference.fit import Fit
from eljax.inference.intervals import Intervals
from eljax.inference.regions import Region
from eljax.inference.summary import Summary
from eljax.inference.tests import Test

jax.config.update("jax_enable_x64", True)

__all__ = [
    "Bootstrap",
    "ConvergenceError",
    "Empirical",
    "Fit",
    "Intervals",
    "Region",
    "Status",
    "Summary",
    "Test",
    "read_checkpoint",
    "simulate",
]
