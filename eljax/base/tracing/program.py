"""A user's function as a pytree: its numbers are leaves, and its form is the cache key.

A cache keyed on the function object goes stale when a global changes, and misses for every
fresh lambda. So each call traces the function anew, and compiled code is shared by all
functions that differ only in the arrays and floats that they hold.
"""

import dataclasses
import uuid
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal, Var

from eljax.base.pytree import Array, record, static
from eljax.base.tracing.digest import ADDRESS, digest, digest_of_rules, fingerprint
from eljax.base.tracing.jaxprs import equations, shapes_of


@dataclasses.dataclass(frozen=True)
class Form:
    """A jaxpr whose inputs are the constants, the literals and then the arguments."""

    digest: str
    output: Any
    jaxpr: Jaxpr = dataclasses.field(compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # In another process, a different callback may have the same address.
        unique = ADDRESS.sub(f" at 0x{uuid.uuid4().hex}", self.digest)
        return Form, (unique, self.output, self.jaxpr)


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

    def primitives(self, *, nested: bool) -> set[str]:
        """The names of its operations: at the top level, or `nested` in calls and loops too."""
        eqns = equations(self.form.jaxpr) if nested else self.form.jaxpr.eqns
        return {eqn.primitive.name for eqn in eqns}

    @property
    def inputs(self) -> list[Var]:
        """The jaxpr's variables for the leaves of the arguments."""
        return list(self.form.jaxpr.invars[len(self.constants) + len(self.literals) :])

    def zeros_for(self, position: int) -> np.ndarray:
        """A stand-in for a leaf of the arguments that is never read."""
        (shape,) = shapes_of([self.inputs[position]])
        return np.zeros(shape.shape, shape.dtype)

    @property
    def outputs(self) -> list[Any]:
        """The shape and dtype of each leaf of the result."""
        return [variable.aval for variable in self.form.jaxpr.outvars]


def trace(function: Callable[..., Any], *examples: Any, differentiable: bool = True) -> Program:
    """Trace `function` on the shapes of `examples`, as it reads its globals now.

    `differentiable=False` promises that the program is only evaluated, which spares a look
    at its custom derivative rules.
    """
    closed, shapes = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*examples)
    jaxpr, literals = _hoist_literals(closed.jaxpr)
    # A jaxpr remembers the mesh that it was traced under.
    mesh = jax.sharding.get_abstract_mesh()
    rules = digest_of_rules(jaxpr) if differentiable else ""
    form = Form(f"{digest(jaxpr)}{rules}{mesh}", jax.tree.structure(shapes), jaxpr)
    constants = tuple(c if isinstance(c, jax.Array) else np.asarray(c) for c in closed.consts)
    return Program(constants, np.array(literals, dtype=float), form)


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
