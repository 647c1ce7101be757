"""The limits that users put on the solvers."""

from typing import Any

from eljax.base.pytree import record, static


@record
class Settings:
    """`max_steps` bounds each solver's iterations.

    `tol` bounds the squared Newton decrement at which a solver takes its last step. That is
    the error left in the statistic before the step, and about its square is left after it.
    `optimizer` is an optax transformation to use in place of Newton's method.
    """

    max_steps: int = static(default=300)
    tol: float = static(default=1e-8)
    optimizer: Any = static(default=None)
