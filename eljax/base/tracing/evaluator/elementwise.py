"""XLA's elementwise operations in NumPy. Operands may be scalars, or broadcast to each other.

Python's operators stand in for ufuncs where they can, being ten times faster on scalars.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

Function = Callable[..., Any]

_OPERATORS = {name: name for name in ("add", "sub", "mul", "neg", "abs", "xor")}
_OPERATORS |= {name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_OPERATORS |= {"add_any": "add", "and": "and_", "or": "or_", "not": "invert", "div": "truediv"}
_UFUNCS = {name: name for name in ("exp", "exp2", "expm1", "log", "log1p", "sqrt", "cbrt", "sign")}
_UFUNCS |= {name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "atan", "atan2")}
_UFUNCS |= {name: name for name in ("asin", "acos", "asinh", "acosh", "atanh")}
_UFUNCS |= {name: name for name in ("floor", "ceil", "square", "nextafter", "real", "imag", "conj")}
_UFUNCS |= {"max": "maximum", "min": "minimum", "is_finite": "isfinite", "rem": "fmod"}
_SPECIAL = {"erf": "erf", "erfc": "erfc", "erf_inv": "erfinv", "lgamma": "gammaln"}
_SPECIAL |= {"digamma": "digamma", "igamma": "gammainc", "igammac": "gammaincc"}
_SPECIAL |= {"regularized_incomplete_beta": "betainc", "bessel_i0e": "i0e", "bessel_i1e": "i1e"}

_PLAIN: dict[str, Function] = {
    **{name: getattr(operator, own) for name, own in _OPERATORS.items()},
    **{name: getattr(np, own) for name, own in _UFUNCS.items()},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "log2": np.log2,
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "polynomial": lambda x, *terms: functools.reduce(
        lambda total, term: total * x + term, terms[-2::-1], terms[-1] * np.ones_like(x)
    ),
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    # Sorting's comparisons, in which NaN is the largest number.
    "lt_to": lambda a, b: (a < b) | ((b != b) & (a == a)),
    "le_to": lambda a, b: (a <= b) | (b != b),
    "shift_left": operator.lshift,
}


def elementwise(eqn: Any) -> Function | None:
    """The function that an equation applies to each element, if it is such and is known."""
    name, params, output = eqn.primitive.name, eqn.params, eqn.outvars[0].aval.dtype
    source = eqn.invars[0].aval.dtype if eqn.invars else output
    match name:
        case "convert_element_type":
            if source.kind == "c" and output.kind != "c":
                return (lambda x: x.real.astype(output)) if output.kind == "f" else None
            if source.kind == "f" and output.kind in "iu":
                return functools.partial(_to_integer, output)
            # Before NumPy 2.4, `np.float64` makes a scalar of an array with one element.
            return (
                operator.methodcaller("astype", output) if eqn.outvars[0].aval.ndim else output.type
            )
        case "select_n":
            return _select if source.kind == "b" else _choose
        case "integer_pow":
            return _integer_power(params["y"])
        case "pow":
            return functools.partial(np.power, dtype=output)
        case "round":
            return np.rint if params["rounding_method"].name == "TO_NEAREST_EVEN" else _round_away
        case "complex":
            return lambda a, b: np.stack(np.broadcast_arrays(a, b), -1).view(output)[..., 0][()]
        case "polygamma":
            return lambda order, x: scipy.special.polygamma(order, x).astype(output)[()]
        case "div" if source.kind in "iu":
            return lambda a, b: np.where(b == 0, ~output.type(0), (a - np.fmod(a, b)) // b)
        case "rem" if source.kind in "iu":
            return lambda a, b: np.where(b == 0, a, np.fmod(a, b))
        case "shift_right_arithmetic" | "shift_right_logical":
            as_kind = np.dtype(f"{'u' if name.endswith('logical') else 'i'}{output.itemsize}").type
            return lambda a, b: output.type(as_kind(a) >> as_kind(b))
        case "bitcast_convert_type" if source.itemsize == output.itemsize:
            return lambda x: x.view(output)
        case "mul" if source != output:
            return None
    # SciPy loads a submodule when it is first named.
    return getattr(scipy.special, _SPECIAL[name]) if name in _SPECIAL else _PLAIN.get(name)


def _select(which: Any, if_false: Any, if_true: Any) -> Any:
    if not which.ndim and if_false.shape == if_true.shape:
        return if_true if which else if_false
    return np.where(which, if_true, if_false)


def _choose(which: Any, *cases: Any) -> Any:
    """`np.choose` takes only 64 cases."""
    return np.select([which <= k for k in range(len(cases))], cases, cases[-1])


def masked(flag: Any, x: Any) -> Any:
    """`flag * x` as XLA has it: where a boolean is false the product is 0, even if `x` is NaN."""
    return _select(flag, x.dtype.type(0), x)


def _round_away(x: Any) -> Any:
    fraction, whole = np.modf(x)
    return whole + np.trunc(2 * fraction)


def _to_integer(dtype: Any, x: Any) -> Any:
    """NaN is 0, and what does not fit is the nearest that does."""
    limits = np.iinfo(dtype)
    inside = dtype.type(np.where((x > limits.min) & (x < limits.max), x, 0))
    return np.where(x >= limits.max, limits.max, np.where(x <= limits.min, limits.min, inside))


def _integer_power(exponent: int) -> Function:
    """By repeated squaring. NumPy's `power` calls the C library for each number."""
    if exponent < 0:
        positive = _integer_power(-exponent)
        return lambda x: 1 / positive(x)
    if exponent < 3:
        return (np.ones_like, operator.pos, lambda x: x * x)[exponent]  # type: ignore[no-any-return]
    half = _integer_power(exponent // 2)
    return (lambda x: half(x * x) * x) if exponent % 2 else lambda x: half(x * x)
