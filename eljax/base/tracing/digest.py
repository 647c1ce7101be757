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


def fingerprint(value: Any) -> str:
    """A hash of nested tuples of jaxprs, arrays and plain values, the same in every process."""
    return _hash(_describe(value))


def digest(jaxpr: Jaxpr) -> str:
    """A hash of what `jaxpr` computes, and then the addresses of its callbacks."""
    if jaxpr not in _digests:
        numbers: dict[Var, int] = {}

        def name(atom: Any) -> Any:
            if isinstance(atom, Literal):
                return _describe(np.asarray(atom.val))
            return numbers.setdefault(atom, len(numbers))

        lines: list[Any] = [(name(v), str(v.aval)) for v in (*jaxpr.constvars, *jaxpr.invars)]
        for eqn in jaxpr.eqns:
            params = [(key, _describe(value)) for key, value in sorted(_meaning(eqn).items())]
            lines.append((eqn.primitive.name, params, *map(name, (*eqn.invars, *eqn.outvars))))
        lines.append([name(atom) for atom in jaxpr.outvars])
        # Callbacks are told apart by their addresses, which `fingerprint` has to leave out.
        text = repr(lines)
        _digests[jaxpr] = _hash(text) + "".join(dict.fromkeys(ADDRESS.findall(text)))
    return _digests[jaxpr]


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


def _describe(value: Any) -> str:
    if isinstance(value, ClosedJaxpr):
        return digest(value.jaxpr) + _describe(tuple(value.consts))
    if isinstance(value, Jaxpr):
        return digest(value)
    if isinstance(value, tuple | list):
        return f"({','.join(map(_describe, value))})"
    if isinstance(value, set | frozenset):
        return repr(sorted(map(_describe, value)))
    if inspect.iscode(value):
        return _describe((value.co_code, value.co_consts, value.co_names))
    if not hasattr(value, "__array__") or isinstance(value, type):
        return repr(value)
    if is_traced(value):
        return f"tracer {id(value)}"
    array = np.asarray(jax.random.key_data(value) if is_key(value) else value)
    return f"{array.dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"
