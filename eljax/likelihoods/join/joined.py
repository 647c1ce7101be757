"""The join of likelihoods of any kinds. It hands each question to the parts that it involves."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import signature
from eljax.base.pytree import Array, namespace, record, replace, static
from eljax.base.status import Status, worst
from eljax.likelihoods.base import Constrained, Ends, Likelihood, Outline, Solution
from eljax.likelihoods.join.parts import SideBySide, block_diagonal, grouped, joint_solution, pick
from eljax.likelihoods.join.smooth import CensoredParts, SmoothParts
from eljax.likelihoods.join.steps import StepParts
from eljax.likelihoods.quantile.step import StepLikelihood
from eljax.likelihoods.quantities import Embedding, Linear, Nonlinear, Quantity
from eljax.likelihoods.survival.few_events import FewEvents
from eljax.likelihoods.wald import Wald

# For the asked parts of one kind: their search, its quantity, the positions of their parameters,
# and a mask of their share of the involved ones.
_Question: TypeAlias = tuple[Likelihood, Quantity, np.ndarray, np.ndarray]


@record
class Joined(SideBySide):
    """The parts of a join of joins lie side by side too, and `nesting` remembers how they came.

    Where the parts differ in how they are searched or calibrated, `asked` has the part of each
    parameter that the question involves. The other parts then do not affect the answer.
    """

    groups: tuple[Any, ...]
    solution: Solution
    nesting: Any = static()
    asked: tuple[int, ...] = static(default=())

    @classmethod
    def of(cls, parts: Sequence[Likelihood]) -> Self:
        """Join likelihoods, with their parameters in the order given."""
        nested = tuple(p.nesting.unflatten(p.parts) if isinstance(p, Joined) else p for p in parts)
        leaves, nesting = jax.tree.flatten(nested, lambda node: isinstance(node, Likelihood))
        groups = grouped(leaves)
        return cls(groups, joint_solution(groups), nesting)

    @property
    def methods(self) -> tuple[str, ...]:
        shared = set.intersection(*(set(group.methods) for group in self.groups))
        # Which parameters a plug-in frees is data, so it cannot be shared out among the parts.
        # Parts of one equation each, like groups' means, have nothing to plug in.
        plain = (self.sizes == 1).all() and not self.overidentification_df
        return tuple(sorted(shared if plain else shared - {"plugin"}))

    def specialise(self, quantity: Quantity) -> Likelihood:
        if len(self.groups) == 1 or len(set(map(_treatment, self.groups))) == 1:
            return self
        asked = tuple(self._owners[np.asarray(quantity.involved)].tolist())
        return self if asked == self.asked else replace(self, asked=asked)

    @property
    def true_cov_root(self) -> Array | None:
        def root(part: Likelihood) -> Array:
            return part.solution.cov_root if part.true_cov_root is None else part.true_cov_root

        wilks = all(part.true_cov_root is None for part in self._asked_groups)
        return None if wilks else block_diagonal(self.each(root))

    def limit_roots(self) -> tuple[Array, Array]:
        true, spare = zip(*self.each(lambda part: part.limit_roots()), strict=True)
        return block_diagonal(true), block_diagonal(spare)

    def design_df_for(self, quantity: Quantity | None) -> Array | None:
        """As if the parts were strata of one survey."""
        groups = np.repeat(np.arange(len(self.groups)), self.counts)
        spare = np.array([self.groups[index].overidentification_df > 0 for index in groups])
        concerned = groups[spare if quantity is None else list(self.asked) or slice(None)]
        if all(self.groups[index].design_df is None for index in np.unique(concerned)):
            return None
        own = self.per_part(
            lambda part: part.independent_units - 1 if part.design_df is None else part.design_df
        )
        return (own * (spare if quantity is None else self._involved(quantity))).sum()

    @property
    def causes(self) -> Mapping[Status, str]:
        return dict(cause for part in self._asked_groups for cause in part.causes.items())

    @property
    def independent_units(self) -> Array:
        units = self.per_part(lambda part: part.independent_units)
        return (units[np.unique(self.asked)] if self.asked else units).sum()

    def units_for(self, quantity: Quantity) -> Array:
        """The independent units of the parts that a quantity involves."""
        return (self._involved(quantity) * self.per_part(lambda part: part.independent_units)).sum()

    def probabilities(self) -> tuple[Any, ...]:
        return self.nesting.unflatten(self.unstack(self.each(lambda part: part.probabilities())))

    def probabilities_at(self, theta: Array) -> tuple[Any, ...]:
        stacks = self.each(lambda part, own: part.probabilities_at(own), self.split(theta))
        return self.nesting.unflatten(self.unstack(stacks))

    def constrain(self, quantity: Quantity, value: Array) -> Constrained:
        theta, statistic, status = jnp.asarray(self.solution.estimate), jnp.zeros(()), worst(0)
        for likelihood, own, positions, rows in self._questions(quantity, quantity.selects):
            found = likelihood.constrain(own, value[rows] if quantity.selects else value)
            theta = theta.at[positions].set(found.theta)
            statistic, status = statistic + found.statistic, worst(status, found.status)
        return Constrained(statistic, theta, status)

    def interval(self, quantity: Quantity, critical: Array) -> Ends:
        likelihood, own, _, _ = self._questions(quantity)[0]
        return likelihood.interval(own, critical)

    def region(self, quantity: Quantity, critical: Array) -> Outline:
        likelihood, own, _, _ = self._questions(quantity)[0]
        return likelihood.region(own, critical)

    def variant(self, method: object, quantity: Quantity) -> Likelihood:
        if method == "plugin":
            return self
        if not isinstance(method, str):
            raise ValueError('Joined fits know their equations: write `method="plugin"`.')

        def of_part(part: Any) -> Any:
            size = len(part.solution.estimate)
            return part.variant(method, Linear(np.eye(size), np.arange(size), selects=True))

        joined = self._with(self.each(of_part))
        return Wald(joined.solution) if isinstance(joined.groups[0], Wald) else joined

    def bootstrap_population(self, rows: Any) -> Self:
        counts = [None] * len(self.sizes) if rows is None else self.nesting.flatten_up_to(rows)
        ends, groups = np.cumsum(self.counts), []
        for group, start, end in zip(self.groups, ends - self.counts, ends, strict=True):
            own: Any = counts[start:end]
            most = max(own) if all(isinstance(count, int) for count in own) else None
            groups.append(jax.vmap(lambda part, most=most: part.bootstrap_population(most))(group))
        return self._with(groups)

    def resample(self, key: Array) -> Self:
        keys = jax.random.split(key, sum(self.counts))
        shares = jnp.split(keys, np.cumsum(self.counts)[:-1])
        drawn = self._with(self.each(lambda part, key: part.resample(key), shares))
        if not self.asked:
            return drawn
        # A part that is not asked about must not fail the resample.
        status = drawn.per_part(lambda part: part.solution.status)[np.unique(self.asked)].max()
        return replace(drawn, solution=drawn.solution._replace(status=status))

    @property
    def _owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def _involved(self, quantity: Quantity) -> Array:
        """Which parts have a parameter that the quantity involves."""
        owners = namespace(quantity.involved).asarray(self._owners)[quantity.involved]
        return (np.arange(len(self.sizes))[:, None] == owners).any(1)  # type: ignore[no-any-return]

    @property
    def _asked_groups(self) -> list[Any]:
        """A member of each group that the question involves."""
        groups = np.repeat(np.arange(len(self.groups)), self.counts)
        chosen = groups[list(self.asked)] if self.asked else groups
        return [pick(self.groups[index], 0) for index in np.unique(chosen)]

    def _with(self, groups: Sequence[Any]) -> Self:
        return replace(self, groups=tuple(groups), solution=joint_solution(groups))

    def _questions(self, quantity: Quantity, separable: bool = False) -> list[_Question]:
        """One for the quantiles that are asked about, and one for the smooth parameters."""
        if not self.asked:
            everything = np.ones(len(quantity.involved), dtype=bool)
            positions = np.arange(self.sizes.sum())
            return [(self._search(), quantity, positions, everything)]
        parts, questions = self.parts, []
        is_step = np.array([isinstance(parts[index], StepLikelihood) for index in self.asked])
        for rows in filter(np.any, (is_step, ~is_step)):
            chosen = np.unique(np.array(self.asked)[rows])
            positions = np.flatnonzero(np.isin(self._owners, chosen))
            likelihood = Joined.of([parts[index] for index in chosen])._search()
            own = self._restricted(quantity, positions, rows)
            questions.append((likelihood, own, positions, rows))
        if len(questions) > 1 and not separable:
            raise ValueError(
                "This question combines quantiles with smooth parameters, and no exact search "
                "spans both. Give each a value of its own, ask about one kind at a time, or use "
                'method="wald".'
            )
        return questions

    def _search(self) -> Likelihood:
        """Parts of one kind, as a likelihood that can be searched."""
        if len(self.sizes) == 1:
            return self.parts[0]
        if isinstance(self.groups[0], StepLikelihood):
            return StepParts(tuple(self.parts), self.solution)
        censored = any(isinstance(group, FewEvents) for group in self.groups)
        return (CensoredParts if censored else SmoothParts)(self.groups, self.solution)

    def _restricted(self, quantity: Quantity, positions: np.ndarray, rows: np.ndarray) -> Quantity:
        """The quantity as a function of the parameters at `positions`."""
        involved = (positions < quantity.involved[rows][:, None]).sum(1)
        if quantity.selects:
            return Linear(jnp.eye(len(positions))[involved], involved, True)
        if isinstance(quantity, Linear):
            return Linear(quantity.matrix[:, positions], involved, False)
        function = Embedding(self.solution.estimate, positions, quantity.function)
        return Nonlinear(function, involved, quantity.size)


def _treatment(group: Any) -> Any:
    """What parts must share for one search and one calibration to serve them all."""
    part = pick(group, 0)
    search = None if isinstance(group, StepLikelihood) else signature(group.settings)
    return search, part.true_cov_root is None, part.design_df is None, part.ranges is None
