"""The mass that lies beyond a censored largest time, and whether it matters where (Efron, 1967)."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.base.status import Status, first_status, worst
from eljax.likelihoods.base import Constrained, Ends, Outline
from eljax.likelihoods.moments.equations import Equations
from eljax.likelihoods.quantities import Quantity
from eljax.likelihoods.smooth import SmoothLikelihood
from eljax.likelihoods.survival.sample import CensoredSample
from eljax.likelihoods.wald import Wald
from eljax.solvers.implicit import frozen

# Distances past the follow-up at which a function is examined, in units of the times' size.
_PROBES = 2.0 ** np.arange(-30, 20.5, 0.5)
# Of each array that a function holds, this many numbers are tried as thresholds.
_THRESHOLDS = 32
# A change below this share of the function's range is rounding.
_ROUNDING = 1e-9


def leftover_place(sample: CensoredSample) -> Array:
    """Just past a censored largest time, or else at the largest time.

    A resample may stop short of that. Its curve is then continued level up to there.
    """
    return sample.follow_up + sample.ends_censored * _PROBES[0] * _size(sample)


def place_leftover(function: Any, sample: CensoredSample, tail: str | None) -> tuple[Any, Any]:
    """Where the leftover mass is put for the mean of `function`, and whether that matters."""
    if tail == "last":
        return None, False
    if hasattr(function, "limits"):  # it is constant beyond them
        leftover = jnp.where(sample.ends_censored, jnp.inf, sample.follow_up)
        return leftover, sample.ends_censored & (function.limits.max() > sample.follow_up)
    return leftover_place(sample), depends_on_tail(function, function, sample)


def depends_on_tail(function: Callable[[Array], Array], held: Any, sample: CensoredSample) -> Array:
    """Whether mass is left over, and `function` of a time is not constant where it may lie.

    A narrow window could slip between the probes, so the numbers `held` by the function are
    tried too, from both sides.
    """
    held, sample = frozen((held, sample))
    first, size = leftover_place(sample), _size(sample)
    numbers = [1.0 * jnp.ravel(leaf)[:_THRESHOLDS] for leaf in jax.tree.leaves(held)]
    beside = [x + side * _PROBES[0] * size for x in numbers for side in (-1, 0, 1)]
    probes = jnp.concatenate([sample.follow_up + _PROBES * size, *beside])
    probes = jnp.where((probes > first) & (probes < jnp.inf), probes, first)
    seen = jnp.where(sample.event & (sample.counts > 0), sample.time, first)
    beyond, before = (frozen(jax.vmap(function)(times)) for times in (probes, seen))
    extent = jnp.abs(before - beyond[0]).max(0)
    return sample.ends_censored & (jnp.abs(beyond - beyond[0]) > _ROUNDING * extent).any()


class TailChecked(SmoothLikelihood):
    """Equations may be free of the tail at the estimate, and not at a value that is asked about.

    It comes first among a likelihood's bases. With `checks_tail`, such answers are refused.
    """

    sample: CensoredSample
    equations: Equations
    checks_tail: bool

    @property
    def causes(self) -> Mapping[Status, str]:
        cause = (
            "the answer is not estimable: it reaches parameters at which `g` depends on the "
            'lifetimes beyond the follow-up. `tail="last"` puts them at the largest time'
        )
        return {Status.NOT_ESTIMABLE: cause} if self.checks_tail else {}

    def needs_tail(self, theta: Array) -> Array:
        """Whether the equations at `theta` depend on where the leftover mass lies."""
        at_theta = functools.partial(self.equations, frozen(theta))
        return depends_on_tail(at_theta, (self.equations, theta), self.sample)

    def constrain(self, quantity: Quantity, value: Array) -> Constrained:
        found = super().constrain(quantity, value)
        return found._replace(status=self._checked(found.status, quantity, value[None]))

    def interval(self, quantity: Quantity, critical: Array) -> Ends:
        found = super().interval(quantity, critical)
        ends = jnp.stack([found.low, found.high])[:, None]
        return found._replace(status=self._checked(found.status, quantity, ends))

    def region(self, quantity: Quantity, critical: Array) -> Outline:
        found = super().region(quantity, critical)
        return found._replace(status=self._checked(found.status, quantity, found.boundary))

    def _checked(self, status: Array, quantity: Quantity, values: Array) -> Array:
        """The parameters that go with each value are predicted, since a search may find none."""
        if not self.checks_tail:
            return status
        wald = Wald(self.solution)
        needs = jax.lax.map(lambda v: self.needs_tail(wald.constrain(quantity, v).theta), values)
        return worst(status, first_status((needs.any(), Status.NOT_ESTIMABLE)))


def _size(sample: CensoredSample) -> Array:
    size = jnp.where(sample.counts > 0, jnp.abs(frozen(sample.time)), 0.0).max()
    return jnp.where(size > 0, size, 1.0)
