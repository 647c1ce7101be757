"""The steps that every moment model shares: from columns and options to a `Fit`."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from eljax.base.errors import CAUSES
from eljax.base.pytree import Array, is_traced
from eljax.base.status import Status, first_status, is_ok
from eljax.inference.fit import Fit, make_fit
from eljax.inference.hypotheses.layout import Layout
from eljax.inputs.containers import aligned, as_labels
from eljax.inputs.options import Options
from eljax.inputs.rows import Prepared, bucket, prepare
from eljax.likelihoods.moments.criteria import CRITERIA
from eljax.likelihoods.moments.equations import Equations
from eljax.likelihoods.moments.likelihood import Moments, fit_moments
from eljax.likelihoods.moments.on_host import fit_on_host
from eljax.likelihoods.moments.statistic import MomentStatistic
from eljax.likelihoods.moments.units import Clusters, Units

_SINGULAR_CLUSTERS = (
    ". With `cluster=`, each parameter must rest on at least two clusters: a predictor that marks "
    "one cluster, as its fixed effect does, has no variance to estimate. Drop it, or subtract "
    "each cluster's means from the data"
)


@dataclasses.dataclass(slots=True)
class CheckedInput:
    """Checked and padded columns, with each row's cluster among `n_clusters` if there are any."""

    data: Prepared
    options: Options
    clusters: np.ndarray | None = None
    n_clusters: int = 0

    @classmethod
    def of(
        cls,
        columns: Mapping[str, Any],
        options: Options,
        n_equations: int,
        labels: Mapping[str, Sequence[str]] | None = None,
        size: int | None = None,
        keep: Collection[str] = (),
    ) -> "CheckedInput":
        """The sample of `columns`, whose pandas indices the caller has aligned."""
        if options.cluster is not None:
            columns = {**columns, "cluster": as_labels(options.cluster, "cluster")[0]}
        data = prepare(
            columns,
            freq_weights=options.freq_weights,
            nan_policy=options.nan_policy,
            min_rows=n_equations + 1,
            labels=labels,
            size=size,
            keep=keep,
        )
        if options.cluster is None:
            return cls(data, options)
        codes = data.columns.pop("cluster")
        distinct, codes = np.unique(columns["cluster"] if is_traced(codes) else codes, False, True)
        if np.isnan(distinct).any():
            raise ValueError("`cluster` has missing labels. With traced data, drop them first.")
        if len(distinct) <= n_equations:
            raise ValueError(
                f"Too few clusters: this model needs at least {n_equations + 1}, and `cluster` "
                f"has {len(distinct)}."
            )
        return cls(data, options, codes.astype(np.int32), len(distinct))

    def __getitem__(self, name: str) -> Array:
        return self.data.columns[name]

    def must_refuse(self, invalid: Any) -> bool:
        """Whether to raise on a check. A traced one cannot, and sets the status instead."""
        if not is_traced(invalid):
            return bool(invalid)
        status = first_status((invalid, Status.INVALID_INPUT), otherwise=self.data.status)
        self.data = self.data._replace(status=status)
        return False

    def likelihood(self, equations: Equations, rows: Any, start: Array) -> Moments:
        """The likelihood of `equations` on `rows`, which are made of this sample's columns."""
        frequencies, options = self.data.weights, self.options
        units = Units(frequencies, once=self.data.unit_weights)
        if self.clusters is not None:
            units = Clusters.of(self.clusters, frequencies, bucket(self.n_clusters))
        criterion, settings = CRITERIA[options.divergence], options.settings
        sample = MomentStatistic(equations, rows, units, criterion, bool(options.adjusted))
        concrete = self.clusters is None and not is_traced((rows, frequencies))
        found = fit_on_host(sample, settings) if concrete else None
        return found or fit_moments(sample, start, settings, self.data.status)

    def fit(
        self,
        likelihood: Moments,
        layout: Layout,
        diagnose: Callable[[], None],
        evidence: Any,
        hint: Callable[[], str] = str,
    ) -> Fit:
        """The fit. After a failure, `diagnose` raises if it finds the cause in the input.

        It runs only if the arrays that it reads, `evidence`, are concrete. If it finds nothing,
        the solver's status is raised, followed by `hint()`.
        """
        causes = None
        if has_failed(likelihood):
            if not is_traced((evidence, self.data.weights)):
                diagnose()
            causes = {status: cause + hint() for status, cause in CAUSES.items()}
            causes[Status.SINGULAR] += _SINGULAR_CLUSTERS * (self.clusters is not None)
        return make_fit(likelihood, layout, rows=self.data.rows, notes=self.notes, causes=causes)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a summary says about the variant of the likelihood."""
        notes = (
            self.n_clusters and f"The equations are summed within {self.n_clusters} clusters.",
            self.options.adjusted and "The likelihood is adjusted by an added point.",
            CRITERIA[self.options.divergence].note,
        )
        return tuple(note for note in notes if note)


def has_failed(likelihood: Moments) -> bool:
    """Whether a fit has failed, and its values are at hand to say why."""
    status = likelihood.solution.status
    return not is_traced(status) and not is_ok(np.asarray(status)[()])


def align(columns: Mapping[str, Any], options: Options) -> tuple[dict[str, Any], Options]:
    """The columns and the options that have rows, with pandas indices matched to the first."""
    if options.freq_weights is None and options.cluster is None:
        return aligned(columns), options
    for keyword in ("freq_weights", "cluster"):
        if isinstance(getattr(options, keyword), str):
            raise TypeError(
                f"`{keyword}` may name a column only in `el.fit` and with a formula. Here, pass "
                "the column itself."
            )
    given = aligned({**columns, "freq_weights": options.freq_weights, "cluster": options.cluster})
    changes = {keyword: given.pop(keyword) for keyword in ("freq_weights", "cluster")}
    return given, dataclasses.replace(options, **changes)
