"""The factorisation that every solver uses, by rows and by panels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from eljax.solvers.linalg import eliminate


@pytest.mark.parametrize("size", [3, 40, 100])
def test_elimination_whitens_and_drops_a_repeated_row(size):
    rows = np.random.default_rng(size).normal(size=(size, 300)) * np.logspace(-4, 4, size)[:, None]
    rows[size // 2] = 3 * rows[0]
    kept = np.arange(size) != size // 2
    factor, pivots = map(np.asarray, eliminate(rows @ rows.T))
    assert_allclose(factor @ rows @ rows.T @ factor.T, np.diag(1.0 * kept), atol=1e-9)
    assert (np.triu(factor, 1) == 0).all() and ((pivots > 0.1) == kept).all()
