"""Any smooth function of the distribution, and ready-made ones of ranks."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from eljax.base.errors import CAUSES, require_x64
from eljax.base.pytree import is_traced, namespace, replace
from eljax.base.status import Status, first_status
from eljax.inference.fit import Fit
from eljax.inference.hypotheses.layout import Layout
from eljax.inputs.columns import CheckedInput, align
from eljax.inputs.containers import as_numbers, column_names
from eljax.inputs.functionals import (
    Keywords,
    as_fit,
    fit_to,
    read_options,
    refuse_constant_columns,
    shows_keywords,
)
from eljax.inputs.functions.diagnosis import check_start
from eljax.inputs.functions.functionals import has_jumps, read_functional
from eljax.inputs.rows import as_column
from eljax.likelihoods.functional.ranks import AreasUnderCurves, Gini

_CONTINUOUS = (
    "It must be continuous in them, since a step has no derivative. For a quantile use "
    "`el.quantile`. Otherwise smooth each comparison, as with `el.equations.smoothed_indicator`"
)
_CAUSES = {
    Status.INVALID_INPUT: "`f` or its derivative is not finite at the sample's own masses, or at "
    "`init`. Look for a logarithm, a root or a division that is undefined there, and keep both "
    "branches of each `jnp.where` finite",
    Status.NOT_ESTIMABLE: "a parameter has no variance, so it is not estimable: `f` does not "
    "change with the masses `w`. Weight every sum by them, and look for constant data",
    Status.SINGULAR: "a matrix is singular, so the parameters are not identified. Each equation "
    "must change with the masses `w`, and none may repeat the others. For a quantity derived from "
    "the parameters, pass a function to `test` or `confint`",
    Status.NOT_CONVERGED: CAUSES[Status.NOT_CONVERGED],
}
_LABELS = "`label` must be true (or 1) for a case, and false (or 0) for a control"


@shows_keywords
def functional(
    f: Callable[..., Any], data: Any, init: Any = None, **options: Unpack[Keywords]
) -> Fit:
    """Owen's likelihood for any smooth function of the masses on the rows.

    Args:
        f: Without `init`, `f(w, data)` returns the parameters: a number, a vector or a dict. With
            it, `f(p, w, data)` returns as many equations as there are parameters. `w` has a mass
            for each row, and adds up to 1. `f` must be continuous in `w` and `p`.
        data: An array with a row for each observation, a pytree of such arrays, or a DataFrame.
            `f` gets all its rows, in their order. Columns that it never reads may hold anything.
        init: Where the search for the equations' root starts. `p` has its form.
        options: Those of `el.fit`, which may name columns of `data`.

    >>> x = np.array([0.0, 1, 3, 4, 9, 15, 16, 40])
    >>> fit = el.functional(lambda w, x: {"cv": (w @ x**2 / (w @ x) ** 2 - 1) ** 0.5}, x)
    >>> round(float(fit.params["cv"]), 3)
    1.123
    """
    require_x64()
    given = None if init is None else Layout.of(init)
    own, sample, layout = read_functional(f, data, given, read_options(options).named_in(data))
    start = np.zeros(layout.size) if given is None else given.flatten(init)
    check_start(own.equations, start, layout.names)
    masses = sample.weights[: sample.data.rows]
    unknowns = namespace(start, masses).append(
        start[: layout.size * bool(given)], masses / masses.sum()
    )
    indices = own.equations.check_indices(unknowns, [column[None] for column in own.columns])
    likelihood = fit_to(sample, own, start, indices)
    jumps = has_jumps(own, likelihood.solution, start, masses)
    if is_traced(jumps):
        refusal = first_status((jumps, Status.INVALID_INPUT))
        likelihood = replace(likelihood, solution=likelihood.solution.checked(refusal))
    elif jumps:
        raise ValueError(f"`f` jumps as the masses or the parameters move. {_CONTINUOUS}.")
    hint = f". Also, `f` compares or rounds the masses or the parameters. {_CONTINUOUS}"
    causes = {status: cause + hint * own.equations.may_jump for status, cause in _CAUSES.items()}
    return as_fit(sample, likelihood, layout, causes)


@shows_keywords
def gini(x: Any, **options: Unpack[Keywords]) -> Fit:
    """The `gini` index of incomes from 0. `options` are those of `el.functional`.

    It is half the mean distance between two rows, drawn with replacement, over the mean.

    >>> float(el.gini([1.0, 2, 3, 10]).estimate[0].round(4))
    0.4375
    """
    given, chosen = align({"x": x}, read_options(options))
    sample = CheckedInput.of({"x": as_column(given["x"], "x")}, chosen, 1)
    incomes = sample["x"]
    if sample.must_refuse(incomes.min() < 0):
        raise ValueError(
            f"The Gini index is for values from 0, but `x` holds {incomes.min():g}. With negative "
            "ones it is no longer between 0 and 1. Drop those rows, or set them to 0."
        )
    refuse_constant_columns(sample, incomes[:, None], ["x"])
    likelihood = fit_to(sample, Gini.of(incomes), np.zeros(1))
    cause = "the index is the greatest that these values allow, so it has no variance"
    return as_fit(sample, likelihood, Layout.keyed(("gini",)), {Status.NOT_ESTIMABLE: cause})


@shows_keywords
def auc(score: Any, label: Any, **options: Unpack[Keywords]) -> Fit:
    """The area under the ROC curve: P(a case's score > a control's), plus half the ties.

    `label` is true for a case. Each column of `score` has its own area, named `auc`, or `auc[0]`,
    `auc[1]`, …, or after a frame's columns. `options` are those of `el.functional`.

    >>> float(el.auc([1, 2, 3, 4, 5, 6], [0, 0, 1, 0, 1, 1]).estimate[0].round(4))
    0.8889
    """
    given, chosen = align({"score": score, "label": label}, read_options(options))
    scores = as_numbers(given["score"], "score")
    if scores.ndim not in (1, 2) or scores.shape[1:] == (0,):
        raise ValueError(f"`score` must be a vector or a table, but it has shape {scores.shape}.")
    scores = scores if scores.ndim == 2 else scores[:, None]
    width, columns = scores.shape[1], column_names(score)
    titles = columns or (["score"] if width == 1 else [f"score[:, {j}]" for j in range(width)])
    names = columns or (["auc"] if width == 1 else [f"auc[{j}]" for j in range(width)])
    arrays = {"score": scores, "label": _as_labels(given["label"])}
    sample = CheckedInput.of(arrays, chosen, 1, {"score": titles})
    is_case, counts = sample["label"] == 1, sample.data.weights
    if sample.must_refuse(~(is_case | (sample["label"] == 0)).all()):
        raise ValueError(
            f"{_LABELS}, but it holds {np.unique(sample['label'])[:5].tolist()}. Compare it with "
            "the code for a case, as in `label == 2`. The order of the arguments is `score, label`."
        )
    cases, controls = (counts * is_case).sum(), (counts * ~is_case).sum()
    if sample.must_refuse((cases < 2) | (controls < 2)):
        raise ValueError(
            f"An AUC needs at least two cases and two controls, but `label` has {cases:.0f} and "
            f"{controls:.0f}. {_LABELS}."
        )
    refuse_constant_columns(sample, sample["score"], titles)
    areas = AreasUnderCurves.of(sample["score"], is_case)
    if not is_traced(areas):
        for title, low, high in zip(titles, *areas.ranges(), strict=True):
            if low == high:
                raise ValueError(
                    f"`{title}` separates the cases from the controls perfectly, so its AUC is "
                    f"{low:g} under all masses on these rows. It has no variance, and no interval "
                    "is estimable: that needs at least one pair in the other order."
                )
    return as_fit(sample, fit_to(sample, areas, np.zeros(width)), Layout.vector(names), {})


def _as_labels(label: Any) -> Any:
    try:
        return as_column(label, "label")
    except TypeError:
        raise TypeError(
            f"{_LABELS}, and other labels are ambiguous. Compare it with the label for a case, as "
            "in `diagnosis == 'malignant'`."
        ) from None
