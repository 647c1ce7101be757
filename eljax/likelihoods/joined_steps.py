"""Independent samples side by side, where some or all have quantiles as their parameters."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, namespace, record, replace, static, to_host
from eljax.base.status import worst
from eljax.likelihoods.base import Constrained, Ends, Likelihood, Outline, Solution
from eljax.likelihoods.joined import Joined
from eljax.likelihoods.quantities import Linear, Nonlinear, Quantity
from eljax.likelihoods.step import Pinned, StepLikelihood


def join_steps(parts: Sequence[Likelihood]) -> Likelihood:
    """Join likelihoods of which at least one is a step likelihood."""
    solutions = to_host([part.solution for part in parts])
    xp = namespace(solutions)
    frames = [solution.frame for solution in solutions]
    blocks = [
        [a if i == j else np.zeros((len(a), b.shape[1])) for j, b in enumerate(frames)]
        for i, a in enumerate(frames)
    ]
    solution = Solution(
        xp.concatenate([solution.estimate for solution in solutions]),
        xp.block(blocks),
        worst(*(solution.status for solution in solutions)),
    )
    cls = JoinedSteps if all(map(_is_steps, parts)) else JoinedMixture
    return cls(tuple(parts), solution)


def _is_steps(part: Likelihood) -> bool:
    return isinstance(part, StepLikelihood) and not isinstance(part, JoinedMixture)


@record
class JoinedSteps(StepLikelihood):
    """Quantiles of independent samples. A state has one of each part's."""

    parts: tuple[Any, ...]
    solution: Solution

    @property
    def nobs(self) -> Array:
        return sum(part.nobs for part in self.parts)

    def probabilities(self) -> tuple[Any, ...]:
        return tuple(part.probabilities() for part in self.parts)

    @property
    def grid(self) -> Array:
        grids = [part.grid for part in self.parts]
        length = max(grid.shape[1] for grid in grids)
        spares = [((0, 0), (0, length - grid.shape[1])) for grid in grids]
        padded = (
            jnp.pad(*pair, constant_values=jnp.inf) for pair in zip(grids, spares, strict=True)
        )
        return jnp.concatenate(list(padded))

    @property
    def levels(self) -> Array:
        return jnp.concatenate([part.levels for part in self.parts])

    @property
    def horizons(self) -> Array:
        return jnp.concatenate([part.horizons for part in self.parts])

    @property
    def populations(self) -> Array:
        count = len(self.parts)
        return jnp.concatenate([part.populations * count + k for k, part in enumerate(self.parts)])

    def fitted_state(self) -> tuple[Any, ...]:
        return tuple(part.fitted_state() for part in self.parts)

    def pin(self, cuts: Array, pinned: Array, start: Any, ceiling: Array) -> Pinned:
        found = [
            part.pin(cuts[own], pinned[own], state, ceiling)
            for (part, own), state in zip(self._spans(), start, strict=True)
        ]
        statistics, slopes, states, statuses = zip(*found, strict=True)
        return Pinned(sum(statistics), jnp.concatenate(slopes), states, worst(*statuses))

    def cdf(self, state: Any, cuts: Array) -> Array:
        pairs = zip(self._spans(), state, strict=True)
        return jnp.concatenate([part.cdf(own, cuts[span]) for (part, span), own in pairs])

    def lagrangian(self, state: Any) -> Array:
        return sum(part.lagrangian(own) for part, own in zip(self.parts, state, strict=True))

    def world(self, rows: Any) -> Self:
        pairs = zip(self.parts, rows or [None] * len(self.parts), strict=True)
        return replace(self, parts=tuple(part.world(own) for part, own in pairs))

    def resample(self, key: Array) -> Self:
        pairs = zip(self.parts, jax.random.split(key, len(self.parts)), strict=True)
        joined: Any = join_steps([part.resample(own) for part, own in pairs])
        return replace(self, parts=joined.parts, solution=joined.solution)

    def _spans(self) -> Iterator[tuple[Any, slice]]:
        start = 0
        for part in self.parts:
            stop = start + len(part.solution.estimate)
            yield part, slice(start, stop)
            start = stop


@record
class _Embedded:
    """A function of all the parameters, as a function of some."""

    function: Any
    theta: Array
    positions: Array

    def __call__(self, own: Array) -> Array:
        return self.function(jnp.asarray(self.theta).at[self.positions].set(own))


@record
class JoinedMixture(JoinedSteps):
    """Quantiles beside smooth parameters. Each kind has its own search, and none spans both.

    `asked` are the positions that the question involves, which decide the search to compile.
    """

    asked: tuple[int, ...] = static(default=())

    def posed(self, quantity: Quantity) -> Likelihood:
        return replace(self, asked=tuple(np.asarray(quantity.involved).tolist()))

    @property
    def overidentification_df(self) -> int:
        return sum(part.overidentification_df for part in self.parts)

    @property
    def minimum(self) -> Array:
        return sum(part.minimum for part in self.parts)

    def constrain(self, quantity: Quantity, value: Array) -> Constrained:
        questions = self._questions(quantity, spans_both=quantity.selects)
        theta, statistic, status = jnp.asarray(self.solution.estimate), 0.0, 0
        for likelihood, own, positions in questions:
            rows = np.isin(self.asked, positions) if quantity.selects else slice(None)
            found = likelihood.constrain(own, value[rows])
            theta = theta.at[positions].set(found.theta)
            statistic, status = statistic + found.statistic, worst(status, found.status)
        return Constrained(statistic, theta, status)

    def interval(self, quantity: Quantity, critical: Array) -> Ends:
        ((likelihood, own, _),) = self._questions(quantity)
        return likelihood.interval(own, critical)

    def region(self, quantity: Quantity, critical: Array) -> Outline:
        ((likelihood, own, _),) = self._questions(quantity)
        return likelihood.region(own, critical)

    def _leaves(self) -> list[Any]:
        nested = (p._leaves() if isinstance(p, JoinedMixture) else [p] for p in self.parts)
        return [leaf for leaves in nested for leaf in leaves]

    def _questions(self, quantity: Quantity, spans_both: bool = False) -> list[Any]:
        """For each kind of part that is asked about: their join, its quantity and its positions."""
        spans = list(JoinedSteps(tuple(self._leaves()), self.solution)._spans())
        asked = [(p, s) for p, s in spans if any(s.start <= j < s.stop for j in self.asked)]
        joins: dict[bool, Callable[..., Likelihood]] = {True: join_steps, False: Joined.of}
        questions = []
        for kind, join in joins.items():
            chosen = [(part, span) for part, span in asked if _is_steps(part) == kind]
            if chosen:
                parts, own = zip(*chosen, strict=True)
                likelihood, positions = parts[0] if len(parts) == 1 else join(parts), np.r_[own]
                questions.append((likelihood, self._restricted(quantity, positions), positions))
        if len(questions) > 1 and not spans_both:
            raise ValueError(
                "This question combines quantiles with smooth parameters, and no exact search "
                "spans both. Give each a value of its own, ask about one kind at a time, or use "
                'method="wald".'
            )
        return questions

    def _restricted(self, quantity: Quantity, positions: np.ndarray) -> Quantity:
        asked = np.array(self.asked)
        involved = np.searchsorted(positions, asked[np.isin(asked, positions)])
        if quantity.selects:
            return Linear(np.eye(len(positions))[involved], involved, True)
        if isinstance(quantity, Linear):
            return Linear(quantity.matrix[:, positions], involved, False)
        function = _Embedded(quantity.function, self.solution.estimate, positions)
        return Nonlinear(function, involved, quantity.size)
