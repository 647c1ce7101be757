"""Smooth parts side by side, as one objective to search."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, record
from eljax.base.status import worst
from eljax.likelihoods.base import Solution
from eljax.likelihoods.join.parts import SideBySide, split_rows
from eljax.likelihoods.smooth import SmoothLikelihood
from eljax.likelihoods.survival.few_events import FewEvents, WaldChart
from eljax.solvers.linalg import cross, dot, whiten
from eljax.solvers.objective import GAVE_UP, QuadraticModel
from eljax.solvers.profile.problem import Rivals
from eljax.solvers.settings import Settings


@record
class SmoothParts(SideBySide, SmoothLikelihood):
    """`dual` has each part's solution and slopes. `dual_jacobian` gives the parts' own moves."""

    groups: tuple[Any, ...]
    solution: Solution

    @property
    def settings(self) -> Settings:  # type: ignore[override]
        """The most steps and the least tolerance that a part asks for, and the first optimizer."""
        own = [group.settings for group in self.groups]
        optimizer = next((s.optimizer for s in own if s.optimizer is not None), None)
        # Only estimating equations offer the gradient alone. Newton's method has the same answer.
        offered = all(hasattr(group, "evaluate") for group in self.groups)
        steps, tol = max(s.max_steps for s in own), min(s.tol for s in own)
        return Settings(steps, tol, optimizer if offered else None, own[0].effort)

    @property
    def convex(self) -> bool:
        return all(group.convex for group in self.groups)

    @property
    def rivals(self) -> Rivals | None:
        """Each part's, with the other parts at their estimates."""
        found, start, estimate, minimum = [], 0, self.solution.estimate, self.minimum
        for part in self.parts if any(g.rivals is not None for g in self.groups) else ():
            stop, own = start + len(part.solution.estimate), part.rivals
            if own is not None:
                thetas = jnp.tile(estimate, (len(own.thetas), 1)).at[:, start:stop].set(own.thetas)
                rest = minimum - part.minimum
                found.append(Rivals(thetas, own.values + rest, jnp.reshape(own.floor + rest, 1)))
            start = stop
        if not found:
            return None
        thetas, values, floors = map(jnp.concatenate, zip(*found, strict=True))
        return Rivals(thetas, values, floors.min())

    def screen(self, theta: Array) -> Array:
        return _total(self.each(lambda part, own: part.screen(own), self.split(theta)))

    def row_gram(self, theta: Array, cov_root: Array) -> Array:
        shares = self.split(theta), self.split(cov_root)
        return _total(self.each(lambda part, *own: part.row_gram(*own), *shares))

    def origin(self) -> tuple[Any, Array]:
        return self.each(lambda part: part.origin()), jnp.eye(len(self.solution.estimate))

    def expand(
        self, theta: Array, cov_root: Array, dual: Any, dual_jacobian: Any, move: Array
    ) -> QuadraticModel:
        def expand_part(part: Any, theta: Array, rows: Array, dual: Any, move: Array) -> Any:
            # A part moves in only as many directions as it has parameters.
            basis = dot(whiten(rows)[0], rows)
            own = part.expand(theta, cross(rows, basis), *dual, move)
            hessians = (dot(basis.T, dot(h, basis)) for h in own[2:5])
            terms = own.value, dot(own.gradient, basis), *hessians, own.error
            return terms, (own.dual_solution, own.dual_jacobian), basis.reshape(-1)

        moves = self.split(dot(dual_jacobian, move))
        found = self.each(expand_part, self.split(theta), self.split(cov_root), dual, moves)
        terms, duals, bases = zip(*found, strict=True)
        slopes = _flat(bases).reshape(cov_root.shape)
        model = QuadraticModel._make((*_total(terms), list(duals), slopes))
        gave_up = (_flat([own[-1] for own in terms]) == GAVE_UP).any()
        return model._replace(error=jnp.where(gave_up, GAVE_UP, model.error))

    def evaluate(self, theta: Array, dual: Any) -> tuple[Array, Any]:
        def evaluate_part(part: Any, theta: Array, dual: Any) -> tuple[Array, Any]:
            value, solved = part.evaluate(theta, dual[0])
            return value, (solved, dual[1])

        values, duals = zip(*self.each(evaluate_part, self.split(theta), dual), strict=True)
        return _total(values), list(duals)

    def statistic(self, theta: Array, dual: Any) -> Array:
        terms = self.each(lambda part, at, own: part.statistic(at, own[0]), self.split(theta), dual)
        return _total(terms)

    def at(self, theta: Array) -> tuple[Array, Array] | None:
        found = self.each(lambda part, theta: part.at(theta), self.split(theta))
        if any(pair is None for pair in found):
            return None
        return _total([pair[0] for pair in found]), worst(*(pair[1].max() for pair in found))


@record
class _Charts:
    """A stack of charts for each group."""

    stacks: list[Any]

    @property
    def folds(self) -> Array:
        return _flat([charts.folds for charts in self.stacks])

    def __call__(self, u: Array) -> tuple[Array, Array]:
        pieces = split_rows(u, [charts.folds.shape for charts in self.stacks])
        pairs = zip(self.stacks, pieces, strict=True)
        found = [jax.vmap(lambda chart, own: chart(own))(*pair) for pair in pairs]
        return _flat([theta for theta, _ in found]), _total([value for _, value in found])


@record
class CensoredParts(FewEvents, SmoothParts):
    """Some of the parts may be short of events."""

    @property
    def has_edges(self) -> bool:
        return any(isinstance(group, FewEvents) and group.has_edges for group in self.groups)

    def on_edge(self) -> Array:
        return _flat(self._ask("on_edge"))

    def limit_seeds(self) -> Array:
        return _flat(self._ask("limit_seeds"))

    def chart(self) -> _Charts:
        return _Charts(self.each(lambda p: p.chart() if isinstance(p, FewEvents) else WaldChart(p)))

    def is_unseen(self, asked: Array, jacobian: Array | None) -> Array:
        def of_part(part: Any, asked: Array, own: Array | None) -> Array | bool:
            return isinstance(part, FewEvents) and part.is_unseen(asked, own)

        shares: list[Any] = [None] * len(self.groups)
        if jacobian is not None:
            shares = [columns.swapaxes(1, 2) for columns in self.split(jacobian.T)]
        return jnp.any(_flat(self.each(of_part, self.split(asked), shares)))

    def _ask(self, name: str) -> list[Array]:
        """Each part's answer. A part of another kind has the default."""
        return self.each(lambda p: getattr(type(p), name, getattr(FewEvents, name))(p))


def _flat(stacks: Sequence[Array]) -> Array:
    return jnp.concatenate([stacked.ravel() for stacked in stacks])


def _total(stacks: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: sum(leaf.sum(0) for leaf in leaves), *stacks)
