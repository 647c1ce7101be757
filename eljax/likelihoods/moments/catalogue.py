"""The ready-made models' equations, with their estimates where those have a closed form."""

from typing import Any, ClassVar

import jax.numpy as jnp

from eljax import equations
from eljax.base.pytree import Array, record, static
from eljax.likelihoods.moments.equations import Equations
from eljax.solvers.linalg import dot, inner, whiten


def _average(values: Array, weights: Array) -> Array:
    return (values * weights).sum(-1) / weights.sum()


def _centre(values: Array, weights: Array) -> Array:
    """The mean, taken about the first value so that a constant sample's is exact."""
    return values[..., 0] + _average(values - values[..., :1], weights)


@record
class Mean(Equations):
    """A row is a vector."""

    paired = True
    is_mean = True
    is_gentle = True

    def __call__(self, theta: Array, row: Any) -> Array:
        return equations.mean(theta, row)

    def root(self, rows: Any, weights: Array) -> Array:
        return _centre(rows, weights)


@record
class Variance(Equations):
    """A row is a number."""

    paired = True
    is_gentle = True
    positive = (1,)

    def __call__(self, theta: Array, row: Any) -> Array:
        return equations.variance(theta, row)

    def root(self, rows: Any, weights: Array) -> Array:
        mean = _centre(rows, weights)
        return jnp.array([mean, _average((rows - mean) ** 2, weights)])


@record
class Correlation(Equations):
    """A row is the vector (x, y)."""

    paired = True
    is_gentle = True
    positive = (3, 4)

    def __call__(self, theta: Array, row: Any) -> Array:
        return equations.correlation(theta, row[0], row[1])

    def root(self, rows: Any, weights: Array) -> Array:
        means = _centre(rows, weights)
        deviations = rows - means[:, None]
        moments = _average(deviations[:, None] * deviations, weights)
        correlation = moments[0, 1] / jnp.sqrt(moments[0, 0] * moments[1, 1])
        return jnp.array([correlation, *means, moments[0, 0], moments[1, 1]])


class Regression(Equations):
    """A residual times the instruments, which are the leaf of a row at `instruments`."""

    factored = True
    is_gentle = True
    instruments: ClassVar[int] = 0

    def residual_times(self, z: Array, theta: Array, row: Any) -> Array:
        raise NotImplementedError

    def __call__(self, theta: Array, row: Any) -> Array:
        return self.residual_times(row[self.instruments], theta, row)

    def combined(self, multiplier: Array, theta: Array, row: Any) -> Array:
        return self.residual_times(inner(row[self.instruments], multiplier), theta, row)


@record
class LeastSquares(Regression):
    """A row is (x, y)."""

    paired = True

    def residual_times(self, z: Array, theta: Array, row: Any) -> Array:
        return equations.iv(theta, row[0], row[1], z)

    def root(self, rows: Any, weights: Array) -> Array:
        x, y = rows
        factor, _ = whiten(x, weights)
        basis = dot(factor, x) * weights
        beta = dot(factor.T, dot(basis, y))
        # Fitting the residuals again restores the digits that columns far from zero cost.
        return beta + dot(factor.T, dot(basis, y - dot(beta, x)))


@record
class Scores(Regression):
    """A generalised linear model. A row is (x, y) or (x, y, offset)."""

    paired = True
    unique_root = True

    family: str = static()
    link: str = static()

    def residual_times(self, z: Array, theta: Array, row: Any) -> Array:
        x, y, *offset = row
        return equations.glm(theta, x, y, self.family, self.link, sum(offset, 0.0), z)


@record
class Instrumented(Regression):
    """A row is (x, y, z)."""

    instruments = 2

    def residual_times(self, z: Array, theta: Array, row: Any) -> Array:
        return equations.iv(theta, row[0], row[1], z)


@record
class JustInstrumented(Instrumented):
    """As many instruments as coefficients, in the same order."""

    paired = True
    unique_root = True
