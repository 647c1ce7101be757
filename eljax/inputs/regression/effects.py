"""Sweeping fixed effects out of a regression's columns, without forming their dummies."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from eljax.inputs.diagnosis import quoted, refuse_collinear

# The solver stops when what the dummies still explain is this share of a column's length.
_SWEPT, _MOST_STEPS = 1e-13, 10_000
# What is left of a column that others explain: shares of its spread, and of its length.
_ABSORBED, _ROUNDING = 1e-8, 1e-14


def cells(factors: Sequence[np.ndarray]) -> np.ndarray:
    """A code for each combination of the factors' codes, or NaN where one is missing."""
    codes = factors[0]
    for factor in factors[1:]:
        pairs = codes * (np.nanmax(factor, initial=0) + 1) + factor
        codes = np.where(np.isnan(pairs), np.nan, np.unique(pairs, return_inverse=True)[1])
    return codes


class Effects:
    """The weighted projection off the dummies of some factors, given by their codes.

    The factor with most levels is removed by subtracting its means. Conjugate gradients solve for
    the others' effects.
    """

    def __init__(self, factors: dict[str, np.ndarray], weights: np.ndarray) -> None:
        self.names, self.root = list(factors), np.sqrt(weights)
        dummies = sorted(map(self._dummies, factors.values()), key=lambda x: -x.shape[1])
        self.first = dummies[0]
        self.rest = sparse.hstack(dummies[1:], format="csr") if dummies[1:] else None
        if self.rest is not None:
            own, shared = self.rest.T @ self.rest, self.first.T @ self.rest
            self.gram = LinearOperator(own.shape, lambda v: own @ v - shared.T @ (shared @ v))

    def _dummies(self, codes: np.ndarray) -> sparse.csr_array:
        """Orthonormal columns, for rows that are multiplied by the roots of their weights."""
        codes = codes.astype(int)
        entries = self.root / np.sqrt(np.bincount(codes, self.root**2)[codes])
        return sparse.csr_array((entries, codes, np.arange(len(codes) + 1)))

    def _within(self, column: np.ndarray) -> np.ndarray:
        return column - self.first @ (self.first.T @ column)  # type: ignore[no-any-return]

    def sweep(self, matrix: np.ndarray, names: Sequence[str], kind: str) -> np.ndarray:
        """The residuals of each column. `kind` says what the columns are, in the plural."""
        swept = np.column_stack([self._sweep(*pair) for pair in zip(matrix.T, names, strict=True)])
        refuse_collinear(swept, names, f"{kind}, less the fixed effects,", _ABSORBED)
        return swept / self.root[:, None]  # type: ignore[no-any-return]

    def _sweep(self, values: np.ndarray, name: str) -> np.ndarray:
        centred = self.root * (values - np.average(values, weights=self.root**2))
        column, spread = self._within(centred), np.linalg.norm(centred)
        if self.rest is not None and spread > 0:
            limits = {"rtol": 0.0, "atol": _SWEPT, "maxiter": _MOST_STEPS}
            effects, unfinished = cg(self.gram, self.rest.T @ column / spread, **limits)
            if unfinished:
                raise ValueError(
                    f"The fixed effects {quoted(self.names)} could not be swept out in "
                    f"{_MOST_STEPS:,} steps: too few rows link their levels. Use a coarser factor."
                )
            column = self._within(column - self.rest @ effects * spread)
        rounding = _ROUNDING * np.linalg.norm(self.root * values)
        if np.linalg.norm(column) <= _ABSORBED * spread + rounding:
            raise ValueError(
                f"`{name}` is collinear with the fixed effects {quoted(self.names)}: it does not "
                "vary within them, so nothing of it is left. Drop it, or one of those factors."
            )
        return column
