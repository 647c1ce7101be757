"""A user's function as a pytree: its numbers are leaves, and its form is the cache key.

A cache keyed on the function object goes stale when a global changes, and misses for every
fresh lambda. So each call traces the function anew, and compiled code is shared by all
functions that differ only in the arrays and floats that they hold.
"""

import dataclasses
import hashlib
import re
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var

from eljax.base.pytree import Array, is_traced, record, static

_CUSTOM_RULES = ("custom_jvp_call", "custom_vjp_call")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


@dataclasses.dataclass(frozen=True)
class Form:
    """A jaxpr whose inputs are the constants, the literals and then the arguments."""

    digest: str
    output: Any
    jaxpr: Jaxpr = dataclasses.field(compare=False, repr=False)


@record
class Program:
    """A traced function. It takes arguments with the shapes that it was traced on."""

    constants: tuple[Array, ...]
    literals: Array
    form: Form = static()

    def __call__(self, *args: Any) -> Any:
        inputs = [*self.constants, *self.literals, *jax.tree.leaves(args)]
        outputs = jax.core.eval_jaxpr(self.form.jaxpr, (), *inputs)
        return jax.tree.unflatten(self.form.output, outputs)

    def fingerprint(self) -> str:
        """A hash of its form and its numbers."""
        return fingerprint((self.form.jaxpr, self.constants, self.literals))

    @property
    def inputs(self) -> list[Var]:
        """The jaxpr's variables for the leaves of the arguments."""
        return list(self.form.jaxpr.invars[len(self.constants) + len(self.literals) :])

    @property
    def output_shapes(self) -> list[tuple[int, ...]]:
        """The shape of each leaf of the result."""
        return [variable.aval.shape for variable in self.form.jaxpr.outvars]  # type: ignore


def trace(function: Callable[..., Any], *examples: Any, differentiable: bool = True) -> Program:
    """Trace `function` on the shapes of `examples`, as it reads its globals now.

    `differentiable=False` promises that the program is only evaluated, which spares a look
    at its custom derivative rules.
    """
    closed, shapes = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*examples)
    jaxpr, literals = _hoist_literals(closed.jaxpr)
    digest = _digest(jaxpr)
    if differentiable and any(eqn.primitive.name in _CUSTOM_RULES for eqn in equations(jaxpr)):
        digest += _digest_derivative(jaxpr)
    form = Form(digest, jax.tree.structure(shapes), jaxpr)
    constants = tuple(c if isinstance(c, jax.Array) else np.asarray(c) for c in closed.consts)
    return Program(constants, np.array(literals, dtype=float), form)


def fingerprint(value: Any) -> str:
    """A hash of nested tuples of jaxprs, arrays and plain values, the same in every process."""
    return _hash(_describe(value))


def equations(jaxpr: Jaxpr, skip: tuple[str, ...] = ()) -> Iterator[Any]:
    """Every equation of `jaxpr`, nested ones included, but not those inside `skip` primitives."""
    for eqn in jaxpr.eqns:
        yield eqn
        if eqn.primitive.name not in skip:
            for inner in nested_jaxprs(eqn):
                yield from equations(inner, skip)


def nested_jaxprs(eqn: Any) -> Iterator[Jaxpr]:
    """The jaxprs among an equation's parameters."""
    for value in eqn.params.values():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, Jaxpr):
                yield item
            elif isinstance(item, ClosedJaxpr):
                yield item.jaxpr


def _hoist_literals(jaxpr: Jaxpr) -> tuple[Jaxpr, list[float]]:
    variables: list[Var] = []
    values: list[float] = []

    def hoist(atom: Any) -> Any:
        if not isinstance(atom, Literal) or atom.aval.shape or atom.aval.dtype != float:  # type: ignore
            return atom
        variables.append(Var(atom.aval))
        values.append(float(atom.val))
        return variables[-1]

    # A known exponent lets the compiler turn a power into a product or a root.
    eqns = [
        eqn if eqn.primitive.name == "pow" else eqn.replace(invars=[hoist(v) for v in eqn.invars])
        for eqn in jaxpr.eqns
    ]
    invars = [*jaxpr.constvars, *variables, *jaxpr.invars]
    debug_info = jaxpr.debug_info._replace(arg_names=None)
    return Jaxpr((), invars, jaxpr.outvars, eqns, jaxpr.effects, debug_info), values


def _digest_derivative(jaxpr: Jaxpr) -> str:
    """Custom rules are opaque callables, so they are told apart by what they compute."""

    def pull_back(*inputs: Any) -> Any:
        outputs, pullback = jax.vjp(lambda *xs: jax.core.eval_jaxpr(jaxpr, (), *xs), *inputs)
        return pullback(outputs)

    avals: list[Any] = [variable.aval for variable in jaxpr.invars]
    return _describe(
        jax.make_jaxpr(pull_back)(*(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in avals))
    )


# The jaxprs of eljax's own compiled functions recur in every trace, and they are long.
_digests: weakref.WeakKeyDictionary[Jaxpr, str] = weakref.WeakKeyDictionary()


def _digest(jaxpr: Jaxpr) -> str:
    if jaxpr not in _digests:
        numbers: dict[Var, int] = {}

        def name(atom: Any) -> Any:
            if isinstance(atom, Literal):
                return _describe(np.asarray(atom.val))
            return numbers.setdefault(atom, len(numbers))

        lines: list[Any] = [(name(v), str(v.aval)) for v in (*jaxpr.constvars, *jaxpr.invars)]
        for eqn in jaxpr.eqns:
            opaque = eqn.primitive.name in _CUSTOM_RULES
            params = [
                (key, _describe(value))
                for key, value in sorted(eqn.params.items())
                if (eqn.primitive.name, key) != ("jit", "name")
                and (key == "call_jaxpr" or not opaque)
            ]
            lines.append((eqn.primitive.name, params, *map(name, (*eqn.invars, *eqn.outvars))))
        lines.append([name(atom) for atom in jaxpr.outvars])
        # Callbacks are told apart by their addresses, which `fingerprint` has to leave out.
        text = repr(lines)
        _digests[jaxpr] = _hash(text) + "".join(dict.fromkeys(_ADDRESS.findall(text)))
    return _digests[jaxpr]


def _hash(text: str) -> str:
    return hashlib.sha256(_ADDRESS.sub("", text).encode()).hexdigest()


def _describe(value: Any) -> str:
    if isinstance(value, ClosedJaxpr):
        return _digest(value.jaxpr) + _describe(tuple(value.consts))
    if isinstance(value, Jaxpr):
        return _digest(value)
    if isinstance(value, tuple | list):
        return f"({','.join(map(_describe, value))})"
    if isinstance(value, set | frozenset):
        return repr(sorted(map(_describe, value)))
    if hasattr(value, "__array__") and not isinstance(value, type):
        return _describe_array(value)
    return repr(value)


def _describe_array(value: Any) -> str:
    if is_traced(value):
        return f"tracer {id(value)}"
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    return f"{array.dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"
