"""Checking times and event codes."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from eljax.base.pytree import Array, is_traced
from eljax.base.status import Status, first_status, worst
from eljax.likelihoods.censored_sample import CensoredSample
from eljax.models.containers import aligned
from eljax.models.data import as_column, prepare

_CODING = "`event` must be true (or 1) where the event was seen, and false (or 0) where censored"


class Lifetimes(NamedTuple):
    """A checked sample, the number of its rows that are not padding, and the input's status."""

    sample: CensoredSample
    rows: int
    status: Array

    @property
    def open_end(self) -> float | None:
        """The largest time, if it is known to be censored."""
        if is_traced(self.sample) or not self.sample.ends_censored:
            return None
        return float(self.sample.follow_up)

    def efron_notes(self) -> tuple[str, ...]:
        """Warn if mass has to be moved to the largest time, and say so for the summary."""
        end = self.open_end
        if end is None:
            traced = "Mass beyond a censored largest time is put at that time (Efron's convention)."
            return (traced,) if is_traced(self.sample) else ()
        note = (
            f"The largest time, {end:g}, is censored. The mass beyond it is put at that time "
            "(Efron's convention), so the parameter is in effect restricted to the follow-up."
        )
        advice = "Use `el.censored.restricted_mean` with a horizon of your own choice."
        warnings.warn(f"{note} {advice}", stacklevel=3)
        return (note,)


def read_lifetimes(time: Any, event: Any, freq_weights: Any, nan_policy: str) -> Lifetimes:
    """The sorted sample. Concrete data are padded, and traced data get a status."""
    given = aligned({"time": time, "event": event, "freq_weights": freq_weights})
    columns = {"time": as_column(given["time"], "time"), "event": _as_codes(given["event"])}
    data = prepare(columns, freq_weights=given["freq_weights"], nan_policy=nan_policy)
    time, codes = data.columns["time"], data.columns["event"]
    event = codes == 1
    coded, seen = (event | (codes == 0)).all(), event.any()
    if not is_traced(codes):
        if not coded:
            raise ValueError(_miscoded(np.unique(codes)))
        if not seen:
            raise ValueError(
                f"Every observation is censored, so nothing is estimable: there is no event. "
                f"Check the coding: {_CODING}."
            )
    status = first_status((~coded, Status.INVALID_INPUT), (~seen, Status.NOT_ESTIMABLE))
    sample = CensoredSample.sort(time, event, data.weights, data.rows, data.unit_weights)
    return Lifetimes(sample, data.rows, worst(status, data.status))


def _as_codes(event: Any) -> Array:
    try:
        return as_column(event, "event")
    except TypeError:
        labels = list(dict.fromkeys(np.asarray(event, dtype=object).ravel().tolist()))
        raise TypeError(
            f"{_CODING}, but it holds labels such as {labels[:3]}, which are ambiguous. "
            "Compare it with the label for the event, as in `status == 'died'`."
        ) from None


def _miscoded(codes: np.ndarray) -> str:
    listed = ", ".join(f"{code:g}" for code in codes[:5]) + ", …" * (len(codes) > 5)
    if set(codes) <= {1, 2}:
        remedy = "If that is R's coding, with 2 for an event, pass `status == 2`."
    elif (codes != codes.round()).any() or len(codes) > 9:
        remedy = "The order of the arguments is `time, event`."
    else:
        remedy = (
            "Competing risks are not supported. `status != 0` gives the time to any event, and "
            "`status == k` treats the other causes as censoring."
        )
    return f"{_CODING}, but it holds {listed}. {remedy}"
