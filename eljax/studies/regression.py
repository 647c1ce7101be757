"""The regression of Kim and Zhou's section 4.1: two slopes, and the intercept as a nuisance."""

from typing import Any

import jax
import jax.numpy as jnp

import eljax as el

SLOPES = {"b1": 1.0, "b2": 0.5}
METHODS = {"profile": "profile", "plug-in": el.Plugin(equations=[1, 2])}


def draw(key: jax.Array, n: int) -> dict[str, jax.Array]:
    """y = 1 + x1 + 0.5 x2 + e x2, where x1 and e are standard normal and x2 is chi-square."""
    x1, root, error = jax.random.normal(key, (3, n))
    x2 = root**2
    return {"x1": x1, "x2": x2, "y": 1 + SLOPES["b1"] * x1 + (SLOPES["b2"] + error) * x2}


def equations(p: dict[str, jax.Array], row: dict[str, jax.Array]) -> jax.Array:
    """Least squares. The paper prints the residual without the intercept."""
    residual = row["y"] - p["a"] - p["b1"] * row["x1"] - p["b2"] * row["x2"]
    return residual * jnp.array([1.0, row["x1"], row["x2"]])


def fit(data: Any) -> el.Fit:
    """The intercept `a` and both slopes."""
    return el.fit(equations, data, {"a": 0.0, "b1": 0.0, "b2": 0.0})
