"""Parsing a formula into its response, predictors and instruments."""

import itertools
import keyword
from typing import Any

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize

from eljax.inputs.regression.factors import MARK, QUOTED, read_code, variables_in


def _marked(name: str) -> str:
    return name + MARK * (keyword.iskeyword(name) or name.isdigit())


def parse(formula: str, columns: list[str], most_responses: int = 1) -> dict[str, SimpleFormula]:
    """The terms of "y" and "X", of "Z" if there is a bracket, and of "|" after a bar.

    `.` stands for those of `columns` that neither the response nor a fixed effect names.
    """
    text = QUOTED.sub(lambda match: f"`{_marked(match[1])}`" if match[1] else match[0], formula)
    try:
        (left, *right), effects = _split(text)
        sides = {"y": _response(left, most_responses)}
        if effects is not None:
            sides["|"] = _effects(effects)
            right[-1] += " + 1"  # they span the intercept, so factors are coded as beside one
        named = [x for side in sides.values() for term in side for x in term.factors]
        taken = variables_in(map(read_code, named))
        others = [_marked(name) for name in columns if name not in taken]
        if len(right) == 1:
            return sides | {"X": _predictors(right[0], others)}
        before, endogenous, instruments, after = right
        for key, middle in (("X", endogenous), ("Z", instruments)):
            sides[key] = _predictors(f"{before}({middle}){after}", others)
        for term in _predictors(f"0 + ({endogenous})", others):
            if term in sides["Z"]:
                raise SyntaxError(f"`{term}` is both endogenous and exogenous or an instrument.")
        return sides
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"Cannot read the formula {formula!r}: {error}") from None


def _split(text: str) -> tuple[list[str], str | None]:
    """The pieces between the formula's own tildes and square brackets, and what follows a bar."""
    signs: Any = [token for token in tokenize(text) if token.kind.value in ("operator", "context")]
    cuts = [text.index(x, sign.source_start) for sign in signs for x in "~[]|" if x in sign.token]
    form = "".join(text[cut] for cut in cuts)
    if form.removesuffix("|") not in ("~", "~[~]") or not text[: cuts[0]].strip():
        raise SyntaxError(
            'it must have the form "y ~ a + b", or "y ~ w + [a + b ~ z1 + z2]", and may end with '
            'fixed effects, as in "y ~ a + b | firm + year".'
        )
    pieces = [text[start + 1 : stop] for start, stop in itertools.pairwise([-1, *cuts, len(text)])]
    return (pieces[:-1], pieces[-1]) if form.endswith("|") else (pieces, None)


def _effects(text: str) -> SimpleFormula:
    """The factors after the bar, in the order written."""
    terms: Any = Formula(f"0 + {text}", _ordering="none") if text.strip() else ()
    if not len(terms) or "1" in terms:
        raise SyntaxError('the bar must be followed by factors, as in "y ~ x | firm + year".')
    return terms


def _response(text: str, most: int) -> SimpleFormula:
    """The left side, where formulaic would take arithmetic for operations on sets of terms."""
    terms: Any = Formula(f"0 + {text}")
    signs = [x.token for x in tokenize(text) if x.kind.value in ("operator", "value")]
    if not 0 < len(terms) <= most or signs != ["+"] * (len(terms) - 1):
        raise SyntaxError(f"the response is one term. For arithmetic, write I({text.strip()}).")
    return terms


def _predictors(text: str, columns: list[str]) -> SimpleFormula:
    """The right side. A term times itself is that term there, which is never what was meant."""
    context = {"__formulaic_variables_available__": columns, "__formulaic_variables_used_lhs__": []}
    nodes: list[Any] = [DefaultFormulaParser().get_ast(text, context=context)]
    for node in nodes:
        nodes.extend(getattr(node, "args", ()))
        if hasattr(node, "operator") and node.operator.symbol in ("**", "^", "*", ":"):
            base, product = (list(x.to_terms(context=context)) for x in (node.args[0], node))
            if len(base) == 1 and base == product:
                raise SyntaxError(
                    f"`{node.operator.symbol}` makes interactions, so it leaves `{base[0]}` as it "
                    f"is. For a power, write I({base[0]}**2)."
                )
    terms: Any = Formula(text, _context=context)
    if not len(terms):
        raise SyntaxError("it has no predictor.")
    return terms
