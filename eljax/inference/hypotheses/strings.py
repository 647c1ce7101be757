"""Linear expressions and constraints written as text. They are parsed, and never evaluated."""

import ast
import functools
import re
import unicodedata
import warnings

import numpy as np

MAX_LENGTH = 10_000

_BRACKETED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_NUMBER = re.compile(r"[\d.]*(\d\.?[eE]\d*)?")
_ARITHMETIC = re.compile(r"[\w\s.+\-*/()\[\]]*")


def list_names(names: tuple[str, ...]) -> str:
    """The sentence that tells a user which names there are."""
    more = f", and {len(names) - 40} more" if len(names) > 40 else ""
    return f"The parameters are {', '.join(map(repr, names[:40]))}{more}."


def parse_constraints(text: str, names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The A and b of Aθ = b. Commas part the constraints, and one without `=` equals zero."""
    rows = []
    for sides in _parse(text, names):
        sides = sides if len(sides) > 1 else (sides[0], np.zeros(len(names) + 1))
        with np.errstate(over="ignore"):
            rows += [sides[0] - side for side in sides[1:]]
    table = _finite(np.array(rows), text)
    if not table[:, :-1].any(axis=1).all():
        raise _Reader(text, names).refusal("a constraint involves no parameter")
    return table[:, :-1], 0.0 - table[:, -1]


def parse_expression(text: str, names: tuple[str, ...]) -> tuple[np.ndarray, float]:
    """The a and b of one expression aᵀθ + b."""
    (row, *sides), *others = _parse(text, names)
    if sides or others:
        raise ValueError(
            f"Expected one name or linear expression, without '=' or ',', got {text!r:.200}. "
            "Give several as a list."
        )
    if not row[:-1].any():
        raise ValueError(f"{text!r:.200} depends on no parameter. {list_names(names)}")
    return row[:-1].copy(), row[-1]


@functools.lru_cache(maxsize=64)
def _parse(text: str, names: tuple[str, ...]) -> tuple[tuple[np.ndarray, ...], ...]:
    """For each side of each constraint, the coefficients and then the constant."""
    if len(text) > MAX_LENGTH:
        raise ValueError(
            f"A constraint string may be {MAX_LENGTH:,} characters long, and this one has "
            f"{len(text):,}. Give a dict or a function instead."
        )
    reader = _Reader(text, names)
    pieces = reader.disguised().split(",")
    return tuple(tuple(map(reader.read, re.split("==?", piece))) for piece in pieces)


def _finite(values: np.ndarray, text: str) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ValueError(f"The numbers in {text!r:.200} must be finite.")
    return values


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
        self.text, self.names = text, names
        self.positions = {name: position for position, name in enumerate(names)}
        # Python normalises identifiers, so this must differ from the text in that form too.
        self.prefix = "_p"
        while self.prefix in unicodedata.normalize("NFKC", text):
            self.prefix += "_"

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"Cannot read {self.text!r:.200}: {reason}. {list_names(self.names)} Put backticks "
            "around an awkward name, and write what is not linear as a function of the parameters."
        )

    def disguised(self) -> str:
        """The text, with an identifier in place of each parameter's name."""
        bare = [name for name in self.names if name in self.text and not _needs_backticks(name)]
        choices = "|".join(map(re.escape, sorted(bare, key=len, reverse=True))) or "(?!)"

        def identifier(match: re.Match[str]) -> str:
            name = match[2] if match[1] is None else match[1]
            if name not in self.positions:
                raise self.refusal(f"the name {name!r:.80} is unknown")
            return f" {self.prefix}{self.positions[name]} "

        return re.sub(rf"`([^`]*)`|(?<![\w.\[])({choices})(?![\w.\[])", identifier, self.text)

    def read(self, side: str) -> np.ndarray:
        if not _ARITHMETIC.fullmatch(side):
            raise self.refusal("only names, numbers, brackets and + - * / = , may appear")
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                row = self.terms(ast.parse(" ".join(side.split()), mode="eval").body)
        except (SyntaxError, OverflowError):
            raise self.refusal("it is not a linear expression") from None
        except (RecursionError, MemoryError):
            raise self.refusal("it is nested too deeply") from None
        return _finite(row, self.text)

    def terms(self, node: ast.expr) -> np.ndarray:
        total = np.zeros(len(self.names) + 1)
        # A long sum is a deep tree, so its terms are taken in a loop.
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            total += self.terms(node.right) * (1 if isinstance(node.op, ast.Add) else -1)
            node = node.left
        match node:
            case ast.Constant(value=int(number) | float(number)) if not isinstance(number, bool):
                total[-1] += float(number)
            case ast.Name(id=name) if name.startswith(self.prefix):
                total[int(name.removeprefix(self.prefix))] += 1
            case ast.UnaryOp(op=ast.UAdd() | ast.USub() as sign, operand=operand):
                total += self.terms(operand) * (1 if isinstance(sign, ast.UAdd) else -1)
            case ast.BinOp(op=ast.Mult() | ast.Div() as operator, left=left, right=right):
                total += self.product(self.terms(left), operator, self.terms(right))
            case ast.Name() | ast.Attribute() | ast.Subscript():
                disguised = ast.unparse(node)
                name = re.sub(rf"{self.prefix}(\d+)", lambda m: self.names[int(m[1])], disguised)
                raise self.refusal(f"the name {name!r:.80} is unknown")
            case _:
                raise self.refusal("it is not a linear expression")
        return total

    def product(self, left: np.ndarray, operator: ast.operator, right: np.ndarray) -> np.ndarray:
        if isinstance(operator, ast.Mult) and not left[:-1].any():
            left, right = right, left
        if _finite(right, self.text)[:-1].any():
            raise self.refusal("a product or ratio of parameters is not linear")
        return left * right[-1] if isinstance(operator, ast.Mult) else left / right[-1]
