"""Fixtures that several test files use, and the check that NumPy and XLA agree."""

import contextlib

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from eljax import Status
from eljax.base.tracing.evaluator import tiers
from eljax.base.tracing.evaluator.control import Meter, OverBudget


def pytest_addoption(parser):
    help = "answer every eager call from XLA, and compare that with the evaluator's answer"
    parser.addoption("--both-paths", action="store_true", help=help)


@pytest.fixture(autouse=True)
def path(request, monkeypatch):
    """Without this, small eager calls would seldom reach XLA, and a count of compilations be 0."""
    if request.node.get_closest_marker("own_path"):
        return
    if "compilations" in request.fixturenames:
        monkeypatch.setattr(tiers, "MOST_EVALUATIONS", 0)
    elif request.config.getoption("--both-paths"):
        monkeypatch.setattr(tiers.Tiers, "__call__", on_both_paths)


def on_both_paths(self, *leaves):
    expected = self.jitted(*leaves)
    if self.evaluations < 5:
        self.evaluations += 1
        with contextlib.suppress(OverBudget):
            found = tiers.Evaluator(self.jitted.trace(*leaves).jaxpr)(Meter(self.budget), *leaves)
            pairs = zip(found, jax.tree.leaves_with_path(expected), strict=True)
            each = [(own, np.asarray(x), jax.tree_util.keystr(path)) for own, (path, x) in pairs]
            statuses = [item for item in each if item[2].endswith(".status")]
            # What a failed solver leaves behind is no answer.
            has_failed = any((status > Status.OUTSIDE_HULL).any() for _, status, _ in statuses)
            for item in statuses if has_failed else each:
                assert_same(*item)
    return expected


def assert_same(own, other, name):
    assert (own.shape, own.dtype) == (other.shape, other.dtype), name
    scale = np.abs(1.0 * other[np.isfinite(other)]).max(initial=0)
    assert_allclose(own, other, 1e-6, 1e-6 * scale + 1e-9, err_msg=name)


@pytest.fixture
def compilations():
    """A list that gains a name for each program compiled: `clear()` it, call, and look.

    A program that is loaded from JAX's persistent cache counts too.
    """
    names = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)
