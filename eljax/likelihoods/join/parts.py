"""What likelihoods of independent samples know together. Their statistics add."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import signature, stack
from eljax.base.pytree import Array, is_traced, namespace
from eljax.base.status import worst
from eljax.likelihoods.base import Likelihood, Solution


class SideBySide(Likelihood):
    """Each of `groups` is a stack of neighbouring parts of one shape, which compile once."""

    groups: tuple[Any, ...]

    @property
    def counts(self) -> list[int]:
        """How many parts each group has."""
        return [group.solution.estimate.shape[-2] for group in self.groups]

    @property
    def parts(self) -> list[Any]:
        """The parts one by one."""
        return self.unstack(self.groups)

    @property
    def sizes(self) -> np.ndarray:
        """How many parameters each part has."""
        return np.repeat([group.solution.estimate.shape[-1] for group in self.groups], self.counts)

    @property
    def nobs(self) -> Array:
        return self.per_part(lambda part: part.nobs).sum()

    @property
    def independent_units(self) -> Array:
        return self.per_part(lambda part: part.independent_units).sum()

    @property
    def overidentification_df(self) -> int:
        pairs = zip(self.groups, self.counts, strict=True)
        return sum(count * group.overidentification_df for group, count in pairs)

    @property
    def minimum(self) -> Array:
        return self.per_part(lambda part: part.minimum).sum()

    @property
    def ranges(self) -> Array | None:
        def own(part: Likelihood) -> Array:
            known = np.array([[-np.inf], [np.inf]]) if part.ranges is None else part.ranges
            return jnp.broadcast_to(known, (2, len(part.solution.estimate))).T

        if all(pick(group, 0).ranges is None for group in self.groups):
            return None
        return jnp.concatenate([stacked.reshape(-1, 2) for stacked in self.each(own)]).T

    def each(self, function: Callable[..., Any], *stacks: Sequence[Any]) -> list[Any]:
        """`function` of each part and of its entry in each of `stacks`, stacked by group."""
        return [jax.vmap(function)(*group) for group in zip(self.groups, *stacks, strict=True)]

    def per_part(self, function: Callable[[Any], Array]) -> Array:
        """A number for each part."""
        if is_traced(self):
            return jnp.concatenate(self.each(function))
        # An eager `vmap` would compile each of its operations.
        return np.array([function(part) for part in self.parts])

    def unstack(self, stacks: Sequence[Any]) -> list[Any]:
        """A stack for each group, as an entry for each part."""
        pairs = zip(stacks, self.counts, strict=True)
        return [pick(stacked, index) for stacked, count in pairs for index in range(count)]

    def split(self, rows: Array) -> list[Array]:
        """An array with a row for each parameter, as a stack for each group."""
        return split_rows(rows, [group.solution.estimate.shape for group in self.groups])


def grouped(parts: Sequence[Any]) -> tuple[Any, ...]:
    """The parts in order, with neighbours of one shape stacked."""
    runs: list[list[Any]] = []
    for part in parts:
        if not runs or signature(runs[-1][0]) != signature(part):
            runs.append([])
        runs[-1].append(part)
    return tuple(stack(run) for run in runs)


def joint_solution(groups: Sequence[Any]) -> Solution:
    """The parts' estimates in order, which are independent."""
    solutions = [group.solution for group in groups]
    estimate = namespace(solutions).concatenate([own.estimate.ravel() for own in solutions])
    cov_root = block_diagonal([own.cov_root for own in solutions])
    return Solution(estimate, cov_root, worst(*(own.status.max() for own in solutions)))


def pick(stacked: Any, index: int) -> Any:
    """One member of a stack."""
    return jax.tree.map(lambda leaf: leaf[index], stacked)


def split_rows(rows: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """The rows cut into pieces, whose leading axes have these shapes."""
    pieces = jnp.split(rows, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
    return [x.reshape(shape + x.shape[1:]) for x, shape in zip(pieces, shapes, strict=True)]


def block_diagonal(stacks: Sequence[Array]) -> Array:
    """The matrices of these stacks along one diagonal."""
    xp = namespace(stacks)
    blocks = []
    for matrices in stacks:
        count, rows, columns = matrices.shape
        placed = xp.where(np.eye(count, dtype=bool)[:, None, :, None], matrices[:, :, None], 0.0)
        blocks.append(placed.reshape(count * rows, count * columns))
    layout = [[a if a is b else np.zeros((len(a), b.shape[1])) for b in blocks] for a in blocks]
    return xp.block(layout)
