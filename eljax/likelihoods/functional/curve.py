"""The product-limit curve with its standard error at every time, in n log n operations.

A reverse pass for each time would take n². But a unit's influence on log S at rank k is
a + b A(k), where A is Greenwood's sum, and a and b change only where one of its rows enters or
leaves. So the sums of a², ab and b² over the units are running sums of those changes.
"""

import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.likelihoods.functional.ranks import count_smaller
from eljax.likelihoods.functional.risk_sets import RiskSets
from eljax.likelihoods.moments.units import Strata, Units


def curve_with_errors(risks: RiskSets, units: Units) -> tuple[Array, Array]:
    """Survival after each rank, and its standard error by the infinitesimal jackknife."""
    w, each = units.per_row(units.counts), units.per_row(1.0 * (units.counts > 0))
    risks, size = risks.among(w > 0), len(w)
    curve, at_risk = risks.survival(w)
    deaths = risks.deaths(w)
    inverse = risks.per_head(1.0, jnp.where(risks.ended, jnp.inf, at_risk - deaths))
    greenwood = jnp.cumsum(risks.per_head(deaths * inverse, at_risk))

    entries = jnp.zeros(size, jnp.int32) if risks.entries is None else risks.entries
    leaving = greenwood[risks.exits] - risks.event * inverse[risks.exits]
    constants = jnp.append(-jnp.append(0.0, greenwood)[entries], leaving)
    changes = jnp.stack([constants, jnp.repeat(jnp.array([1.0, -1.0]), size)]) * jnp.tile(each, 2)
    ranks, owners = jnp.append(entries, risks.exits), jnp.arange(size)
    owners = jnp.tile(owners if units.codes is None else units.codes, 2)
    counts = jnp.asarray(units.counts)[owners]
    if isinstance(units, Strata):
        strata = jnp.asarray(units.strata)[owners]
        sizes = jnp.maximum(units.sizes, 2.0)[strata]
        sums = _running_products(changes, ranks, owners, counts * sizes / (sizes - 1))
        sums -= _running_products(changes * counts, ranks, strata, 1 / (sizes - 1))
    else:
        sums = _running_products(changes, ranks, owners, counts)
    variances = sums[0] + greenwood * (2 * sums[1] + greenwood * sums[2])
    return curve[1:], curve[1:] * jnp.sqrt(jnp.maximum(variances, 0.0))


def _running_products(changes: Array, ranks: Array, owners: Array, factors: Array) -> Array:
    """At each rank, the sums over the owners of their factor times a², ab and b²."""
    order = jnp.lexsort((ranks, owners))
    changes, ranks, factors = changes[:, order], ranks[order], factors[order]
    after = jnp.cumsum(changes, 1)
    after -= (after - changes)[:, count_smaller(owners[order])]

    def products(pair: Array) -> Array:
        return jnp.stack([pair[0] ** 2, pair[0] * pair[1], pair[1] ** 2])

    steps = factors * (products(after) - products(after - changes))
    return jnp.cumsum(jnp.zeros((3, len(ranks) // 2)).at[:, ranks].add(steps), 1)
