"""Hashes of jaxprs that are the same in every trace of a function, and in every process."""

import hashlib
import inspect
import re
import weakref
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var

from eljax.base.pytree import is_traced
from eljax.base.tracing.jaxprs import equations, expansion, is_high_level, is_key, shapes_of

ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_CUSTOM_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")

# The jaxprs of eljax's own compiled functions recur in every trace, and they are long.
_digests: weakref.WeakKeyDictionary[Jaxpr, str] = weakref.WeakKeyDictionary()
_outlines: weakref.WeakKeyDictionary[Jaxpr, tuple[str, Any]] = weakref.WeakKeyDictionary()


def fingerprint(value: Any, floats: list[np.ndarray] | None = None) -> str:
    """A hash of nested tuples of jaxprs, arrays and plain values, the same in every process.

    Given a list, the floats are added to that, and only their shapes to the hash.
    """
    return _hash(_describe(value, floats))


def digest(jaxpr: Jaxpr, floats: list[np.ndarray] | None = None) -> str:
    """A hash of what `jaxpr` computes, and then the addresses of its callbacks."""
    if floats is None:
        if jaxpr not in _digests:
            _digests[jaxpr] = _digest(jaxpr, None)
        return _digests[jaxpr]
    if jaxpr not in _outlines:
        own: list[np.ndarray] = []
        _outlines[jaxpr] = _digest(jaxpr, own), own
    floats += _outlines[jaxpr][1]
    return _outlines[jaxpr][0]


def _digest(jaxpr: Jaxpr, floats: list[np.ndarray] | None) -> str:
    numbers: dict[Var, int] = {}

    def name(atom: Any) -> Any:
        if isinstance(atom, Literal):
            return _describe(np.asarray(atom.val), floats)
        return numbers.setdefault(atom, len(numbers))

    lines: list[Any] = [(name(v), str(v.aval)) for v in (*jaxpr.constvars, *jaxpr.invars)]
    for eqn in jaxpr.eqns:
        params = [(key, _describe(value, floats)) for key, value in sorted(_meaning(eqn).items())]
        lines.append((eqn.primitive.name, params, *map(name, (*eqn.invars, *eqn.outvars))))
    lines.append([name(atom) for atom in jaxpr.outvars])
    # Callbacks are told apart by their addresses, which `fingerprint` has to leave out.
    text = repr(lines)
    return _hash(text) + "".join(dict.fromkeys(ADDRESS.findall(text)))


def digest_of_rules(jaxpr: Jaxpr) -> str:
    """Custom derivatives are opaque callables, so they are told apart by what they compute."""
    eqns = equations(jaxpr)
    if not any(eqn.primitive.name in _CUSTOM_DERIVATIVES or is_high_level(eqn) for eqn in eqns):
        return ""

    def pull_back(*inputs: Any) -> Any:
        outputs, pullback = jax.vjp(lambda *xs: jax.core.eval_jaxpr(jaxpr, (), *xs), *inputs)
        return pullback(outputs)

    return _describe(jax.make_jaxpr(pull_back)(*shapes_of(jaxpr.invars)))


def _meaning(eqn: Any) -> dict[str, Any]:
    """An equation's parameters, without the objects that each trace makes anew."""
    name, params = eqn.primitive.name, eqn.params
    if is_high_level(eqn):
        return {"expansion": expansion(eqn)}
    if name in _CUSTOM_DERIVATIVES:
        return {"call_jaxpr": params["call_jaxpr"]}
    if name == "custom_vmap_call":
        # A rule has to agree with its function. Its code shows when a wrong one has been mended.
        code = getattr(inspect.unwrap(params["rule"]), "__code__", None)
        return {"call": params["call"], "rule": code}
    return {key: value for key, value in params.items() if (name, key) != ("jit", "name")}


def _hash(text: str) -> str:
    return hashlib.sha256(ADDRESS.sub("", text).encode()).hexdigest()


def _describe(value: Any, floats: list[np.ndarray] | None = None) -> str:
    if isinstance(value, ClosedJaxpr):
        return digest(value.jaxpr, floats) + _describe(tuple(value.consts), floats)
    if isinstance(value, Jaxpr):
        return digest(value, floats)
    if isinstance(value, tuple | list):
        return f"({','.join(_describe(item, floats) for item in value)})"
    if isinstance(value, set | frozenset):
        return repr(sorted(map(_describe, value)))
    if inspect.iscode(value):
        return _describe((value.co_code, value.co_consts, value.co_names))
    if not hasattr(value, "__array__") or isinstance(value, type):
        return repr(value)
    if is_traced(value):
        return f"tracer {id(value)}"
    array = np.asarray(jax.random.key_data(value) if is_key(value) else value)
    if floats is not None and array.dtype.kind == "f":
        floats.append(array)
        return f"{array.dtype}{array.shape}"
    return f"{array.dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"
