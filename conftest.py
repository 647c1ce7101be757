"""What the doctests and the tests share."""

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import pytest

import eljax as el

matplotlib.use("Agg")


@pytest.fixture(autouse=True, scope="session")
def _doctest_names(doctest_namespace):
    doctest_namespace.update(el=el, np=np, jax=jax, jnp=jnp)
