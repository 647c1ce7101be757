"""Linear, generalised linear, instrumental-variable and quantile regression."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from eljax.base.pytree import Array, is_traced, namespace, to_host
from eljax.base.status import worst
from eljax.equations import FAMILIES, choose_link
from eljax.inference.fit import Fit
from eljax.inference.hypotheses.layout import Layout
from eljax.inputs import diagnosis
from eljax.inputs.containers import as_numbers
from eljax.inputs.options import Keywords, shows_options
from eljax.inputs.quantiles import read_levels
from eljax.inputs.regression.designs import Design, callers_variables, read_design
from eljax.inputs.regression.responses import refuse_doubtful_response
from eljax.likelihoods.moments.catalogue import Instrumented, JustInstrumented, LeastSquares, Scores
from eljax.likelihoods.moments.equations import Equations
from eljax.likelihoods.moments.first_stage import first_stage
from eljax.likelihoods.moments.quantiles import InstrumentedQuantiles, Quantiles, default_bandwidth
from eljax.likelihoods.moments.starts import glm_start, two_stage


@shows_options
def lm(
    formula: Any = None,
    data: Any = None,
    *,
    y: Any = None,
    X: Any = None,
    **options: Unpack[Keywords],
) -> Fit:
    """Linear regression, as `lm(formula, data)` or `lm(y, X)`. `options` are those of `el.fit`.

    A formula is Python code, which sees the caller's variables and `np`. `X` is used as given,
    with no intercept added. The errors need not have one variance. Factors after a bar, as in
    "y ~ x | firm + year", are swept out, and rows are clustered by the first unless told otherwise.

    >>> data = {"x": [0.0, 2, 3, 5, 6, 4, 2, 1], "y": [0.0, 0, 2, 4, 7, 5, 3, 1]}
    >>> fit = el.lm("y ~ x", data)
    >>> fit.names, fit.estimate.round(2).tolist()
    (('Intercept', 'x'), [-0.41, 1.1])
    """
    design = read_design(formula, data, callers_variables(), options, "lm", y=y, X=X)
    refuse_doubtful_response(design.sample, design.response)
    rows = design.sample["X"], design.sample["y"]
    start = np.zeros(len(design.names))
    return _fit(design, LeastSquares(), rows, start, lambda: _diagnose_linear(design))


@shows_options
def glm(
    formula: Any = None,
    data: Any = None,
    family: str = "",
    link: str | None = None,
    offset: Any = None,
    *,
    y: Any = None,
    X: Any = None,
    **options: Unpack[Keywords],
) -> Fit:
    """A generalised linear model, by its likelihood's scores, from a formula or from `y, X`.

    `family` is "gaussian", "binomial", "poisson" or "gamma", whose links are by default
    "identity", "logit", "log" and "log". `offset` is an array, or the name of a column. The
    dispersion needs no estimate. `options` are those of `el.fit`.

    A binomial response may be counts, as "successes + failures ~ x" or as two columns of `y`.
    Then each trial is an observation.

    >>> data = {"x": [0.0, 2, 3, 5, 6, 4, 2, 1], "y": [0, 0, 2, 4, 7, 5, 3, 1]}
    >>> el.glm("y ~ x", data, "poisson").estimate.round(2).tolist()
    [-0.51, 0.42]
    """
    link = choose_link(family, link)
    scope = callers_variables()
    design = read_design(formula, data, scope, options, family, y=y, X=X, offset=offset)
    sample, equations = design.sample, Scores(family, link)
    if responses := FAMILIES[family].responses:
        rule, valid = responses[0], responses[1](sample["y"])
        if sample.must_refuse(~valid.all()):
            raise ValueError(
                f"The {family} family needs a response that is {rule}, but `{design.response}` "
                f"holds {sample['y'][np.argmin(valid)]:g}. Recode it, or choose another family."
            )
    refuse_doubtful_response(sample, design.response, family == "binomial")
    rows = sample["X"], sample["y"], *(() if offset is None else (sample["offset"],))
    start = glm_start(equations, rows, sample.weights)
    hint = (
        f". Under the {link} link the likelihood may be greatest where a row's mean is at its "
        "limit, and then the scores have no root. Try the family's default link"
    ) * (link != choose_link(family, None))
    design = design._replace(predictor=replace(design.predictor, link=link))
    return _fit(design, equations, rows, start, lambda: _diagnose_glm(design, family), hint)


@shows_options
def iv(
    formula: Any = None,
    data: Any = None,
    Z: Any = None,
    *,
    y: Any = None,
    X: Any = None,
    **options: Unpack[Keywords],
) -> Fit:
    """Instrumental variables, as `iv("y ~ w + [x ~ z1 + z2]", data)` or `iv(y, X, Z)`.

    In a formula's fit the exogenous coefficients come first. `Z` holds every instrument, the
    exogenous columns of `X` included. Fixed effects follow a bar, as in `el.lm`. `options` are
    those of `el.fit`.

    >>> z, u, v = np.random.default_rng(0).normal(size=(3, 100))
    >>> el.iv("y ~ [x ~ z]", {"y": 2 * (z + u) + u + v, "x": z + u, "z": z}).names
    ('Intercept', 'x')
    """
    design = read_design(formula, data, callers_variables(), options, "iv", y=y, X=X, Z=Z)
    refuse_doubtful_response(design.sample, design.response)
    sample = design.sample
    rows = x, _, z = sample["X"], sample["y"], sample["Z"]
    equations = JustInstrumented() if x.shape == z.shape else Instrumented()
    start = two_stage(*rows, sample.weights)
    return _fit(design, equations, rows, start, lambda: _diagnose_linear(design))


@shows_options
def rq(
    formula: Any = None,
    data: Any = None,
    q: Any = 0.5,
    *,
    bandwidth: Any = None,
    y: Any = None,
    X: Any = None,
    Z: Any = None,
    **options: Unpack[Keywords],
) -> Fit:
    """Smoothed quantile regression, as `rq(formula, data, q)` or `rq(y, X, q)`.

    A list of `q` is fitted jointly, with names like `x[0.25]`. `bandwidth` is in the units of the
    response. By default it is n^(−1/3) times the normalised median absolute deviation of the median
    regression's residuals. Instruments are given as in `el.iv`. `options` are those of `el.fit`.

    >>> x, u = np.random.default_rng(0).normal(size=(2, 100))
    >>> el.rq("y ~ x", {"x": x, "y": x + u}, q=[0.25, 0.75]).names
    ('Intercept[0.25]', 'x[0.25]', 'Intercept[0.75]', 'x[0.75]')
    """
    levels, labels, status = read_levels(q)
    scope = callers_variables()
    design = read_design(formula, data, scope, options, "rq", len(levels), y=y, X=X, Z=Z)
    sample, size = design.sample, len(design.names)
    sample.data = sample.data._replace(status=worst(sample.data.status, status))
    rows = tuple(sample[key] for key in "XyZ" if key in design.labels)
    beyond = sample.data.weights.sum() * namespace(levels).minimum(levels, 1 - levels)
    if sample.must_refuse(beyond.min() < size - 1e-9):
        raise ValueError(
            f"Too few observations for the {levels[beyond.argmin()]:g} quantile: {beyond.min():g} "
            f"are expected beyond it, and the {size} coefficients need as many. Choose a `q` "
            "nearer to 0.5, or drop predictors."
        )
    bandwidth = _bandwidth(design, rows, bandwidth)
    equations = (InstrumentedQuantiles if "Z" in design.labels else Quantiles)(levels, bandwidth)
    names = [f"{name}[{label}]" for label in labels for name in design.names]
    hint = ". Too few residuals may lie within the bandwidth of the plane: raise `bandwidth`"
    fields = {"names": names if np.ndim(q) else design.names, "bandwidth": bandwidth}
    design = design._replace(predictor=replace(design.predictor, quantiles=tuple(labels)))
    start, diagnose = np.zeros(len(names)), lambda: _diagnose_linear(design)
    return _fit(design, equations, rows, start, diagnose, hint, **fields)


def _bandwidth(design: Design, rows: Any, given: Any) -> Array:
    sample = design.sample
    if given is not None:
        bandwidth = as_numbers(given, "bandwidth")
        if bandwidth.ndim or sample.must_refuse(~((bandwidth > 0) & (bandwidth < np.inf))):
            raise ValueError(f"`bandwidth` must be one positive number, not {given!r}.")
        return to_host(bandwidth)
    bandwidth = to_host(default_bandwidth(rows, sample.weights, sample.data.weights.sum()))
    if sample.must_refuse(~(bandwidth > 0)):
        if not is_traced(rows):
            _diagnose_linear(design)
        raise ValueError(
            f"The median regression fits half or more of `{design.response}` exactly, as with "
            "heaped or zero-inflated data, so the default bandwidth is zero. Give `bandwidth=`, "
            "in the units of the response."
        )
    return bandwidth


def _fit(
    design: Design,
    equations: Equations,
    rows: Any,
    start: Array,
    diagnose: Any,
    hint: str = "",
    names: list[str] | None = None,
    **fields: Any,
) -> Fit:
    sample, labels = design.sample, design.labels
    likelihood = sample.likelihood(equations, rows, start)
    if "Z" in labels:
        strengths = to_host(first_stage(sample["X"], sample["Z"], sample.units))
        pairs = zip(design.names, strengths, strict=True)
        fields["first_stage"] = {name: f for name, f in pairs if is_traced(f) or f != np.inf}
    if "|" in labels:
        fields["notes"] = (f"The fixed effects of {' and '.join(labels['|'])} are swept out.",)
    fields["predictor"] = design.predictor
    layout = Layout.vector(names or design.names)
    return sample.fit(likelihood, layout, diagnose, rows, lambda: hint, **fields)


def _diagnose_linear(design: Design) -> None:
    x, y = design.real("X"), design.real("y")
    diagnosis.refuse_collinear(x, design.names, "predictors")
    basis = np.linalg.qr(x)[0]
    residuals = y - basis @ (basis.T @ y)
    exact = np.abs(residuals) <= 1e-10 * np.abs(y).max()
    diagnosis.refuse_exact_fit(x, exact, design.names, design.response)
    if "Z" in design.labels:
        _diagnose_instruments(design)


def _diagnose_glm(design: Design, family: str) -> None:
    x, y = design.real("X"), design.real("y")
    diagnosis.refuse_collinear(x, design.names, "predictors")
    if np.ptp(y) == 0:
        raise ValueError(f"`{design.response}` is constant: every observation is {y[0]:g}.")
    if (limits := FAMILIES[family].limits) is not None:
        sides = 1.0 * (y == limits[1]) - (y == limits[0])
        diagnosis.refuse_separation(x, sides, design.names, design.response)
    _diagnose_linear(design)


def _diagnose_instruments(design: Design) -> None:
    x, z = design.real("X"), design.real("Z")
    diagnosis.refuse_collinear(z, design.labels["Z"], "instruments")
    basis = np.linalg.qr(z)[0]
    found = diagnosis.first_dependent(basis.T @ x)
    if found is not None:
        raise ValueError(
            f"The coefficient of `{design.names[found[0]]}` is not identified: the instruments "
            "explain nothing of it beyond the other predictors. Add an instrument that does."
        )
