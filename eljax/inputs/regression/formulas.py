"""From a formula and a frame to matrices: evaluate on all rows, choose the rows, then encode."""

import dataclasses
import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas
from formulaic import FactorValues, SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError

from eljax.base.pytree import Array, is_traced
from eljax.inputs.columns import align
from eljax.inputs.containers import as_labels, as_numbers, as_series, look_up, why_not_numbers
from eljax.inputs.diagnosis import first_dependent
from eljax.inputs.options import Options
from eljax.inputs.regression.effects import Effects, cells
from eljax.inputs.regression.factors import MARK, Evaluator, read_code, variables_in
from eljax.inputs.rows import as_column, common_length
from eljax.inputs.sampling import read_rows


class Evaluated(NamedTuple):
    """The terms of "X", each factor's code and values, what made those, and the rows used."""

    terms: SimpleFormula
    codes: dict[str, Any]
    context: dict[str, Any]
    evaluator: Evaluator
    used: np.ndarray


def materialise(
    sides: Mapping[str, SimpleFormula], table: Any, scope: Any, offset: Any, options: Options
) -> tuple[dict[str, Array], dict[str, list[str]], Options, Evaluated]:
    """The matrices, with NaN in the rows that are not used, their labels and aligned options."""
    effects = sides.get("|", ())
    sides = {key: side for key, side in sides.items() if key != "|"}
    factors = [x for side in sides.values() for term in side for x in term.factors]
    factors = [x for x in factors if x.eval_method.value != "literal"]
    codes = {x.expr.replace(MARK, ""): read_code(x) for x in factors}
    swept = {x.expr: read_code(x) for term in effects for x in term.factors}
    names = variables_in([*codes.values(), *swept.values()])
    used = {name: look_up(name, table, name) for name in names if name in table}
    if not used:
        raise ValueError(f"The formula uses none of the data's columns, which are {list(table)}.")
    length = len(next(iter(used.values())))
    used |= {x: scope[x] for x in names if x not in table and _has_rows(scope.get(x), length)}
    if is_traced((used, offset, options.freq_weights, options.weights if effects else None)):
        raise TypeError("A formula needs concrete data. Under a trace, pass arrays: `el.lm(y, X)`.")
    given, options = align({**used, "offset=": offset}, options)
    columns = {name: as_variable(given[name], name) for name in used}
    first = given[next(iter(used))]
    index = first.index if isinstance(first, pandas.Series) else pandas.RangeIndex(length)
    common_length(columns)
    columns |= {k: x.set_axis(index) for k, x in columns.items() if hasattr(x, "set_axis")}
    extra = {} if offset is None else {"offset": as_column(given["offset="], "offset")}

    evaluator = Evaluator(dict.fromkeys(table) | columns, scope, np.ones(length))
    values = {name: as_factor(evaluator(code, name), name, index) for name, code in codes.items()}
    needed = evaluator.gaps | {name: as_matrix(value) for name, value in values.items()} | extra
    levels = {name: _codes(evaluator(code, name), name, index) for name, code in swept.items()}
    fixed = {
        str(term).replace(MARK, ""): cells([levels[x.expr] for x in term.factors])
        for term in effects
    }
    if fixed and options.cluster is None:
        options = _clustered_by(next(iter(fixed.values())), options)
    needed = fixed | needed
    # Traced weights cannot choose rows.
    known = dataclasses.replace(options, weights=None) if is_traced(options.weights) else options
    rows = read_rows(needed, known)
    counts = np.bincount(rows.positions, rows.in_domain, length)
    labels = {"y": [term.factors[0].expr.replace(MARK, "") for term in sides["y"]]}
    matrices = {"y": np.column_stack([_response(values[name], name) for name in labels["y"]])}
    if len(labels["y"]) == 2:
        counts *= np.nan_to_num(matrices["y"].sum(axis=1)).clip(0)
    # Only now is it known which rows a centre or a knot should come from.
    if evaluator.state and (counts != 1).any():
        evaluator = Evaluator(columns, scope, counts)
        values = {
            name: as_factor(evaluator(code, name), name, index) for name, code in codes.items()
        }
    for factor in factors:
        factor.eval_method = "lookup"
    context = {x.expr: _with_levels(values[x.expr.replace(MARK, "")], counts > 0) for x in factors}
    exogenous = [term for term in sides["X"] if term in sides.get("Z", sides["X"])]
    terms = {}
    for key in list(sides)[1:]:
        terms[key] = SimpleFormula([*dict.fromkeys([*exogenous, *sides[key]])], _ordering="none")
        matrices[key], labels[key] = _encode(terms[key], context, counts > 0)
    if fixed:
        weights = np.bincount(
            rows.positions, rows.in_domain * (1 if rows.weights is None else rows.weights), length
        )
        _sweep(matrices, labels, fixed, weights)
    evaluated = Evaluated(terms["X"], codes, context, evaluator, counts > 0)
    return matrices | extra, labels, options, evaluated


def _codes(value: Any, name: str, index: Any) -> np.ndarray:
    """The codes of a fixed effect, whose values are labels even if they are numbers."""
    _require_index(value, name, index)
    return as_labels(getattr(value, "__wrapped__", value), name)[0]


def _clustered_by(codes: np.ndarray, options: Options) -> Options:
    if options.has_lags:
        raise ValueError(
            "With fixed effects, `lags` needs the time of each row. Give it as `cluster=`, as in "
            'cluster="year".'
        )
    return dataclasses.replace(options, cluster=codes)


def _sweep(matrices: Any, labels: Any, fixed: dict[str, np.ndarray], weights: np.ndarray) -> None:
    """Take the fixed effects, and the intercept with them, out of the matrices."""
    if labels["X"] == ["Intercept"]:
        raise ValueError("The formula has no predictor beside its fixed effects.")
    used = weights > 0
    effects = Effects({name: codes[used] for name, codes in fixed.items()}, weights[used])
    for key, matrix in matrices.items():
        if key != "y":
            matrices[key] = matrix = matrix[:, 1:]
            del labels[key][0]
        kind = "instruments" if key == "Z" else "predictors"
        matrix[used] = effects.sweep(matrix[used], labels[key], kind)
    labels["|"] = list(fixed)


def _require_index(value: Any, name: str, index: Any) -> None:
    if isinstance(value, pandas.Series | pandas.DataFrame) and not value.index.equals(index):
        raise ValueError(f"`{name}` lacks the data's index. Make that column before the fit.")


def _has_rows(values: Any, length: int) -> bool:
    shape = (len(values),) if isinstance(values, list) else getattr(values, "shape", None)
    return isinstance(shape, tuple) and shape[:1] == (length,)


def as_variable(values: Any, name: str) -> Any:
    """A variable as code sees it: a frame, a matrix, or a Series without pandas' own NA."""
    if hasattr(values, "columns") or math.prod(getattr(values, "shape", ())[1:]) > 1:
        return values
    series = as_series(values, name)
    if series.dtype == "category" or series.dtype.kind in "Mm":
        return series
    return pandas.Series(np.asarray(series)).infer_objects()


def as_factor(value: Any, name: str, index: Any) -> Any:
    """A factor's values for formulaic: numbers, or a Series that is marked as categorical."""
    marked = getattr(value, "__formulaic_metadata__", None)
    _require_index(value, name, index)
    if isinstance(value, dict) or np.ndim(value) == 2:
        return value if marked or isinstance(value, dict) else as_numbers(value, name)
    series = as_series(value.__wrapped__ if marked else value, name)
    if marked and marked.kind.value == "categorical":
        return FactorValues(series, metadata=marked)
    if series.dtype != "category":
        distinct = series[:0] if series.dtype.kind in "biuf" else series.dropna().drop_duplicates()
        if not (problem := why_not_numbers(np.asarray(distinct), name)):
            return as_numbers(series, name)
        words = [x for x in distinct if isinstance(x, str | bytes)]
        if 2 * np.isnan(pandas.to_numeric(words, errors="coerce")).sum() < len(distinct):
            raise TypeError(f"{problem} For a category with a level for each, write `C({name})`.")
    return FactorValues(series, kind="categorical", spans_intercept=True)


def as_matrix(factor: Any) -> np.ndarray:
    """Numbers that are NaN where a factor is missing."""
    if isinstance(factor, pandas.Series):
        return np.where(factor.isna(), np.nan, 0.0)
    return np.column_stack([*factor.values()]) if isinstance(factor, dict) else np.asarray(factor)


def _response(factor: Any, name: str) -> Array:
    if name.startswith("C(") or np.ndim(factor) != 1 or why_not_numbers(np.asarray(factor), name):
        raise ValueError(
            f"The response `{name}` must be one column of numbers. For a category, compare it "
            "with one level, as in \"I(y == 'yes') ~ x\"."
        )
    return as_numbers(factor, name)


def _with_levels(factor: Any, used: np.ndarray) -> Any:
    """A categorical factor with only the levels that the used rows have."""
    if not isinstance(factor, pandas.Series):
        return factor
    codes, levels = as_labels(factor.__wrapped__.where(used), "")
    column = pandas.Categorical.from_codes(np.nan_to_num(codes, nan=-1).astype(int), levels)
    return FactorValues(pandas.Series(column), metadata=factor.__formulaic_metadata__)


def _encode(terms: Any, context: Any, used: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The matrix and its names, without the columns that only empty cells would need."""
    levels = {k: len(x.cat.categories) for k, x in context.items() if isinstance(x, pandas.Series)}
    for term in terms:
        size = math.prod(levels.get(factor.expr, 1) for factor in term.factors)
        # No fit could follow, and the dummies alone might fill the memory.
        if size > np.clip(used.sum() / 2, 200, 2000):
            raise ValueError(
                f"`{term}` has {size} levels in {used.sum()} rows, too many for a coefficient "
                f'each. If it is an identifier, leave it out, as in "y ~ . - {term}".'
            )
    rows, gaps = pandas.DataFrame(index=range(len(used))), set(np.flatnonzero(~used))
    try:
        with warnings.catch_warnings(action="error", category=DataMismatchWarning):
            dense = terms.get_model_matrix(rows, context, gaps, output="numpy", na_action="ignore")
    except (FormulaicError, DataMismatchWarning) as error:
        raise ValueError(f"Cannot evaluate the formula: {error}") from error
    spec, matrix = dense.model_spec, np.asarray(dense, dtype=float)
    owners = {j: term for term, own in spec.term_indices.items() for j in own}
    for term in terms:
        if term not in owners.values():
            raise ValueError(f"`{term}` is constant: it has only one level. Drop it.")
        if sum(factor.expr in levels for factor in term.factors) > 1:
            # Only an empty cell makes an interaction collinear with its own margins.
            margins = [j for j, x in owners.items() if x == "1" or {*x.factors} <= {*term.factors}]
            triangle = np.asarray(np.linalg.qr(matrix[:, margins], mode="r"))
            while (found := first_dependent(triangle)) and owners[margins[found[0]]] == term:
                del owners[margins.pop(found[0])]
                triangle = np.delete(triangle, found[0], axis=1)
    all_rows = np.full((len(used), len(owners)), np.nan)
    all_rows[used] = matrix[:, list(owners)]
    return all_rows, [x.replace(MARK, "") for j, x in enumerate(spec.column_names) if j in owners]
