"""Naming what is wrong with a user's equations, or with their start."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, is_traced
from eljax.inputs.diagnosis import first_dependent, quoted
from eljax.inputs.functions.equations import UserEquations
from eljax.inputs.functions.jumps import suspect_indicator


def check_start(equations: UserEquations, start: Array, names: tuple[str, ...]) -> None:
    """Refuse a start that is not finite, or that has more parameters than there are equations."""
    if not is_traced(start) and not np.isfinite(start).all():
        unset = (name for name, x in zip(names, start, strict=True) if not np.isfinite(x))
        raise ValueError(f"`init` must be finite, but it is not for {quoted(unset)}.")
    if equations.size < len(start):
        raise ValueError(
            f"`g` returns {equations.size} equations for {len(start)} parameters, so they are not "
            "identified. It needs at least as many equations as parameters."
        )


@compiled
def leaks_nan(equations: UserEquations, theta: Array, rows: Any) -> Array:
    """Whether the equations or their gradient are not finite. Reverse mode is the stricter."""
    equations, theta, rows = jax.lax.stop_gradient((equations, theta, rows))
    total = jax.value_and_grad(lambda t: jax.vmap(equations, (None, 0))(t, rows).sum())(theta)
    return ~jnp.isfinite(jnp.append(*total)).all()


def diagnose(
    equations: UserEquations, start: Array, rows: Any, weights: Array, names: tuple[str, ...]
) -> None:
    """Raise if a fit's failure has a cause that shows at `init`, or just beside it."""

    @jax.jit
    def evaluate(theta: Array, rows: Any) -> tuple[Array, Array]:
        values = jax.vmap(equations, (None, 0))
        return values(theta, rows), jax.jacfwd(lambda t: jnp.dot(weights, values(t, rows)))(theta)

    values, slopes = map(np.asarray, evaluate(start, rows))
    bad = ~np.isfinite(values) & (weights > 0)[:, None]
    if bad.any():
        row, equation = np.argwhere(bad)[0]
        raise ValueError(
            f"Equation {equation} of `g` (counting from 0) is not finite at `init`: it is "
            f"{values[row, equation]} for the row at position {row}. Look for a logarithm, a root "
            "or a division that is undefined there, and for overflow. Or choose another `init`."
        )
    if not np.isfinite(slopes).all():
        culprit = np.argwhere(~np.isfinite(slopes))[0, 0]
        raise ValueError(
            f"The derivative of equation {culprit} of `g` (counting from 0) is not finite at "
            "`init`. Choose another `init`, and keep both branches of each `jnp.where` finite."
        )
    # A product of parameters is flat at zero, which says nothing about the model.
    nudge = np.random.default_rng(0).uniform(0.01, 0.02, len(start))
    beside = start + nudge * np.where(start == 0, 1.0, start)
    values_beside, slopes_beside = map(np.asarray, evaluate(beside, rows))
    if np.isfinite(values_beside).all() and np.isfinite(slopes_beside).all():
        hint = suspect_indicator(equations)
        _refuse_unidentified(slopes, slopes_beside, names, hint)
        _refuse_degenerate(values, values_beside, hint)


def _refuse_unidentified(
    slopes: np.ndarray, beside: np.ndarray, names: tuple[str, ...], hint: str
) -> None:
    def dependence(jacobian: np.ndarray) -> tuple[int, list[int]] | None:
        lengths = np.linalg.norm(jacobian, axis=1, keepdims=True)
        return first_dependent(jacobian / np.where(lengths > 0, lengths, 1.0), tol=1e-13)

    found = dependence(beside)
    if found is None or dependence(slopes) is None:
        return
    column, others = found
    reason = "the equations' derivative in it is zero, at `init` and beside it"
    if others:
        reason = f"the equations cannot tell it from {quoted(names[j] for j in others)}"
    raise ValueError(
        f"The parameter `{names[column]}` is not identified: {reason}. Drop it, add an equation "
        f"that defines it, or start nearer to the estimate{hint}."
    )


def _refuse_degenerate(values: np.ndarray, beside: np.ndarray, hint: str) -> None:
    constant = (np.ptp(values, axis=0) == 0) & (np.ptp(beside, axis=0) == 0)
    if constant.any():
        raise ValueError(
            f"Equation {constant.argmax()} of `g` (counting from 0) is constant over the rows: it "
            "does not depend on the data, or what it reads never varies. Drop it. For a quantity "
            f"derived from the parameters, pass a function to `test` or `confint`{hint}."
        )
    found = first_dependent(np.concatenate([values, beside]))
    if found is not None:
        raise ValueError(
            f"Equation {found[0]} of `g` (counting from 0) is redundant: it is a linear "
            f"combination of equations {found[1]}. Drop it{hint}."
        )
