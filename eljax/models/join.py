"""Fits to independent samples, side by side."""

from collections.abc import Mapping
from typing import Any

from eljax.inference.fit import Fit, make_fit
from eljax.inference.hypotheses.layout import Layout
from eljax.likelihoods.join.joined import Joined


def join(fits: Mapping[Any, Fit]) -> Fit:
    """One fit from fits to independent samples, by label. Their statistics add.

    `params[label]` is that fit's `params`, so any comparison is a function of them. A list has
    the labels 0, 1, ….

    >>> fit = el.join({"a": el.mean([1.0, 2, 6]), "b": el.mean([2.0, 4, 5, 9])})
    >>> fit.params["b"].tolist()
    [5.0]
    """
    if isinstance(fits, list | tuple):
        fits = dict(enumerate(fits))
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError('`el.join` takes a dict of fits, as in {"ctl": fit0, "trt": fit1}.')
    seen: dict[int, Any] = {}
    for label, fit in fits.items():
        if not isinstance(fit, Fit):
            raise TypeError(f"`el.join` takes fits, but {label!r} is a {type(fit).__name__}.")
        if seen.setdefault(id(fit), label) != label:
            raise ValueError(
                f"{seen[id(fit)]!r} and {label!r} are the same fit, but joined samples must be "
                "independent. Stack the equations of one sample in `el.fit` instead."
            )
    return make_fit(
        Joined.of([fit.likelihood for fit in fits.values()]),
        Layout.join({label: fit.layout for label, fit in fits.items()}),
        rows=tuple(fit.rows for fit in fits.values()),
        notes=tuple(f"{label}: {note}" for label, fit in fits.items() for note in fit.notes),
    )
