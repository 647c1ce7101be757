"""Checking times and event codes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from eljax.base.pytree import Array, is_traced, namespace
from eljax.base.status import Status, first_status, worst
from eljax.inputs.columns import CheckedInput, align
from eljax.inputs.containers import as_numbers
from eljax.inputs.functionals import read_options
from eljax.inputs.options import Options
from eljax.inputs.rows import are_counts, as_column
from eljax.likelihoods.functional.risk_sets import RiskSets, first_gap
from eljax.likelihoods.survival.sample import CensoredSample

_CODING = "`event` must be true (or 1) where the event was seen, and false (or 0) where censored"
_CAUSES = "`cause` must be 0 where censored, and otherwise a whole number that codes the event"


class Lifetimes(NamedTuple):
    """A sorted sample, and the input's status.

    `checked` has the rows in the order of the input, and their design.
    """

    sample: CensoredSample
    status: Array
    checked: CheckedInput

    @property
    def is_plain(self) -> bool:
        """Whether Kaplan–Meier's own likelihood applies. Otherwise the model is a functional."""
        return self.entry is None and self.checked.units.is_plain

    @property
    def entry(self) -> Array | None:
        return self.checked.data.columns.get("entry")

    @property
    def event(self) -> Array:
        return self.checked["event"] == 1

    def risks(self, group: Array | None = None) -> RiskSets:
        """The risk sets, within each group if there are any."""
        return RiskSets.of(self.checked["time"], self.event, self.entry, group)

    def gap(self) -> Array:
        """The first time at which the risk set empties, if it fills again. Otherwise inf."""
        if self.entry is None:
            return np.array(np.inf)
        present = self.checked.data.weights > 0
        return first_gap(self.checked["time"], self.event, self.entry, present)

    def status_up_to(self, latest: Array | float = np.inf) -> Array:
        """The status of a question about the times up to `latest`, which a gap may forbid."""
        gap = self.gap()
        if not is_traced(beyond := latest > gap) and beyond:
            raise ValueError(f"The answer is not estimable: {after_gap(gap)}.")
        return worst(self.status, first_status((beyond, Status.NOT_ESTIMABLE)))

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


def after_gap(gap: Array) -> str:
    """Why nothing is estimable after the risk set has emptied."""
    return (
        f"the risk set empties at {gap:g} and fills again with later entries, so nothing links "
        "the curve after that time to the curve before. Ask only about earlier times, or keep the "
        "rows that leave later, which conditions on surviving until they enter"
    )


def tail_notes(tail: Any) -> tuple[str, ...]:
    """Check `tail=`, and say for the summary what it assumes."""
    if tail is None:
        return ()
    if not (isinstance(tail, str) and tail == "last"):
        raise ValueError(f'`tail` must be None or "last", not {tail!r}.')
    return ("Mass beyond a censored largest time is put at that time (Efron's convention).",)


def read_lifetimes(
    time: Any, event: Any, entry: Any, keywords: Mapping[str, Any], needs_event: bool = True
) -> Lifetimes:
    """The lifetimes from a model's arguments."""
    given, options = align({"time": time, "event": event, "entry": entry}, read_options(keywords))
    return check_lifetimes(as_columns(given), options, needs_event=needs_event)


def read_causes(
    time: Any, cause: Any, of: Any, entry: Any, keywords: Mapping[str, Any]
) -> tuple[Lifetimes, Array]:
    """The times to an event of any cause, and which rows had one of the cause `of`."""
    given, options = align({"time": time, "cause": cause, "entry": entry}, read_options(keywords))
    try:
        codes = as_column(given["cause"], "cause")
    except TypeError:
        raise TypeError(f"{_CAUSES}. Labels are ambiguous: code them, as with `.map`.") from None
    columns = as_columns(given) | {"cause": codes, "event": 1.0 * (codes != 0)}
    lifetimes = check_lifetimes(columns, options)
    checked, of = lifetimes.checked, as_numbers(of, "of")
    codes = checked["cause"]
    if checked.must_refuse(~(valid := are_counts(codes)).all()):
        raise ValueError(f"{_CAUSES}, but it holds {codes[~valid][0]:g}.")
    if of.ndim or checked.must_refuse((of < 1) | ~are_counts(of)):
        raise ValueError(f"`of` must be the code of one cause, a whole number from 1, not {of}.")
    if not is_traced(wanted := codes == of) and not wanted.any():
        seen = np.unique(codes).astype(int).tolist()
        raise ValueError(
            f"No row has the cause {of:g}, so its incidence is not estimable. `cause` holds {seen}."
        )
    return lifetimes._replace(status=worst(lifetimes.status, checked.data.status)), wanted


def as_columns(given: Mapping[str, Any]) -> dict[str, Array]:
    """The aligned "time", "event" and "entry" as numbers, without those that are None."""
    readers = {"time": as_column, "event": _as_codes, "entry": as_column}
    return {k: read(given[k], k) for k, read in readers.items() if given.get(k) is not None}


def check_lifetimes(
    columns: Mapping[str, Array],
    options: Options,
    n_equations: int = 1,
    labels: Mapping[str, Sequence[str]] | None = None,
    needs_event: bool = True,
) -> Lifetimes:
    """Concrete data are padded, and traced data get a status. Other columns keep their rows."""
    for name in {"time", "event"} - columns.keys():
        raise TypeError(f"`{name}` must have a value for each row, but it is None.")
    checked = CheckedInput.of(columns, options, n_equations, labels)
    time, codes = checked["time"], checked["event"]
    event = codes == 1
    if checked.must_refuse(~(event | (codes == 0)).all()):
        raise ValueError(_miscoded(np.unique(codes)))
    seen = event.any() | (not needs_event)
    if not is_traced(seen) and not seen:
        raise ValueError(
            f"Every observation is censored, so nothing is estimable: there is no event. "
            f"Check the coding: {_CODING}."
        )
    if "entry" in columns and checked.must_refuse((late := checked["entry"] >= time).any()):
        raise ValueError(
            f"`entry` must be before `time`, but a row enters at {checked['entry'][late][0]:g} and "
            f"leaves at {time[late][0]:g}. It is never at risk: correct it, or drop such rows."
        )
    data = checked.data
    sample = CensoredSample.sort(time, event, data.weights, data.rows, data.unit_weights)
    status = worst(first_status((~seen, Status.NOT_ESTIMABLE)), data.status)
    return Lifetimes(sample, status, checked)


def read_limits(values: Any, keyword: str) -> tuple[Array, list[str], Array]:
    """The times that a model asks about, their labels, and a status."""
    limits = as_numbers(values, keyword)
    if limits.ndim > 1 or limits.size == 0:
        raise ValueError(f"`{keyword}` must be a time or a list of them, not shape {limits.shape}.")
    limits = limits.reshape(-1)
    finite = namespace(limits).isfinite(limits)
    if is_traced(limits):
        labels = [str(j) for j in range(len(limits))]
    else:
        labels = [f"{limit:.12g}" for limit in limits]
        if not finite.all():
            raise ValueError(f"`{keyword}` must be finite, but it holds {limits[~finite][0]}.")
        if len(set(limits)) < len(limits):
            raise ValueError(f"`{keyword}` holds a time twice. Give each one once.")
        if len(set(labels)) < len(labels):
            labels = [repr(float(limit)) for limit in limits]
    return limits, labels, first_status((~finite.all(), Status.INVALID_INPUT))


def _as_codes(event: Any, name: str) -> Array:
    try:
        return as_column(event, name)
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
            "Competing risks have `el.censored.incidence`. `status != 0` gives the time to any "
            "event, and `status == k` treats the other causes as censoring."
        )
    return f"{_CODING}, but it holds {listed}. {remedy}"
