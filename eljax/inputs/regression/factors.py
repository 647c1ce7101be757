"""Evaluating the Python code in a formula, on all rows, with the arithmetic of real numbers."""

import ast
import builtins
import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas
from formulaic.transforms import TRANSFORMS

from eljax.inputs.containers import as_numbers

QUOTED = re.compile(r"""`([^`]*)`|"[^"]*"|'[^']*'""")
# Even in backticks, formulaic and Python take `yield` or `None` for a keyword, and `1` for the
# intercept. So a name carries this invisible character while they have it.
MARK = "\N{WORD JOINER}"
# With these, a row is incomplete where the result is missing, and not where the argument is.
_TAKE_MISSING = {"lag", "shift", "fillna", "ffill", "bfill", "interpolate", "nan_to_num"}
_TAKE_MISSING |= {"isna", "notna", "isnull", "notnull", "isnan", "diff", "pct_change"}
# These take labels or masks, which must keep their types.
_TAKE_LABELS = {"C", "hashed", "astype", "map", "where", "mask"}
_LOGIC = (ast.BitAnd, ast.BitOr, ast.BitXor, ast.Invert)
_NUMERIC = ("boolean", "integer", "floating", "mixed-integer-float", "decimal")
# Rows are written out as often as their weights say, for transforms to learn from.
_MOST_REPEATS = 10**6


def read_code(factor: Any) -> ast.expr:
    """A factor's code. No function has a plain name in it, so each such name is a variable."""
    text = factor.expr.replace(MARK, "")
    code = QUOTED.sub(lambda match: f"Q({match[1]!r})" if match[1] else match[0], text)
    code = f"Q({text!r})" if factor.eval_method.value == "lookup" else code
    return _Hooks().visit(ast.parse(code.strip(), mode="eval").body)


def variables_in(codes: Iterable[ast.expr]) -> list[str]:
    """The names that the codes read."""
    return [x.id.rstrip(MARK) for code in codes for x in ast.walk(code) if type(x) is ast.Name]


def _hook(method: str, *arguments: Any) -> ast.Call:
    nodes = [x if isinstance(x, ast.expr) else ast.Constant(x) for x in arguments]
    return ast.Call(ast.Name(f"<{method}>", ast.Load()), nodes, [])


@dataclasses.dataclass
class _Hooks(ast.NodeTransformer):
    """Passes operands, variables and functions through the methods of `Evaluator`."""

    watching: bool = True

    def operand(self, node: ast.expr, operator: ast.AST | None = None) -> ast.expr:
        return _hook("operand", self.visit(node), isinstance(operator, _LOGIC))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        left, right = (self.operand(side, node.op) for side in (node.left, node.right))
        return ast.BinOp(left, node.op, right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return ast.UnaryOp(node.op, self.operand(node.operand, node.op))

    def visit_Name(self, node: Any) -> ast.expr:
        text, node = ast.unparse(node).replace(MARK, ""), self.generic_visit(node)
        return _hook("watch", node, text) if self.watching and type(node.ctx) is ast.Load else node

    visit_Attribute = visit_Subscript = visit_Name

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function, text = node.func, ast.unparse(node)
        name = getattr(function, "id", None) or getattr(function, "attr", "")
        if name == "Q":
            return self.visit(ast.Name(ast.literal_eval(node.args[0]) + MARK, ast.Load()))
        inner = _Hooks(self.watching and name not in _TAKE_MISSING)
        visit = inner.visit if name in _TAKE_LABELS else inner.operand
        if isinstance(function, ast.Attribute):
            function.value = visit(function.value)
        else:
            function = _hook("function", name, text) if name else inner.visit(function)
        call = ast.Call(function, [*map(visit, node.args)], [*map(inner.visit, node.keywords)])
        return _hook("watch", call, text) if self.watching and name in _TAKE_MISSING else call


@dataclasses.dataclass
class Evaluator:
    """Runs code on `columns`, whose rows count as often as `counts` says.

    `gaps` gains each column that the code read, with NaN where it was missing, since `x > 0` and
    its like would hide that. `state` gains what transforms such as `center` have learnt.
    """

    columns: Mapping[str, Any]
    scope: Mapping[str, Any]
    counts: np.ndarray
    gaps: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    state: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)

    def __call__(self, code: ast.expr, text: str) -> Any:
        hooks = {f"<{hook}>": getattr(self, hook) for hook in ("operand", "watch", "function")}
        names = {**TRANSFORMS, **self.scope, **self.columns, **hooks}
        names |= {f"{name}{MARK}": value for name, value in names.items()}
        program = compile(ast.fix_missing_locations(ast.Expression(code)), text, "eval")
        try:
            # What is not finite is later refused by name, which says more than a warning.
            with np.errstate(all="ignore"):
                return eval(program, names)
        except NameError as error:
            raise ValueError(
                f"The formula uses `{str(error.name).rstrip(MARK)}`, but the data's columns are "
                f"{[*self.columns]}. Put backticks around a name with spaces or symbols."
            ) from None
        except Exception as error:
            raise ValueError(f"Cannot evaluate `{text}`: {error}") from error

    def operand(self, values: Any, logic: bool) -> Any:
        """Numbers of any dtype as float64, so that nothing overflows and a sum is not an "or"."""
        if not isinstance(values, pandas.Series | np.ndarray) or not values.ndim:
            return values
        kind = pandas.api.types.infer_dtype(values)
        if kind == "boolean" and logic:
            return values.astype("boolean") if values.dtype == object else values
        if kind not in _NUMERIC:
            return values
        numbers = as_numbers(values, "")
        return numbers if isinstance(values, np.ndarray) else pandas.Series(numbers, values.index)

    def watch(self, values: Any, text: str) -> Any:
        """Note where a column is missing."""
        if isinstance(values, pandas.Series | np.ndarray) and values.shape == self.counts.shape:
            self.gaps[text] = np.where(pandas.isna(values), np.nan, 0.0)
        return values

    def function(self, name: str, call: str) -> Callable[..., Any]:
        """The function of that name, which no column or other value can hide."""
        found = (place.get(name) for place in (self.scope, TRANSFORMS, vars(builtins)))
        function = next(filter(callable, found), None)
        if function is None:
            raise ValueError(f"There is no function `{name}`.")
        if not getattr(function, "__is_stateful_transform__", False):
            return function

        def transform(values: Any, *args: Any, **keywords: Any) -> Any:
            values, state = as_numbers(values, call), self.state.setdefault(call, {})
            counts = self.counts * np.isfinite(values).reshape(len(values), -1).all(axis=1)
            if counts.sum() > _MOST_REPEATS + 4 * len(counts):
                raise ValueError(
                    "It depends on all the rows, and `freq_weights` stands for too many to write "
                    "out. Make that column before the fit, with the weights."
                )
            if not state:
                function(values.repeat(counts.astype(int), axis=0), *args, _state=state, **keywords)
            # A spline refuses a value beyond its bounds, even in a row that does not count.
            bounds = state.get("lower_bound", -np.inf), state.get("upper_bound", np.inf)
            values = np.where(counts > 0, values.T, values.clip(*bounds).T).T
            return function(values, *args, _state=state, **keywords)

        return transform
