"""A regression's response and matrices, from a formula or from arrays."""

import sys
from collections import ChainMap
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from eljax.base.pytree import Array
from eljax.inputs.columns import CheckedInput, align
from eljax.inputs.containers import as_numbers, column_names, columns_of, look_up
from eljax.inputs.diagnosis import quoted
from eljax.inputs.options import Options
from eljax.inputs.regression.new_rows import Predictor
from eljax.inputs.regression.responses import one_row_for_each_outcome
from eljax.inputs.rows import as_column

Columns = tuple[dict[str, Array], dict[str, list[str]], Options]


class Design(NamedTuple):
    """A sample with the columns "y" and "X", and perhaps "Z" and "offset", and their names."""

    sample: CheckedInput
    labels: dict[str, list[str]]
    names: list[str]
    response: str
    predictor: Predictor

    def real(self, name: str) -> np.ndarray:
        """A concrete column, without the rows that have no weight."""
        return np.asarray(self.sample[name][self.sample.data.weights > 0])


def callers_variables() -> Mapping[str, Any]:
    """The variables where the model that calls this was itself called."""
    frame = sys._getframe(2).f_back  # past the model, and the wrapper of every public function
    return ChainMap(frame.f_locals, frame.f_globals) if frame else {}


def read_design(
    formula: Any,
    data: Any,
    scope: Any,
    keywords: Any,
    model: str = "",
    copies: int = 1,
    **arrays: Any,
) -> Design:
    """The design of a formula and a frame, or of a response and a matrix in their places.

    `arrays` are "y", "X", "Z" and "offset". A `model` that is "iv" has instruments and "rq" may,
    "lm" and "iv" may have fixed effects, and "binomial" may have counts as its response. The
    model has so many `copies` of the equations.
    """
    options, given = Options.of(keywords), {k: x for k, x in arrays.items() if x is not None}
    recipe, offset = None, given.get("offset")
    if isinstance(formula, str):
        (columns, labels, options), recipe = _from_formula(
            formula, data, scope, given, options, model
        )
    else:
        placed = {key: x for key, x in (("y", formula), ("X", data)) if x is not None}
        needed = "yXZ" if model == "iv" else "yX"
        if placed.keys() & given.keys() or not {*needed} <= {*placed, *given}:
            raise TypeError(f"Give a formula and its data, or the arrays {quoted(needed)}.")
        columns, labels, options = _from_arrays(placed | given, options)
    if model == "binomial" and columns["y"].shape[1:] == (2,):
        columns, labels, options = one_row_for_each_outcome(columns, labels, options)
    columns["y"] = as_column(columns["y"], labels["y"][0])
    n_equations = len(labels.get("Z", labels["X"]))
    if n_equations < len(labels["X"]):
        raise ValueError(
            f"The model is not identified: it has {len(labels['X'])} coefficients but only "
            f"{n_equations} instruments, {quoted(labels['Z'])}. Exogenous predictors count as "
            "their own instruments, and each endogenous one needs at least one more."
        )
    sample = CheckedInput.of(columns, options, copies * n_equations, labels)
    offset = offset if isinstance(offset, str) else offset is not None
    predictor = Predictor(
        tuple(labels["X"]), recipe, offset=offset, has_fixed_effects="|" in labels
    )
    return Design(sample, labels, labels["X"], labels["y"][0], predictor)


def _from_arrays(given: dict[str, Any], options: Options) -> Columns:
    present, options = align(given, options)
    name = getattr(given["y"], "name", None)
    labels = {"y": [name if name and isinstance(name, str) else "y"]}
    columns = {"y": as_numbers(present.pop("y"), labels["y"][0])}
    if "offset" in present:
        columns["offset"] = as_column(present.pop("offset"), "offset")
    for key, values in present.items():
        matrix = as_numbers(values, key)
        if matrix.ndim not in (1, 2) or matrix.shape[1:] == (0,):
            raise ValueError(f"`{key}` must be a matrix, but it has shape {matrix.shape}.")
        columns[key] = matrix if matrix.ndim == 2 else matrix[:, None]
        positions = range(columns[key].shape[1])
        labels[key] = column_names(values) or [f"{key.lower()}{j}" for j in positions]
    return columns, labels, options


def _from_formula(
    formula: str, data: Any, scope: Any, given: dict[str, Any], options: Options, model: str
) -> tuple[Columns, Any]:
    # Importing formulaic takes longer than most fits.
    from eljax.inputs.regression.formulas import materialise
    from eljax.inputs.regression.recipes import Recipe
    from eljax.inputs.regression.syntax import parse

    offset = look_up(given.pop("offset", None), data, "offset")
    if given:
        raise TypeError(f"A formula names its own columns, so it takes no {quoted(given)}.")
    table = {str(name): values for name, values in columns_of(data).items()}
    sides = parse(formula, list(table), most_responses=2 if model == "binomial" else 1)
    if ("Z" in sides) != (model == "iv") and model != "rq":
        raise ValueError(
            '`el.iv` needs a bracket, as in "y ~ w + [x ~ z]", and only it and `el.rq` take one.'
        )
    if "|" in sides and model not in ("lm", "iv"):
        raise ValueError(
            "Fixed effects after a bar can be swept out of linear models only: `el.lm` and "
            "`el.iv`. For a factor with few levels, write `C(name)` among the predictors."
        )
    found = materialise(sides, table, scope, offset, options.named_in(data))
    return found[:3], Recipe.of(found[3])
