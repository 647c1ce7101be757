"""Expressions and constraints written as text. They are parsed, and never evaluated."""

import ast
import functools
import operator
import re
import unicodedata
import warnings

import numpy as np

from eljax.inference.hypotheses.expressions import FUNCTIONS, Expression

MAX_LENGTH = 10_000
# Each is a step of the compiled program, and a level of recursion while that is traced.
_MOST_CURVED = 100

_BRACKETED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_NUMBER = re.compile(r"[\d.]*(\d\.?[eE]\d*)?")
_ARITHMETIC = re.compile(r"[\w\s.+\-*/()\[\]]*")
_OPERATORS = {ast.Mult: operator.mul, ast.Div: operator.truediv, ast.Pow: operator.pow}


def list_names(names: tuple[str, ...]) -> str:
    """The sentence that tells a user which names there are."""
    more = f", and {len(names) - 40} more" if len(names) > 40 else ""
    return f"The parameters are {', '.join(map(repr, names[:40]))}{more}."


def parse_constraints(text: str, names: tuple[str, ...]) -> list[Expression]:
    """Each constraint's left side less its right. Commas part them; one without `=` equals zero."""
    reader, constraints = _Reader(text, names), []
    for left, *others in _parse(text, names):
        with np.errstate(over="ignore"):
            constraints += [reader.finite(left - right) for right in others] or [left]
    if any(constraint.is_constant for constraint in constraints):
        raise reader.refusal("a constraint involves no parameter")
    return constraints


def parse_expression(text: str, names: tuple[str, ...]) -> Expression:
    """One expression in the parameters."""
    (expression, *sides), *others = _parse(text, names)
    if sides or others:
        raise ValueError(
            f"Expected one name or expression, without '=' or ',', got {text!r:.200}. "
            "Give several as a list."
        )
    if expression.is_constant:
        raise ValueError(f"{text!r:.200} depends on no parameter. {list_names(names)}")
    return expression


def as_written(name: str) -> str:
    """A name as it must be written in an expression."""
    return f"`{name}`" if _needs_backticks(name) else name


@functools.lru_cache(maxsize=64)
def _parse(text: str, names: tuple[str, ...]) -> tuple[tuple[Expression, ...], ...]:
    """Each side of each constraint."""
    if len(text) > MAX_LENGTH:
        raise ValueError(
            f"A constraint string may be {MAX_LENGTH:,} characters long, and this one has "
            f"{len(text):,}. Give a dict or a function instead."
        )
    reader = _Reader(text, names)
    pieces = reader.disguised().split(",")
    return tuple(tuple(map(reader.read, re.split("==?", piece))) for piece in pieces)


def _needs_backticks(name: str) -> bool:
    """Whether a name could be taken for arithmetic. `C(race)[T.2]` and `x1:x2` could not."""
    bare, count = name, 1
    while count:
        bare, count = _BRACKETED.subn("", bare)
    if name != name.strip() or _NUMBER.fullmatch(bare.strip()):
        return True
    return bool(re.search(r"[-+*/=,()`]", bare))


class _Reader:
    def __init__(self, text: str, names: tuple[str, ...]) -> None:
        self.text, self.names, self.curved = text, names, 0
        self.positions = {name: position for position, name in enumerate(names)}
        # Python normalises identifiers, so this must differ from the text in that form too.
        self.prefix = "_p"
        while self.prefix in unicodedata.normalize("NFKC", text):
            self.prefix += "_"

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"Cannot read {self.text!r:.200}: {reason}. {list_names(self.names)} Put backticks "
            "around an awkward name, and write anything else as a function of the parameters."
        )

    def finite(self, expression: Expression) -> Expression:
        if not expression.is_finite:
            raise ValueError(f"The numbers in {self.text!r:.200} must be finite.")
        return expression

    def disguised(self) -> str:
        """The text, with an identifier in place of each parameter's name."""
        bare = [name for name in self.names if name in self.text and not _needs_backticks(name)]
        choices = "|".join(map(re.escape, sorted(bare, key=len, reverse=True))) or "(?!)"

        def identifier(match: re.Match[str]) -> str:
            name = match[2] if match[1] is None else match[1]
            # A parameter may be called `exp`, for experience, and the function still be meant.
            if match[2] in FUNCTIONS and self.text[match.end() :].lstrip().startswith("("):
                return name
            if name not in self.positions:
                raise self.refusal(f"the name {name!r:.80} is unknown")
            return f" {self.prefix}{self.positions[name]} "

        return re.sub(rf"`([^`]*)`|(?<![\w.\[])({choices})(?![\w.\[])", identifier, self.text)

    def read(self, side: str) -> Expression:
        if re.search("[<>]", side):
            raise self.refusal('for one side, write "=" and give `alternative="greater"` or "less"')
        if not _ARITHMETIC.fullmatch(side):
            raise self.refusal("only names, numbers, brackets and + - * / ** = , may appear")
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                return self.terms(ast.parse(" ".join(side.split()), mode="eval").body)
        except (SyntaxError, OverflowError):
            raise self.refusal("it is not an arithmetic expression") from None
        except (RecursionError, MemoryError):
            raise self.refusal("it is nested too deeply") from None

    def terms(self, node: ast.expr) -> Expression:
        total = Expression(np.zeros(len(self.names)))
        # A long sum is a deep tree, so its terms are taken in a loop.
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            term = self.terms(node.right)
            total, node = total + term if isinstance(node.op, ast.Add) else total - term, node.left
        return self.finite(total + self.term(node))

    def term(self, node: ast.expr) -> Expression:
        match node:
            case ast.Constant(value=int(number) | float(number)) if not isinstance(number, bool):
                return Expression(np.zeros(len(self.names)), float(number))
            case ast.Name(id=name) if name.startswith(self.prefix):
                position = int(name.removeprefix(self.prefix))
                return Expression(1.0 * (np.arange(len(self.names)) == position))
            case ast.UnaryOp(op=ast.UAdd() | ast.USub() as sign, operand=operand):
                return self.terms(operand) if isinstance(sign, ast.UAdd) else -self.terms(operand)
            case ast.BinOp(op=sign, left=left, right=right) if type(sign) in _OPERATORS:
                return self.counted(_OPERATORS[type(sign)](self.terms(left), self.terms(right)))
            case ast.Call(func=ast.Name(id=name), args=[inner], keywords=[]) if name in FUNCTIONS:
                return self.counted(self.terms(inner).through(name))
            case ast.Call():
                raise self.refusal(f"the only functions are {', '.join(FUNCTIONS)}, of one value")
            case ast.Name() | ast.Attribute() | ast.Subscript():
                disguised = ast.unparse(node)
                name = re.sub(rf"{self.prefix}(\d+)", lambda m: self.names[int(m[1])], disguised)
                raise self.refusal(f"the name {name!r:.80} is unknown")
        raise self.refusal("it is not an arithmetic expression")

    def counted(self, expression: Expression) -> Expression:
        self.curved += bool(expression.curved)
        if self.curved > _MOST_CURVED:
            raise self.refusal(f"it has more than {_MOST_CURVED} operations that are not linear")
        return expression
