"""Models from a user's own estimating equations (Qin and Lawless, 1994)."""

from collections.abc import Callable
from typing import Any

from eljax.base.errors import require_x64
from eljax.base.pytree import Array, is_traced
from eljax.base.status import Status, first_status, is_ok, nan_unless_ok, worst
from eljax.inference.fit import Fit
from eljax.inference.hypotheses.layout import Layout
from eljax.inputs.columns import CheckedInput, align, has_failed
from eljax.inputs.containers import column_names
from eljax.inputs.functions.data import Column, read_data
from eljax.inputs.functions.diagnosis import check_start, diagnose, leaks_nan
from eljax.inputs.functions.jumps import refuse_jumps, suspect_indicator
from eljax.inputs.options import Options
from eljax.inputs.rows import common_length
from eljax.likelihoods.moments.likelihood import log_ratio_at

_LEAK = (
    'With nan_policy="keep", `g` and its derivatives must be finite, but at `init` they are not. '
    "Replace each NaN before computing with it, as in `y = jnp.where(seen, row['y'], 0.0)`, since "
    "masking a result leaves NaN in its derivative."
)


def fit(
    g: Callable[..., Any],
    data: Any,
    init: Any,
    *,
    args: Any = (),
    freq_weights: Any = None,
    nan_policy: str = "raise",
    weights: Any = None,
    cluster: Any = None,
    strata: Any = None,
    lags: Any = None,
    divergence: str | float = "el",
    adjusted: bool = False,
    optimizer: Any = None,
    max_steps: int | None = None,
    tol: float | None = None,
) -> Fit:
    """The maximum empirical likelihood fit of the equations E g(p, row) = 0.

    Args:
        g: `g(p, row, *args)` gives one observation's equations, as a number, a vector or a tuple
            of them. There are as many as parameters, or more, and they are continuous in `p`.
        data: An array with a row for each observation, a pytree of such arrays, or a DataFrame.
            Columns that `g` never reads may hold anything.
        init: Where the search starts: an array, or a dict of numbers and arrays. `p` has its form.
        args: Further arrays for `g`. Changing their values compiles nothing.
        freq_weights: How many times each row was seen. This, `weights`, `cluster` and `strata`
            may be names of columns.
        nan_policy: "raise", "omit" to drop rows with a missing value in a column that is read, or
            "keep" to give `g` the NaN. Then its values and derivatives must still be finite.
        weights: Sampling weights at any scale, which multiply each row's equations. A row of
            weight 0 is outside the domain, and may hold NaN.
        cluster: A label for each row. The equations are summed by cluster.
        strata: A label for each row. Clusters, or rows, were drawn within each stratum.
        lags: For rows or sorted clusters in time order, how far their dependence reaches, or
            "auto".
        divergence: "el", "et" (exponential tilting), "euclidean", "etel", or Cressie and Read's γ.
        adjusted: Whether to add the point that keeps every hypothesis inside the convex hull.
        optimizer: An optax transformation or a jaxopt solver, to use in place of Newton's method.
        max_steps: The most iterations of each solver.
        tol: The squared Newton decrement at which a solver takes its last step.

    >>> x = np.array([0.0, 1, 3, 4, 9, 15, 16, 40])
    >>> fit = el.fit(lambda p, x: x - p["mean"], x, {"mean": 0.0})
    >>> round(float(fit.params["mean"]), 6)
    11.0
    """
    require_x64()
    policy = "raise" if nan_policy == "keep" else nan_policy
    design = freq_weights, policy, weights, cluster, strata, lags
    chosen = Options(*design, divergence, adjusted, optimizer, max_steps, tol).named_in(data)
    layout = Layout.of(init)
    start = layout.flatten(init)
    equations, columns = read_data(g, layout, data, args)
    check_start(equations, start, layout.names)
    given, chosen = align({column.name: column.values for column in columns}, chosen)
    arrays = {column.name: column.numbers(given[column.name]) for column in columns}
    if equations.size >= common_length(arrays) > len(start) and freq_weights is None:
        raise ValueError(
            f"Too few observations: `g` returns {equations.size} equations for one row, and there "
            "must be more rows than that. If it reads a whole column, from a global or from "
            "`args`, put that column in `data` and read it from `row`."
        )
    keep = _kept(columns, nan_policy)
    labels = {column.name: names for column in columns if (names := column_names(column.values))}
    sample = CheckedInput.of(arrays, chosen, equations.size, labels, keep=keep)
    rows, weights = [column.typed(sample[column.name]) for column in columns], sample.weights
    status = worst(sample.data.status, equations.check_indices(start, rows))
    sample.data = sample.data._replace(status=status)
    if keep and sample.must_refuse(leaks_nan(equations, start, rows)):
        raise ValueError(_LEAK)
    likelihood = sample.likelihood(equations, rows, start)
    if has_failed(likelihood) and not is_traced((equations, start, rows, weights)):
        diagnose(equations, start, rows, weights, layout.names)
    likelihood = refuse_jumps(likelihood, equations, rows, weights)
    return sample.fit(likelihood, layout, lambda: None, (), lambda: suspect_indicator(equations))


def log_ratio(
    g: Callable[..., Any],
    params: Any,
    data: Any,
    *,
    args: Any = (),
    freq_weights: Any = None,
    nan_policy: str | None = None,
    weights: Any = None,
    cluster: Any = None,
    strata: Any = None,
    lags: Any = None,
    divergence: str | float = "el",
    adjusted: bool = False,
) -> Array:
    """The log empirical likelihood ratio at `params`, with derivatives of any order.

    It is `-inf` outside the convex hull, with gradient zero, and NaN if an equation is. Without
    a `nan_policy`, a missing value makes it NaN too. The arguments are those of `el.fit`, but
    `lags` must be a number. `strata` change only a fit's calibration, and so nothing here.

    >>> x = np.array([0.0, 1, 3, 4, 9, 15, 16, 40])
    >>> float(el.log_ratio(lambda mean, x: x - mean, 41.0, x))
    -inf
    """
    require_x64()
    quiet = nan_policy in (None, "keep")
    design = freq_weights, nan_policy if nan_policy and not quiet else "raise", weights, cluster
    chosen = Options(*design, strata, lags, divergence, bool(adjusted)).named_in(data)
    if chosen.has_automatic_lags:
        raise ValueError(
            '`el.log_ratio` has no estimate from which to choose lags="auto". Fit the equations '
            "once, and pass `lags=fit.lags`."
        )
    layout = Layout.of(params)
    equations, columns = read_data(g, layout, data, args)
    given, chosen = align({column.name: column.values for column in columns}, chosen)
    arrays = {column.name: column.numbers(given[column.name]) for column in columns}
    theta, keep = layout.flatten(params), _kept(columns, nan_policy)
    # Padding pays where new sizes would compile, and a trace compiles for its own in any case.
    size = common_length(arrays) if is_traced((arrays, theta, equations)) else None
    sample = CheckedInput.of(
        arrays, chosen, equations.size, None, 1, size=size, keep=keep, quiet=quiet
    )
    rows = [column.typed(sample[column.name]) for column in columns]
    status = worst(sample.data.status, equations.check_indices(theta, rows))
    if keep:
        leaks = leaks_nan(equations, theta, rows)
        status = first_status((leaks, Status.INVALID_INPUT), otherwise=status)
    ratio = log_ratio_at(sample.statistic(equations, rows), theta)
    return ratio if not is_traced(status) and is_ok(status) else nan_unless_ok(status, ratio)


def _kept(columns: list[Column], nan_policy: str | None) -> list[str]:
    """The columns whose NaN `g` is to see. As an index or a bool, NaN would be some value."""
    return [x.name for x in columns if nan_policy == "keep" and x.row.dtype == float]
