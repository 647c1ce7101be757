"""A jaxpr as a flat list of NumPy calls, whose work is metered.

Calls are inlined, constants folded, repeats shared and unused results dropped. A broadcast is put
off until an operation needs it, and a product that is summed becomes a matrix product.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from eljax.base.tracing.evaluator.arrays import on_arrays
from eljax.base.tracing.evaluator.control import CONTROL, Meter, OverBudget, branch
from eljax.base.tracing.evaluator.elementwise import Function, elementwise, masked
from eljax.base.tracing.evaluator.indexing import by_index
from eljax.base.tracing.evaluator.matrices import on_matrices, product
from eljax.base.tracing.jaxprs import expansion, is_high_level

# Seconds that a NumPy call takes, each cell that it touches, and each term of a matrix product.
# The last is only the part that compiling would save.
_CALL, _CELL, _TERM = 6e-7, 5e-10, 1e-11
# The same for an operation that is left to JAX, which compiles it alone.
_FOREIGN_CALL = 1e-4
# Seconds for each matrix of a stack, which is factorised or solved in a Python loop.
_MATRIX = 4e-6
# From this size SciPy factorises on threads of its own, which fight NumPy's for the cores.
_THREADED = 100
# XLA need never store a larger array than this, such as that of all pairs of rows. NumPy would.
_MOST_CELLS = 2**24
# Arrays of this many cells are freed after their last use, and are not folded into the plan.
_LARGE = 2**11
_NUMPY_TYPES = frozenset(map(np.dtype, [*"?bBhHiIqQfdFD", jax.dtypes.float0]))
_BODIES = {"jit": "jaxpr", "checkpoint": "jaxpr", "remat2": "jaxpr", "custom_vmap_call": "call"}
_BODIES |= dict.fromkeys(
    ["custom_jvp_call", "custom_vjp_call", "closed_call", "eval_jaxpr"], "call_jaxpr"
)
_IDENTITIES = frozenset({"stop_gradient", "copy", "device_put", "optimization_barrier"})
_VIEWS = frozenset({"transpose", "slice", "dynamic_slice", "squeeze", "reshape", "rev", "split"})


@dataclasses.dataclass(slots=True, eq=False)
class _Value:
    """Its `shape` broadcasts to the jaxpr's. It is `known`, an input, or a function of others.

    One that was converted from booleans has those as its `flag`.
    """

    shape: tuple[int, ...]
    function: Any = None
    operands: Sequence["_Value"] = ()
    cost: float = 0.0
    known: Any = None
    flag: "_Value | None" = None


class Plan(NamedTuple):
    """Each step calls a function on some of the registers, and writes one."""

    constants: list[Any]
    steps: list[tuple[Function, Callable[[list[Any]], Any], int]]
    outputs: Callable[[list[Any]], Any]
    cost: float

    def __call__(self, meter: Meter, *inputs: Any) -> Sequence[Any]:
        meter.charge(self.cost)
        registers = [meter, *inputs, *self.constants]
        for function, operands, target in self.steps:
            registers[target] = function(*operands(registers))
        return self.outputs(registers)  # type: ignore[no-any-return]


def plan(closed: Any) -> Plan:
    """The plan of a closed jaxpr. Those of its loops and branches are made when they first run."""
    graph = _Graph()
    inputs = [graph.meter, *(_Value(variable.aval.shape) for variable in closed.jaxpr.invars)]
    found = graph.inline(closed, inputs[1:])
    outputs = list(map(graph.full, found, closed.jaxpr.outvars))

    slots = {value: k for k, value in enumerate(inputs)}

    def read(values: Sequence[_Value]) -> Any:
        places = [slots.setdefault(value, len(slots)) for value in values]
        if len(places) > 1:
            return operator.itemgetter(*places)
        return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))

    steps: list[Any] = []
    results, cost = read(outputs), _CALL
    for value in reversed(graph.values):
        if value in slots:
            dying = [x for x in value.operands if x not in slots and math.prod(x.shape) >= _LARGE]
            operands = read(value.operands)
            steps += [(type(None), read(()), slots[x]) for x in dying]
            steps.append((value.function, operands, slots[value]))
            cost += value.cost
    return Plan([value.known for value in slots][len(inputs) :], steps[::-1], results, cost)


def to_numpy(value: Any, aval: Any) -> Any:
    """An array or scalar of the jaxpr's dtype. Random keys stay JAX's."""
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.extended):
        return value
    return np.asarray(value, aval.dtype)[()]


class _Graph:
    """The values of one jaxpr, in an order in which they can be computed."""

    def __init__(self) -> None:
        self.meter = _Value(())
        self.values: list[_Value] = []
        self._made: dict[Hashable, Any] = {}

    def inline(self, closed: Any, inputs: Sequence[_Value]) -> list[_Value]:
        jaxpr = getattr(closed, "jaxpr", closed)
        values = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, known in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            values[variable] = _Value(variable.aval.shape, known=to_numpy(known, variable.aval))

        def read(atoms: Sequence[Any]) -> list[_Value]:
            return [self._literal(a) if isinstance(a, Literal) else values[a] for a in atoms]

        for eqn in jaxpr.eqns:
            if eqn.outvars:
                operands = read(eqn.invars)
                key = eqn.primitive, *operands, *eqn.params.values(), eqn.outvars[0].aval
                if key not in self._made:
                    self._made[key] = self._equation(eqn, operands)
                values.update(zip(eqn.outvars, self._made[key], strict=True))
        return read(jaxpr.outvars)

    def full(self, value: _Value, atom: Any) -> _Value:
        """A value with the whole shape that the jaxpr gives it."""
        shape = atom.aval.shape
        if value.shape == shape:
            return value
        if math.prod(shape) < _LARGE:  # A small copy is made sooner than a view.
            return self._apply(functools.partial(np.full, shape), [value], shape)
        return self._apply(lambda x: np.broadcast_to(x, shape), [value], shape, 5 * _CALL)

    def _literal(self, atom: Any) -> _Value:
        known = to_numpy(atom.val, atom.aval)
        key = known.dtype, known.shape, known.tobytes()
        return self._made.setdefault(key, _Value(known.shape, known=known))  # type: ignore[no-any-return]

    def _apply(
        self, function: Function, operands: Sequence[_Value], shape: Any, cost: float | None = None
    ) -> _Value:
        cells = math.prod(shape)
        if cells < _LARGE and all(x.known is not None for x in operands):
            return _Value(shape, known=function(*[x.known for x in operands]))
        if cost is None:
            cost = _CALL + _CELL * max([cells, *(math.prod(x.shape) for x in operands)])
        cost = math.inf if cells > _MOST_CELLS else cost
        self.values.append(_Value(shape, function, operands, cost))
        return self.values[-1]

    def _equation(self, eqn: Any, operands: list[_Value]) -> Sequence[_Value]:
        name, output = eqn.primitive.name, eqn.outvars[0].aval
        if name in _BODIES:
            return self.inline(eqn.params[_BODIES[name]], operands)
        if is_high_level(eqn):
            return self.inline(expansion(eqn), operands)
        if name == "cond" and operands[0].known is not None:
            return self.inline(branch(eqn.params["branches"], operands[0].known), operands[1:])
        if name == "custom_linear_solve":
            before, own, after = (sum(eqn.params["const_lengths"][:k]) for k in (2, 3, 4))
            return self.inline(eqn.params["jaxprs"].solve, operands[before:own] + operands[after:])
        if name in _IDENTITIES:
            return operands
        native = all(atom.aval.dtype in _NUMPY_TYPES for atom in (*eqn.invars, *eqn.outvars))
        if native and (value := self._without_broadcasting(eqn, operands)):
            return [value]

        operands = list(map(self.full, operands, eqn.invars))
        cost: float | None = None
        if name in CONTROL:
            if any(jax.dtypes.issubdtype(x.aval.dtype, jax.dtypes.extended) for x in eqn.outvars):
                raise OverBudget  # NumPy can neither stack random keys nor choose among them.
            bodies = [functools.cache(functools.partial(plan, j)) for j in _closed(eqn)]
            function: Any = functools.partial(CONTROL[name], eqn, *bodies)
            operands, cost = [self.meter, *operands], 3 * _CALL
        elif not native or not (function := on_arrays(eqn) or by_index(eqn) or on_matrices(eqn)):
            function, cost = functools.partial(_bind, eqn), _FOREIGN_CALL
        elif name in _VIEWS:
            cost = _CALL
        elif name in ("cholesky", "eigh", "lu", "triangular_solve"):
            cost = _MATRIX * math.prod(output.shape[:-2]) + _CELL * output.size
            cost = math.inf if name == "lu" and output.shape[-1] >= _THREADED else cost
        elif name == "dot_general":
            summed = eqn.params["dimension_numbers"][0][0]
            cost = _product_cost(
                operands, output.size * math.prod(operands[0].shape[k] for k in summed)
            )
        if not eqn.primitive.multiple_results:
            return [self._apply(function, operands, output.shape, cost)]
        results = self._apply(function, operands, (_LARGE,), cost)  # a list, to be freed soon
        shapes = enumerate(variable.aval.shape for variable in eqn.outvars)
        return [self._apply(operator.itemgetter(k), [results], own, 0.0) for k, own in shapes]

    def _without_broadcasting(self, eqn: Any, operands: list[_Value]) -> _Value | None:
        name, output = eqn.primitive.name, eqn.outvars[0].aval
        if name == "convert_element_type" and eqn.invars[0].aval.dtype == output.dtype:
            return operands[0]
        if name == "broadcast_in_dim":
            (value,), axes = operands, eqn.params["broadcast_dimensions"]
            sizes = dict(zip(axes, value.shape, strict=False))
            if value.shape and list(axes) != sorted(axes):
                turn = operator.methodcaller("transpose", np.argsort(axes))
                value = self._apply(turn, operands, tuple(sizes[k] for k in sorted(axes)), _CALL)
            shape = tuple(sizes.get(k, 1) for k in range(output.ndim))
            if value.shape in ((), shape):
                return value
            return self._apply(operator.methodcaller("reshape", shape), [value], shape, _CALL / 4)
        if name == "reduce_sum" and operands[0].function is operator.mul:
            return self._summed_product(eqn, *operands[0].operands)
        if name == "mul" and output.dtype.kind == "f":
            for own, other in (operands, operands[::-1]):
                if own.flag is not None and own.shape == output.shape:
                    return self._apply(masked, [own.flag, other], own.shape)
        if function := elementwise(eqn):
            shapes = [x.shape for x in operands if x.shape]
            shape = tuple(min(each) and max(each) for each in zip(*shapes, strict=True))
            value = self._apply(function, operands, shape)
            if name == "convert_element_type" and eqn.invars[0].aval.dtype == bool:
                value.flag = operands[0]
            return value
        return None

    def _summed_product(self, eqn: Any, left: _Value, right: _Value) -> _Value | None:
        shape, axes, output = eqn.invars[0].aval.shape, eqn.params["axes"], eqn.outvars[0].aval
        if math.prod(shape) < _LARGE or not (left.shape and right.shape) or output.dtype != float:
            return None
        both = [k for k, size in enumerate(shape) if left.shape[k] == right.shape[k] == size]
        if not set(axes) <= set(both):
            return None
        paired = [k for k in both if k not in axes]
        multiply = product(left.shape, right.shape, (axes, axes), (paired, paired), float)
        # Each other axis comes out twice, and one of the two has length 1.
        free = [k for k in range(len(shape)) if k not in both]
        order = np.argsort([*paired, *free, *free], stable=True).tolist()
        kept = tuple(max(left.shape[k], right.shape[k]) for k in range(len(shape)) if k not in axes)
        cost = _product_cost((left, right), math.prod(shape)) + _CELL * output.size
        return self._apply(
            lambda a, b: multiply(a, b).transpose(order).reshape(kept)[()],
            (left, right),
            kept,
            cost,
        )


def _product_cost(factors: Sequence[_Value], terms: int) -> float:
    return 3 * _CALL + _TERM * terms + _CELL / 2 * sum(math.prod(x.shape) for x in factors)


def _closed(eqn: Any) -> Sequence[Any]:
    names = {"while": ("cond_jaxpr", "body_jaxpr"), "scan": ("jaxpr",)}.get(eqn.primitive.name)
    return [eqn.params[name] for name in names] if names else eqn.params["branches"]


def _bind(eqn: Any, *operands: Any) -> Any:
    results = eqn.primitive.bind(*operands, **eqn.params)
    avals = [variable.aval for variable in eqn.outvars]
    if eqn.primitive.multiple_results:
        return list(map(to_numpy, results, avals))
    return to_numpy(results, *avals)
