"""The limits that users put on the solvers."""

from typing import Any, Literal, TypeAlias

from eljax.base.pytree import record, static

Effort: TypeAlias = Literal["as needed", "local", "global"]


@record
class Settings:
    """`max_steps` bounds each solver's iterations.

    `tol` bounds the squared Newton decrement at which a solver takes its last step. That is
    the error left in the statistic before the step, and about its square is left after it.
    `optimizer` is an optax transformation or a jaxopt solver to use in place of Newton's method.
    `effort` says which stages of the search policy are compiled, and never changes an answer.
    """

    max_steps: int = static(default=300)
    tol: float = static(default=1e-8)
    optimizer: Any = static(default=None)
    effort: Effort = static(default="as needed")


def is_jaxopt(optimizer: Any) -> bool:
    """Whether it is a jaxopt minimiser: its class, a `partial` of that, or an instance."""
    solver = getattr(optimizer, "func", optimizer)
    return hasattr(solver, "init_state") and "fun" in getattr(solver, "__dataclass_fields__", ())
