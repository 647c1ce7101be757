"""Likelihoods of independent samples, side by side. Their statistics add."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import signature, stack
from eljax.base.pytree import Array, is_traced, namespace, record
from eljax.base.status import worst
from eljax.likelihoods.base import Likelihood, Solution
from eljax.likelihoods.quantities import Linear, Quantity
from eljax.likelihoods.smooth import SmoothLikelihood
from eljax.solvers.expansion import Expansion
from eljax.solvers.linalg import cross, dot, whiten
from eljax.solvers.settings import Settings


@record
class Joined(SmoothLikelihood):
    """Each of `groups` is a stack of neighbouring parts of one shape, which compile once."""

    groups: tuple[Any, ...]
    solution: Solution
    settings: Settings

    @classmethod
    def of(cls, parts: Sequence[Any]) -> Self:
        """Join smooth likelihoods, with their parameters in the order given."""
        runs: list[list[Any]] = []
        for part in parts:
            if not runs or signature(runs[-1][0]) != signature(part):
                runs.append([])
            runs[-1].append(part)
        settings = Settings(
            min(part.settings.max_steps for part in parts), min(part.settings.tol for part in parts)
        )
        return cls._of_groups([stack(run) for run in runs], settings)

    @classmethod
    def _of_groups(cls, groups: Sequence[Any], settings: Settings) -> Self:
        solutions = [group.solution for group in groups]
        xp = namespace(solutions)
        solution = Solution(
            xp.concatenate([solution.estimate.ravel() for solution in solutions]),
            _block_diagonal([solution.frame for solution in solutions]),
            worst(*(solution.status.max() for solution in solutions)),
        )
        return cls(tuple(groups), solution, settings)

    @property
    def methods(self) -> tuple[str, ...]:
        shared = set.intersection(*(set(part.methods) for part in self.groups))
        # Which parameters a plug-in frees is data, so it cannot be shared out among the parts.
        # Parts of one equation each, like groups' means, have nothing to plug in.
        single = all(
            isinstance(g, Joined) or g.solution.estimate.shape[-1] == 1 for g in self.groups
        )
        plain = single and not self.overidentification_df
        return tuple(sorted(shared if plain else shared - {"plugin"}))

    @property
    def convex(self) -> bool:
        return all(group.convex for group in self.groups)

    @property
    def nobs(self) -> Array:
        return self._add_up(lambda part: part.nobs)

    @property
    def independent_units(self) -> Array:
        return self._add_up(lambda part: part.independent_units)

    @property
    def overidentification_df(self) -> int:
        pairs = zip(self.groups, self._counts, strict=True)
        return sum(count * group.overidentification_df for group, count in pairs)

    @property
    def minimum(self) -> Array:
        return self._add_up(lambda part: part.minimum)

    @property
    def spread(self) -> Array | None:
        if not is_traced(self) and all(_pick(group, 0).spread is None for group in self.groups):
            return None
        spreads = self._each(lambda part: part.spread)
        if all(spread is None for spread in spreads):
            return None
        pairs = zip(self.groups, spreads, strict=True)
        return _block_diagonal([g.solution.frame if s is None else s for g, s in pairs])

    def probabilities(self) -> tuple[Any, ...]:
        stacks = zip(self._each(lambda part: part.probabilities()), self._counts, strict=True)
        return tuple(_pick(masses, i) for masses, count in stacks for i in range(count))

    def origin(self) -> tuple[Any, Any]:
        inners, drifts = zip(*self._each(lambda part: part.origin()), strict=True)
        bases = self._split(jnp.eye(len(self.solution.estimate)))
        return list(inners), list(zip(drifts, bases, strict=True))

    def expand(self, theta: Array, frame: Array, inner: Any, drift: Any, move: Array) -> Expansion:
        def expand_part(part: Any, theta: Array, rows: Array, inner: Any, drift: Any) -> Any:
            # A part moves in only as many directions as it has parameters.
            basis = dot(whiten(rows)[0], rows)
            own = part.expand(theta, cross(rows, basis), inner, drift[0], dot(drift[1], move))
            hessians = (dot(basis.T, dot(h, basis)) for h in own[2:5])
            terms = own.value, dot(own.gradient, basis), *hessians, own.error
            return terms, own.inner, (own.drift, basis)

        found = self._each(expand_part, self._split(theta), self._split(frame), inner, drift)
        terms, inners, drifts = zip(*found, strict=True)
        return Expansion._make([*_total(terms), list(inners), list(drifts)])

    def statistic(self, theta: Array, inner: Any) -> Array:
        return _total(self._each(lambda part, *at: part.statistic(*at), self._split(theta), inner))

    def at(self, theta: Array) -> tuple[Array, Array] | None:
        found = self._each(lambda part, theta: part.at(theta), self._split(theta))
        if any(pair is None for pair in found):
            return None
        return _total([pair[0] for pair in found]), worst(*(pair[1].max() for pair in found))

    def variant(self, method: Any, quantity: Quantity) -> Likelihood:
        if method == "plugin":
            return self
        if not isinstance(method, str):
            raise ValueError('Joined fits know their equations: write `method="plugin"`.')

        def of_part(part: Any) -> Any:
            size = len(part.solution.estimate)
            return part.variant(method, Linear(np.eye(size), np.arange(size), selects=True))

        return self._with(self._each(of_part))

    def world(self, rows: Any) -> Self:
        ends = np.cumsum(self._counts)
        groups = []
        for group, start, end in zip(self.groups, ends - self._counts, ends, strict=True):
            own: Any = [None] if rows is None else rows[start:end]
            most = max(own) if all(isinstance(count, int) for count in own) else None
            groups.append(jax.vmap(functools.partial(_world, most))(group))
        return self._with(groups)

    def resample(self, key: Array) -> Self:
        keys = jax.random.split(key, sum(self._counts))
        shares = jnp.split(keys, np.cumsum(self._counts)[:-1])
        return self._with(self._each(lambda part, key: part.resample(key), shares))

    @property
    def _counts(self) -> list[int]:
        return [group.solution.estimate.shape[-2] for group in self.groups]

    def _with(self, groups: Sequence[Any]) -> Self:
        return self._of_groups(groups, self.settings)

    def _each(self, function: Callable[..., Any], *stacks: Sequence[Any]) -> list[Any]:
        return [jax.vmap(function)(*group) for group in zip(self.groups, *stacks, strict=True)]

    def _add_up(self, function: Callable[[Any], Array]) -> Array:
        if is_traced(self):
            return _total(self._each(function))
        # An eager `vmap` would compile each of its operations.
        stacks = zip(self.groups, self._counts, strict=True)
        return sum(function(_pick(group, i)) for group, count in stacks for i in range(count))

    def _split(self, rows: Array) -> list[Array]:
        """An array with a row for each parameter, as a stack for each group."""
        shapes = [group.solution.estimate.shape for group in self.groups]
        pieces = jnp.split(rows, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
        return [x.reshape(shape + x.shape[1:]) for x, shape in zip(pieces, shapes, strict=True)]


def _world(rows: int | None, part: Likelihood) -> Likelihood:
    return part.world(rows)


def _pick(stacked: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], stacked)


def _total(stacks: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: sum(leaf.sum(0) for leaf in leaves), *stacks)


def _block_diagonal(stacks: Sequence[Array]) -> Array:
    xp = namespace(stacks)
    blocks = []
    for matrices in stacks:
        count, rows, columns = matrices.shape
        spread = xp.where(np.eye(count, dtype=bool)[:, None, :, None], matrices[:, :, None], 0.0)
        blocks.append(spread.reshape(count * rows, count * columns))
    return xp.block(
        [[a if a is b else np.zeros((len(a), b.shape[1])) for b in blocks] for a in blocks]
    )
