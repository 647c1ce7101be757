"""Owen's (2001, section 3.14) dual from a cold start, with a proof where 0 is outside the hull."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import compiled
from eljax.base.errors import require_x64
from eljax.base.pytree import Array, namespace, record, replace, to_host
from eljax.base.status import Status, first_status, is_ok, nan_unless_ok
from eljax.solvers.dual.ascent import OwnColumns, RawColumns, ascend
from eljax.solvers.dual.divergences import Divergence, as_divergence
from eljax.solvers.implicit import frozen, implicit, zeros_batched_like
from eljax.solvers.linalg import dot, whiten
from eljax.solvers.settings import Settings
from eljax.solvers.shapes import Matrix, PerRow, Scalar, Values, Vector

# Near the hull each step can make the Hessian's condition four times worse, so the
# coordinates are whitened afresh after this many.
_ROUND = 10
# A step that lowers no row by more than this angle is normal to a face that holds the origin.
_FACE_ANGLE = 1e-14
# From this many values on, they are first tried unwhitened. The answer stands if the root of the
# Hessian's condition number is below the second figure.
_LARGE, _WELL_CONDITIONED = 2**18, 1e3


@record
class Dual:
    """The solved dual. Outside the hull there is no `multiplier`, and no `probabilities`: NaN.

    >>> dual = el.solve_dual(np.array([[-1.0], [3.0]]))
    >>> dual.probabilities.round(2)
    array([0.75, 0.25])
    """

    statistic: Array
    multiplier: Array
    probabilities: Array
    status: Array
    iterations: Array

    @property
    def ok(self) -> Array:
        """Whether the status is an answer."""
        return is_ok(self.status)


class Multiplier(NamedTuple):
    """λ, and a matrix that whitens the equations under the dual's Hessian there."""

    value: Vector
    whitener: Matrix


def solve_dual(G: Any, weights: Any = None, *, divergence: str | float = "el") -> Dual:
    """Owen's statistic −2 log R for the hypothesis that the rows of the n × r `G` have mean 0.

    Weights act as counts, and `divergence` is as in `el.fit`. It never raises on values, and has
    derivatives of any order.

    >>> float(el.solve_dual(np.array([[-1.0], [3.0]])).statistic.round(4))
    0.5754
    """
    require_x64()
    xp = namespace(G, weights)
    G = xp.asarray(G, dtype=float)
    G = G[:, None] if G.ndim == 1 else G
    if G.ndim != 2 or 0 in G.shape:
        raise ValueError(f"`G` must be n × r, with at least one row and column, not {G.shape}.")
    weights = np.ones(len(G)) if weights is None else xp.asarray(weights, dtype=float)
    if weights.shape != G.shape[:1]:
        raise ValueError(f"`weights` has shape {weights.shape}, but `G` has {len(G)} rows.")
    return to_host(_solve_rows(G, weights, as_divergence(divergence)))


@functools.partial(compiled, static_argnames=["divergence"])
def _solve_rows(G: Array, weights: Array, divergence: Divergence) -> Dual:
    return maximise(jnp.where(weights > 0, G.T, 0.0), weights, divergence, Settings())


def maximise(values: Values, weights: PerRow, divergence: Divergence, settings: Settings) -> Dual:
    """The dual for r × n `values`, which must be finite in rows without weight too."""
    valid = jnp.isfinite(values).all() & jnp.isfinite(weights.max())
    valid &= (weights.min() >= 0) & (weights.max() > 0)
    if not divergence.is_maximum:  # then an error in λ enters the statistic to first order
        settings = replace(settings, tol=settings.tol / 1e4)
    search = _search_large if values.size >= _LARGE else _search
    found, status, count = search(*frozen((values, weights)), valid, divergence, settings)
    solved = status == Status.CONVERGED
    found = found._replace(value=jnp.where(solved, found.value, 0.0))
    multiplier = exact_multiplier(values, weights, found, divergence, solved)
    z = row_scores(values, weights, multiplier)
    statistic, mass = divergence.statistic(z, weights), weights * divergence.slope(z)
    status = first_status((solved & jnp.isnan(statistic), Status.NOT_CONVERGED), otherwise=status)
    statistic = jnp.where(status == Status.OUTSIDE_HULL, jnp.inf, statistic)
    missing = jnp.where(status == Status.CONVERGED, 1.0, jnp.nan)
    return Dual(
        nan_unless_ok(status, not_negative(statistic)),
        multiplier * missing,
        mass * (missing / mass.sum()),
        status,
        count,
    )


def row_scores(values: Values, weights: PerRow, multiplier: Vector) -> Vector:
    """λᵀgᵢ, but 0 in rows without weight, where it may leave the logarithm's domain."""
    return jnp.where(weights > 0, dot(multiplier, values), 0.0)


def not_negative(statistic: Scalar) -> Scalar:
    """A statistic that rounding took below 0, put back. Its derivatives stay as they are."""
    return statistic - frozen(jnp.minimum(statistic, 0.0))


def exact_multiplier(
    values: Values,
    weights: PerRow,
    found: Multiplier,
    divergence: Divergence,
    valid: Scalar | bool = True,
) -> Vector:
    """A solved multiplier, with its derivatives in the values and the weights."""
    found = frozen(found)
    residual = functools.partial(_white_gradient, divergence)
    offset = implicit(residual, zeros_batched_like(found.value), (values, weights, found), valid)
    return found.value + dot(offset, found.whitener)


def _white_gradient(divergence: Divergence, offset: Vector, inputs: Any) -> Vector:
    values, weights, found = inputs
    z = row_scores(values, weights, found.value + offset @ found.whitener)
    return (found.whitener @ values) @ (weights * divergence.slope(z))


def _search_large(
    values: Values, weights: PerRow, valid: Scalar, divergence: Divergence, settings: Settings
) -> tuple[Multiplier, Array, Array]:
    goal, limit = settings.tol**0.5, min(_ROUND, settings.max_steps)
    columns = RawColumns(values, weights > 0)
    ascent = ascend(columns, weights, jnp.zeros_like(weights), divergence, goal, limit)
    scaled = jnp.abs(ascent.factor) * jnp.sqrt(dot(values**2, weights))
    sound = (jnp.diagonal(scaled) > 0).all() & (scaled.max() < _WELL_CONDITIONED)
    found = Multiplier(ascent.moved, ascent.factor), jnp.int32(Status.CONVERGED), ascent.taken
    return jax.lax.cond(  # type: ignore[no-any-return]
        valid & sound & (ascent.size <= goal),
        lambda: found,
        lambda: _search(values, weights, valid, divergence, settings),
    )


def _search(
    values: Values, weights: PerRow, valid: Scalar, divergence: Divergence, settings: Settings
) -> tuple[Multiplier, Array, Array]:
    goal = settings.tol**0.5
    scales = jnp.sqrt(dot(values**2, jnp.ones_like(weights)))
    scales = jnp.where(scales > 0, scales, 1.0)
    lengths = jnp.sqrt(dot(scales**-2, values**2))

    def unfinished(state: Any) -> Scalar:
        return (state[1] == Status.NOT_CONVERGED) & (state[2] < settings.max_steps)

    def run_round(state: Any) -> Any:
        found, _, count, z = state
        white = OwnColumns.of(values, weights, found.whitener)
        limit = jnp.minimum(_ROUND, settings.max_steps - count)
        ascent = ascend(white, weights, z, divergence, goal, limit)
        direction = dot(ascent.step, found.whitener) * scales
        slack = _FACE_ANGLE * jnp.sqrt(dot(direction, direction)) * lengths
        on_face = (white.scores(ascent.step) >= -slack).all() & (ascent.size > 0.5)
        status = first_status(
            (ascent.size <= goal, Status.CONVERGED),
            (ascent.separates | on_face, Status.OUTSIDE_HULL),
            (jnp.isnan(ascent.size), Status.SINGULAR),
            otherwise=Status.NOT_CONVERGED,
        )
        value = found.value + dot(ascent.moved, found.whitener)
        found = Multiplier(value, dot(ascent.factor, found.whitener))
        return found, status, count + ascent.taken, ascent.z

    # The first whitening ignores the weights, so that a batch of resamples shares it.
    start = Multiplier(jnp.zeros(len(values)), whiten(values)[0])
    status = first_status((~valid, Status.INVALID_INPUT), otherwise=Status.NOT_CONVERGED)
    state = start, status, jnp.int32(0), jnp.zeros_like(weights)
    return jax.lax.while_loop(unfinished, run_round, state)[:3]
