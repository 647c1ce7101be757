"""Finding the replicates that failed, and saying so."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.errors import CAUSES, ConvergenceError
from eljax.base.pytree import Array
from eljax.base.status import Status, is_ok, worst

# Checkpoints store this beside the statuses, so it is clear of any that may be added.
UNEXPLAINED_NAN = 100

_LISTED = 10


def failure_code(result: Any, marked: Array) -> Array:
    """One replicate's gravest status. Failing that, whether it has a NaN that none accounts for."""
    status, has_nan = marked, jnp.zeros((), bool)
    for node in jax.tree.leaves(result, is_leaf=has_status):
        if has_status(node):
            status = worst(status, jnp.max(node.status, initial=0))
        elif jnp.issubdtype(jnp.result_type(node), jnp.inexact):
            has_nan |= jnp.isnan(node).any()
    return jnp.where(is_ok(status) & has_nan, UNEXPLAINED_NAN, status).astype(jnp.int8)


def has_status(node: Any) -> bool:
    """Whether it is one of eljax's results, and not a user's own tuple with such a field."""
    return hasattr(node, "status") and hasattr(type(node), "ok")  # A result of shapes has no `ok`.


def are_inner(results: Any) -> list[bool]:
    """For each leaf, whether it lies within a member of one of eljax's results."""
    nodes = jax.tree.leaves(results, is_leaf=has_status)
    return [len(path) > 1 for node in nodes for path, _ in jax.tree.leaves_with_path(node)]


def raise_on_failed_replicates(codes: np.ndarray, start: int, results: Any) -> None:
    """Raise with the count, indices and causes of the failures, if there are any."""
    failed = ~is_ok(codes)
    if not failed.any():
        return
    lines = [f"{failed.sum():,} of {len(codes):,} replicates failed."]
    for code in np.unique(codes[failed]):
        indices = start + np.flatnonzero(codes == code)
        listed = ", ".join(map(str, indices[:_LISTED])) + (", ..." * (len(indices) > _LISTED))
        if code == UNEXPLAINED_NAN:
            name, cause = "NaN", "the analysis returned NaN, although no solver failed"
        else:
            name, cause = Status(code).name, CAUSES[Status(code)]
        lines.append(f"- {len(indices):,} with {name} (index {listed}): {cause}.")
    lines.append(
        "Replicate i is `analysis(sampler(jax.random.fold_in(jax.random.key(seed), i)))`. All "
        'results are in this error\'s `results`, and `on_failure="keep"` returns them.'
    )
    raise ConvergenceError("\n".join(lines), results)
