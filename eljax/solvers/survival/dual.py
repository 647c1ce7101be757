"""Kaplan–Meier's likelihood under Σ wᵢ gᵢ = 0, by Newton's method on its dual, in O(n).

Give each row a scale yᵢ: a free positive number for a censored row, and for an atom

    yᵢ = n + λᵀgᵢ − Σ (y of the censored rows before i).

The statistic is the maximum of 2 Σ mᵢ log(yᵢ / ŷᵢ), where mᵢ is the row's count and ŷ is
Kaplan–Meier's scale, and an atom's mass is mᵢ / yᵢ. That is Owen's dual with more unknowns,
and it has the same virtues: it is concave, the estimate is a feasible start for every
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
from eljax.solvers.recurrences import accumulate, ladder
from eljax.solvers.settings import Settings
from eljax.solvers.survival.product_limit import Risks

# No scale loses more than this share in one step. Below 0.68, every step provably ascends.
_LARGEST_FALL = 0.65
# A hypothesis that is nearer to a face of the hull than this, in angle, is on it.
_ON_THE_FACE = 1e-13
# A warm start is dropped beyond this ratio to Kaplan–Meier's scale: it would bring rounding.
_WARM_RANGE = 100.0


class Tilt(NamedTuple):
    """The dual's unknowns: λ, and y for every row."""

    multiplier: Array
    scale: Array

    @classmethod
    def none(cls, risks: Risks, size: int) -> "Tilt":
        return cls(jnp.zeros(size), risks.scale)


class CensoredDual(NamedTuple):
    """A solution. `tilt` is always finite, and `whitener` roughly whitens the Hessian in λ."""

    tilt: Tilt
    whitener: Array
    error: Array
    status: Array
    iterations: Array


class Curvature(NamedTuple):
    """The dual's negative Hessian at some scale, with the censored rows eliminated.

    It is that of a ladder circuit with a shunt for each atom and a resistor for each censoring.
    """

    atom: Array
    diagonal: Array
    resistances: Array
    pivots: Array
    decay: Array

    @classmethod
    def at(cls, risks: Risks, scale: Array) -> "Curvature":
        counts, atom = risks.counts, risks.atom
        censored = ~atom & (counts > 0)
        diagonal = jnp.where(atom, counts / scale**2, 0.0)
        resistances = jnp.where(censored, scale**2 / jnp.where(censored, counts, 1.0), 0.0)
        pivots = ladder(diagonal, resistances)
        decay = 1 / (1 + resistances * jnp.append(pivots[1:], 0.0))
        return cls(atom, diagonal, resistances, pivots, decay)

    def gram(self, rows: Array) -> Array:
        """The Hessian in the multipliers of `rows`."""
        return self._gram(self._reduce(rows))

    def step(self, rows: Array, forces: Array, push: Array = 0.0) -> tuple[Array, Array, Array]:
        """The dλ and dy that maximise forces·dy + push·dλ less the quadratic term.

        The third result whitens the Hessian in λ.
        """
        reduced, gains = self._reduce(rows), self.resistances / self.decay
        felt = forces * jnp.where(self.atom, 1.0, self.resistances * self.pivots)
        net = forces - accumulate(felt, self.decay, reverse=True)
        factor, _ = eliminate(self._gram(reduced))
        gradient = push + dot(reduced, jnp.where(self.atom, forces, gains * net))
        multiplier = dot(factor.T, dot(factor, gradient))
        along = dot(multiplier, reduced)
        total = accumulate(self.resistances * (net + along), self.decay)
        change = jnp.where(self.atom, along - total, gains * (net + along - self.pivots * total))
        return multiplier, change, factor

    def _reduce(self, rows: Array) -> Array:
        """An atom's own values, and for a censored row those that it feels from later atoms."""
        return jnp.where(
            self.atom, rows, accumulate(rows * self.diagonal, self.decay, reverse=True)
        )

    def _gram(self, reduced: Array) -> Array:
        return cross(reduced * (self.diagonal - self.resistances / self.decay), reduced)


def solve_censored(
    values: Array, risks: Risks, settings: Settings, start: Tilt | None = None
) -> CensoredDual:
    """The dual's solution for an r × n matrix of values, without derivatives."""
    values, risks, start = frozen((jnp.where(risks.atom, values, 0.0), risks, start))
    first, _ = whiten(values, risks.jumps)
    white = dot(first, values)
    lengths = jnp.sqrt((white**2).sum(0))

    # Several rows are whitened afresh at each step: near a face, the Hessian's condition soars.
    def advance(state: tuple[CensoredDual, Array]) -> tuple[CensoredDual, Array]:
        (tilt, basis, _, _, iterations), carried = state
        rows = white if carried is None else carried
        curvature = Curvature.at(risks, tilt.scale)
        direction, change, factor = curvature.step(rows, risks.counts / tilt.scale)
        relative = change / tilt.scale
        error = dot(risks.counts, relative**2)
        length = _LARGEST_FALL / jnp.maximum(-relative.min(), _LARGEST_FALL)

        # Along a direction with dλᵀg ≥ 0 on every atom the dual grows for ever.
        heights, direction = dot(direction, rows), dot(direction, basis)
        slack = _ON_THE_FACE * jnp.sqrt(dot(direction, direction))
        unbounded = ((heights + slack * lengths).min() >= 0) & (heights.max() > 0) & (error > 0.5)
        status = first_status(
            (error <= settings.tol, Status.CONVERGED),
            (unbounded, Status.OUTSIDE_HULL),
            otherwise=Status.NOT_CONVERGED,
        )
        tilt = Tilt(tilt.multiplier + length * direction, tilt.scale + length * change)
        if carried is not None:
            basis, carried = dot(factor, basis), dot(factor, rows)
        return CensoredDual(tilt, basis, error, status, iterations + 1), carried

    def unfinished(state: tuple[CensoredDual, Array]) -> Array:
        *_, error, status, iterations = state[0]
        return (status == Status.NOT_CONVERGED) & (iterations < settings.max_steps) & (error >= 0)

    size = len(values)
    cold = Tilt.none(risks, size)
    origin = cold if start is None else _carry_over(start, cold, values, risks)
    error = jnp.where(jnp.isfinite(lengths).all(), jnp.inf, jnp.nan)
    unsolved = jnp.int32(Status.NOT_CONVERGED)
    begun = CensoredDual(Tilt(cold.multiplier, origin.scale), jnp.eye(size), error, unsolved, 0)
    tilt, basis, error, status, iterations = jax.lax.while_loop(
        unfinished, advance, (begun, white if size > 1 else None)
    )[0]
    tilt = Tilt(origin.multiplier + dot(tilt.multiplier, first), tilt.scale)
    tilt = select((status != Status.OUTSIDE_HULL) & (error >= 0), tilt, cold)
    status = first_status((iterations == 0, Status.INVALID_INPUT), otherwise=status)
    return CensoredDual(tilt, dot(basis, first), error, status, iterations)


def _carry_over(start: Tilt, cold: Tilt, values: Array, risks: Risks) -> Tilt:
    """`start`, solved for other values, as a feasible point for these."""
    spent = accumulate(jnp.where(risks.atom, 0.0, start.scale - cold.scale))
    scale = jnp.where(risks.atom, cold.scale + dot(start.multiplier, values) - spent, start.scale)
    ratio = scale / cold.scale
    usable = (jnp.minimum(ratio, 1 / ratio) > 1 / _WARM_RANGE).all()
    return select(usable, Tilt(start.multiplier, scale), cold)


def attach_derivatives(values: Array, risks: Risks, tilt: Tilt, valid: Array = True) -> Tilt:
    """A solved `tilt`, as a function of `values` that can be differentiated to any order."""
    inputs = jnp.where(risks.atom, values, 0.0), frozen(risks)
    return implicit(_residual, tilt, inputs, valid, _solve_linearised)


def statistic(risks: Risks, tilt: Tilt) -> Array:
    """−2 log R at a solution."""
    return not_negative(2 * dot(risks.counts, jnp.log1p((tilt.scale - risks.scale) / risks.scale)))


def _residual(tilt: Tilt, inputs: tuple[Array, Risks]) -> Tilt:
    values, risks = inputs
    masses = risks.masses(tilt.scale)
    spent = accumulate(jnp.where(risks.atom | (risks.counts == 0), 0.0, tilt.scale))
    for_atoms = tilt.scale - (risks.at_risk[0] + dot(tilt.multiplier, values) - spent)
    for_censored = risks.counts / tilt.scale - accumulate(masses, reverse=True)
    return Tilt(dot(values, masses), jnp.where(risks.atom, for_atoms, for_censored))


def _solve_linearised(tilt: Tilt, inputs: tuple[Array, Risks], right: Tilt) -> Tilt:
    """The residual's Jacobian is symmetric once each atom's row is multiplied by its shunt."""
    values, risks = inputs
    atom = risks.atom
    stiffness = risks.counts / tilt.scale**2

    def multiply(move: Tilt) -> Tilt:
        flows = jnp.where(atom, stiffness * move.scale, 0.0)
        spent = accumulate(jnp.where(atom | (risks.counts == 0), 0.0, move.scale))
        for_atoms = stiffness * (move.scale - dot(move.multiplier, values) + spent)
        for_censored = accumulate(flows, reverse=True) - stiffness * move.scale
        return Tilt(-dot(values, flows), jnp.where(atom, for_atoms, for_censored))

    def solve(_: object, right: Tilt) -> Tilt:
        curvature = Curvature.at(risks, tilt.scale)
        basis, _ = whiten(values, curvature.diagonal)
        push = -dot(basis, right.multiplier)
        multiplier, change, _ = curvature.step(dot(basis, values), -right.scale, push)
        offset = jnp.where(atom, right.scale / jnp.where(atom, stiffness, 1.0), 0.0)
        return Tilt(dot(multiplier, basis), change + offset)

    right = Tilt(right.multiplier, right.scale * jnp.where(atom, stiffness, 1.0))
    return jax.lax.custom_linear_solve(multiply, right, solve, symmetric=True)
