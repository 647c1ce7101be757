"""The steps that every functional shares: from a checked sample to a `Fit`."""

import functools
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from eljax.base.pytree import Array, is_traced
from eljax.base.status import Status, worst
from eljax.inference.fit import Fit, make_fit
from eljax.inference.hypotheses.layout import Layout
from eljax.inputs.columns import CheckedInput, align
from eljax.inputs.diagnosis import refuse_constant
from eljax.inputs.options import Options, shows_options
from eljax.inputs.rows import as_column
from eljax.likelihoods.base import Likelihood, Solution
from eljax.likelihoods.functional.base import Functional
from eljax.likelihoods.functional.likelihood import FunctionalLikelihood, fit_functional
from eljax.likelihoods.functional.ranks import Spearman


class Keywords(TypedDict, total=False):
    """The options of `el.fit` that a functional takes."""

    freq_weights: Any
    nan_policy: str
    weights: Any
    cluster: Any
    strata: Any
    max_steps: int | None
    tol: float | None


OTHER_OPTIONS = Options.__dataclass_fields__.keys() - Keywords.__annotations__.keys()
shows_keywords = functools.partial(shows_options, without=OTHER_OPTIONS)


def read_options(keywords: Mapping[str, Any]) -> Options:
    """The options among a functional's keywords. Those of sums over rows alone are refused."""
    for keyword, value in keywords.items():
        default = getattr(Options(), keyword, None)
        if keyword in OTHER_OPTIONS and not (type(value) is type(default) and value == default):
            raise TypeError(
                f"`{keyword}` is for estimating equations that are sums over rows, as in `el.fit`. "
                f"This model takes {', '.join(Keywords.__annotations__)}."
            )
    return Options.of(keywords)


def fit_to(
    sample: CheckedInput,
    /,
    functional: Functional,
    start: Array,
    status: Array | int = Status.CONVERGED,
    kind: Any = FunctionalLikelihood,
    **fields: Any,
) -> FunctionalLikelihood:
    """The likelihood of a functional of this sample's columns. `status` joins the sample's own."""
    unsolved = Solution(start, np.zeros((len(start),) * 2), worst(status, sample.data.status))
    settings = sample.options.settings
    return fit_functional(kind(functional, sample.units, unsolved, settings, **fields))


def as_fit(
    sample: CheckedInput,
    likelihood: Likelihood,
    layout: Layout,
    causes: Mapping[Status, str],
    notes: tuple[str, ...] = (),
) -> Fit:
    """The fit, or an error with one of these `causes`."""
    notes = (*sample.notes, *notes)
    return make_fit(likelihood, layout, rows=sample.data.rows, notes=notes, causes=causes)  # type: ignore[no-any-return]


def refuse_constant_columns(sample: CheckedInput, values: Array, names: list[str]) -> None:
    """Refuse a concrete matrix with a column that does not vary among the rows that count."""
    if not is_traced((values, sample.data.weights)):
        refuse_constant(np.asarray(values[sample.data.weights > 0]), names)


def fit_spearman(x: Any, y: Any, keywords: Mapping[str, Any]) -> Fit:
    """Spearman's correlation."""
    given, options = align({"x": x, "y": y}, read_options(keywords))
    sample = CheckedInput.of({name: as_column(given[name], name) for name in "xy"}, options, 2)
    for name in "xy":
        refuse_constant_columns(sample, sample[name][:, None], [name])
    likelihood = fit_to(sample, Spearman.of(sample["x"], sample["y"]), np.zeros(1))
    cause = (
        "the ranks of `x` and `y` agree or disagree perfectly, so the correlation is 1 or −1 under "
        "all masses. It has no variance, and no interval is estimable"
    )
    return as_fit(sample, likelihood, Layout.keyed(("correlation",)), {Status.NOT_ESTIMABLE: cause})
