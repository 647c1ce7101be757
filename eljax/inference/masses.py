"""The masses on the rows: the fitted ones, and those under a hypothesis."""

from typing import Any

import jax
import jax.numpy as jnp

from eljax.base.errors import raise_on_failure
from eljax.base.pytree import Array, is_traced, to_host
from eljax.base.status import Status, first_status, is_ok, nan_unless_ok, worst
from eljax.inference.calibration.procedure import Procedure
from eljax.inference.hypotheses.layout import Layout
from eljax.inference.results.tests import statistic_at
from eljax.likelihoods.base import Likelihood
from eljax.likelihoods.quantities import Quantity
from eljax.solvers.search.policy import searching

_WHAT = "`probabilities_under`"
_NO_MASSES = (
    "no masses on the observations meet the hypothesis. It is outside their convex hull, needs "
    "mass where nothing was seen (as beyond the largest observation, or before the first event), "
    "or fixes the constant of a density ratio. Choose a value nearer to the estimate"
)
# How far from 1 the solvers leave a sum of masses.
_TOLERANCE = 1e-6


def masses_under(procedure: Procedure, quantity: Quantity, value: Array) -> Any:
    """The masses at the constrained optimum, with the padding's."""
    _, theta, status, _ = statistic_at(procedure, quantity, value)
    if not is_traced(status):
        procedure.check(status, _WHAT)
        _refuse(first_status((status != 0, Status.NOT_ESTIMABLE)))
    masses, solved = to_host(_masses_at(procedure.likelihood, theta))
    lacking = (status != 0) | (solved != 0)
    refusal = first_status((lacking & is_ok(status), Status.NOT_ESTIMABLE))
    status = worst(status, refusal)
    _refuse(status)
    return jax.tree.map(lambda own: nan_unless_ok(status, own), masses)


def _refuse(status: Array) -> None:
    raise_on_failure(status, _WHAT, {Status.NOT_ESTIMABLE: _NO_MASSES})


@searching(lambda answer: answer[1])
def _masses_at(likelihood: Likelihood, theta: Array) -> tuple[Any, Array]:
    masses = likelihood.probabilities_at(theta)
    totals = jnp.stack([own.sum() for own in jax.tree.leaves(masses)])
    return masses, first_status((~(jnp.abs(totals - 1) < _TOLERANCE).all(), Status.NOT_CONVERGED))


def trim(masses: Any, rows: Any, layout: Layout) -> Any:
    """The masses without the padding's. Those of a join's parts go by their labels."""
    if not isinstance(masses, tuple | list):
        return masses[..., : rows if isinstance(rows, int) else None]
    counts = rows if isinstance(rows, tuple) else (None,) * len(masses)
    parts = layout.parts if len(layout.parts) == len(masses) else enumerate([layout] * len(masses))
    each = zip(masses, counts, parts, strict=True)
    return {label: trim(own, count, part) for own, count, (label, part) in each}
