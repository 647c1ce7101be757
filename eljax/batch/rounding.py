"""Telling whether two calls are the same but for rounding.

An estimate differs in its last bits between processors, and on a GPU between runs. So a call that
holds one is compared in three ways: exactly but for its floats, by a sketch of those, and by the
replicates that it gives.
"""

import hashlib
from typing import Any

import numpy as np

from eljax.base.tracing.digest import fingerprint

_PROJECTIONS = 16
# Floats may differ by this share. Those near zero count as `_FLOOR` of their array's size, plus 1.
_ROUNDING, _FLOOR = 3e-11, 1e-3
# Solvers that round differently stop at other points within their tolerance.
_REPLICATE_TOLERANCE = 1e-6


def sketch(value: Any) -> dict[str, Any]:
    """A hash of all but the floats in jaxprs and arrays, and a few signed sums of those.

    The sums are of about their logarithms, so that each float's relative change counts alike.
    Checkpoints store them: the signs must never change.
    """
    arrays: list[np.ndarray] = []
    form, parts = fingerprint(value, arrays), [np.zeros(1)]
    for array in arrays:
        finite = np.isfinite(flat := np.ravel(array).astype(float))
        size = (np.abs(flat[finite]) / len(flat)).sum()
        logs = np.append(np.arcsinh(flat / (1 + size) / _FLOOR), np.log1p(size))
        parts.append(np.nan_to_num(logs, nan=800.0, posinf=900.0, neginf=-900.0))
    logs = np.concatenate(parts)
    signs = np.frombuffer(hashlib.shake_128().digest(2 * len(logs)), "<u2")
    sums = [float(np.where(signs >> bit & 1, logs, -logs).sum()) for bit in range(_PROJECTIONS)]
    return {"form": form, "sums": sums, "slack": _ROUNDING * len(logs) ** 0.5}


def are_alike(first: dict[str, Any] | None, second: dict[str, Any] | None) -> bool:
    """Whether two sketches, which an old file may lack, are of the same value but for rounding."""
    if first is None or second is None or first["form"] != second["form"]:
        return False
    return np.allclose(first["sums"], second["sums"], rtol=0, atol=first["slack"])


def replicates_agree(stored: np.ndarray, fresh: np.ndarray) -> bool:
    """Whether one leaf of the same replicates came out the same twice."""
    if stored.dtype.kind not in "fc":
        return np.array_equal(stored, fresh)
    sizes = np.abs(stored[np.isfinite(stored)])
    rounding = _REPLICATE_TOLERANCE * np.median(sizes) if sizes.size else 0.0
    return np.allclose(fresh, stored, rtol=_REPLICATE_TOLERANCE, atol=rounding, equal_nan=True)
