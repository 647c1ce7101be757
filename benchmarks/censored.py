"""The censored likelihood in the design of Kim and Zhou's section 4.2, beside kmc and emplik."""

import resource
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np

import eljax as el
from benchmarks.harness import Job, Peer

TRUTH = np.array([1.0, np.exp(-0.5)])
REPLICATES, PEER_REPLICATES = 4000, 10

CONSTRAINTS = "g <- list(function(t) t - 1, function(t) (t > 0.5) - exp(-0.5))"
KMC = 'kmc.solve({}, {}, g, using.C = TRUE)[["-2LLR"]]'
EM = (
    "el.cen.EM2(time, event, fun = function(t) cbind(t, t > 0.5), mu = c(1, exp(-0.5)), "
    'maxit = 200)[["-2LLR"]]'
)


def mean_and_survival(t):
    return jnp.array([t, jnp.where(t > 0.5, 1.0, 0.0)])


def observe(exponentials, xp=jnp):
    life, censor = exponentials[0], 0.1 + exponentials[1] / 0.6
    return xp.minimum(life, censor), life <= censor


def sampler(key):
    return observe(jax.random.exponential(key, (2, 1000)))


def sample(n):
    return observe(np.random.default_rng(0).exponential(size=(2, n)), np)


def fit(data):
    return el.censored.mean(*data, mean_and_survival, tail="last")


def statistic(data):
    return fit(data).test(TRUTH).statistic


def jobs():
    keys = [jax.random.fold_in(jax.random.key(0), i) for i in range(PEER_REPLICATES)]
    times, events = (np.array(column) for column in zip(*map(sampler, keys), strict=True))
    each = f"sapply(1:{PEER_REPLICATES}, function(i) {KMC.format('time[i, ]', 'event[i, ]')})"
    stack = {"time": times, "event": events}
    # kmc's answers are not converged on every sample, so the check of agreement is emplik's.
    yield Job(
        "`simulate`: sample, sort, fit and test, n = 1,000",
        lambda: el.simulate(statistic, sampler, REPLICATES, seed=0, progress=False),
        Peer("kmc", "`kmc.solve`", each, stack, CONSTRAINTS, PEER_REPLICATES),
        target=100,
        units=REPLICATES,
        rtol=None,
    )

    data = sample(1000)
    given = dict(zip(("time", "event"), data, strict=True))
    peer = Peer("kmc", "`kmc.solve`", KMC.format("time", "event"), given, CONSTRAINTS)
    yield Job("One fit and test, n = 1,000", lambda: statistic(data), peer, target=10, rtol=None)
    peer = Peer("emplik", "`el.cen.EM2`, 200 rounds", EM, given)
    yield Job("One fit and test, n = 1,000", lambda: statistic(data), peer)

    yield Job(
        "Bootstrap of that test, 999 resamples",
        lambda: fit(data).test(TRUTH, calibration=el.Bootstrap(999, seed=0)).pvalue,
        units=999,
    )
    yield Job(
        "Interval for the median, n = 1,000",
        lambda: el.censored.quantile(*data, 0.5).confint().low,
    )
    for n in (10**5, 10**6):
        large = sample(n)
        yield Job(f"One fit and test, n = {n:,}", lambda large=large: statistic(large))


def report():
    code = "from benchmarks import censored as c; print(c.peak_megabytes())"
    peak = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True)
    yield f"A process that fits and tests n = 1,000,000 peaks at {peak.stdout.strip()} MB."


def peak_megabytes():
    statistic(sample(10**6))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
