"""A regression's response and matrices, from a formula or from arrays."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from eljax.base.pytree import Array, is_traced
from eljax.models.containers import as_numbers, column_names, columns_of, look_up
from eljax.models.data import as_column
from eljax.models.diagnosis import quoted
from eljax.models.formula_syntax import parse, split_bracket
from eljax.models.formulas import materialise
from eljax.models.options import Options
from eljax.models.sample import Sample, align


class Design(NamedTuple):
    """A sample with the columns "y" and "X", and perhaps "Z" and "offset", and their names."""

    sample: Sample
    labels: dict[str, list[str]]

    @property
    def names(self) -> list[str]:
        return self.labels["X"]

    @property
    def response(self) -> str:
        return self.labels["y"][0]

    def real(self, name: str) -> np.ndarray:
        """A concrete column, without the rows that have no weight."""
        return self.sample[name][self.sample.data.weights > 0]


def read_design(
    formula: Any,
    data: Any,
    scope: Mapping[str, Any],
    keywords: Mapping[str, Any],
    *,
    offset: Any = None,
    instruments: Any = None,
    instrumented: bool = False,
) -> Design:
    """The design of a formula and a frame, or of a response and a matrix in their places."""
    options = Options.of(keywords)
    if isinstance(formula, str):
        if instruments is not None:
            raise TypeError("A formula has its instruments in a bracket, so it takes no `Z`.")
        columns, labels, options = _from_formula(
            formula, data, scope, offset, options, instrumented
        )
    else:
        if instrumented and instruments is None:
            raise TypeError("`el.iv(y, X, Z)` needs `Z`: the instruments and exogenous columns.")
        given = {"y": formula, "X": data, "Z": instruments, "offset": offset}
        columns, labels, options = _from_arrays(given, options)
    if len(set(labels["X"])) < len(labels["X"]):
        raise ValueError(f"The predictors need distinct names, unlike {labels['X']}.")
    n_equations = len(labels.get("Z", labels["X"]))
    if n_equations < len(labels["X"]):
        raise ValueError(
            f"The model is not identified: it has {len(labels['X'])} coefficients but only "
            f"{n_equations} instruments, {quoted(labels['Z'])}. Exogenous predictors count as "
            "their own instruments, and each endogenous one needs at least one more."
        )
    return Design(Sample.of(columns, options, n_equations, labels), labels)


def _from_arrays(
    given: dict[str, Any], options: Options
) -> tuple[dict[str, Array], dict[str, list[str]], Options]:
    if given["X"] is None:
        raise TypeError("Give a formula and its data, or a response `y` and a matrix `X`.")
    present, options = align({k: v for k, v in given.items() if v is not None}, options)
    name = getattr(given["y"], "name", None)
    labels = {"y": [name if name and isinstance(name, str) else "y"]}
    columns = {}
    for key, values in present.items():
        if key in ("y", "offset"):
            columns[key] = as_column(values, labels.get(key, [key])[0])
            continue
        matrix = as_numbers(values, key)
        if matrix.ndim not in (1, 2) or matrix.shape[1:] == (0,):
            raise ValueError(
                f"`{key}` must be a matrix with a row for each observation, but it has shape "
                f"{matrix.shape}."
            )
        columns[key] = matrix if matrix.ndim == 2 else matrix[:, None]
        positions = range(columns[key].shape[1])
        labels[key] = column_names(values) or [f"{key.lower()}{j}" for j in positions]
    return columns, labels, options


def _from_formula(
    formula: str,
    data: Any,
    scope: Mapping[str, Any],
    offset: Any,
    options: Options,
    instrumented: bool,
) -> tuple[dict[str, Array], dict[str, list[str]], Options]:
    table = columns_of(data)
    options = dataclasses.replace(
        options,
        freq_weights=look_up(options.freq_weights, table, "freq_weights"),
        cluster=look_up(options.cluster, table, "cluster"),
    )
    if is_traced((offset, options.freq_weights)):
        raise TypeError("A formula needs concrete values. Under a trace, use the array form.")
    sides = _sides(formula, list(table), instrumented)
    offset = look_up(offset, table, "offset")
    matrices, offset, options = materialise(sides, table, scope, offset, options)
    if len(matrices["y"].names) != 1 or "[" in matrices["y"].names[0][len(str(sides["y"])) :]:
        raise ValueError(
            f"The response `{sides['y']}` must be one column of numbers, but it gives "
            f"{matrices['y'].names[:4]}. For a category, compare it with one level, as in "
            "\"I(y == 'yes') ~ x\"."
        )
    columns, labels = {}, {}
    for key, (values, names, terms) in matrices.items():
        exogenous = [all(term in sides.get(side, terms) for side in "XZ") for term in terms]
        order = np.argsort(np.logical_not(exogenous), kind="stable")
        columns[key], labels[key] = values[:, order], [names[j] for j in order]
    for term in sides["X"]:
        if term not in matrices["X"].terms:
            raise ValueError(f"`{term}` is constant: it has only one level. Drop it.")
    columns["y"] = columns["y"][:, 0]
    return columns | ({} if offset is None else {"offset": offset}), labels, options


def _sides(formula: str, columns: list[Any], instrumented: bool) -> dict[str, Any]:
    parts = split_bracket(formula)
    if parts is None:
        if instrumented:
            raise ValueError('`el.iv` needs a bracket, as in "y ~ w + [x ~ z1 + z2]".')
        return dict(zip("yX", parse(formula, columns), strict=True))
    if not instrumented:
        raise ValueError("A formula with instruments in a bracket is for `el.iv`.")
    (y, x), (_, z), (_, endogenous) = (parse(part, columns) for part in parts)
    both = [term for term in endogenous if term in z]
    if both:
        raise ValueError(
            f"{quoted(both)} cannot be both endogenous and exogenous or an instrument."
        )
    return {"y": y, "X": x, "Z": z}
