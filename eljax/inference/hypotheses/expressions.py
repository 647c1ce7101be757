"""Arithmetic on parameters, which stays linear for as long as it can."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array

FUNCTIONS = ("exp", "log", "sqrt")
# Up to this, a whole power is a product, which has every derivative at zero too.
_LARGEST_WHOLE_POWER = 64


@dataclasses.dataclass(frozen=True)
class Expression:
    """`row @ theta + constant`, plus each of the `curved` functions of theta times its weight."""

    row: np.ndarray
    constant: float = 0.0
    curved: tuple[tuple[float, Callable[[Array], Array]], ...] = ()

    @property
    def is_constant(self) -> bool:
        return not (self.curved or self.row.any())

    @property
    def is_finite(self) -> bool:
        weights = [weight for weight, _ in self.curved]
        return bool(np.isfinite([*weights, self.constant]).all() and np.isfinite(self.row).all())

    def varying(self, theta: Array) -> Any:
        """The value less the constant."""
        terms = [(self.row[j], theta[int(j)]) for j in np.flatnonzero(self.row)]
        terms += [(weight, function(theta)) for weight, function in self.curved]
        first, *others = [weight * value for weight, value in terms]
        return sum(others, first)

    def __call__(self, theta: Array) -> Any:
        if self.is_constant:
            return self.constant
        return self.varying(theta) + self.constant if self.constant else self.varying(theta)

    def __add__(self, other: "Expression") -> "Expression":
        constant, curved = self.constant + other.constant, self.curved + other.curved
        return Expression(self.row + other.row, constant, curved)

    def __neg__(self) -> "Expression":
        return self._scaled(lambda x: -x)

    def __sub__(self, other: "Expression") -> "Expression":
        return self + -other

    def __mul__(self, other: "Expression") -> "Expression":
        if other.is_constant:
            return self._scaled(lambda x: x * other.constant)
        return other * self if self.is_constant else self._curve(lambda x: self(x) * other(x))

    def __truediv__(self, other: "Expression") -> "Expression":
        if other.is_constant:
            return self._scaled(lambda x: np.divide(x, other.constant))
        return self._curve(lambda theta: self(theta) / other(theta))

    def __pow__(self, other: "Expression") -> "Expression":
        if not other.is_constant:
            return self._curve(lambda theta: jnp.power(self(theta), other(theta)))
        power = float(other.constant)
        if self.is_constant or power == 0:
            return Expression(0 * self.row, np.power(self.constant, power))
        power = int(power) if power.is_integer() and abs(power) <= _LARGEST_WHOLE_POWER else power
        return self if power == 1 else self._curve(lambda theta: self(theta) ** power)

    def through(self, name: str) -> "Expression":
        """One of `FUNCTIONS`, of this."""
        if self.is_constant:
            return Expression(self.row, getattr(np, name)(self.constant))
        return self._curve(lambda theta: getattr(jnp, name)(self(theta)))

    def _scaled(self, scale: Callable[[Any], Any]) -> "Expression":
        curved = tuple((scale(weight), term) for weight, term in self.curved if scale(weight))
        return Expression(scale(self.row), scale(self.constant), curved)

    def _curve(self, function: Callable[[Array], Array]) -> "Expression":
        return Expression(np.zeros_like(self.row), 0.0, ((1.0, function),))
