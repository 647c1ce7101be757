"""Kaplan–Meier's likelihood under Σ wᵢ gᵢ = 0, by Newton's method on its dual, in O(n).

Give each row a scale yᵢ: a free positive number for a censored row, and for an atom

    yᵢ = n + λᵀgᵢ − Σ (y of the censored rows before i).

The statistic is the maximum of 2 Σ mᵢ log(yᵢ / ŷᵢ), where mᵢ is the row's count and ŷ is
Kaplan–Meier's scale, and an atom's mass is mᵢ / yᵢ. That is Owen's (1990) dual with more
unknowns, and it has the same virtues: it is concave, the estimate is a feasible start for every
hypothesis, and it is unbounded exactly where the hypothesis is outside the atoms' hull.
The Hessian in the censored rows' running sum is tridiagonal, so a step takes three sweeps.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, select
from eljax.base.status import Status, first_status
from eljax.solvers.dual.maximum import not_negative
from eljax.solvers.implicit import frozen, implicit
from eljax.solvers.linalg import cross, dot, eliminate, whiten
from eljax.solvers.recurrences import accumulate, continued_fraction
from eljax.solvers.settings import Settings
from eljax.solvers.shapes import Matrix, PerRow, Scalar, Values, Vector
from eljax.solvers.survival.product_limit import Risks

# No scale loses more than this share in one step. Since log(1 + z) > z − z² for z > −0.68, a
# Newton step that is so shortened raises the dual, and needs no line search.
_LARGEST_FALL = 0.65
# A hypothesis that is nearer to a face of the hull than this, in angle, is on it.
_ON_THE_FACE = 1e-13
# A warm start is dropped beyond this ratio to Kaplan–Meier's scale: it would bring rounding.
_WARM_RANGE = 100.0


class Tilt(NamedTuple):
    """The dual's unknowns: λ, and y for every row."""

    multiplier: Vector
    scale: PerRow

    @classmethod
    def none(cls, risks: Risks, size: int) -> "Tilt":
        return cls(jnp.zeros(size), risks.scale)


class CensoredDual(NamedTuple):
    """A solution. `tilt` is always finite, and `whitener` roughly whitens the Hessian in λ."""

    tilt: Tilt
    whitener: Matrix
    error: Scalar
    status: Scalar
    iterations: Scalar | int


class Curvature(NamedTuple):
    """The dual's negative Hessian at some scale, with the censored rows eliminated.

    Each row has the curvature m / y². `diagonal` holds it for the atoms, and `inverses` holds its
    reciprocal for the censored rows. `pivots` and `decay` factorise the tridiagonal block.
    """

    atom: PerRow
    diagonal: PerRow
    inverses: PerRow
    pivots: PerRow
    decay: PerRow

    @classmethod
    def at(cls, risks: Risks, scale: PerRow) -> "Curvature":
        counts, atom = risks.counts, risks.atom
        censored = ~atom & (counts > 0)
        diagonal = jnp.where(atom, counts / scale**2, 0.0)
        inverses = jnp.where(censored, scale**2 / jnp.where(censored, counts, 1.0), 0.0)
        pivots = continued_fraction(diagonal, inverses)
        decay = 1 / (1 + inverses * jnp.append(pivots[1:], 0.0))
        return cls(atom, diagonal, inverses, pivots, decay)

    def step(self, rows: Values, slopes: PerRow, push: Vector | float = 0.0) -> tuple[Array, ...]:
        """The dλ and dy that maximise slopes·dy + push·dλ less the quadratic term.

        The third result whitens the Hessian in λ.
        """
        (reduced, gram), gains = self.reduce(rows), self.inverses / self.decay
        weighted = slopes * jnp.where(self.atom, 1.0, self.inverses * self.pivots)
        net = slopes - accumulate(weighted, self.decay, reverse=True)
        factor, _ = eliminate(gram)
        gradient = push + dot(reduced, jnp.where(self.atom, slopes, gains * net))
        multiplier = dot(factor.T, dot(factor, gradient))
        along = dot(multiplier, reduced)
        total = accumulate(self.inverses * (net + along), self.decay)
        change = jnp.where(self.atom, along - total, gains * (net + along - self.pivots * total))
        return multiplier, change, factor

    def reduce(self, rows: Values) -> tuple[Values, Matrix]:
        """An atom's values, a censored row's weighted sum of later ones, and the Hessian in λ."""
        later = accumulate(rows * self.diagonal, self.decay, reverse=True)
        reduced = jnp.where(self.atom, rows, later)
        return reduced, cross(reduced * (self.diagonal - self.inverses / self.decay), reduced)


def newton_step(
    state: CensoredDual, rows: Values, lengths: PerRow, risks: Risks, tol: float
) -> tuple[CensoredDual, Matrix]:
    """One damped step, for `rows` = `state.whitener` g and `lengths` = |g|, and a new whitener."""
    multiplier, scale = state.tilt
    direction, change, factor = Curvature.at(risks, scale).step(rows, risks.counts / scale)
    relative = change / scale
    error = dot(risks.counts, relative**2)  # the squared Newton decrement
    length = _LARGEST_FALL / jnp.maximum(-relative.min(), _LARGEST_FALL)

    # Along a direction with dλᵀg ≥ 0 on every atom the dual grows for ever. It is self-concordant,
    # so a small decrement shows that it is bounded (Nesterov and Nemirovskii, 1994).
    heights, direction = dot(direction, rows), dot(direction, state.whitener)
    slack = _ON_THE_FACE * jnp.sqrt(dot(direction, direction))
    unbounded = ((heights + slack * lengths).min() >= 0) & (heights.max() > 0) & (error > 0.5)
    verdicts = (error <= tol, Status.CONVERGED), (unbounded, Status.OUTSIDE_HULL)
    status = first_status(*verdicts, otherwise=Status.NOT_CONVERGED)
    tilt = Tilt(multiplier + length * direction, scale + length * change)
    return CensoredDual(tilt, state.whitener, error, status, state.iterations + 1), factor


def solve_censored(
    values: Values, risks: Risks, settings: Settings, start: Tilt | None = None
) -> CensoredDual:
    """The dual's solution for an r × n matrix of values, without derivatives."""
    values, risks, start = frozen((jnp.where(risks.atom, values, 0.0), risks, start))
    first, _ = whiten(values, risks.jumps)
    whitened = dot(first, values)
    lengths = jnp.sqrt((whitened**2).sum(0))

    def advance(state: tuple) -> tuple:
        rows = whitened if state[1] is None else state[1]
        solution, factor = newton_step(state[0], rows, lengths, risks, settings.tol)
        if state[1] is None:
            return solution, None
        # Several rows are whitened afresh at each step: near a face, the Hessian's condition soars.
        return solution._replace(whitener=dot(factor, solution.whitener)), dot(factor, rows)

    def unfinished(state: tuple) -> Scalar:
        *_, error, status, iterations = state[0]
        return (status == Status.NOT_CONVERGED) & (iterations < settings.max_steps) & (error >= 0)

    size = len(values)
    cold = Tilt.none(risks, size)
    origin = cold if start is None else _carry_over(start, cold, values, risks)
    error: Scalar = jnp.where(jnp.isfinite(lengths).all(), jnp.inf, jnp.nan)
    unsolved = jnp.int32(Status.NOT_CONVERGED)
    begun = CensoredDual(Tilt(cold.multiplier, origin.scale), jnp.eye(size), error, unsolved, 0)
    tilt, basis, error, status, iterations = jax.lax.while_loop(
        unfinished, advance, (begun, whitened if size > 1 else None)
    )[0]
    tilt = Tilt(origin.multiplier + dot(tilt.multiplier, first), tilt.scale)
    tilt = select((status != Status.OUTSIDE_HULL) & (error >= 0), tilt, cold)
    status = first_status((jnp.equal(iterations, 0), Status.INVALID_INPUT), otherwise=status)
    return CensoredDual(tilt, dot(basis, first), error, status, iterations)


def _carry_over(start: Tilt, cold: Tilt, values: Values, risks: Risks) -> Tilt:
    """`start`, solved for other values, as a feasible point for these."""
    spent = accumulate(jnp.where(risks.atom, 0.0, start.scale - cold.scale))
    scale = jnp.where(risks.atom, cold.scale + dot(start.multiplier, values) - spent, start.scale)
    ratio = scale / cold.scale
    usable = (jnp.minimum(ratio, 1 / ratio) > 1 / _WARM_RANGE).all()
    return select(usable, Tilt(start.multiplier, scale), cold)


def differentiable(values: Values, risks: Risks, tilt: Tilt, valid: Scalar | bool = True) -> Tilt:
    """A solved `tilt`, as a function of `values` that can be differentiated to any order."""
    inputs = jnp.where(risks.atom, values, 0.0), frozen(risks)
    return implicit(_residual, tilt, inputs, jnp.asarray(valid), _solve_linearised)


def statistic(risks: Risks, tilt: Tilt) -> Scalar:
    """−2 log R at a solution."""
    return not_negative(2 * dot(risks.counts, jnp.log1p((tilt.scale - risks.scale) / risks.scale)))


def _residual(tilt: Tilt, inputs: tuple[Values, Risks]) -> Tilt:
    values, risks = inputs
    masses = risks.masses(tilt.scale)
    spent = accumulate(jnp.where(risks.atom | (risks.counts == 0), 0.0, tilt.scale))
    for_atoms = tilt.scale - (risks.at_risk[0] + dot(tilt.multiplier, values) - spent)
    for_censored = risks.counts / tilt.scale - accumulate(masses, reverse=True)
    return Tilt(dot(values, masses), jnp.where(risks.atom, for_atoms, for_censored))


def _solve_linearised(tilt: Tilt, inputs: tuple[Values, Risks], right: Tilt) -> Tilt:
    """The residual's Jacobian is symmetric once each atom's row is multiplied by its curvature."""
    values, risks = inputs
    atom = risks.atom
    curvatures = risks.counts / tilt.scale**2

    def multiply(move: Tilt) -> Tilt:
        mass_changes = jnp.where(atom, curvatures * move.scale, 0.0)
        spent = accumulate(jnp.where(atom | (risks.counts == 0), 0.0, move.scale))
        for_atoms = curvatures * (move.scale - dot(move.multiplier, values) + spent)
        for_censored = accumulate(mass_changes, reverse=True) - curvatures * move.scale
        return Tilt(-dot(values, mass_changes), jnp.where(atom, for_atoms, for_censored))

    def solve(_: object, right: Tilt) -> Tilt:
        curvature = Curvature.at(risks, tilt.scale)
        basis, _ = whiten(values, curvature.diagonal)
        push = -dot(basis, right.multiplier)
        multiplier, change, _ = curvature.step(dot(basis, values), -right.scale, push)
        offset = jnp.where(atom, right.scale / jnp.where(atom, curvatures, 1.0), 0.0)
        return Tilt(dot(multiplier, basis), change + offset)

    right = Tilt(right.multiplier, right.scale * jnp.where(atom, curvatures, 1.0))
    return jax.lax.custom_linear_solve(multiply, right, solve, symmetric=True)
