"""Arrays by their shapes, without batch axes. `tests/test_shapes.py` holds the solvers to them.

Within one call a letter is one size: p parameters, q directions, r equations and n rows.
"""

from typing import Annotated, TypeAlias

from eljax.base.pytree import Array

Scalar: TypeAlias = Annotated[Array, ""]
Vector: TypeAlias = Annotated[Array, "_"]
Matrix: TypeAlias = Annotated[Array, "_ _"]
Parameters: TypeAlias = Annotated[Array, "p"]
CovRoot: TypeAlias = Annotated[Array, "p q"]
Values: TypeAlias = Annotated[Array, "r n"]
PerRow: TypeAlias = Annotated[Array, "n"]
