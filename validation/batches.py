"""The batches that a device is checked on. Each job takes a count and `simulate`'s options."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import eljax as el
from eljax.studies import regression

ROWS = 1000
Job = Callable[..., np.ndarray]

_RANDOM = np.random.default_rng(0)
_X, _CENSORING = _RANDOM.exponential(size=(2, ROWS))
_FREQUENCIES, _GROUPS = _RANDOM.integers(1, 500, ROWS), np.arange(ROWS) // 4


def _draw_instruments(key: jax.Array) -> tuple[jax.Array, ...]:
    z = jax.random.normal(key, (200, 5))
    x, ones = z[:, :3].sum(1) / 2 + z[:, 3], jnp.ones(200)
    y = x + (z[:, 3] + z[:, 4]) / 2
    return y, jnp.column_stack([ones, x]), jnp.column_stack([ones, z[:, :3]])


def _draw_lifetimes(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    life, follow_up = jax.random.exponential(key, (2, ROWS)) * jnp.array([[1.0], [2.0]])
    return jnp.minimum(life, follow_up), life <= follow_up


def _test_lifetimes(data: Any) -> Any:
    horizons = np.array([1.0, 2.0])
    return el.censored.restricted_mean(*data, horizons).test(1 - np.exp(-horizons)).statistic


def _test_medians(samples: Any) -> Any:
    return (
        el.drm(list(samples), "quadratic").quantiles([(0, 0.5), (5, 0.5)]).test([0, 0.5]).statistic
    )


# Each one's analysis and sampler.
STUDIES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "profile": (
        lambda data: regression.fit(data).test(regression.SLOPES).statistic,
        lambda key: regression.draw(key, 200),
    ),
    "iv": (lambda data: el.iv(*data).test({1: 1.0}).statistic, _draw_instruments),
    "censored": (_test_lifetimes, _draw_lifetimes),
    "drm": (
        _test_medians,
        lambda key: jax.random.normal(key, (6, 100)) + np.linspace(0, 0.5, 6)[:, None],
    ),
}


def simulation(analysis: Callable[..., Any], sampler: Callable[..., Any]) -> Job:
    return lambda n, **options: el.simulate(analysis, sampler, n, seed=0, progress=False, **options)


def bootstrap(fit: Callable[[], el.Fit]) -> Job:
    def run(n: int, **options: Any) -> np.ndarray:
        fitted, calibration = fit(), el.Bootstrap(n, seed=0, **options)
        return fitted.test(fitted.estimate, calibration=calibration).null_statistics

    return run


def _bootstrap_with_gaps(x: jax.Array) -> Any:
    fit = el.mean(jnp.where(x > 3, jnp.nan, x), nan_policy="omit")
    return fit.test([0.85], calibration=el.Bootstrap(9, seed=0)).pvalue


def _lifetimes(**options: Any) -> el.Fit:
    return el.censored.restricted_mean(np.minimum(_X, _CENSORING), _X < _CENSORING, 1.0, **options)


def _drm(**options: Any) -> el.Fit:
    return el.drm(_X, "linear", by=_GROUPS % 2, **options).quantiles([(0, 0.5)])


MAIN: dict[str, Job] = {
    "bootstrap": bootstrap(lambda: el.mean(np.random.default_rng(0).normal(size=(200, 3)))),
    **{name: simulation(*study) for name, study in STUDIES.items()},
}
RESAMPLERS: dict[str, Job] = {
    "frequencies": bootstrap(lambda: el.mean(_X, freq_weights=_FREQUENCIES)),
    "omitted rows": simulation(
        _bootstrap_with_gaps, lambda key: jax.random.exponential(key, (ROWS,))
    ),
    "spare equations": bootstrap(
        lambda: el.iv(*jax.device_get(_draw_instruments(jax.random.key(0))))
    ),
    "clusters": bootstrap(lambda: el.mean(_X, cluster=_GROUPS)),
    "strata": bootstrap(lambda: el.mean(_X, strata=_GROUPS % 5)),
    "strata with frequencies": bootstrap(
        lambda: el.mean(_X, strata=_GROUPS % 5, freq_weights=_FREQUENCIES)
    ),
    "lags": bootstrap(lambda: el.mean(_X, lags=3)),
    "lifetimes": bootstrap(_lifetimes),
    "lifetimes with frequencies": bootstrap(lambda: _lifetimes(freq_weights=_FREQUENCIES)),
    "quantile": bootstrap(lambda: el.quantile(_X, 0.5)),
    "quantile with frequencies": bootstrap(lambda: el.quantile(_X, 0.5, freq_weights=_FREQUENCIES)),
    "drm quantile": bootstrap(_drm),
    "drm with frequencies": bootstrap(lambda: _drm(freq_weights=_FREQUENCIES)),
}
