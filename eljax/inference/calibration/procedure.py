"""Choosing the distribution that a statistic is compared with."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import compiled, map_items, stack
from eljax.base.errors import CAUSES, raise_on_failure, require_x64
from eljax.base.pytree import Array, is_traced, namespace, to_host
from eljax.base.status import Status
from eljax.inference import questions
from eljax.inference.calibration.bootstrap import Bootstrap
from eljax.inference.calibration.references import (
    ChiSquare,
    Reference,
    Resampled,
    ScaledF,
    Tabulated,
    WeightedChiSquare,
)
from eljax.inference.hypotheses.layout import real_numbers
from eljax.likelihoods.base import Likelihood
from eljax.likelihoods.quantities import Quantity
from eljax.solvers.linalg import cross, dot, whiten

T = TypeVar("T")

_UNKNOWN = object()
_CAUSES = {
    Status.SINGULAR: "a matrix is singular, so the question is not identified. Look for redundant "
    "constraints, and for a quantity with no variance, or with zero gradient at the estimate",
    Status.NOT_CONVERGED: "the solver did not converge. Raise `max_steps` in the model's call. An "
    "interval may instead have more than four separate pieces: see them with `plot_profile`, or "
    "test the values of a grid. With more equations than parameters, it may also have met a "
    "statistic below the fit's minimum, which proves the fit wrong: in `el.fit`, fit again with "
    "`init` nearer to the values tested",
}
_FEW_CLUSTERS = (
    ". With `strata`, Wald's method can test no more constraints than there are clusters less "
    "strata, and the default method can"
)


class Empirical:
    """Calibration by statistics that were simulated under the null. They may hold `inf`.

    >>> x = np.random.default_rng(0).exponential(size=30)
    >>> null = el.Empirical(np.arange(1.0, 20.0))
    >>> float(el.mean(x).test([1.0], calibration=null).critical_value(0.9))
    18.0
    """

    def __init__(self, statistics: Any) -> None:
        values = real_numbers(statistics, "`statistics`")
        values = values[:, 0] if values.shape[1:] == (1,) else values
        if values.ndim != 1 or not values.size:
            raise ValueError(f"`statistics` must be a vector, not empty: got shape {values.shape}.")
        if not (traced := is_traced(values)) and not (values >= -1e-9).all():
            raise ValueError(
                "`statistics` holds NaN or a negative number. Mend the replicates that failed, or "
                "count them as `inf`, which keeps the test conservative. For a one-sided test, "
                "give the statistics of the two-sided one."
            )
        self.statistics = values
        self.reference = Resampled(values, None) if traced else Tabulated.of(np.asarray(values))

    def __repr__(self) -> str:
        return f"Empirical({self.reference.name})"


class Procedure(NamedTuple):
    """A likelihood, with the checked method and calibration of one call."""

    likelihood: Likelihood
    rows: Any
    method: Any
    calibration: Any

    @classmethod
    def of(cls, likelihood: Likelihood, rows: Any, method: Any, calibration: Any) -> "Procedure":
        require_x64()
        if getattr(likelihood.solution.status, "ndim", 0):
            raise ValueError(
                "This is a stack of fits. Ask inside the function that `el.simulate` or "
                "`jax.vmap` runs, or map over the stack with `jax.vmap`."
            )
        named = isinstance(calibration, str) and calibration in ("chi2", "f", "bartlett")
        if not (calibration is None or named or isinstance(calibration, Bootstrap | Empirical)):
            raise ValueError(
                f"The calibration {calibration!r:.80} is unknown. Use None, 'chi2', 'f', "
                "'bartlett', `el.Bootstrap(seed=...)` or `el.Empirical(statistics)`."
            )
        offered = ("profile", "wald", "anderson_rubin", *likelihood.methods)
        if method is not None and questions.method_name(method) not in offered:
            raise ValueError(
                f"The method {method!r} does not apply to this fit. Those that do: "
                f"{', '.join(map(repr, offered))}."
            )
        return cls(likelihood, rows, "profile" if method is None else method, calibration)

    def about(self, quantity: Quantity) -> "Procedure":
        """The procedure with its likelihood readied for a quantity."""
        own = self.likelihood.specialise(quantity)
        return self if own is self.likelihood else self._replace(likelihood=own)

    def each(self, function: Callable[["Procedure", Quantity], T], quantities: Sequence[Any]) -> T:
        """`function` of each quantity and its procedure, stacked."""
        procedures = [self.about(quantity) for quantity in quantities]
        if all(procedure is self for procedure in procedures):
            return map_items(lambda quantity: function(self, quantity), quantities)
        return stack(list(map(function, procedures, quantities)))

    def check(self, status: Array, what: str, causes: Mapping[Status, str] | None = None) -> None:
        """Raise on a failure, with the likelihood's own explanation where it has one."""
        causes = {**CAUSES, **_CAUSES, **(causes or {}), **self.likelihood.causes}
        if self.method == "wald" and self.likelihood.design_df is not None:
            causes[Status.NOT_ESTIMABLE] += _FEW_CLUSTERS
        raise_on_failure(status, what, causes)

    def reference(self, quantity: Quantity | None, weights: Any = _UNKNOWN) -> Reference:
        """The null distribution for a quantity, or without one for over-identification.

        `weights` are those of the limit, or None under Wilks' theorem, if the caller knows.
        """
        likelihood, rows, method, calibration = self
        df = likelihood.overidentification_df
        if quantity is not None:
            df = quantity.size + questions.spare_df(likelihood, method)
        if df == 0:
            return ChiSquare(None, 0)
        if isinstance(calibration, Bootstrap):
            quantities = [] if quantity is None else [quantity]
            return calibration.reference(likelihood, rows, quantities, method)
        if isinstance(calibration, Empirical):
            return calibration.reference
        design_df = self.design_df([quantity])
        if calibration == "f":
            nobs = to_host(questions.count_units(likelihood, quantity)) * 1.0
            nobs = nobs if design_df is None else design_df + 1
            if not is_traced(nobs) and nobs <= df:
                raise ValueError(f"The F calibration needs more than {df} independent units.")
            return ScaledF(nobs, df)
        if calibration == "bartlett":
            if quantity is None:
                raise ValueError("The Bartlett calibration is for hypotheses on `el.mean` only.")
            factor = questions.bartlett_factor(likelihood, quantity, method=method)
            return ChiSquare(to_host(factor), df)
        if calibration == "chi2":
            return ChiSquare(None, df)
        if method == "wald":
            weights = None if design_df is None else np.ones(df)
        elif quantity is None or questions.spare_df(likelihood, method):
            plain = design_df is None and (quantity is None or likelihood.true_cov_root is None)
            weights = None if plain else to_host(_spare_weights(likelihood, quantity))
        elif weights is _UNKNOWN and (method != "profile" or likelihood.true_cov_root is not None):
            weights = to_host(questions.limit_weights(likelihood, quantity, method=method))
        has_wilks = weights is None or weights is _UNKNOWN
        return ChiSquare(None, df) if has_wilks else WeightedChiSquare(weights, design_df)

    def design_df(self, quantities: Sequence[Quantity | None]) -> Array | None:
        """With strata, the fewest degrees of freedom behind any of these questions."""
        if questions.spare_df(self.likelihood, self.method):
            quantities = [*quantities, None]
        found = [x for x in map(self.likelihood.design_df_for, quantities) if x is not None]
        # JAX cannot differentiate the F distribution in its degrees of freedom, even times zero.
        found = jax.lax.stop_gradient(found) if is_traced(found) else found
        return functools.reduce(namespace(found).minimum, found) if found else None

    def invert(self, quantity: Quantity, critical: Array) -> tuple[Any, Array]:
        """An interval or a region, and the estimate. The caller sees to an infinite `critical`."""
        xp = namespace(critical)
        usable = xp.where(xp.isfinite(critical), critical, np.float64(1.0))
        return to_host(questions.invert(self.likelihood, quantity, usable, method=self.method))


@compiled
def _spare_weights(likelihood: Likelihood, quantity: Quantity | None) -> Array:
    """The weights in the limit of the least statistic, under a hypothesis or without one."""
    (estimate, cov_root, _), df = likelihood.solution, likelihood.overidentification_df
    true, spare = likelihood.limit_roots()
    if quantity is not None:
        jacobian, df = quantity.jacobian(estimate), df + quantity.size
        spare = jnp.vstack([dot(whiten(dot(jacobian, cov_root))[0], dot(jacobian, true)), spare])
    return jnp.maximum(jnp.linalg.eigvalsh(cross(spare, spare))[-df:], 0.0)
