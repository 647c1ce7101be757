"""A formula's predictors on new rows, with the levels and transforms that the fit learnt."""

import ast
import copy
import dataclasses
import numbers
import pickle
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas
from formulaic import FactorValues

from eljax.base.pytree import is_traced
from eljax.inputs.containers import aligned, as_numbers, as_series, look_up
from eljax.inputs.diagnosis import quoted
from eljax.inputs.regression.factors import MARK, Evaluator, variables_in
from eljax.inputs.regression.formulas import Evaluated, as_factor, as_matrix, as_variable
from eljax.inputs.rows import common_length


class _Factor(NamedTuple):
    """Its code, the columns that it reads, and its levels if it has any.

    `examples` are rows of the fit, each with its value. Code that gives another value for such a
    row alone, as `x - x.mean()` does, would mean something else on new data.
    """

    code: ast.expr
    variables: list[str]
    levels: list[Any] | None
    examples: list[tuple[dict[str, Any], np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Recipes with one `key` give one matrix, so that fits of one formula stack and compile once.

    `cells` has, for each interaction of categories, the combinations of levels that were seen.
    """

    key: tuple[Any, ...]
    terms: Any = dataclasses.field(compare=False)
    factors: dict[str, _Factor] = dataclasses.field(compare=False)
    cells: dict[tuple[str, ...], np.ndarray] = dataclasses.field(compare=False)
    scope: dict[str, Any] = dataclasses.field(compare=False)
    state: dict[str, Any] = dataclasses.field(compare=False)

    @classmethod
    def of(cls, evaluated: Evaluated) -> "Recipe":
        """What there is to keep of a formula's evaluation, which is none of its data."""
        terms, codes, context, evaluator, used = evaluated
        groups = [[x.expr for x in term.factors if x.expr in context] for term in terms]
        scope: dict[str, Any] = {}
        factors, rows = {}, np.flatnonzero(used)
        for name in dict.fromkeys(name for group in groups for name in group):
            code, value = codes[name.replace(MARK, "")], context[name]
            read = dict.fromkeys(variables_in([code]))
            variables = [x for x in read if evaluator.columns.get(x) is not None]
            outer = [*(x for x in read if x not in variables), *_functions_in(code)]
            scope |= {x: evaluator.scope[x] for x in outer if x in evaluator.scope}
            examples = []
            if variables != [name.replace(MARK, "")]:
                values = _numbers(value)
                for row in rows[[values[rows, 0].argmin(), values[rows, 0].argmax()]]:
                    alone = {x: _row_of(evaluator.columns[x], int(row)) for x in variables}
                    examples.append((alone, values[row].copy()))
            levels = value.cat.categories.tolist() if isinstance(value, pandas.Series) else None
            factors[name] = _Factor(code, variables, levels, examples)
        crossed = [tuple(x for x in group if factors[x].levels is not None) for group in groups]
        cells = {key: np.unique(_cells(key, context)[used]) for key in crossed if len(key) > 1}
        learnt = [factor[1:3] for factor in factors.values()], evaluator.state, cells
        held = [(k, x if isinstance(x, numbers.Real | str) else id(x)) for k, x in scope.items()]
        key = str(groups), pickle.dumps(learnt), *held
        return cls(key, terms, factors, cells, scope, evaluator.state)

    @property
    def variables(self) -> list[str]:
        """The columns that new rows need."""
        return list(dict.fromkeys(x for factor in self.factors.values() for x in factor.variables))

    def matrix(self, table: Mapping[str, Any] | None, columns: Sequence[str]) -> np.ndarray:
        """These columns of the matrix, for a table of new rows."""
        names = self.variables
        if table is None:
            raise TypeError(f"A formula's new rows are a DataFrame or a dict of {names}.")
        for name, factor in self.factors.items():
            self._refuse_other_rows(name, factor)
        if missing := [name for name in names if name not in table]:
            raise ValueError(f"The new data lack {quoted(missing)}. They have {list(table)}.")
        given = aligned({name: look_up(name, table, name) for name in names or list(table)[:1]})
        if is_traced(given):
            raise TypeError("A formula needs concrete rows. Under a trace, fit `el.lm(y, X)`.")
        length = common_length(variables := {k: as_variable(x, k) for k, x in given.items()})
        context = {name: self._evaluate(name, variables, length) for name in self.factors}
        for key, seen in self.cells.items():
            for row in np.flatnonzero(~np.isin(_cells(key, context), seen))[:1]:
                raise ValueError(
                    f"The fit had no row with the levels {[context[x].iloc[row] for x in key]} of "
                    f"`{':'.join(key).replace(MARK, '')}`, so their mean is not estimable."
                )
        rows = pandas.DataFrame(index=range(length))
        dense = self.terms.get_model_matrix(rows, context, output="numpy", na_action="ignore")
        places = {x.replace(MARK, ""): j for j, x in enumerate(dense.model_spec.column_names)}
        return np.asarray(dense, dtype=float)[:, [places[name] for name in columns]]

    def _evaluate(self, key: str, variables: Mapping[str, Any], length: int) -> Any:
        """A factor's values, of the kind and with the levels that it had in the fit."""
        (code, _, levels, _), name = self.factors[key], key.replace(MARK, "")
        index = pandas.RangeIndex(length)
        columns = {
            k: x.set_axis(index) if hasattr(x, "set_axis") else x for k, x in variables.items()
        }
        evaluator = Evaluator(columns, self.scope, np.ones(length), state=self.state)
        value = evaluator(code, name)
        for text, gaps in evaluator.gaps.items():
            for row in np.flatnonzero(np.isnan(gaps))[:1]:
                raise ValueError(f"`{text}` is missing in the new row at position {row}.")
        if levels is None:
            value = as_factor(value, name, index)
            is_category = isinstance(value, pandas.Series)
            return as_numbers(value.__wrapped__, name) if is_category else value
        marked = getattr(value, "__formulaic_metadata__", None)
        series = as_series(value.__wrapped__ if marked else value, name).astype(object)
        codes = pandas.Index(levels, dtype=object, tupleize_cols=False).get_indexer(series)
        for row in np.flatnonzero(codes < 0)[:1]:
            raise ValueError(
                f"`{name}` is {series[row]!r} in the new row at position {row}, a level that the "
                f"fit did not have. Its levels are {levels[:40]}."
            )
        column = pandas.Series(pandas.Categorical.from_codes(codes, levels))
        return as_factor(FactorValues(column, metadata=marked) if marked else column, name, index)

    def _refuse_other_rows(self, name: str, factor: _Factor) -> None:
        for alone, expected in factor.examples:
            try:
                found = _numbers(self._evaluate(name, alone, 1))
            except (ValueError, TypeError):
                found = np.empty(0)
            scale = max(abs(value).max() for _, value in factor.examples)
            if found.shape != (1, len(expected)) or not abs(found - expected).max() <= 1e-9 * scale:
                raise ValueError(
                    f"`{name.replace(MARK, '')}` depends on more than a row's own values, so it "
                    "would mean something else on new rows. Make that column before the fit, or "
                    "use a transform that remembers, such as `center(x)` or `scale(x)`."
                )


def _functions_in(code: ast.expr) -> list[str]:
    calls = (node for node in ast.walk(code) if isinstance(node, ast.Call))
    return [ast.literal_eval(x.args[0]) for x in calls if getattr(x.func, "id", "") == "<function>"]


def _row_of(values: Any, row: int) -> Any:
    return copy.deepcopy(getattr(values, "iloc", values)[row : row + 1])


def _numbers(factor: Any) -> np.ndarray:
    """A row of numbers for each of a factor's values."""
    values = factor.cat.codes if isinstance(factor, pandas.Series) else as_matrix(factor)
    return np.asarray(values, dtype=float).reshape(len(values), -1)


def _cells(names: Sequence[str], context: Mapping[str, Any]) -> np.ndarray:
    """Each row's combination of levels, as one number."""
    parts = [context[name].cat for name in names]
    sizes = [len(part.categories) for part in parts]
    return np.ravel_multi_index([part.codes for part in parts], sizes, mode="clip")
