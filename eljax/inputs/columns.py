"""The steps that every moment model shares: from columns and options to a `Fit`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from eljax.base.errors import CAUSES
from eljax.base.pytree import Array, is_traced, namespace, to_host
from eljax.base.status import Status, is_ok, worst
from eljax.inference.fit import Fit, make_fit
from eljax.inference.hypotheses.layout import Layout
from eljax.inputs.containers import aligned
from eljax.inputs.options import ROW_KEYWORDS, TWO_WAY, Options
from eljax.inputs.rows import Prepared, prepare
from eljax.inputs.sampling import make_units, most_lags, must_refuse, read_rows, with_lags
from eljax.likelihoods.moments.equations import Equations
from eljax.likelihoods.moments.likelihood import Moments, fit_moments, values_at_estimate
from eljax.likelihoods.moments.on_host import fit_on_host
from eljax.likelihoods.moments.roughness import may_be_rough
from eljax.likelihoods.moments.statistic import MomentStatistic
from eljax.likelihoods.moments.units import Strata, Units, automatic_lags

_SINGULAR_CLUSTERS = (
    ". With `cluster=`, each parameter must rest on at least two clusters: a predictor that marks "
    "one cluster, as its fixed effect does, has no variance to estimate. Drop it, or sweep the "
    'fixed effects out, as in "y ~ x | firm"'
)
# A longer list of strings is labels, of the wrong length, and not names of columns.
_MOST_WAYS = 3


@dataclasses.dataclass(slots=True)
class CheckedInput:
    """Checked and padded columns, and the `units` that their rows make up.

    The weights of `data` are the rows' frequencies, and 0 for those without a sampling weight.
    With `lags="auto"`, the units are the single times until `choose_lags` is called.
    """

    data: Prepared
    options: Options
    units: Units
    n_clusters: int = 0
    lags: Any = None

    @classmethod
    def of(
        cls,
        columns: Mapping[str, Any],
        options: Options,
        n_equations: int,
        labels: Mapping[str, Sequence[str]] | None = None,
        least: int | None = None,
        **checks: Any,
    ) -> "CheckedInput":
        """The sample of `columns`, whose pandas indices the caller has aligned.

        It needs more units than equations, or else the `least` given. `checks` are `prepare`'s.
        """
        least = n_equations + 1 if least is None else least
        checks |= {"min_rows": least, "labels": labels}
        if not options.has_design:
            checks |= {"freq_weights": options.freq_weights, "nan_policy": options.nan_policy}
            data = prepare(columns, **checks)
            return cls(data, options, Units(data.weights, once=data.unit_weights))
        rows = read_rows(columns, options, **checks)
        units, data = make_units(rows, options, least)
        sample = cls(data, options, units)
        if rows.cluster is not None:
            sample.n_clusters = int(np.count_nonzero(np.bincount(np.asarray(units.codes))))
        if options.lags is not None and not options.has_automatic_lags:
            sample._use_lags(to_host(options.lags), n_equations)
        return sample

    def __getitem__(self, name: str) -> Array:
        return self.data.columns[name]

    @property
    def clusters(self) -> Array | None:
        """Each row's cluster, if there are any."""
        return self.units.codes if self.n_clusters else None

    @property
    def weights(self) -> Array:
        """How much each row counts in an estimate: its frequency times its sampling weight."""
        return self.data.weights * (1.0 if self.units.weights is None else self.units.weights)

    def must_refuse(self, invalid: Any) -> bool:
        """Whether to raise on a check. A traced one cannot, and sets the status instead."""
        refused, self.data = must_refuse(invalid, self.data)
        return refused

    def choose_lags(self, values: Array) -> None:
        """Follow Andrews' rule, given the equations at an estimate, with a column for each time."""
        lags = to_host(automatic_lags(values, self.units.counts))
        most = most_lags(self.units.size, len(values))
        self._use_lags(namespace(lags, most).fmin(lags, most), len(values))

    def _use_lags(self, lags: Array, n_equations: int) -> None:
        self.units, self.data = with_lags(self.units, lags, n_equations, self.data)
        self.lags = lags.astype(int)

    def statistic(self, equations: Equations, rows: Any) -> MomentStatistic:
        """The statistic of `equations` on `rows`, which are made of this sample's columns."""
        divergence, adjusted = self.options.rho, bool(self.options.adjusted)
        return MomentStatistic(equations, rows, self.units, divergence, adjusted)

    def likelihood(self, equations: Equations, rows: Any, start: Array) -> Moments:
        """That statistic with its estimate."""
        found = self._fitted(equations, rows, start)
        if not self.options.has_automatic_lags or has_failed(found):
            return found
        self.choose_lags(values_at_estimate(found))
        self.data = self.data._replace(status=worst(self.data.status, found.solution.status))
        return self._fitted(equations, rows, start)

    def _fitted(self, equations: Equations, rows: Any, start: Array) -> Moments:
        sample, settings = self.statistic(equations, rows), self.options.settings
        concrete = self.units.is_plain and not is_traced((rows, self.units.counts))
        found = fit_on_host(sample, settings) if concrete and not may_be_rough(sample) else None
        return found or fit_moments(sample, start, settings, self.data.status)

    def fit(
        self,
        likelihood: Moments,
        layout: Layout,
        diagnose: Callable[[], None],
        evidence: Any,
        hint: Callable[[], str] = str,
        notes: tuple[str, ...] = (),
        **fields: Any,
    ) -> Fit:
        """The fit. After a failure, `diagnose` raises if it finds the cause in the input.

        It runs only if the arrays that it reads, `evidence`, are concrete. If it finds nothing,
        the solver's status is raised, followed by `hint()`. `notes` and `fields` are the model's.
        """
        causes = None
        if has_failed(likelihood):
            if not is_traced((evidence, self.data.weights)):
                diagnose()
            causes = {status: cause + hint() for status, cause in CAUSES.items()}
            causes[Status.SINGULAR] += _SINGULAR_CLUSTERS * bool(self.n_clusters)
        notes = (*notes, *self.notes)
        fields |= {"rows": self.data.rows, "notes": notes, "lags": self.lags}
        return make_fit(likelihood, layout, causes=causes, **fields)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a summary says about the variant of the likelihood."""
        units, clusters = self.units, self.n_clusters
        strata = len(np.unique(units.strata)) if isinstance(units, Strata) else 0
        notes = (
            units.weights is not None and "The rows have sampling weights.",
            clusters and f"The equations are summed within {clusters} clusters.",
            strata and f"The sample was drawn within {strata} strata.",
            self.options.adjusted and "The likelihood is adjusted by an added point.",
            self.options.rho.note,
        )
        return tuple(note for note in notes if note)


def has_failed(likelihood: Moments) -> bool:
    """Whether a fit has failed, and its values are at hand to say why."""
    status = likelihood.solution.status
    return not is_traced(status) and not is_ok(np.asarray(status)[()])


def align(columns: Mapping[str, Any], options: Options) -> tuple[dict[str, Any], Options]:
    """The columns and the options that have rows, with pandas indices matched to the first."""
    own = {key: x for key in ROW_KEYWORDS if (x := getattr(options, key)) is not None}
    if not own:
        return aligned(columns), options
    for keyword, values in own.items():
        if isinstance(values, str):
            raise TypeError(
                f"`{keyword}` may name a column only where the call has a frame of data. Here, "
                "pass the column itself."
            )
    first = next(iter(columns.values()))
    if _lists_columns(options.cluster, first):
        raise ValueError(TWO_WAY)
    if _lists_columns(options.strata, first):
        raise ValueError(
            "`strata` takes one label for each row, or one column's name, and no list of columns. "
            "For a stratum in each cell of two factors, pass a list of pairs."
        )
    titles = {key: f"{key}=" if key in columns else key for key in own}
    given = aligned({**columns, **{titles[key]: values for key, values in own.items()}})
    changes = {keyword: given.pop(title) for keyword, title in titles.items()}
    return given, dataclasses.replace(options, **changes)


def _lists_columns(labels: Any, column: Any) -> bool:
    """Whether `labels` is several columns, or a list of columns or of their names."""
    if not isinstance(labels, list | tuple):
        return getattr(labels, "shape", ())[1:] > (1,)
    few = 0 < len(labels) <= _MOST_WAYS and len(labels) != len(column)
    return few and all(isinstance(x, str) or np.shape(x) == (len(column),) for x in labels)
