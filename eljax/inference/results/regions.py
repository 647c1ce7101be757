"""Confidence regions: the pairs that the test accepts."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.errors import raise_on_failure
from eljax.base.pytree import Array, is_traced, namespace, record, static, to_host
from eljax.base.status import Status, first_status, is_ok, nan_unless_ok, worst
from eljax.inference import questions
from eljax.inference.calibration.procedure import Procedure
from eljax.inference.hypotheses.layout import coordinates
from eljax.inference.hypotheses.targets import Target, together
from eljax.inference.results import plots
from eljax.inference.results.intervals import inversion_status
from eljax.inference.results.tables import Result, Table, bootstrap_notes, method_title, percent
from eljax.likelihoods.base import TIE, Likelihood
from eljax.likelihoods.quantities import Linear, Quantity

_CAUSES = {
    Status.NOT_CONVERGED: "its boundary was not found. Either `max_steps` in the model's call is "
    "too low, or the region has too many parts or basins to follow, so that its area would be "
    "wrong. Try a lower level, or ask `test` about the points of a grid"
}


@record
class Region(Result):
    """A region for two quantities. It keeps the fit's data, which `contains` needs.

    `boundary` has the edge of every part and hole, with a row of NaN between them. `n_failed`
    counts a bootstrap's failed resamples. An empty region has area 0, and only NaN for an edge.

    >>> x = np.random.default_rng(0).exponential(size=(30, 2))
    >>> region = el.mean(x).region(method="wald")
    >>> bool(region.contains(x.mean(axis=0))), bool(region.contains([5.0, 5.0]))
    (True, False)
    """

    boundary: Array
    area: Array
    critical_value: Array
    status: Array
    n_failed: Array | None
    level: Array
    estimate: Array
    likelihood: Likelihood
    quantity: Quantity
    names: tuple[str, ...] = static()
    method: Any = static()

    def contains(self, point: Any) -> Array:
        """Whether the test accepts a pair, or a dict or Series by name. A failed region does not.

        Leading axes of `point` are several points, and broadcast against stacked regions.
        """
        point = coordinates(point, self.names)
        if point.shape[-1:] != (2,):
            raise ValueError(f"A point has two coordinates, {self.names}: got shape {point.shape}.")
        if not is_traced(point) and not np.isfinite(point).all():
            raise ValueError("A point must be finite, not NaN or inf.")
        stack, method = np.shape(self.status), self.method
        if stack or point.ndim > 1:
            answer = _statistics(self.likelihood, self.quantity, point, method=method)
        else:
            answer, _ = questions.constrain(self.likelihood, self.quantity, point, method=method)
        (statistic, _, status), critical, ok = to_host((answer, self.critical_value, self.ok))
        xp = namespace(status, ok, point)
        status = worst(status, first_status((~xp.isfinite(point).all(-1), Status.INVALID_INPUT)))
        raise_on_failure(xp.where(ok, status, 0), "The test of the point", self.likelihood.causes)
        return is_ok(status) & (statistic <= critical * TIE)

    def plot(self, ax: Any = None, label: str | None = None) -> Any:
        """Draw the boundary and mark the estimate. Returns the axes, for further regions."""
        plots.require_one(np.shape(self.status))
        label = self._kind() if label is None else label
        label = f"{label} (unbounded)" if float(self.area) == np.inf else label
        label = f"{label} (empty)" if np.isnan(self.boundary).all() and self.ok else label
        return plots.draw_region(ax, self.names, *to_host((self.boundary, self.estimate)), label)

    def _kind(self) -> str:
        return f"{percent(self.level)}{method_title(questions.method_name(self.method))}"

    def _table(self) -> Table:
        columns = {"area": self.area, "critical_value": self.critical_value, "status": self.status}
        title = f"{self._kind()} region for {' and '.join(self.names)}"
        notes = bootstrap_notes(self.n_failed, self.critical_value)
        if not np.ndim(self.status) and self.ok and np.isnan(self.boundary).all():
            notes += ("No pair is accepted: the data reject the equations themselves.",)
        return Table(title, columns, np.shape(self.status), notes=notes)


@questions.by_method
def _statistics(likelihood: Likelihood, quantity: Quantity, points: Array, method: Any) -> Any:
    """The statistics for a stack of likelihoods and a stack of points, broadcast together."""
    stack = jnp.shape(likelihood.solution.status)
    shape, count = jnp.broadcast_shapes(stack, points.shape[:-1]), math.prod(stack)
    flat = jax.tree.map(lambda x: x.reshape(count, *x.shape[len(stack) :]), (likelihood, quantity))

    def ask(item: tuple[Array, Array]) -> Any:
        own, asked = jax.tree.map(lambda leaf: leaf[item[0] if stack else 0], flat)
        statistic, _, status = questions.constrain(own, asked, item[1], method=method)[0]
        return statistic, None, status

    owners = jnp.broadcast_to(jnp.arange(count).reshape(stack), shape).ravel()
    answers = jax.lax.map(ask, (owners, jnp.broadcast_to(points, (*shape, 2)).reshape(-1, 2)))
    return jax.tree.map(lambda leaf: leaf.reshape(shape), answers)


def find_region(procedure: Procedure, targets: Sequence[Target], level: Array) -> Region:
    """The region for two targets."""
    names, quantities = zip(*targets, strict=True)
    if len(names) != 2:
        raise ValueError(
            f"A region is for two parameters, but there are {len(names)}: {list(names)[:40]}. "
            "Choose two with `which`; the rest are profiled out."
        )
    quantity = together(quantities)
    if len(set(quantity.involved)) < 2 or (isinstance(quantity, Linear) and _parallel(quantity)):
        raise ValueError(f"{names[0]!r} and {names[1]!r} are redundant: each fixes the other.")
    procedure = procedure.about(quantity)
    reference = procedure.reference(quantity)
    critical = reference.critical(level)
    (boundary, area, status), estimate = procedure.invert(quantity, critical)
    # An infinite critical value accepts everything, even what is outside the hull.
    xp, everything = namespace(area, critical), critical == np.inf
    boundary = xp.where(everything, xp.copysign(np.inf, boundary - estimate), boundary)
    area = xp.where(everything, np.inf, area)
    finite = xp.where(xp.isinf(estimate), np.nan, estimate)
    status = inversion_status(status, critical, finite, area)
    procedure.check(status, "The region", _CAUSES)
    found = boundary, area, critical, estimate
    boundary, area, critical, estimate = (nan_unless_ok(status, x) for x in found)
    if not is_traced(boundary):  # a fixed shape may have been filled up with repeats
        boundary = boundary[np.append(True, (boundary[1:] != boundary[:-1]).any(axis=1))]
        boundary = boundary[:1] if np.isnan(boundary).all() else boundary
    numbers = boundary, area, critical, status, reference.n_failed, level, estimate
    return Region(*numbers, procedure.likelihood, quantity, names, procedure.method)


def _parallel(pair: Linear) -> bool:
    products = np.outer(*pair.matrix[:, pair.involved])
    return np.allclose(products, products.T, rtol=1e-12, atol=0)
