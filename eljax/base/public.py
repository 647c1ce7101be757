"""The boundary between users' code and eljax's."""

import inspect
import sys
from types import ModuleType

from eljax.base.tracing.settings import with_standard_settings


def standardise(*modules: ModuleType) -> None:
    """Make the functions and classes in each module's `__all__` independent of JAX's settings."""
    classes: set[type] = set()
    for module in modules:
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isclass(value):
                classes.update(cls for cls in value.__mro__ if cls.__module__.startswith("eljax."))
            elif inspect.isfunction(value):
                # `pickle` finds a function where it was defined, and wants the same object.
                standard = with_standard_settings(value)
                setattr(sys.modules[value.__module__], value.__name__, standard)
                setattr(module, name, standard)
    for cls in classes:
        for name, member in list(vars(cls).items()):
            if name.startswith("_") and name != "__call__":
                continue
            if inspect.isfunction(member):
                setattr(cls, name, with_standard_settings(member))
            elif isinstance(member, property) and member.fget:
                setattr(cls, name, member.getter(with_standard_settings(member.fget)))
