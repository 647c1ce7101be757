"""Quantities whose estimate has no variance for want of events, which does not make it certain.

A survival probability of exactly 1 or 0 has a binomial statistic, and its own search. Anything
else without variance is not estimable.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, record, select
from eljax.base.status import Status, first_status, worst
from eljax.likelihoods.base import Constrained, Ends, Outline
from eljax.likelihoods.quantities import Quantity
from eljax.likelihoods.smooth import SmoothLikelihood
from eljax.likelihoods.survival import edges
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import dot

Answer = TypeVar("Answer", Constrained, Ends, Outline)

_NO_VARIANCE = (
    "the quantity is not estimable: it is undefined at the estimate, or depends on something that "
    "has no variance for want of events. Choose times with an event between them. Survival before "
    'the first event and after the last death needs `method="profile"`'
)


@record
class WaldChart:
    """The chart of a likelihood whose estimate is inside its range: θ̂ + cov_root u."""

    likelihood: Any

    @property
    def folds(self) -> Array:
        return jnp.zeros(jnp.shape(self.likelihood.solution.estimate), dtype=bool)

    def __call__(self, u: Array) -> tuple[Array, Array]:
        estimate, cov_root, _ = frozen(self.likelihood.solution)
        theta = estimate + dot(cov_root, u)
        return theta, self.likelihood.at(theta)[0] - self.likelihood.minimum


class FewEvents(SmoothLikelihood):
    """It comes first among a likelihood's bases, and checks the answers of the others."""

    @property
    def causes(self) -> Mapping[Status, str]:
        return {Status.NOT_ESTIMABLE: _NO_VARIANCE}

    @property
    def has_edges(self) -> bool:
        """Whether a parameter may be on the edge of its range. It decides what is compiled."""
        return False

    def on_edge(self) -> Array:
        """Which parameters are."""
        return jnp.zeros(len(self.solution.estimate), dtype=bool)

    def chart(self) -> Any:
        """The coordinates in which `edges` searches."""
        return WaldChart(self)

    def limit_seeds(self) -> Array:
        """In a resample, a positive seed for each parameter that no resample can move. Else 0."""
        return jnp.zeros(len(self.solution.estimate), dtype=jnp.int32)

    def is_unseen(self, asked: Array, jacobian: Array | None) -> Array:
        """Whether a quantity of the parameters marked `asked` needs what has no variance.

        A quantity of one parameter comes without its `jacobian`.
        """
        raise NotImplementedError

    def constrain(self, quantity: Quantity, value: Array) -> Constrained:
        found = super().constrain(quantity, value)
        found = self._checked(quantity, found, edges.constrain, value)
        if not self.has_edges:
            return found
        # Resamples without any event would all give 0, and so reject every other value. They
        # say nothing of the statistic's distribution, so a draw from its limit stands in.
        seed = self.limit_seeds()[quantity.involved].max()
        draw = (jax.random.normal(jax.random.key(seed), (quantity.size,)) ** 2).sum()
        limit = found._replace(statistic=draw, status=jnp.int32(Status.CONVERGED))
        return select(seed > 0, limit, found)

    def interval(self, quantity: Quantity, critical: Array) -> Ends:
        found = super().interval(quantity, critical)
        found = found._replace(pieces=found.padded_pieces())
        return self._checked(quantity, found, edges.interval, critical)

    def region(self, quantity: Quantity, critical: Array) -> Outline:
        found = super().region(quantity, critical)
        search = functools.partial(edges.region, size=len(found.boundary))
        return self._checked(quantity, found, search, critical)

    def _checked(
        self, quantity: Quantity, found: Answer, search: Callable[..., Answer], target: Array
    ) -> Answer:
        """The usual search's answer, unless the quantity is on an edge or is not estimable."""
        estimate = frozen(jnp.asarray(self.solution.estimate))
        asked = (jnp.arange(len(estimate))[:, None] == quantity.involved).any(1)
        jacobian = jnp.nan_to_num(frozen(quantity).jacobian(estimate), posinf=0.0, neginf=0.0)
        unseen = self.is_unseen(asked, jacobian if len(quantity.involved) > 1 else None)
        if self.has_edges:
            on_edge = (asked & self.on_edge()).any()
            unseen |= on_edge & jnp.isnan(quantity(estimate)).any()
            needed = on_edge & ~unseen & (self.solution.status == Status.CONVERGED)
            own = search(self.chart(), quantity, target, needed, self.settings)
            found = select(on_edge, own, found)
        refusal = first_status((unseen, Status.NOT_ESTIMABLE))
        return found._replace(status=worst(found.status, refusal))
