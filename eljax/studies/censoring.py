"""Kim and Zhou's section 4.2: three likelihoods for E Y and P(Y > 0.5) under censoring."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import quad_vec

import eljax as el
from eljax.studies import comparison
from eljax.studies.comparison import Design, Method
from eljax.studies.report import Report

REPLICATES = 5_000
SIZES = (1_000,)

CUT = 0.5
TRUTH = np.array([1.0, np.exp(-CUT)])
# Censoring begins at this time. The paper's 0.6 is a rate, not a mean.
DELAY, RATE = 0.1, 0.6


def draw(key: jax.Array, n: int) -> tuple[jax.Array, jax.Array]:
    """Times and events, for standard exponential lifetimes."""
    lifetime, wait = jax.random.exponential(key, (2, n))
    censoring = DELAY + wait / RATE
    return jnp.minimum(lifetime, censoring), lifetime <= censoring


def fit(data: tuple[jax.Array, jax.Array]) -> el.Fit:
    """The mean lifetime, and the probability of outliving `CUT`, with the paper's tail."""
    return el.censored.mean(*data, g=lambda t: jnp.array([t, t > CUT]), tail="last")


def _second_moment(vector: Callable[[float], list[float]], rate: float) -> np.ndarray:
    """E v(Y) v(Y)ᵀ / P(C ≥ Y), under censoring at this rate."""

    def integrand(t: float) -> np.ndarray:
        return np.outer(vector(t), vector(t)) * np.exp(rate * max(t - DELAY, 0) - t)

    return quad_vec(integrand, 0, np.inf, points=(DELAY, CUT))[0]


def shapes() -> dict[str, np.ndarray]:
    """Each method's V. The first is the estimate's covariance, the paper's (A.4)."""

    def g(t: float) -> list[float]:
        return [t, float(t > CUT)]

    def surprise(t: float) -> list[float]:
        """g(t) − E[g(Y) | Y > t]."""
        return [-1.0, -np.exp(t - CUT) if t <= CUT else 0.0]

    return {
        "profile": _second_moment(surprise, RATE),
        "synthetic": _second_moment(g, RATE) - np.outer(TRUTH, TRUTH),
        "weighted": _second_moment(g, 0.0) - np.outer(TRUTH, TRUTH),
    }


METHODS = {"censored" if k == "profile" else k: Method(k, shape) for k, shape in shapes().items()}
DESIGN = Design(draw, fit, dict(enumerate(TRUTH)), METHODS, ("mean lifetime", f"survival at {CUT}"))


def run(replicates: int, report: Report) -> None:
    """The paper's figure 3, and coverage and areas over many samples."""
    comparison.run(DESIGN, SIZES, replicates, report)
