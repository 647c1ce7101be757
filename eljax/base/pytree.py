"""Frozen dataclasses that are pytrees, and the few tree operations that solvers share."""

import dataclasses
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.tracing.jaxprs import Tracer
from eljax.base.tracing.pickling import Portable

T = TypeVar("T")

# A NumPy array when a value is concrete, and a JAX array or tracer otherwise.
Array: TypeAlias = jax.Array | np.ndarray


def static(**options: Any) -> Any:
    """A field that is part of the tree's structure: it is hashable, and a change recompiles."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def record(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass and a pytree. It keeps a `__repr__` that it inherits."""
    needs_repr = cls.__repr__ is object.__repr__
    cls = dataclasses.dataclass(frozen=True, eq=False, repr=needs_repr)(cls)
    cls.__reduce__ = _reduce  # type: ignore[method-assign, assignment]
    return jax.tree_util.register_dataclass(cls)


def _reduce(node: Any) -> tuple[Any, ...]:
    """Static fields may hold a user's traced function, an optimizer or a local class."""
    fields = dataclasses.fields(node)
    values = {field.name: getattr(node, field.name) for field in fields}
    fixed = {field.name: values.pop(field.name) for field in fields if field.metadata.get("static")}
    return _rebuild, (type(node), values, Portable(fixed))


def _rebuild(cls: type[T], values: dict[str, Any], fixed: Portable) -> T:
    return cls(**values, **fixed.value)


def replace(node: T, **changes: Any) -> T:
    """A copy of a record with some fields changed."""
    return dataclasses.replace(node, **changes)  # type: ignore[type-var]


def select(condition: Array, chosen: T, other: T) -> T:
    """`jnp.where` over two trees of one structure."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), chosen, other)


def is_traced(tree: Any) -> bool:
    """Whether any leaf is a tracer."""
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def namespace(*trees: Any) -> Any:
    """NumPy for concrete values, since every eager `jnp` call compiles, and otherwise `jnp`."""
    return jnp if is_traced(trees) else np


def to_host(tree: T) -> T:
    """The tree with its concrete arrays as NumPy arrays or scalars. Tracers stay as they are."""
    return jax.tree.map(
        lambda leaf: leaf if isinstance(leaf, Tracer) else np.asarray(leaf)[()], tree
    )
