"""Parsing formulas, and finding the variables in them."""

import ast
import inspect
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_QUOTED = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'""")
_IV_EXAMPLE = '"y ~ w + [x ~ z1 + z2]"'


def callers_variables() -> Mapping[str, Any]:
    """The variables where the model that calls this was itself called."""
    frame = inspect.currentframe().f_back.f_back  # type: ignore[union-attr]
    scopes = (frame.f_locals, frame.f_globals) if frame else ()
    return ChainMap(*scopes, {"np": np})


def parse(formula: str, columns: list[Any]) -> tuple[Any, Any]:
    """The response and the predictors, as formulaic's formulas. `.` stands for `columns`."""
    import formulaic

    context = {"__formulaic_variables_available__": [str(name) for name in columns]}
    try:
        parsed = formulaic.Formula.from_spec(formula, context=context)
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        raise ValueError(f"Cannot read the formula {formula!r}: {error}") from None
    sides = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
    if not all(isinstance(side, formulaic.SimpleFormula) and len(side) for side in sides):
        raise ValueError(f'The formula must have the form "y ~ x1 + x2", unlike {formula!r}.')
    return sides


def split_bracket(formula: str) -> tuple[str, str, str] | None:
    """For "y ~ w + [x ~ z]": the formula with x, the one with z, and "y ~ x". None without one."""
    bare = _QUOTED.sub(lambda match: "_" * len(match[0]), formula)
    opened: list[int] = []
    tilde, found = None, []
    for position, character in enumerate(bare):
        if character in "([{":
            opened.append(position)
        elif character == "~" and len(opened) == 1 and bare[opened[0]] == "[":
            tilde = position
        elif character in ")]}" and opened:
            start = opened.pop()
            if not opened and tilde is not None:
                found.append((start, tilde, position))
                tilde = None
    if len(found) > 1:
        raise ValueError(f"Put all endogenous variables in one bracket, as in {_IV_EXAMPLE}.")
    if not found:
        return None
    start, tilde, end = found[0]
    before, after = formula[:start], formula[end + 1 :]
    endogenous, instruments = formula[start + 1 : tilde], formula[tilde + 1 : end]
    return (
        f"{before}({endogenous}){after}",
        f"{before}({instruments}){after}",
        f"{formula[: bare.index('~')]} ~ 0 + ({endogenous})",
    )


def variables(*formulas: Any) -> dict[str, set[str]]:
    """For each name in the formulas, its roles: "term", "category" (within `C`) or "operand".

    formulaic's own list lacks the arguments of transforms such as `center`.
    """
    roles: dict[str, set[str]] = {}
    for factor in (factor for side in formulas for term in side for factor in term.factors):
        if factor.eval_method.value == "lookup":
            roles.setdefault(factor.expr, set()).add("term")
        elif factor.eval_method.value == "python":
            role = "category" if factor.expr.startswith("C(") else "operand"
            for name in _names(factor.expr):
                roles.setdefault(name, set()).add(role)
    return roles


def _names(expression: str) -> Iterator[str]:
    code = _QUOTED.sub(lambda m: f"Q({m[0][1:-1]!r})" if m[0][0] == "`" else m[0], expression)
    nodes = list(ast.walk(ast.parse(code.strip(), mode="eval")))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        if isinstance(node, ast.Name) and node not in called:
            yield node.id
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Q":
            yield from (str(name.value) for name in node.args if isinstance(name, ast.Constant))
