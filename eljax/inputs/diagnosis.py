"""Naming what is wrong with a design, in NumPy. The checks run only after a failure."""

from collections.abc import Iterable, Sequence

import numpy as np

# What is left of a column, as a share of its length, when others explain all but its rounding.
_COLLINEAR = 1e-10


def quoted(names: Iterable[object]) -> str:
    """Names for a message."""
    return ", ".join(f"`{name}`" for name in names)


def first_dependent(matrix: np.ndarray, tol: float = _COLLINEAR) -> tuple[int, list[int]] | None:
    """The first column that is a combination of earlier ones, and those. A zero has none."""
    lengths = np.hypot.reduce(matrix, axis=0, initial=0.0)
    triangle = np.asarray(np.linalg.qr(matrix / np.where(lengths > 0, lengths, 1.0), mode="r"))
    left = np.zeros(matrix.shape[1])
    left[: min(triangle.shape)] = np.abs(np.diagonal(triangle))
    if not (left < tol).any():
        return None
    column = int(np.argmax(left < tol))
    shares = np.abs(np.linalg.solve(triangle[:column, :column], triangle[:column, column]))
    return column, np.flatnonzero(shares > 1e-6 * shares.max(initial=0)).tolist()


def refuse_constant(values: np.ndarray, names: Sequence[str]) -> None:
    """Refuse a matrix with a column that varies by no more than its rounding."""
    constant = np.ptp(values, axis=0) <= 1e-14 * np.abs(values[0])
    if constant.any():
        column = constant.argmax()
        raise ValueError(
            f"`{names[column]}` is constant: every observation is {values[0, column]:g}. "
            "Empirical likelihood needs a sample that varies."
        )


def refuse_collinear(
    matrix: np.ndarray, names: Sequence[str], kind: str, tol: float = _COLLINEAR
) -> None:
    """Refuse columns that are linearly dependent. `kind` says what they are, in the plural."""
    found = first_dependent(matrix, tol)
    if found is None:
        return
    column, others = found
    relation = f"is a linear combination of {quoted(names[j] for j in others)}"
    raise ValueError(
        f"The {kind} are collinear: `{names[column]}` "
        f"{relation if others else 'is zero in every row'}. Drop it."
    )


def refuse_exact_fit(x: np.ndarray, exact: np.ndarray, names: Sequence[str], response: str) -> None:
    """Refuse a coefficient that rests only on the rows in `exact`, which have no residual."""
    if exact.all():
        raise ValueError(
            f"`{response}` is constant, or an exact function of the predictors, so the residuals "
            "are all zero and there is no variation to infer from."
        )
    found = first_dependent(x[~exact])
    if found is not None:
        raise ValueError(
            f"The coefficient of {quoted(names[j] for j in (found[0], *found[1]))} rests on rows "
            "that the model fits exactly, as when a level has a single observation or a constant "
            "response, so its variance is singular. Merge that level with another, or drop it."
        )


def refuse_separation(
    x: np.ndarray, sides: np.ndarray, names: Sequence[str], response: str
) -> None:
    """Refuse a design in which the likelihood rises for ever along some direction.

    `sides` is 1 where the response is at its upper limit, -1 at its lower, and otherwise 0.
    """
    if not _separates(x, sides):
        return
    needed = list(range(x.shape[1]))
    varying = [j for j in needed if np.ptp(x[:, j]) > 0]
    for column in reversed(varying):
        rest = [j for j in needed if j != column]
        needed = rest if rest and _separates(x[:, rest], sides) else needed
    culprits = [names[j] for j in needed if j in varying] or [names[j] for j in needed]
    raise ValueError(
        f"Separation: {quoted(culprits)} can predict `{response}` perfectly in some or all rows, "
        "so the estimate is infinite. Drop that predictor, or merge its sparse levels."
    )


def _separates(x: np.ndarray, sides: np.ndarray) -> bool:
    """Whether some direction moves no row's predictor away from its response, and some towards."""
    from scipy.optimize import linprog

    if not sides.any():
        return False
    basis = np.linalg.qr(x / np.linalg.norm(x, axis=0))[0] * np.sqrt(len(x))
    signed, inner = (basis * sides[:, None])[sides != 0], basis[sides == 0]
    limits = {"A_ub": -signed, "b_ub": np.zeros(len(signed)), "bounds": (-1, 1)}
    found = linprog(-signed.sum(axis=0), A_eq=inner, b_eq=np.zeros(len(inner)), **limits)
    return bool(found.success and -found.fun > 1e-3)
