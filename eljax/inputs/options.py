"""The keywords that models share."""

import dataclasses
import inspect
import math
import numbers
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypedDict, TypeVar

import numpy as np

from eljax.base.errors import require_x64
from eljax.base.pytree import is_traced
from eljax.inputs.containers import columns_of, is_frame, look_up
from eljax.solvers.dual.divergences import Divergence, as_divergence
from eljax.solvers.settings import Settings, is_jaxopt

F = TypeVar("F", bound=Callable[..., Any])

# A first-order method needs far more steps than Newton's.
_OPTIMIZER_STEPS = 20_000
# The options that have a value for each row.
ROW_KEYWORDS = ("freq_weights", "weights", "cluster", "strata")
TWO_WAY = (
    "Two-way clusters are not supported: `cluster` takes one label for each row, or one column's "
    "name, and no list of columns. Cluster by one of the factors or, for a panel, by time with "
    "`lags=`. For a cluster in each cell of two factors, pass a list of pairs."
)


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
    weights: Any = None
    cluster: Any = None
    strata: Any = None
    lags: Any = None
    divergence: str | float = "el"
    adjusted: bool = False
    optimizer: Any = None
    max_steps: int | None = None
    tol: float | None = None

    def __post_init__(self) -> None:
        as_divergence(self.divergence)
        if self.adjusted not in (True, False):
            raise ValueError(f"`adjusted` must be True or False, not {self.adjusted!r}.")
        if self.lags is not None:
            self._check_lags()

    def _check_lags(self) -> None:
        lags = self.lags
        is_number = np.ndim(lags) == 0 and (is_traced(lags) or _is_count(np.asarray(lags)))
        if not (self.has_automatic_lags or is_number):
            raise ValueError(f'`lags` must be a whole number from 0, or "auto", not {lags!r}.')
        if self.has_lags and self.strata is not None:
            raise ValueError(
                "`strata` and `lags` cannot be combined: strata need units that were drawn "
                "independently, and lags allow for units that depend on the last. Choose one."
            )
        if self.has_lags and self.freq_weights is not None and self.cluster is None:
            raise ValueError(
                "With `lags`, each row is one time, so `freq_weights` does not say when its "
                "repeats were seen. Write them out as rows, or give their times in `cluster=`."
            )

    @property
    def rho(self) -> Divergence:
        """What `divergence` stands for."""
        return as_divergence(self.divergence)

    @property
    def has_automatic_lags(self) -> bool:
        return isinstance(self.lags, str) and self.lags == "auto"

    @property
    def has_lags(self) -> bool:
        """Whether the rows may depend on earlier ones."""
        return self.has_automatic_lags or is_traced(self.lags) or bool(self.lags)

    @property
    def has_design(self) -> bool:
        """Whether the rows are other than independent and equally weighted."""
        return any(x is not None for x in (self.weights, self.cluster, self.strata, self.lags))

    def named_in(self, data: Any) -> "Options":
        """The options, with the columns of `data` in place of their names."""
        if isinstance(self.cluster, str) and "+" in self.cluster:
            has_names = isinstance(data, Mapping) or is_frame(data)
            if not has_names or self.cluster not in columns_of(data):
                raise ValueError(TWO_WAY)
        found = {key: look_up(getattr(self, key), data, key) for key in ROW_KEYWORDS}
        return dataclasses.replace(self, **found)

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


def _is_count(value: np.ndarray) -> bool:
    return value.dtype.kind in "iuf" and bool(0 <= value < math.inf and value % 1 == 0)


class Keywords(TypedDict, total=False):
    """`Options` as editors and type checkers read them, from `**options: Unpack[Keywords]`."""

    freq_weights: Any
    nan_policy: str
    weights: Any
    cluster: Any
    strata: Any
    lags: Any
    divergence: str | float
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
