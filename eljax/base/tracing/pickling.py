"""Pickling what `pickle` cannot: jaxprs, and closures such as an optax transformation's."""

import functools
import importlib
import inspect
import io
import pickle
import sys
import types
from typing import Any

import cloudpickle
import jax
import numpy as np
from jax.extend.core import JaxprEqn, Primitive


class Portable:
    """An immutable value that any pickler can write, and that copies share."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __deepcopy__(self, _: Any) -> "Portable":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        file = io.BytesIO()
        _Pickler(file).dump(self.value)
        return _load, (file.getvalue(),)


def _load(data: bytes) -> Portable:
    return Portable(pickle.loads(data))


class _Pickler(cloudpickle.Pickler):
    """JAX knows its primitives and markers by their identity, so they go by name, like classes."""

    _names: dict[int, tuple[str, str]] | None = None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, JaxprEqn):
            # Its place in the source holds the frames of this process.
            parts = value.invars, value.outvars, value.primitive, value.params, value.effects
            return _equation, parts
        if isinstance(value, jax.core.Trace):
            # A custom rule holds the finished trace that met it, and reads only its options.
            members = inspect.getmembers(value, lambda member: isinstance(member, bool))
            return functools.partial(types.SimpleNamespace, **dict(members)), ()
        of_jax = type(value).__module__.startswith("jax.")
        if of_jax and isinstance(value, np.ndarray):
            # JAX's own subclass for literals comes back with a broken type in release 0.12.
            return np.asarray, (np.asarray(value),)
        if of_jax or isinstance(value, Primitive):
            if self._names is None:
                self._names = _global_names()
            if id(value) in self._names:
                return _look_up, self._names[id(value)]
        return super().reducer_override(value)


def _global_names() -> dict[int, tuple[str, str]]:
    """Where JAX's own objects, and anyone's primitives, can be imported from."""
    names: dict[int, tuple[str, str]] = {}
    for title, module in list(sys.modules.items()):
        if isinstance(module, types.ModuleType):
            in_jax = title.partition(".")[0] == "jax"
            for name, value in list(vars(module).items()):
                if in_jax:
                    names[id(value)] = title, name
                elif issubclass(type(value), Primitive):
                    names.setdefault(id(value), (title, name))
    return names


def _look_up(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _equation(*parts: Any) -> JaxprEqn:
    return _any_equation().replace(*parts)


@functools.cache
def _any_equation() -> Any:
    """One to copy, since the ways to construct one differ between releases."""
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        return jax.make_jaxpr(jax.lax.neg)(0).eqns[0]
