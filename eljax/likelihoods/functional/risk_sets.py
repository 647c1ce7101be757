"""Who is at risk when, and Kaplan and Meier's masses as a function of those on the rows."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, namespace, record, replace
from eljax.likelihoods.functional.ranks import at, count_smaller, from_the_end, totals


@record
class RiskSets:
    """A row is at risk at the ranks of time from its entry up to its exit, and may then die.

    Groups have their ranks one after another. Without `entries`, all enter at the start. Among
    the rows with mass, `dying` marks the ranks with an event, and `ended` those from the first
    that nobody survives.
    """

    exits: Array
    entries: Array | None
    event: Array
    dying: Any = None
    ended: Any = None

    @classmethod
    def of(
        cls, time: Array, event: Array, entry: Array | None = None, group: Array | None = None
    ) -> Self:
        """A row is at risk at t if entry < t ≤ time. `group` has codes from 0."""
        exits = count_smaller(time)
        entries = None if entry is None else count_smaller(entry, time, "right")
        if group is None:
            return cls(exits, entries, event)
        first = group.astype(np.int64) * (len(time) + 1)
        entries = count_smaller(first + (0 if entries is None else entries), first + exits)
        return cls(count_smaller(first + exits), entries, event)

    def among(self, present: Array) -> Self:
        """The risk sets of these rows. Counting them is exact, where adding masses is not."""
        deaths = self.deaths(1.0 * present)
        final = (deaths > 0) & (self.at_risk(1.0 * present) == deaths)
        return replace(self, dying=deaths > 0, ended=jnp.cumsum(1.0 * final) > 0)

    def deaths(self, amounts: Array) -> Array:
        """At each rank, the sum of the amounts of the rows that die there."""
        return totals(jnp.where(self.event, amounts, 0.0), self.exits)

    def at_risk(self, amounts: Array) -> Array:
        """At each rank, the sum of the amounts of the rows that are at risk."""
        changes = totals(amounts, self.exits)
        if self.entries is not None:
            changes -= jnp.append(totals(amounts, self.entries)[1:], 0.0)
        return from_the_end(changes)

    def per_head(self, amounts: Array | float, at_risk: Array) -> Array:
        """`amounts` over `at_risk` at the ranks with an event, and 0 elsewhere."""
        return jnp.where(self.dying, amounts / jnp.where(self.dying, at_risk, 1.0), 0.0)

    def while_at_risk(self, rates: Array) -> Array:
        """For each row, the sum of the rates at the ranks at which it is at risk."""
        cumulative = jnp.cumsum(rates)
        if self.entries is None:
            return at(cumulative, self.exits)
        return at(cumulative, self.exits) - at(jnp.append(0.0, cumulative), self.entries)

    def survival(self, w: Array) -> tuple[Array, Array]:
        """The product-limit curve before each rank and after the last, and the mass at risk."""
        at_risk = self.at_risk(w)
        hazards = jnp.where(self.ended, 0.0, self.per_head(self.deaths(w), at_risk))
        after = jnp.exp(jnp.cumsum(jnp.log1p(-hazards)))
        return jnp.append(1.0, jnp.where(self.ended, 0.0, after)), at_risk

    def jumps(self, w: Array) -> Array:
        """Kaplan–Meier's mass on each row. Tied events share their time's in proportion to `w`."""
        curve, at_risk = self.survival(w)
        return jnp.where(self.event, w * at(self.per_head(curve[:-1], at_risk), self.exits), 0.0)


def first_gap(time: Array, event: Array, entry: Array, present: Array) -> Array:
    """The first time after which nobody is at risk although others enter later, or else inf.

    A time at which all who are at risk die is one, even if others enter just then.
    """
    xp = namespace(time, event, entry, present)

    def count(values: Array, rows: Array, side: str) -> Array:
        return count_smaller(time, xp.where(rows, values, np.inf), side)

    left = count(entry, present, "right") - count(time, present, "right")
    spared = count(entry, present, "left") - count(time, present & event, "right")
    spared -= count(time, present & ~event, "left")
    later = time < xp.where(present, time, -np.inf).max()
    return xp.where(present & later & ((left == 0) | (spared == 0)), time, np.inf).min()  # type: ignore[no-any-return]
