"""The compiled questions to a likelihood. What is asked about is data, and the method is static."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, select
from eljax.base.status import Status, first_status, is_ok, worst
from eljax.inference import anderson_rubin
from eljax.likelihoods.base import Constrained, Ends, Likelihood, Outline
from eljax.likelihoods.quantities import Quantity
from eljax.likelihoods.wald import Wald
from eljax.solvers.linalg import cross, dot, whiten
from eljax.solvers.search.policy import searching

by_method = functools.partial(compiled, static_argnames=["method"])
_searching = searching(lambda answer: answer[0].status, ["method"])


class Signed(NamedTuple):
    """A method whose statistic is negative where the estimate is not on this `side` of the null."""

    method: Any
    side: int


def method_name(method: Any) -> str:
    """A method's name. One with options, like `Plugin`, goes by the name of its class."""
    return method if isinstance(method, str) else type(method).__name__.lower()


def spare_df(likelihood: Likelihood, method: Any) -> int:
    """The degrees of freedom that a method's statistic has beyond those of the hypothesis."""
    return likelihood.overidentification_df if method == anderson_rubin.NAME else 0


def variant(likelihood: Likelihood, quantity: Quantity, method: Any) -> Likelihood:
    """The likelihood whose statistic is the method's."""
    if spare_df(likelihood, method):
        return anderson_rubin.AndersonRubin(likelihood)
    if method in ("profile", anderson_rubin.NAME):
        return likelihood
    if method != "wald":
        return likelihood.variant(method, quantity)
    solution, true_cov_root = likelihood.solution, likelihood.true_cov_root
    return Wald(solution if true_cov_root is None else solution._replace(cov_root=true_cov_root))


def _with_status(
    answer: Any, likelihood: Likelihood, chosen: Likelihood, quantity: Quantity
) -> Any:
    status = answer.status
    if quantity.curved:  # A search from where the quantity is NaN fails in whichever way.
        undefined = jnp.isnan(quantity(chosen.solution.estimate)).any() & ~is_ok(status)
        status = first_status(
            (undefined & is_ok(chosen.solution.status), Status.NOT_ESTIMABLE), otherwise=status
        )
    status = worst(status, likelihood.solution.status)
    if chosen is not likelihood:
        status = worst(status, chosen.solution.status)
    return answer._replace(status=status)


def _limit_weights(chosen: Likelihood, quantity: Quantity) -> Array | None:
    """The eigenvalues of (A V Aᵀ)⁻¹ A W Aᵀ in rising order, or None where they are all 1."""
    true_cov_root = chosen.true_cov_root
    if true_cov_root is None:
        return None
    jacobian = quantity.jacobian(chosen.solution.estimate)
    root = dot(whiten(dot(jacobian, chosen.solution.cov_root))[0], dot(jacobian, true_cov_root))
    ratio = cross(root, root)
    if len(ratio) == 1:
        return ratio[0]
    if len(ratio) > 2:
        return jnp.maximum(jnp.linalg.eigvalsh(ratio), 0.0)
    # The closed form spares a LAPACK call for each replicate.
    radius = jnp.hypot((ratio[0, 0] - ratio[1, 1]) / 2, ratio[0, 1])
    return jnp.maximum((ratio[0, 0] + ratio[1, 1]) / 2 + jnp.array([-1.0, 1.0]) * radius, 0.0)


def _constrained(chosen: Likelihood, quantity: Quantity, value: Array) -> Constrained:
    """A summary tests an odds ratio of zero, towards which a search would crawl until underflow."""
    if not quantity.positive or isinstance(chosen, Wald):
        return chosen.constrain(quantity, value)
    impossible = jnp.any(value <= 0)
    found = chosen.constrain(
        quantity, jnp.where(impossible, quantity(chosen.solution.estimate), value)
    )
    outside = jnp.array(jnp.inf), jnp.array(jnp.nan), jnp.int32(Status.OUTSIDE_HULL)
    return select(impossible, Constrained(*outside), found)


@_searching
def constrain(
    likelihood: Likelihood, quantity: Quantity, value: Array, method: Any
) -> tuple[Constrained, Array | None]:
    """The statistic for `quantity == value`, and the weights of its limit."""
    method, side = method if isinstance(method, Signed) else (method, 0)
    chosen = variant(likelihood, quantity, method)
    answer = _with_status(_constrained(chosen, quantity, value), likelihood, chosen, quantity)
    if side:
        lead = side * (quantity(chosen.solution.estimate) - value)[0]
        sign = jnp.where(jnp.isnan(lead), jnp.nan, jnp.where(lead < 0, -1.0, 1.0))
        answer = answer._replace(statistic=sign * answer.statistic)
    return answer, _limit_weights(chosen, quantity)


def _invert(
    likelihood: Likelihood, quantity: Quantity, critical: Array, method: Any
) -> tuple[Ends | Outline, Array]:
    """For a finite critical value, a scalar's interval or a pair's region, and the estimate."""
    chosen = variant(likelihood, quantity, method)
    search = chosen.interval if quantity.size == 1 else chosen.region
    found = _with_status(search(quantity, critical), likelihood, chosen, quantity)
    return found, quantity(chosen.solution.estimate).squeeze()


invert = _searching(_invert)


@searching(lambda _: np.zeros(()), ["method"])
def invert_each(
    likelihood: Likelihood, quantities: Quantity, critical: Array, method: Any
) -> tuple[Ends, Array]:
    """`invert` for a stack of scalars. Eagerly, one in doubt is NOT_CONVERGED: ask it alone."""

    def one(item: tuple[Quantity, Array]) -> tuple[Ends, Array]:
        ends: Any
        ends, estimate = _invert(likelihood, *item, method)
        return ends._replace(pieces=ends.padded_pieces()), estimate

    return jax.lax.map(one, (quantities, critical))  # type: ignore[no-any-return]


@by_method
def limit_weights_each(likelihood: Likelihood, quantities: Quantity, method: Any) -> Array | None:
    """`limit_weights` for a stack of quantities that involve the same parameters."""
    chosen = variant(likelihood, jax.tree.map(lambda leaf: leaf[0], quantities), method)
    return jax.vmap(lambda quantity: _limit_weights(chosen, quantity))(quantities)


@by_method
def limit_weights(likelihood: Likelihood, quantity: Quantity, method: Any) -> Array | None:
    """The weights of the limiting chi-square, or None where Wilks' theorem holds."""
    return _limit_weights(variant(likelihood, quantity, method), quantity)


@by_method
def bartlett_factor(likelihood: Likelihood, quantity: Quantity, method: Any) -> Array:
    """1 + a / n."""
    constant = variant(likelihood, quantity, method).bartlett_constant(quantity)
    return 1 + constant / likelihood.independent_units


@by_method
def influence(likelihood: Likelihood, quantity: Quantity, method: Any) -> tuple[Array, Array]:
    """A root of a scalar quantity's true variance, and the variance that its statistic assumes."""
    chosen = variant(likelihood, quantity, method)
    gradient, true_cov_root = quantity.jacobian(chosen.solution.estimate)[0], chosen.true_cov_root
    assumed = dot(gradient, chosen.solution.cov_root)
    return (assumed if true_cov_root is None else dot(gradient, true_cov_root)), (assumed**2).sum()


@compiled
def count(likelihood: Likelihood) -> Array:
    """The number of observations."""
    return likelihood.nobs


@compiled
def count_units(likelihood: Likelihood, quantity: Quantity | None) -> Array:
    """The number of independent observations or clusters behind a quantity, or behind the fit."""
    units = likelihood.independent_units if quantity is None else likelihood.units_for(quantity)
    # JAX cannot differentiate the F distribution in its degrees of freedom, even times zero.
    return jax.lax.stop_gradient(units)


@compiled
def masses(likelihood: Likelihood) -> Any:
    """The fitted masses, with the padding's."""
    return likelihood.probabilities()


@compiled
def minimum(likelihood: Likelihood) -> Array:
    """The statistic for the hypothesis that all equations hold at once."""
    return likelihood.minimum
