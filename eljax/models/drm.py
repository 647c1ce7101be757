"""The density ratio model (Anderson, 1979; Qin and Zhang, 1997; Chen and Liu, 2013)."""

import itertools
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, is_traced, namespace, record, static, to_host
from eljax.base.status import Status, nan_unless_ok, worst
from eljax.inference.fit import Fit, make_fit
from eljax.inference.hypotheses.layout import Layout
from eljax.inference.results.plots import draw_distributions, require_one
from eljax.inference.results.tests import Test, make_test
from eljax.inputs.drm_bases import evaluate_basis, explain_singular
from eljax.inputs.options import make_settings
from eljax.inputs.quantiles import merge_ties, read_levels, resample_capacity
from eljax.inputs.rows import Prepared, as_numbers, as_samples, bucket, prepare
from eljax.likelihoods.drm.quantiles import fit_tilted_quantiles
from eljax.likelihoods.drm.tilts import Tilts, fit_tilts

_masses = compiled(Tilts.masses)


@record
class DensityRatioFit(Fit):
    """A `Fit` over the tilting coefficients, which also knows each population's distribution.

    `labels` lists the samples, the baseline first. `params` has a row for each of the others.

    >>> x = np.random.default_rng(0).normal(size=(2, 40))
    >>> el.drm({"a": x[0], "b": x[1] + 1}, "linear").names
    ('b.Intercept', 'b.x')
    """

    likelihood: Tilts
    observations: Array
    labels: tuple[Any, ...] = static()

    def test_equal(self, *, method: Any = None, calibration: Any = None) -> Test:
        """Test that all the populations are alike.

        >>> x = np.random.default_rng(0).normal(size=(2, 40))
        >>> bool(el.drm([x[0], x[1] + 1], "linear").test_equal().pvalue < 0.001)
        True
        """
        if len(self.labels) < 2:
            raise ValueError("`test_equal` compares populations, so it needs at least 2 samples.")
        self._procedure(method, calibration)
        slopes = np.arange(self.layout.size).reshape(self.layout.shape)[:, 1:].ravel()
        if method is not None or calibration is not None:
            null = dict.fromkeys(slopes.tolist(), 0.0)
            return self.test(null, method=method, calibration=calibration)
        height = to_host(self.likelihood.maximum.value)
        statistic = 2 * namespace(height).maximum(height, 0.0)
        theta = np.zeros(self.layout.size)
        return make_test(statistic, len(slopes), self.status, theta, self.layout)

    def cdf(self, label: Any, x: Any) -> Array:
        """The fitted distribution function of one population at `x`, with the mass at `x`.

        >>> x = np.random.default_rng(0).normal(size=(2, 40))
        >>> el.drm([x[0], x[1] + 1], "linear").cdf(1, [0.0, 1.0, 9.0]).round(1)
        array([0.1, 0.4, 1. ])
        """
        values, at = self._numbers("cdf"), as_numbers(x, "x")
        masses = to_host(_masses(self.likelihood))[_position_of(label, self.labels)]
        xp = namespace(values, masses, at)
        order = xp.argsort(values)
        cumulative = xp.append(0.0, xp.cumsum(xp.asarray(masses)[order]))
        counts = xp.searchsorted(xp.asarray(values)[order], at, side="right")
        shares = xp.where(xp.isnan(at), xp.nan, cumulative[counts] / cumulative[-1])
        return nan_unless_ok(self.status, shares)

    def quantiles(self, which: Any) -> Fit:
        """A `Fit` for the quantiles given as (label, probability) pairs, in that order.

        They are named like `quantile[2018, 0.2]`. Besides "wald", the fit offers the method
        "nonparametric", which is the Wald method on each sample's own quantiles.

        >>> x = np.random.default_rng(0).normal(size=(2, 40))
        >>> el.drm([x[0], x[1] + 1], "linear").quantiles([(0, 0.5), (1, 0.5)]).names
        ('quantile[0, 0.5]', 'quantile[1, 0.5]')
        """
        values, (labels, q) = self._numbers("quantiles"), _read_pairs(which)
        owners = np.array([_position_of(label, self.labels) for label in labels])
        levels, shown, status = read_levels(q, owners)
        counts = to_host(self.likelihood.counts)
        # The totals are merged apart, so that a trace can drop the table that few questions read.
        tallies = merge_ties(values, counts, counts.sum(0, keepdims=True))
        likelihood = fit_tilted_quantiles(self.likelihood, values, tallies, owners, levels, status)
        names = [f"quantile[{self.labels[k]}, {q}]" for k, q in zip(owners, shown, strict=True)]
        return make_fit(likelihood, Layout.vector(names), rows=self.rows)

    def plot(self, ax: Any = None, *, difference: bool = False) -> Any:
        """Draw each fitted distribution function over its sample's own, to judge the basis.

        With `difference`, draw the sample's less the fitted one. Returns the matplotlib axes.

        >>> x = np.random.default_rng(0).normal(size=(2, 40))
        >>> el.drm([x[0], x[1] + 1], "linear").plot().get_ylabel()
        'distribution function'
        """
        require_one(np.shape(self.status))
        counts, masses = to_host((self.likelihood.counts, _masses(self.likelihood)))
        x, empirical = self._numbers("plot"), counts / counts.sum(1, keepdims=True)
        rows, merged = merge_ties(x, np.vstack([empirical, masses]))
        seen = merged.sum(0) > 0
        return draw_distributions(ax, self.labels, x[rows[seen]], merged[:, seen], difference)

    def _numbers(self, method: str) -> Array:
        self._procedure(None, None)
        if self.observations.ndim != 1:
            raise ValueError(f"`{method}` needs observations that are single numbers, not rows.")
        return to_host(self.observations)


def drm(
    samples: Any,
    basis: Any,
    *,
    by: Any = None,
    baseline: Any = None,
    freq_weights: Any = None,
    nan_policy: str = "raise",
    max_steps: int | None = None,
    tol: float | None = None,
    **design: None,
) -> DensityRatioFit:
    """The density ratio model: population r has exp(θᵣᵀ q(x)) times the baseline's density.

    `samples` is a dict from label to array, a list of arrays, or one array with its labels in
    `by`. `freq_weights` has the same form. `basis` is "linear" (x), "quadratic" (x, x²), "gamma"
    (x, log x), "lognormal" (log x, log² x) or a function of one observation, and the constant is
    always added. The baseline is the first sample, or the one with the label `baseline`.
    The rows must be independent and equally weighted, so a sampling `design` is refused.

    >>> x = np.random.default_rng(0).normal(size=(2, 40))
    >>> el.drm({2013: x[0], 2018: x[1] + 1}, basis="linear").params.shape
    (1, 2)
    """
    _refuse_design(design)
    settings = make_settings(max_steps, tol)
    groups = as_samples(samples, by, freq_weights, nan_policy)
    parts = {label: _check_sample(label, *group, nan_policy) for label, group in groups.items()}
    written = list(parts)
    first = 0 if baseline is None else _position_of(baseline, tuple(written))
    labels = (written[first], *written[:first], *written[first + 1 :])

    x, counts, spans = _pool(parts, labels)
    rows, terms, status = evaluate_basis(basis, x, counts.sum(0), spans)
    status = worst(status, *(part.status for part in parts.values()))
    capacity = resample_capacity(counts, all(part.unit_weights for part in parts.values()))
    likelihood = fit_tilts(rows, counts, status, settings, capacity=capacity)
    if not is_traced(likelihood) and to_host(likelihood.solution.status) == Status.SINGULAR:
        explain_singular(labels, terms, rows.values, counts, to_host(likelihood.maximum.heading))

    pairs = itertools.product(labels[1:], terms)
    names = [f"{k}.{term}" if isinstance(k, str) else f"{term}[{k}]" for k, term in pairs]
    return make_fit(
        likelihood,
        Layout.vector(names, (len(labels) - 1, len(terms))),
        rows=sum(part.rows for part in parts.values()),
        notes=(f"Log density ratios to the sample {labels[0]}.",),
        causes={Status.NOT_CONVERGED: "the solver did not converge. Raise `max_steps`"},
        cls=DensityRatioFit,
        observations=x,
        labels=labels,
    )


def _refuse_design(keywords: Mapping[str, Any]) -> None:
    for keyword, value in keywords.items():
        if keyword not in ("weights", "cluster", "strata", "lags"):
            raise TypeError(f"`el.drm` has no keyword `{keyword}`.")
        if value is not None:
            counts = " Whole counts go in `freq_weights=`." if keyword == "weights" else ""
            raise ValueError(
                f"`el.drm` does not take `{keyword}=`: its rows must be independent and equally "
                "weighted. To compare quantiles under a sampling design, regress on the samples' "
                f'labels, as in `el.rq("y ~ C(label)", data, q, {keyword}=...)`.{counts}'
            )


def _check_sample(label: Any, values: Array, weights: Array | None, nan_policy: str) -> Prepared:
    name = f"samples[{label!r}]"
    values = values[:, 0] if values.shape[1:] == (1,) else values
    size = len(values) if values.ndim else None
    part = prepare({name: values}, freq_weights=weights, nan_policy=nan_policy, size=size)
    return part._replace(columns={"x": part.columns[name][: part.rows]})


def _pool(parts: Mapping[Any, Prepared], labels: tuple[Any, ...]) -> tuple[Array, Array, Any]:
    """The observations in the order written, K × n counts in that of `labels`, and the spans."""
    columns = [part.columns["x"] for part in parts.values()]
    if len({column.shape[1:] for column in columns}) > 1:
        shapes = ", ".join(f"{k!r} has {c.shape}" for k, c in zip(parts, columns, strict=True))
        raise ValueError(f"The samples' observations differ in shape: {shapes}.")
    weights = [part.weights[: part.rows] for part in parts.values()]
    edges = [0, *itertools.accumulate(map(len, columns))]
    spans = dict(zip(parts, map(slice, edges, edges[1:]), strict=False))
    spare = 0 if is_traced((columns, weights)) else bucket(edges[-1]) - edges[-1]
    padding = [np.repeat(columns[0][:1], spare, axis=0)] if spare else []
    members = np.zeros((len(labels), edges[-1] + spare))
    for row, label in zip(members, labels, strict=True):
        row[spans[label]] = 1.0
    counts = members * namespace(weights).concatenate([*weights, np.zeros(spare)])
    return namespace(columns).concatenate(columns + padding), counts, spans


def _position_of(label: Any, labels: tuple[Any, ...]) -> int:
    if is_traced(label):
        raise TypeError("A sample's label must be concrete, not traced.")
    if label not in labels:
        raise ValueError(f"No sample has the label {label!r}. The labels are {list(labels)}.")
    return labels.index(label)


def _read_pairs(which: Any) -> tuple[list[Any], list[Any]]:
    which = list(which.items()) if isinstance(which, Mapping) else which
    pairs: list[Any] = list(which) if np.iterable(which) else []
    if len(pairs) == 2 and isinstance(pairs[1], numbers.Real):
        pairs = [pairs]
    if not pairs or any(not isinstance(p, tuple | list | np.ndarray) or len(p) != 2 for p in pairs):
        raise TypeError(
            "`quantiles` takes a list of (label, probability) pairs, such as [(2013, 0.2), "
            f"(2018, 0.2)], not {which!r:.80}."
        )
    return [label for label, _ in pairs], [level for _, level in pairs]
