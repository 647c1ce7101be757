"""Criteria: how far masses that meet the equations must lie from the sample's own."""

from eljax.base.pytree import record, static
from eljax.solvers.dual.divergences import DIVERGENCES, Divergence


@record
class Criterion:
    """A generalised empirical likelihood (Newey and Smith, 2004), by the name of its ρ."""

    name: str = static()
    note: str = static(default="")  # what a summary says of it
    has_hull: bool = static(default=True)  # whether its masses must be positive

    @property
    def rho(self) -> Divergence:
        return DIVERGENCES[self.name]


# All that `divergence=` may be.
CRITERIA = {
    "el": Criterion("el"),
    "et": Criterion("et", "The divergence is exponential tilting."),
    "euclidean": Criterion("euclidean", "The divergence is Euclidean.", has_hull=False),
}
