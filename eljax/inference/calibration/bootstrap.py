"""Bootstrap calibration (Owen, 1988): resamples of a population in which the estimate is true."""

import dataclasses
import functools
import numbers
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from eljax.base.compiled import compiled, map_items
from eljax.base.pytree import Array, namespace, to_host
from eljax.base.status import is_ok
from eljax.batch.job import Stage
from eljax.batch.progress import Progress
from eljax.batch.replicate import Replicates
from eljax.inference.calibration.references import Resampled
from eljax.inference.questions import constrain
from eljax.likelihoods.base import Likelihood
from eljax.likelihoods.quantities import Quantity


@dataclasses.dataclass(frozen=True, eq=False)
class Bootstrap:
    """Calibration by resampling. Everything that was estimated is estimated again each time.

    `seed` is an integer or a JAX key. `devices=None` means all of them.

    >>> x = np.random.default_rng(0).exponential(size=30)
    >>> test = el.mean(x).test([1.0], calibration=el.Bootstrap(199, seed=0))
    >>> test.null_statistics.shape
    (199,)
    """

    n_resamples: int = 9999
    _: dataclasses.KW_ONLY
    seed: Any
    devices: Any = None

    def __post_init__(self) -> None:
        count = self.n_resamples
        if isinstance(count, bool) or not isinstance(count, numbers.Integral) or count < 1:
            raise ValueError(f"`n_resamples` must be a whole number from 1, got {count!r}.")

    def reference(
        self, likelihood: Likelihood, rows: Any, quantities: Sequence[Quantity], method: Any
    ) -> Resampled:
        """The largest of the quantities' statistics. With none, that of over-identification."""
        specialised = [likelihood.specialise(quantity) for quantity in quantities]
        if all(own is likelihood for own in specialised):
            operands = [_prepare(likelihood, list(quantities), rows=rows)]
        else:  # one key draws the same resample from each of these populations
            pairs = zip(specialised, quantities, strict=True)
            operands = [_prepare(own, [quantity], rows=rows) for own, quantity in pairs]
        stages, count = [Stage(_null_statistic, operands, (method,))], int(self.n_resamples)
        resamples = Replicates(stages, range(count), self.seed, devices=self.devices)
        with Progress(count, None) as progress:
            found = to_host(resamples.run(progress))
        xp = namespace(found)
        failed = xp.isnan(found)
        return Resampled(xp.where(failed, xp.inf, found), failed.sum())


@functools.partial(compiled, static_argnames=["rows"])
def _prepare(likelihood: Likelihood, quantities: list[Quantity], rows: Any) -> Any:
    truths = [(quantity, quantity(likelihood.solution.estimate)) for quantity in quantities]
    return likelihood.bootstrap_population(rows), truths


def _null_statistic(key: Array, operands: Any, method: Any) -> Array:
    """One resample's statistic, or NaN if it failed."""
    return functools.reduce(jnp.maximum, [_largest(key, each, method) for each in operands])


def _largest(key: Array, prepared: tuple[Likelihood, list[Any]], method: Any) -> Array:
    population, truths = prepared
    resample = population.resample(key)
    statistic, status = resample.minimum, resample.solution.status
    if truths:
        answers = map_items(lambda t: constrain(resample, t[0], t[1], method=method)[0], truths)
        statistic, status = answers.statistic.max(), answers.status.max()
    # A resample with too many equations can be outside the hull at every parameter value. It has
    # no fit, but that is an answer, and no failure.
    outside = resample.minimum == jnp.inf
    return jnp.where(outside, jnp.inf, jnp.where(is_ok(status), statistic, jnp.nan))
