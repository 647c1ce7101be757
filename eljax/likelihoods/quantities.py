"""Functions of the parameters. A hypothesis is such a quantity and a value for it."""

from typing import Any, ClassVar, TypeAlias

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, record, static
from eljax.solvers.linalg import dot


@record
class Linear:
    """k linear combinations of the flat parameter vector.

    `involved` lists the positions with a coefficient. Which they are is data, so that ten
    coefficients compile once. With `selects`, the quantity is just `theta[involved]`.
    """

    matrix: Array
    involved: Array
    selects: bool = static()
    curved: ClassVar[bool] = False
    positive: ClassVar[bool] = False

    @property
    def size(self) -> int:
        return self.matrix.shape[0]

    def __call__(self, theta: Array) -> Array:
        return theta[self.involved] if self.selects else dot(self.matrix, theta)

    def jacobian(self, theta: Array) -> Array:
        return self.matrix


@record
class Nonlinear:
    """A user's function with `size` values. It reads only the positions in `involved`.

    With `positive`, each value is known to be above zero.
    """

    function: Any  # a callable pytree, from the flat parameter vector to a vector
    involved: Array
    size: int = static()
    positive: bool = static(default=False)
    curved: ClassVar[bool] = True
    selects: ClassVar[bool] = False

    def __call__(self, theta: Array) -> Array:
        return self.function(jnp.asarray(theta))

    def jacobian(self, theta: Array) -> Array:
        return jax.jacrev(self.function)(jnp.asarray(theta))


@record
class Embedding:
    """From the `involved` parameters to the whole vector, and on through a function."""

    estimate: Array
    involved: Array
    function: Any = None

    def __call__(self, interest: Array) -> Array:
        theta = jnp.asarray(self.estimate).at[self.involved].set(interest)
        return theta if self.function is None else self.function(theta)


Quantity: TypeAlias = Linear | Nonlinear
