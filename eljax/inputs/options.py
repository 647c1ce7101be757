"""The keywords that models share."""

import dataclasses
import inspect
import math
import numbers
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypedDict, TypeVar

from eljax.base.errors import require_x64
from eljax.likelihoods.moments.criteria import CRITERIA
from eljax.solvers.settings import Settings, is_jaxopt

F = TypeVar("F", bound=Callable[..., Any])

# A first-order method needs far more steps than Newton's.
_OPTIMIZER_STEPS = 20_000


def make_settings(
    max_steps: int | None = None, tol: float | None = None, optimizer: Any = None
) -> Settings:
    """The solvers' settings from a model's keywords, where None means the default."""
    require_x64()
    changes: dict[str, Any] = {}
    if max_steps is not None:
        if not isinstance(max_steps, numbers.Integral) or max_steps < 1:
            raise ValueError(f"`max_steps` must be a whole number from 1, not {max_steps!r}.")
        changes["max_steps"] = int(max_steps)
    if tol is not None:
        if not isinstance(tol, numbers.Real) or not 0 < tol < math.inf:
            raise ValueError(f"`tol` must be a positive number, not {tol!r}.")
        changes["tol"] = float(tol)
    if optimizer is not None:
        is_optax = hasattr(optimizer, "init") and hasattr(optimizer, "update")
        if not (is_optax or is_jaxopt(optimizer)):
            raise TypeError(
                "`optimizer` must be an optax transformation, such as `optax.lbfgs()`, or a "
                f"jaxopt solver that minimises a `fun`, such as `jaxopt.LBFGS`, not {optimizer!r}."
            )
        changes = {"max_steps": _OPTIMIZER_STEPS, **changes, "optimizer": optimizer}
    return Settings(**changes)


@dataclasses.dataclass(slots=True)
class Options:
    """The keywords of `el.fit`, which the ready-made models pass on."""

    freq_weights: Any = None
    nan_policy: str = "raise"
    cluster: Any = None
    divergence: str = "el"
    adjusted: bool = False
    optimizer: Any = None
    max_steps: int | None = None
    tol: float | None = None

    def __post_init__(self) -> None:
        if self.divergence not in (known := tuple(CRITERIA)):
            raise ValueError(f"`divergence` must be one of {known}, not {self.divergence!r}.")
        if self.adjusted not in (True, False):
            raise ValueError(f"`adjusted` must be True or False, not {self.adjusted!r}.")

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Options":
        """The options among a model's keywords. Any other keyword is refused."""
        for keyword in keywords:
            if keyword not in cls.__dataclass_fields__:
                known = ", ".join(cls.__dataclass_fields__)
                raise TypeError(f"Unknown keyword `{keyword}`. The options are {known}.")
        return cls(**keywords)

    @property
    def settings(self) -> Settings:
        return make_settings(self.max_steps, self.tol, self.optimizer)


class Keywords(TypedDict, total=False):
    """`Options` as editors and type checkers read them, from `**options: Unpack[Keywords]`."""

    freq_weights: Any
    nan_policy: str
    cluster: Any
    divergence: str
    adjusted: bool
    optimizer: Any
    max_steps: int | None
    tol: float | None


def shows_options(model: F, without: Collection[str] = ()) -> F:
    """List the options in a model's signature. A wrapper would hide the caller from a formula."""
    signature, options = inspect.signature(model), inspect.signature(Options).parameters.values()
    *own, _ = signature.parameters.values()
    shared = [x.replace(kind=x.KEYWORD_ONLY) for x in options if x.name not in without]
    vars(model)["__signature__"] = signature.replace(parameters=own + shared)
    return model
