"""Turning statuses into exceptions, where they are concrete."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from eljax.base.pytree import Array, is_traced
from eljax.base.status import Status
from eljax.base.tracing.marks import MARK


class ConvergenceError(RuntimeError):
    """A solver failed. From `simulate`, `results` holds every replicate, the failed ones too.

    >>> x = np.random.default_rng(0).exponential(size=30)
    >>> try:
    ...     el.mean(x, max_steps=1).test([2.0])
    ... except el.ConvergenceError:
    ...     print("failed")
    failed
    """

    def __init__(self, message: str, results: Any = None) -> None:
        super().__init__(message)
        self.results = results


CAUSES = {
    Status.NOT_CONVERGED: "the solver did not converge. Raise `max_steps` or, in a model that "
    "takes an `init`, such as `el.fit`, give one that is nearer to the estimate",
    Status.SINGULAR: "a matrix is singular, so the parameters or the hypothesis are not "
    "identified. Look for redundant equations, parameters or constraints, and constant data",
    Status.NOT_ESTIMABLE: "the quantity is not estimable from these data",
    Status.INVALID_INPUT: "the input is invalid: it holds NaN or inf, or breaks a rule of the "
    "model. An eager call on the same data names the cause",
}


def raise_on_failure(status: Array, what: str, causes: Mapping[Status, str] | None = None) -> None:
    """Raise if a concrete status is a failure. `causes` overrides the general explanations."""
    if is_traced(status):
        # `simulate` reads the mark, since its analysis may return only `test.pvalue < 0.05`.
        MARK.bind(status)
        return
    gravest = Status(int(np.asarray(status).max()))
    if gravest > Status.OUTSIDE_HULL:
        kind = ConvergenceError if gravest == Status.NOT_CONVERGED else ValueError
        raise kind(f"{what} failed: {({**CAUSES, **(causes or {})})[gravest]}.")


def require_x64() -> None:
    """Refuse to run in single precision, where the solvers' tolerances mean nothing."""
    if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        raise ValueError(
            "eljax needs JAX's 64-bit mode, which is switched off. Call "
            '`jax.config.update("jax_enable_x64", True)`, and leave any `jax.enable_x64(False)`.'
        )
