"""The plug-in likelihood: some of the equations, with the other parameters at their estimates.

The parameters of interest are those that the hypothesis involves. The limit is a weighted
chi-square (Hjort, McKeague and Van Keilegom, 2009).
"""

import dataclasses
import operator
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, record, replace, static
from eljax.base.status import worst
from eljax.likelihoods.base import Constrained, Ends, Likelihood, Outline, Solution, forwarded
from eljax.likelihoods.moments.equations import Equations
from eljax.likelihoods.moments.fitted import MomentFit
from eljax.likelihoods.quantities import Embedding, Linear, Nonlinear, Quantity
from eljax.solvers.linalg import dot


@dataclasses.dataclass(frozen=True, init=False)
class Plugin:
    """The plug-in method. `equations` lists, by position, those that define the parameters tested.

    The parameters that the hypothesis does not involve are held at their estimates.

    >>> x = np.random.default_rng(0).exponential(size=30)
    >>> test = el.variance(x).test({"variance": 1.0}, method=el.Plugin(equations=[1]))
    >>> test.chi2_weights.shape
    (1,)
    """

    equations: tuple[int, ...]

    def __init__(self, equations: int | Iterable[int]) -> None:
        listed = np.atleast_1d(list(equations) if isinstance(equations, Iterable) else equations)
        if listed.dtype.kind not in "iu" or listed.ndim != 1 or len(set(listed)) < len(listed):
            raise ValueError(
                "`el.Plugin` needs the positions of one or more different equations, counted "
                f"from 0, not {equations!r}."
            )
        object.__setattr__(self, "equations", tuple(map(operator.index, listed)))


@record
class Held(Equations):
    """The chosen equations as a function of the parameters of interest."""

    equations: Equations
    chosen: Array
    embed: Embedding
    solved: bool = static()  # whether the whole fit's estimate is a root

    is_gentle = forwarded("equations.is_gentle")

    def __call__(self, theta: Array, row: Any) -> Array:
        return self.equations(self.embed(theta), row)[self.chosen]

    def root(self, rows: Any, weights: Array) -> Array | None:
        return self.embed.estimate[self.embed.involved] if self.solved else None


@record
class PluggedIn(Likelihood):
    """The likelihood of the held equations, seen from the whole parameter vector."""

    part: MomentFit
    embed: Embedding
    solution: Solution
    true_cov_root: Array | None = None

    nobs = forwarded("part.nobs")
    independent_units = forwarded("part.independent_units")
    overidentification_df = forwarded("part.overidentification_df")
    minimum = forwarded("part.minimum")
    design_df = forwarded("part.design_df")

    def constrain(self, quantity: Quantity, value: Array) -> Constrained:
        found = self.part.constrain(self._restrict(quantity), value)
        return found._replace(theta=self.embed(found.theta))

    def interval(self, quantity: Quantity, critical: Array) -> Ends:
        return self.part.interval(self._restrict(quantity), critical)

    def region(self, quantity: Quantity, critical: Array) -> Outline:
        return self.part.region(self._restrict(quantity), critical)

    def _restrict(self, quantity: Quantity) -> Quantity:
        positions = np.arange(len(self.embed.involved))
        if isinstance(quantity, Linear):
            matrix = jnp.asarray(quantity.matrix)[:, self.embed.involved]
            return Linear(matrix, positions, quantity.selects)
        return Nonlinear(replace(self.embed, function=quantity.function), positions, quantity.size)


def plug_in(whole: MomentFit, method: object, quantity: Quantity) -> PluggedIn:
    """The plug-in likelihood of `whole` for the parameters that `quantity` involves."""
    theta, cov_root, status = whole.solution
    theta, involved = jnp.asarray(theta), quantity.involved
    embed = Embedding(theta, involved)
    chosen = _chosen_equations(whole, method, involved)
    held = Held(whole.sample.equations, chosen, embed, solved=whole.least is None)
    part = MomentFit.of(replace(whole.sample, equations=held), theta[involved], whole.settings)

    def lift(rows: Array) -> Array:
        return jnp.zeros((len(theta), rows.shape[1])).at[involved].set(rows)

    interest, own_root, own_status = part.solution
    solution = Solution(embed(interest), lift(own_root), worst(status, own_status))
    cov_root = cov_root if whole.true_cov_root is None else whole.true_cov_root
    true_cov_root = cov_root if held.solved else lift(_influence(whole, part, held))
    return PluggedIn(part, embed, solution, true_cov_root)


def _chosen_equations(whole: MomentFit, method: object, involved: Array) -> Array:
    count = len(whole.dual_jacobian)
    if not isinstance(method, Plugin):
        if whole.sample.equations.paired and whole.overidentification_df == 0:
            return involved
        raise ValueError(
            "This model does not know which equations define which parameters. List those of "
            "the parameters tested: `method=el.Plugin(equations=[...])`."
        )
    listed = method.equations
    if not all(0 <= position < count for position in listed):
        raise ValueError(f"`el.Plugin` lists {listed}, but the equations are 0 to {count - 1}.")
    if len(listed) < len(involved):
        raise ValueError(
            f"`el.Plugin` lists {len(listed)} equations, too few to define the "
            f"{len(involved)} parameters of interest."
        )
    return np.array(listed)


def _influence(whole: MomentFit, part: MomentFit, held: Held) -> Array:
    """Each unit's effect on the part's estimate, directly and through what was plugged in."""
    theta, cov_root, _ = whole.solution
    sample, counts = whole.sample, whole.sample.units.counts
    values = sample.unit_values(theta)
    slopes = jax.jacfwd(lambda x: dot(sample.unit_values(x), counts))(theta)[held.chosen]
    on_whole = -dot(cov_root, dot(whole.dual_jacobian.T, values))
    on_total = values[held.chosen] + dot(slopes.at[:, held.embed.involved].set(0.0), on_whole)
    return sample.units.cov_root(-dot(part.solution.cov_root, dot(part.dual_jacobian.T, on_total)))
