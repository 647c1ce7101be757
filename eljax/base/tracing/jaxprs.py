"""Traversing a jaxpr, and running a part of one."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.extend.core
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var

Tracer = jax.core.Tracer


def current_trace() -> Any:
    """The innermost JAX transformation that is running."""
    with jax.extend.core.take_current_trace() as trace:
        return trace


with jax.core.eval_context():
    _EAGER = current_trace()


def is_eager() -> bool:
    """Whether no JAX transformation is running."""
    return current_trace() is _EAGER


def is_key(leaf: Any) -> bool:
    """Whether a number or an array is of JAX's type for random keys."""
    return jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)


def count_equations(jitted: Any, *args: Any) -> int:
    """The size of a jitted function's program for these arguments."""
    return sum(1 for _ in equations(jitted.trace(*args).jaxpr.jaxpr))


def equations(jaxpr: Jaxpr, skip: tuple[str, ...] = ()) -> Iterator[Any]:
    """Every equation of `jaxpr`, nested ones included, but not those inside `skip` primitives."""
    return (inner for eqn in jaxpr.eqns for inner in within(eqn, skip))


def within(eqn: Any, skip: tuple[str, ...] = ()) -> Iterator[Any]:
    """An equation, and every equation inside it, but not those inside `skip` primitives."""
    yield eqn
    for inner in () if eqn.primitive.name in skip else nested_jaxprs(eqn):
        yield from equations(inner, skip)


def variables(atoms: Sequence[Any]) -> list[Var]:
    """The distinct variables among operands, which may also be literals."""
    return list(dict.fromkeys(atom for atom in atoms if not isinstance(atom, Literal)))


def nested_jaxprs(eqn: Any) -> Iterator[Jaxpr]:
    """The jaxprs that an equation runs."""
    for value in [expansion(eqn)] if is_high_level(eqn) else eqn.params.values():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, Jaxpr | ClosedJaxpr):
                yield item if isinstance(item, Jaxpr) else item.jaxpr


def is_high_level(eqn: Any) -> bool:
    """Whether it is an object that JAX expands later, as `jax.checkpoint` is under `jax_remat3`."""
    return eqn.primitive.name == "call_hi_primitive"


def expansion(eqn: Any) -> ClosedJaxpr:
    """What a high-level equation computes, which its parameters don't show."""
    expand = jax.make_jaxpr(lambda *inputs: eqn.primitive.to_lojax(*inputs, **eqn.params))
    return expand(*shapes_of(eqn.invars))


def vmapped(eqn: Any, varying: Sequence[bool], size: int) -> Jaxpr:
    """The jaxpr of one equation for a batch of `size`, in which some inputs vary."""
    shapes = [
        shape.update(shape=(size, *shape.shape)) if varies else shape
        for shape, varies in zip(shapes_of(eqn.invars), varying, strict=True)
    ]
    axes = tuple(0 if varies else None for varies in varying)
    batched = jax.vmap(lambda *inputs: eqn.primitive.bind(*inputs, **eqn.params), axes)
    return jax.make_jaxpr(batched)(*shapes).jaxpr


def shapes_of(atoms: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
    """Stand-ins to trace on."""
    avals = (atom.aval for atom in atoms)
    return [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in avals]


def read(values: dict[Var, Any], atoms: Sequence[Any]) -> list[Any]:
    """The values of variables and literals."""
    return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]


def run_equations(jaxpr: Jaxpr, eqns: Sequence[Any], values: dict[Var, Any]) -> dict[Var, Any]:
    """What some of the equations of `jaxpr` make, from the `values` that they read."""
    made = [variable for eqn in eqns for variable in eqn.outvars]
    info = jaxpr.debug_info._replace(arg_names=None, result_paths=None)
    stretch = Jaxpr((), list(values), made, eqns, debug_info=info)
    return dict(zip(made, jax.core.eval_jaxpr(stretch, (), *values.values()), strict=True))
