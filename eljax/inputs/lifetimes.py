"""Checking times and event codes."""

from typing import Any, NamedTuple

import numpy as np

from eljax.base.pytree import Array, is_traced
from eljax.base.status import Status, first_status, worst
from eljax.inputs.containers import aligned
from eljax.inputs.rows import as_column, prepare
from eljax.likelihoods.survival.sample import CensoredSample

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

    def not_estimable(self, tail: str | None) -> str:
        """Why the mean of a user's `g` may not be estimable."""
        constant = "a value of `g` is the same at every event time, so it has no variance"
        if tail == "last" or self.open_end is None:
            return constant
        return (
            "the answer is not estimable, since it depends on the lifetimes beyond the follow-up, "
            f"which ends with a censoring at {self.open_end:g} (or else {constant}). Use "
            "`el.censored.restricted_mean`, or a `g` that is constant from there on, or put that "
            'mass at the largest time with `tail="last"`'
        )


def tail_notes(tail: Any) -> tuple[str, ...]:
    """Check `tail=`, and say for the summary what it assumes."""
    if tail is None:
        return ()
    if not (isinstance(tail, str) and tail == "last"):
        raise ValueError(f'`tail` must be None or "last", not {tail!r}.')
    return ("Mass beyond a censored largest time is put at that time (Efron's convention).",)


def read_lifetimes(
    time: Any, event: Any, freq_weights: Any, nan_policy: str, needs_event: bool = True
) -> Lifetimes:
    """The sorted sample. Concrete data are padded, and traced data get a status."""
    given = aligned({"time": time, "event": event, "freq_weights": freq_weights})
    columns = {"time": as_column(given["time"], "time"), "event": _as_codes(given["event"])}
    data = prepare(columns, freq_weights=given["freq_weights"], nan_policy=nan_policy)
    time, codes = data.columns["time"], data.columns["event"]
    event = codes == 1
    coded, seen = (event | (codes == 0)).all(), event.any() | (not needs_event)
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
