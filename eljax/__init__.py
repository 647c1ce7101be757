"""Differentiable empirical likelihood in JAX."""

import sys

from eljax.base.collector import collector_paused

with collector_paused():
    import jax

    from eljax import equations
    from eljax.base.errors import ConvergenceError
    from eljax.base.public import standardise
    from eljax.base.status import Status
    from eljax.batch.checkpoints.reading import read_checkpoint
    from eljax.batch.simulate import simulate
    from eljax.inference.calibration.bootstrap import Bootstrap
    from eljax.inference.calibration.procedure import Empirical
    from eljax.inference.comparison import table
    from eljax.inference.fit import Fit
    from eljax.inference.results.intervals import Intervals
    from eljax.inference.results.regions import Region
    from eljax.inference.results.summary import Summary
    from eljax.inference.results.tests import Test
    from eljax.inference.sweeps.results import Sweep
    from eljax.inference.sweeps.sweep import sweep
    from eljax.likelihoods.moments.plugin import Plugin
    from eljax.models import censored
    from eljax.models.custom import fit, log_ratio
    from eljax.models.drm import DensityRatioFit, drm
    from eljax.models.functional import auc, functional, gini
    from eljax.models.join import join
    from eljax.models.means import correlation, mean, means, variance
    from eljax.models.quantile import quantile
    from eljax.models.regression import glm, iv, lm, rq
    from eljax.solvers.dual.maximum import Dual, solve_dual

jax.config.update("jax_enable_x64", True)

__all__ = [
    "Bootstrap",
    "ConvergenceError",
    "DensityRatioFit",
    "Dual",
    "Empirical",
    "Fit",
    "Intervals",
    "Plugin",
    "Region",
    "Status",
    "Summary",
    "Sweep",
    "Test",
    "auc",
    "censored",
    "correlation",
    "drm",
    "equations",
    "fit",
    "functional",
    "gini",
    "glm",
    "iv",
    "join",
    "lm",
    "log_ratio",
    "mean",
    "means",
    "quantile",
    "read_checkpoint",
    "rq",
    "simulate",
    "solve_dual",
    "sweep",
    "table",
    "variance",
]

standardise(sys.modules[__name__], censored, equations)
