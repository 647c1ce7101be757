"""The mark that a traced status bears where an eager call would have raised on it."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir, partial_eval

# A primitive of eljax's own looks the same in every release of JAX, and under all its options.
MARK = Primitive("eljax_status")

_all_read = contextvars.ContextVar("all marks are read", default=False)


def hidden_failure(where: str) -> TypeError:
    """The error for a mark that cannot be read."""
    return TypeError(
        f"`analysis` calls eljax inside {where}, where `simulate` cannot see whether the call "
        "failed. Make the call outside it. Calls may be inside `jit`, `vmap`, `grad`, "
        "`checkpoint`, loops, branches and functions with custom rules."
    )


@contextlib.contextmanager
def refusing_unread_marks() -> Iterator[None]:
    """Reading a mark removes it, so one that reaches the compiler was hidden from the reader."""
    token = _all_read.set(True)
    try:
        yield
    finally:
        _all_read.reset(token)


class _Kept(jax.debug.DebugEffect):
    """An effect that does nothing, of a kind that JAX allows in loops and custom rules."""


_KEPT = frozenset({_Kept()})


def _split(trace: Any, status: Any, **_: Any) -> Any:
    """To differentiate a `scan`, JAX splits it and drops what has neither a use nor an effect.

    The mark gets its effect only there, since effects slow the calls of a compiled function.
    """
    return trace.default_process_primitive(MARK, [status], {"kept": True})


def _lower(_: Any, status: Any, kept: bool = False) -> list[Any]:
    if _all_read.get():
        raise hidden_failure("a primitive that does not show its function")
    return [status]


MARK.def_impl(lambda status, kept=False: status)
MARK.def_effectful_abstract_eval(lambda aval, kept=False: (aval, _KEPT if kept else frozenset()))
partial_eval.custom_partial_eval_rules[MARK] = _split
batching.defvectorized(MARK)
mlir.register_lowering(MARK, _lower)
# Nothing uses its output, and differentiation prunes what is unused. The equation comes last.
partial_eval.dce_rules[MARK] = lambda *arguments: ([True], arguments[-1])
