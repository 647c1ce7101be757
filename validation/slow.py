"""Slow solvers in NumPy and SciPy. They share no code with eljax, and little method."""

import itertools

import numpy as np
from scipy import optimize, special


def in_hull(G) -> bool:
    """Whether strictly positive masses give the rows of G mean zero, by a linear programme."""
    G = G / np.maximum(np.abs(G).max(axis=0), 1e-300)
    found = optimize.linprog(np.zeros(len(G)), A_eq=G.T, b_eq=0 * G[0], bounds=(1, None))
    return found.status == 0


def tilts(G, weights=1.0):
    """λᵀgᵢ for each n × r matrix of a stack, by damped Newton. NaN where there is no maximum."""
    weights = weights * np.ones(G.shape[1])
    z, answer = np.zeros(G.shape[:2]), np.full(G.shape[:2], np.nan)
    active = np.flatnonzero(np.isfinite(G).all(axis=(1, 2)))
    for _ in range(200):
        scores = G[active] / (1 + z[active, :, None])
        weighted = scores.mT * weights
        hessian = weighted @ scores
        hessian += (1e-14 * hessian + 1e-300) * np.eye(G.shape[2])
        change = (scores @ np.linalg.solve(hessian, weighted.sum(2, keepdims=True)))[..., 0]
        fall = -change.min(axis=1, keepdims=True)
        z[active] += change * (1 + z[active]) / np.where(fall < 0.5, 1, 1 + fall)
        done = np.abs(change).max(axis=1) < 1e-7
        answer[active[done]] = z[active[done]]
        active = active[~done & (fall[:, 0] > 0) & (z[active].max(axis=1) < 1e13)]
        if not len(active):
            break
    return answer


def owen(G, weights=1.0):
    """−2 log R for each matrix of a stack."""
    statistics = 2 * (weights * np.log1p(tilts(G, weights))).sum(axis=1)
    return np.where(np.isnan(statistics), np.inf, statistics)


def least(equations, centre, spread, starts: int) -> float:
    """The least statistic that a random search finds. `equations` maps k × p to k × n × r."""
    rng = np.random.default_rng(0)

    def tried(moves):
        with np.errstate(all="ignore"):
            return moves, owen(equations(centre + moves * spread))

    reach = np.exp(rng.uniform(-2, 2.5, size=(starts, 1)))
    moves, values = tried(rng.normal(size=(starts, len(centre))) * reach)
    for scale in (1, 0.3, 0.1, 0.03, 0.01, 0.003):
        best = np.repeat(moves[np.argsort(values)[:5]], starts // 40 + 1, axis=0)
        more = tried(best + scale * rng.normal(size=best.shape))
        moves, values = np.vstack([moves, more[0]]), np.append(values, more[1])
    return values.min()


def censored(time, event, values, truth) -> dict[str, float]:
    """Kim and Zhou's three statistics for E g = `truth`, without ties. The first is by EM."""
    order = np.argsort(time)
    event, n = event[order].copy(), len(time)
    event[-1] = True
    G, at_risk = values[order][event] - truth, n - np.arange(n)
    jumps = -np.diff(np.cumprod(1 - event / at_risk), prepend=1.0)[event]
    synthetic = np.zeros(values.shape)
    synthetic[event] = n * jumps[:, None] * (G + truth)
    following = np.cumsum(event)[~event]

    def beyond(masses):
        return np.cumsum(masses[::-1])[::-1][following]

    def likelihood(masses):
        return np.log(masses).sum() + np.log(beyond(masses)).sum()

    masses = jumps
    for _ in range(5000):
        counts = 1 + masses * np.cumsum(np.bincount(following, 1 / beyond(masses), len(G)))
        previous, masses = masses, counts / n / (1 + tilts(G[None], counts)[0])
        if not np.abs(masses / previous - 1).max() > 1e-7:
            break
    statistic = np.inf if np.isnan(masses).any() else 2 * (likelihood(jumps) - likelihood(masses))
    return {
        "profile": statistic,
        "synthetic": owen(synthetic[None] - truth)[0],
        "weighted": owen(G[None], n * jumps)[0],
    }


def drm_quantiles(samples, quantiles, values) -> float:
    """The statistic for F(ξ−) ≤ τ ≤ F(ξ), under the quadratic basis with equal sample sizes.

    `quantiles` lists (sample, τ). Each side of each constraint is tried as an equality.
    """
    m, x = len(samples), samples.ravel()
    standard = (x - x.mean()) / x.std()
    basis = np.stack([standard**0, standard, standard**2])
    totals = basis.reshape(3, m, -1).sum(axis=2).T

    def solve(binding, start):
        """The log-likelihood, each population's masses and θ, at the saddle point."""
        owners = np.eye(m)[[sample for sample, _ in binding]]
        contrasts = np.reshape([contrast for _, contrast in binding], (-1, len(x)))

        def parts(unknowns):
            theta = np.vstack([np.zeros(3), unknowns[: 3 * m - 3].reshape(-1, 3)])
            ratios = np.exp(theta @ basis)
            terms = ratios * (1 / m + (owners.T * unknowns[3 * m - 3 :]) @ contrasts)
            return theta, ratios / terms.sum(0), terms

        def gradient(unknowns):
            _, masses, terms = parts(unknowns)
            scores = totals - (terms / terms.sum(0)) @ basis.T
            return np.append(scores[1:], (owners @ masses * contrasts).sum(1))

        found = optimize.root(gradient, np.append(start, np.zeros(len(binding))), tol=1e-12)
        theta, masses, terms = parts(found.x)
        solved = np.abs(found.fun).max() < 1e-6 and masses.min() > 0
        value = (theta * totals).sum() - np.log(terms.sum(0)).sum() if solved else np.nan
        return value, masses / len(x), theta[1:]

    def minus_likelihood(theta):
        theta = np.vstack([np.zeros(3), theta.reshape(-1, 3)])
        logs = special.log_softmax(theta @ basis, axis=0)
        own = np.einsum("kki->", logs.reshape(m, m, -1))
        return -own, (np.exp(logs) @ basis.T - totals)[1:].ravel()

    pairs = list(zip(quantiles, values, strict=True))
    sides = [[None, (r, (x <= xi) - tau), (r, (x < xi) - tau)] for (r, tau), xi in pairs]
    start = optimize.minimize(minus_likelihood, np.zeros(3 * m - 3), jac=True).x
    with np.errstate(all="ignore"):
        top, _, start = solve([], start)
        found = [solve([s for s in chosen if s], start) for chosen in itertools.product(*sides)]
    feasible = [
        value
        for value, masses, _ in found
        if np.isfinite(value)
        and all(max(masses[r] @ lo, -masses[r] @ hi) < 1e-8 for _, (r, hi), (_, lo) in sides)
    ]
    return 2 * (top - max(feasible)) if feasible else np.nan
