"""What a method's replicates say of it, with Monte Carlo errors."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from eljax.batch.failures import has_status
from eljax.inference.calibration.references import Tabulated
from eljax.inference.fit import Fit
from eljax.inference.hypotheses.layout import Layout, has_labels, real_numbers
from eljax.inference.results.intervals import Intervals
from eljax.inference.results.regions import Region
from eljax.inference.results.summary import Summary
from eljax.inference.results.tests import Test
from eljax.likelihoods.base import TIE

MEASURES = ("rejected", "adjusted", "coverage", "length", "area", "bias", "rmse")
# A slope or a density is taken between order statistics this many standard errors either side.
_WINDOW = 2.0


class Evidence(NamedTuple):
    """What a method's results hold about one quantity, along a first axis of replicates."""

    ok: Any
    statistic: Any = None
    pvalue: Any = None
    estimate: Any = None
    pieces: Any = None
    region: Any = None


def results_in(outcome: Any) -> list[Any]:
    """A method's results, and its plain arrays."""
    return jax.tree.leaves(outcome, is_leaf=has_status)


def _succeeded(result: Any) -> Any:
    """For each replicate, whether all of a result is an answer, or a plain array has no NaN."""
    ok = np.asarray(result.ok) if has_status(result) else ~np.isnan(result)
    return ok.reshape(len(ok), -1).all(1)


def quantities(result: Any) -> Iterator[tuple[str | None, tuple[str, ...]]]:
    """What a result is about, and what it says of each. A test is about the method's every row."""
    if isinstance(result, Test):
        yield None, ("statistic", "pvalue")
    elif isinstance(result, Region):
        yield " and ".join(result.names), ("region",)
    elif isinstance(result, Fit | Intervals | Summary):
        fields = "estimate", "pieces", "statistic", "pvalue"
        held = tuple(field for field in fields if hasattr(result, field))
        yield from ((name, held) for name in result.names)


def check_method(method: Any, outcome: Any) -> None:
    """Refuse results that would compete for one place in the table."""
    said = [
        (q, field) for r in results_in(outcome) for q, fields in quantities(r) for field in fields
    ]
    said = [pair for pair in said if pair[1] != "estimate"]
    tests = [name for name, field in said if field == "pvalue"]
    if len(set(said)) < len(said) or (None in tests and len(tests) > 1):
        raise ValueError(
            f"The method {method!r} has two tests, or two answers about one quantity. Return each "
            "under a name of its own."
        )


def gather_evidence(outcome: Any, sound: np.ndarray) -> dict[str | None, Evidence]:
    """By quantity. Only `sound` replicates can count."""
    found: dict[str | None, dict[str, Any]] = {}
    for result in results_in(outcome):
        about = list(quantities(result))
        if not about:
            sound = sound & _succeeded(result)
        elif np.size(result.status) > len(sound) * len(about):
            raise ValueError("A replicate has a stack of results. Return each under its own name.")
        for j, (name, fields) in enumerate(about):
            own = found.setdefault(name, {"ok": True})
            column = ... if name is None else j
            own["ok"] &= result.ok if np.ndim(result.ok) == 1 else result.ok[:, j]
            own |= {k: result if k == "region" else getattr(result, k)[:, column] for k in fields}
    test = found.pop(None, {"ok": True})
    rows = found or {None: {"ok": True}}
    return {
        name: Evidence(**own | test | {"ok": sound & own["ok"] & test["ok"]})
        for name, own in rows.items()
    }


def true_values(truth: Any, outcome: Any) -> dict[str, float]:
    """By name, from a number for all, a dict or Series, or a vector in the order of a result."""
    if truth is None:
        return {}
    lists = [result.names for result in results_in(outcome) if hasattr(result, "names")]
    if has_labels(truth):
        layout = Layout.of(truth := dict(truth.items()))
        return dict(zip(layout.names, np.asarray(layout.flatten(truth)), strict=True))
    values = np.ravel(real_numbers(truth, "`truth`"))
    if len(values) == 1:
        return {name: values[0] for names in lists for name in names}
    fitting = {tuple(names) for names in lists if len(names) == len(values)}
    if lists and len(fitting) != 1:
        raise ValueError(
            f"`truth` has {len(values)} values, and the results are about {lists}. Give it as a "
            "dict from name to value."
        )
    return {name: value for names in fitting for name, value in zip(names, values, strict=True)}


def measure(
    name: str | None, own: Evidence, null: Evidence | None, truths: dict[str, float], level: float
) -> dict[str, tuple[float, float]]:
    """Each measure that applies, over the replicates that did not fail, and its error."""
    truths = {key: value for key, value in truths.items() if not np.isnan(value)}
    ok, found, truth = own.ok, {}, truths.get(name or "")
    if own.pvalue is not None:
        # A bootstrap's p-value of exactly 0.1 rejects, although 1 − 0.9 rounds to less.
        found["rejected"] = _mean(own.pvalue[ok] <= (1 - level) * (1 + 1e-12))
    if own.pvalue is not None and null is not None and null.statistic is not None:
        found["adjusted"] = _adjusted(own, null, level)
    if own.pieces is not None:
        low, high = np.moveaxis(own.pieces[ok], -1, 0)
        found["length"] = _median(np.nansum(high - low, axis=1))
        if truth is not None:
            found["coverage"] = _mean(((low <= truth) & (truth <= high)).any(1))
    if own.region is not None:
        found["area"] = _median(own.region.area[ok])
        if truths.keys() >= set(own.region.names):
            point = [truths[each] for each in own.region.names]
            found["coverage"] = _mean(own.region.contains(point)[ok])
    if own.estimate is not None and truth is not None:
        found["bias"] = _mean(own.estimate[ok] - truth)
        square, error = _mean((own.estimate[ok] - truth) ** 2)
        found["rmse"] = square**0.5, error and error / (2 * square**0.5)
    return found


def _mean(values: np.ndarray) -> tuple[float, float]:
    return (values.mean(), values.std() / len(values) ** 0.5) if len(values) else (np.nan, np.nan)


def _about(values: np.ndarray, share: float) -> np.ndarray:
    """Order statistics either side of a quantile. To interpolate would turn inf into NaN."""
    reach = _WINDOW * (share * (1 - share) / len(values)) ** 0.5
    return np.quantile(values, np.clip([share - reach, share + reach], 0, 1), method="nearest")


def _median(values: np.ndarray) -> tuple[float, float]:
    if not len(values):
        return np.nan, np.nan
    low, high = _about(values, 0.5)
    return float(np.median(values)), 0.0 if low == high else (high - low) / (2 * _WINDOW)


def _adjusted(own: Evidence, null: Evidence, level: float) -> tuple[float, float]:
    """Its error has the critical value's, by the delta method. The two cells share their keys."""
    if not (own.ok.any() and null.ok.any()):
        return np.nan, np.nan
    simulated = null.statistic[null.ok]
    critical = Tabulated.of(simulated).critical(np.asarray(level))
    critical = max(critical * TIE, critical / TIE)  # A one-sided statistic may be negative.
    low, high = _about(simulated, level)

    def influence(each: Evidence) -> tuple[float, np.ndarray, float]:
        rate = np.mean(each.statistic[each.ok] > critical)
        near = ((each.statistic > low) & (each.statistic <= high))[each.ok].mean()
        return rate, each.ok * ((each.statistic > critical) - rate) / each.ok.sum(), near

    (power, of_own, density), (_, of_null, null_density) = influence(own), influence(null)
    slope = density / null_density if null_density else 0.0
    return power, float(np.linalg.norm(of_own - slope * of_null))
