"""Refusing equations with an indicator of the parameters, which autodiff would silently ignore."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, is_traced, replace, select
from eljax.base.status import Status, first_status, is_ok, nan_unless_ok
from eljax.inputs.functions.equations import UserEquations
from eljax.likelihoods.base import Likelihood, Solution

L = TypeVar("L", bound=Likelihood)

_REMEDY = (
    "The equations must be continuous in the parameters, since an indicator has no derivative. "
    "For a quantile use `el.quantile`, `el.censored.quantile` or `el.rq`. Otherwise smooth it: "
    "replace `x <= p` by `el.equations.smoothed_indicator(p - x, bandwidth)`"
)
# In standard errors. On a much longer segment, a scale parameter would pass through zero.
_HALF_LENGTH = 2.5
# The segment then spans a few hundred units in the last place of a double.
_HALVINGS = 45
# A change that the slopes do not explain is ignored below this share of an equation's size.
_NEGLIGIBLE = 1e-4
# Above this share it is a pole, which the likelihood never crosses.
_POLE = 1e6


def suspect_indicator(equations: UserEquations) -> str:
    """A sentence to add to the explanation of a failed fit, if an indicator may be its cause."""
    if not equations.may_jump:
        return ""
    return f". Also, `g` compares or rounds the parameters, which may be the cause. {_REMEDY}"


def refuse_jumps(likelihood: L, equations: UserEquations, rows: Any, weights: Array) -> L:
    """The likelihood, unless an equation jumps near the estimate. Kinks pass.

    A jump raises, or under a trace makes the fit INVALID_INPUT. `rows` has observations on its
    first axis, and those without weight do not count.
    """
    if not equations.may_jump:
        return likelihood
    estimate, cov_root, status = likelihood.solution
    jumps = find_jumps(equations, estimate, cov_root, rows, weights) & is_ok(status)
    if not is_traced(jumps):
        if np.any(jumps):
            raise ValueError(
                f"Equation {np.argmax(np.asarray(jumps))} of `g` (counting from 0) jumps as the "
                f"parameters move. {_REMEDY}."
            )
        return likelihood
    status = first_status((jnp.any(jumps), Status.INVALID_INPUT), otherwise=status)
    solution = Solution(nan_unless_ok(status, estimate), nan_unless_ok(status, cov_root), status)
    return replace(likelihood, solution=solution)


@compiled
def find_jumps(
    equations: Any, estimate: Array, cov_root: Array, rows: Any, weights: Array
) -> Array:
    """Which equations jump on a segment that reaches a few standard errors from the estimate.

    Each row halves the segment towards the change that the trapezoid rule on its slopes leaves
    unexplained. At a kink that shrinks with the segment, and at a jump it stays.
    """
    equations, rows = jax.lax.stop_gradient((equations, rows))
    estimate, cov_root = jax.lax.stop_gradient((estimate, cov_root))
    # Irrational coefficients, so that no simple contrast of the parameters stands still.
    direction = cov_root @ (2 + np.arange(1, cov_root.shape[1] + 1) * np.sqrt(0.5) % 1)
    direction *= _HALF_LENGTH / jnp.max(jnp.abs(direction) / jnp.linalg.norm(cov_root, axis=1))

    @jax.vmap
    def evaluate(t: Array, row: Any) -> tuple[Array, Array]:
        point = estimate + t * direction
        return jax.jvp(lambda theta: equations(theta, row), (point,), (direction,))

    def unexplained(left: Any, right: Any, width: Array) -> Array:
        gap = jnp.abs(right[0] - left[0] - width * (left[1] + right[1]) / 2) / size
        return jnp.where((gap < _POLE) & (weights > 0)[:, None], gap, 0.0)

    def halve(state: Any) -> Any:
        count, start, left, right, _ = state
        width = 0.5**count
        middle = evaluate(start + width, rows)
        first, second = unexplained(left, middle, width), unexplained(middle, right, width)
        lower = first.max(axis=1) >= second.max(axis=1)
        left, right, gap = select(lower[:, None], (left, middle, first), (middle, right, second))
        return count + 1, jnp.where(lower, start, start + width), left, right, gap.max(axis=0)

    ones = jnp.ones(len(weights))
    left, right = evaluate(-ones, rows), evaluate(ones, rows)
    size = jnp.nanmean(jnp.abs(left[0]) + jnp.abs(right[0]), axis=0) / 2
    *_, gap = jax.lax.while_loop(
        lambda state: (state[0] < _HALVINGS) & (state[-1].max() > _NEGLIGIBLE),
        halve,
        (0, -ones, left, right, jnp.ones_like(size)),
    )
    return gap > _NEGLIGIBLE
