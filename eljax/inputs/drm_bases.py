"""The bases of the density ratio model, evaluated on the pooled observations, and their faults."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, is_traced, namespace, to_host
from eljax.base.status import Status, first_status
from eljax.base.tracing.program import Program, trace
from eljax.inputs.diagnosis import first_dependent
from eljax.likelihoods.drm.tilts import Basis

TERMS = {
    "linear": ("x",),
    "quadratic": ("x", "x2"),
    "gamma": ("x", "logx"),
    "lognormal": ("logx", "logx2"),
}


def evaluate_basis(
    basis: Any, x: Array, weights: Array, spans: Mapping[Any, slice]
) -> tuple[Basis, tuple[str, ...], Array]:
    """The basis with its constant, the names of its terms, and a status.

    `spans` has each sample's rows of `x`, to name the sample at fault.
    """
    if callable(basis):
        rows = _custom_rows(basis, x)
        terms = tuple(f"q{j}" for j in range(len(rows)))
    elif isinstance(basis, str) and basis in TERMS:
        if x.ndim != 1:
            raise ValueError(
                f"The {basis} basis needs one number for each observation, but the samples have "
                f"{x.shape[1]} columns. Give `basis` as a function of one row."
            )
        rows, terms = _named_rows(basis, x), TERMS[basis]
    else:
        raise ValueError(
            f"`basis` must be one of {', '.join(map(repr, TERMS))}, or a function of one "
            f"observation, not {basis!r:.80}."
        )

    xp = namespace(rows, weights)
    finite = xp.isfinite(rows).all(0)
    if not is_traced(finite) and not finite.all():
        _refuse_undefined(basis, x, finite, spans)
    rows = xp.where(finite, rows, 0.0) if xp is jnp else rows
    status = first_status((~finite.all(), Status.INVALID_INPUT))
    if basis in ("quadratic", "lognormal"):
        return _centred_powers(rows[0], weights), ("Intercept", *terms), status
    values = xp.concatenate([xp.ones((1, len(x))), rows])
    return Basis(values, np.eye(len(values)), np.eye(len(values))), ("Intercept", *terms), status


def _named_rows(name: str, x: Array) -> Array:
    """The terms that are not squares."""
    if name in ("linear", "quadratic"):
        return x[None]
    xp = namespace(x)
    logarithm = xp.log(xp.where(x > 0, x, xp.nan))
    return xp.stack([x, logarithm]) if name == "gamma" else logarithm[None]


def _centred_powers(t: Array, weights: Array) -> Basis:
    """1, t and t² about the mean, since a raw square far from zero has lost its curvature."""
    xp = namespace(t, weights)
    centre = (t * weights).sum() / weights.sum()
    centre = centre if xp is np else jax.lax.stop_gradient(centre)

    def shifted(by: Array) -> Array:
        return xp.array([[1.0, 0.0, 0.0], [by, 1.0, 0.0], [by**2, 2 * by, 1.0]])

    values = xp.stack([xp.ones_like(t), t - centre, (t - centre) ** 2])
    return Basis(values, shifted(-centre), shifted(centre))


def _custom_rows(basis: Any, x: Array) -> Array:
    def flat(observation: Array) -> Array:
        parts = [jnp.ravel(part).astype(float) for part in jax.tree.leaves(basis(observation))]
        if not sum(map(len, parts)):
            raise ValueError("`basis` returns nothing. It must return one number or several.")
        return jnp.concatenate(parts)

    try:
        program = trace(flat, jax.ShapeDtypeStruct(x.shape[1:], float))
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            "`basis` must be a function that JAX can trace: use `jax.numpy` in place of NumPy "
            "and `math`, and `jnp.where` in place of `if`."
        ) from error
    return to_host(_on_each(program, x))


@compiled
def _on_each(program: Program, x: Array) -> Array:
    return jax.vmap(program, out_axes=1)(x)


def _refuse_undefined(basis: Any, x: Array, finite: Array, spans: Mapping[Any, slice]) -> None:
    row = int(np.argmin(finite))
    label = next(label for label, span in spans.items() if span.start <= row < span.stop)
    if callable(basis):
        raise ValueError(
            f"`basis` is not finite at {x[row]}, in the sample {label!r}. It must be defined at "
            "every observation: a log, for one, needs positive values."
        )
    raise ValueError(
        f"The {basis} basis takes a log, so it needs positive values, but the sample {label!r} "
        f'holds {x[row]:g}. Drop such values, or use another basis, such as "quadratic".'
    )


def explain_singular(
    labels: Sequence[Any], terms: Sequence[str], basis: Any, counts: Any, heading: Any
) -> None:
    """Raise for a collinear basis, or else for the samples whose coefficients were escaping."""
    distinct = np.unique(basis[:, counts.sum(0) > 0].T, axis=0)
    if len(distinct) < len(terms):
        raise ValueError(
            f"The basis is collinear on the pooled samples {list(labels)}: it has {len(terms)} "
            f"terms with the constant, and takes only {len(distinct)} distinct value(s). Use a "
            "smaller basis."
        )
    dependent = first_dependent(distinct)
    if dependent or not heading.any():
        term = f"its term `{terms[dependent[0]]}`" if dependent else "one of its terms"
        raise ValueError(
            f"The basis is collinear on the pooled samples {list(labels)}: {term} is a linear "
            "combination of the others. Leave it out. The constant is always added."
        )
    rates = np.vstack([np.zeros(len(terms)), heading.reshape(-1, len(terms))])
    together = np.abs(rates[:, None] - rates).max(-1) < 1e-2 * np.abs(rates).max()
    group = together[::-1][np.argmin(together.sum(1)[::-1])]
    apart, rest = ([x for x, own in zip(labels, group, strict=True) if own == s] for s in (1, 0))
    raise ValueError(
        f"The basis separates the sample(s) {apart} from {rest}: they do not overlap enough, so "
        "the coefficients have no finite estimate. Use a smaller basis, or leave those out. One "
        "value far beyond all the others, like 999999 for a missing one, can have this effect too."
    )
