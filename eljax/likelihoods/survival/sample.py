"""A right-censored sample in order of time, which all censored likelihoods share."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, is_traced, namespace, record, replace, static
from eljax.likelihoods.resampling import draw_counts, draw_multinomial, splitmix
from eljax.solvers.recurrences import accumulate
from eljax.solvers.survival.hazards import survival_curve
from eljax.solvers.survival.product_limit import Risks, product_limit, sort_order, sort_rows


class LifeTable(NamedTuple):
    """A row for each distinct time, and then rows with time `inf` and no counts."""

    time: Array
    at_risk: Array
    events: Array
    censored: Array

    @property
    def hazards(self) -> Array:
        return self.events / jnp.maximum(self.at_risk, 1.0)

    @property
    def variances(self) -> Array:
        """Greenwood's variance of each log(1 − hazard), and 0 where nobody is left."""
        survivors = self.at_risk - self.events
        return jnp.where(survivors > 0, self.hazards / jnp.maximum(survivors, 1.0), 0.0)

    @property
    def survival(self) -> Array:
        """Kaplan–Meier's estimate of survival past each time."""
        return survival_curve(self.hazards)[1:]

    @property
    def relative_errors(self) -> Array:
        """Greenwood's standard error of each survival, as a share of it."""
        return jnp.sqrt(accumulate(self.variances))


@record
class CensoredSample:
    """Sorted rows with their counts, followed by any padding.

    `order` is each row's place in the input. With `unit_counts`, the counts are ones followed
    by zeros.
    """

    time: Array
    event: Array
    counts: Array
    order: Array
    unit_counts: bool = static()

    @classmethod
    def sort(cls, time: Array, event: Array, counts: Array, rows: int, unit_counts: bool) -> Self:
        """Sort the first `rows` rows. Traced data has no others."""
        if not is_traced((time, event, counts)):
            order: Array = np.r_[sort_order(time[:rows], event[:rows]), rows : len(time)]
            source = order[np.minimum(np.arange(len(time)), rows - 1)]
            return cls(time[source], event[source], counts[order], order, unit_counts)
        time, event, counts = map(jnp.asarray, (time, event, counts))
        # With unit counts only `probabilities` reads the order, so it is seldom computed.
        order = sort_order(time, event)
        if unit_counts:
            return cls(*sort_rows(time, event), counts, order, True)
        return cls(time[order], event[order], counts[order], order, False)

    def risks(self) -> Risks:
        return product_limit(self.time, self.event, self.counts)

    @property
    def follow_up(self) -> Array:
        """The largest time."""
        return namespace(self).where(self.counts > 0, self.time, -np.inf).max()

    @property
    def ends_censored(self) -> Array:
        """Whether some mass lies beyond the largest time."""
        return namespace(self).any((self.counts > 0) & ~self.event & (self.time == self.follow_up))

    def support(self, risks: Risks, leftover: Array | None = None) -> Array:
        """Where each row's mass lies. A row without any borrows the largest atom's place.

        So a user's function is evaluated only at atoms, and not, say, at a censoring at time 0.
        """
        last = self.follow_up
        if leftover is not None:
            last = jnp.where(self.ends_censored, leftover, last)
        return jnp.where(risks.atom & self.event, self.time, last)

    def in_input_order(self, values: Array) -> Array:
        return jnp.zeros_like(values).at[self.order].set(values, unique_indices=True)

    def trimmed(self, rows: int | None) -> Self:
        """The sample without its padding."""
        return jax.tree.map(lambda column: column[:rows], self)

    def redrawn(self, key: Array, weights: Array | None = None) -> Self:
        """Efron's (1981) resample, or one in proportion to `weights`. It needs no sorting."""
        if weights is None:
            counts = draw_counts(key, self.counts, self.unit_counts)
        else:
            capacity = len(weights) if self.unit_counts else None
            counts = draw_multinomial(key, weights, self.counts.sum(), capacity, splitmix)
        return replace(self, counts=counts, unit_counts=False)

    def tabulate(self, chosen: Array) -> tuple[LifeTable, Array]:
        """The table of the chosen rows' times, and for each row how many of them it reaches."""
        size = len(self.time)
        chosen &= self.counts > 0
        latest = jax.lax.cummax(jnp.where(chosen, jax.lax.stop_gradient(self.time), -jnp.inf))
        opens = latest > jnp.append(-jnp.inf, latest[:-1])
        reached = accumulate(1.0 * opens).astype(jnp.int32)
        counts = jnp.where(chosen, self.counts, 0.0)
        at_risk = accumulate(self.counts, reverse=True)
        columns = [opens * self.time, opens * at_risk, self.event * counts, ~self.event * counts]
        time, *others = jax.ops.segment_sum(jnp.stack(columns, axis=1), reached - 1, size).T
        return LifeTable(jnp.where(jnp.arange(size) < reached[-1], time, jnp.inf), *others), reached
