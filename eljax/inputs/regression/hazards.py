"""Censored lifetimes with predictors, from a formula or a matrix, and why their fits fail."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from eljax.base.pytree import Array, is_traced
from eljax.inputs.columns import align
from eljax.inputs.containers import as_labels, as_numbers, column_names, columns_of, look_up
from eljax.inputs.diagnosis import quoted, refuse_collinear
from eljax.inputs.functionals import read_options
from eljax.inputs.lifetimes import Lifetimes, as_columns, check_lifetimes
from eljax.inputs.options import ROW_KEYWORDS, Options

# A formula needs a response. This one says only which rows have all their other columns.
_RESPONSE = "(time, event)"


def read_predictors(
    X: Any, data: Any, scope: Any, keywords: Mapping[str, Any], baseline: bool, **rows: Any
) -> tuple[Lifetimes, list[str]]:
    """The lifetimes, with the further columns "X" and perhaps "by", and the predictors' names.

    `rows` are "time", "event", "entry" and "by". A `baseline` takes the place of an intercept.
    """
    options = read_options(keywords)
    named = [x for x in (*rows.values(), *map(keywords.get, ROW_KEYWORDS)) if isinstance(x, str)]
    if data is None and (named or isinstance(X, str)):
        raise TypeError("A formula, or the name of a column, needs the frame in `data=`.")
    rows = {key: look_up(value, data, key) for key, value in rows.items()}
    table = {str(k): x for k, x in columns_of(data).items()} if isinstance(X, str) else {}
    # The frame's first column stands for its index.
    first = {"data": next(iter(table.values()), None)} if isinstance(X, str) else {"X": X}
    given, options = align(first | rows, options.named_in(data))
    columns = as_columns(given)
    if given.get("by") is not None:
        columns["by"] = as_labels(given["by"], "by")[0]
    if isinstance(X, str):
        free = [name for name in table if name not in named]
        columns["X"], names = _from_formula(X, table, free, scope, columns, options, baseline)
    else:
        matrix = as_numbers(given["X"], "X")
        if matrix.ndim not in (1, 2) or matrix.shape[1:] == (0,):
            raise ValueError(f"`X` must be a matrix or a formula, but it has shape {matrix.shape}.")
        columns["X"] = matrix if matrix.ndim == 2 else matrix[:, None]
        names = column_names(X) or [f"x{j}" for j in range(columns["X"].shape[1])]
    return check_lifetimes(columns, options, len(names), {"X": names}), names


def _from_formula(
    terms: str,
    table: dict[str, Any],
    free: list[str],
    scope: Any,
    columns: dict[str, Array],
    options: Options,
    baseline: bool,
) -> tuple[Array, list[str]]:
    """The matrix of a formula's right side, in which `.` stands for the `free` columns."""
    # Importing formulaic takes longer than most fits.
    from eljax.inputs.regression.formulas import materialise
    from eljax.inputs.regression.syntax import parse

    if is_traced(columns):
        raise TypeError("A formula needs concrete data. Under a trace, pass the matrix `X`.")
    terms = terms.strip().removeprefix("~")
    is_from_r = re.search(r"~|\b(strata|cluster)\(", terms)
    sides = {} if is_from_r else parse(f"`{_RESPONSE}` ~ {terms}{' + 1' * baseline}", free)
    if list(sides) != ["y", "X"]:
        raise ValueError(
            f'The formula has only predictors, as in "age + C(stage)", but it is {terms!r}. The '
            "response is `time` and `event`, groups with their own baseline go in `by=`, and "
            "clusters in `cluster=`."
        )
    length = len(next(iter(table.values())))
    missing: Any = np.zeros(length, bool)
    if options.nan_policy == "omit" and all(len(x) == length for x in columns.values()):
        missing = np.isnan(list(columns.values())).any(0)
    response = np.where(missing, np.nan, 0.0)
    matrices, labels, *_ = materialise(sides, table | {_RESPONSE: response}, scope, None, options)
    if baseline and len(labels["X"]) == 1:
        raise ValueError("The formula has no predictor.")
    return matrices["X"][:, int(baseline) :], labels["X"][int(baseline) :]


def diagnose_cox(x: np.ndarray, names: list[str], diverging: np.ndarray, grouped: bool) -> None:
    """Raise on the centred predictors, or on coefficients that are `diverging`."""
    for name in np.array(names)[~x.any(0)]:
        raise ValueError(
            f"`{name}` is constant{' within each group of `by`' * grouped}, so the baseline hazard "
            "absorbs it. Drop it: Cox's model has no intercept."
        )
    refuse_collinear(x, names, "predictors, less their means,")
    if diverging.any():
        culprits = np.array(names)[diverging]
        raise ValueError(
            f"The partial likelihood is monotone: it keeps rising as the coefficient of "
            f"{quoted(culprits)} goes to infinity, or so far that rounding hides the top. That "
            "happens when a predictor puts the events in order, or marks a group that has none. "
            "Drop it, merge its sparse levels, or correct its extreme values."
        )
