"""The same replicates on any number of devices and processes."""

import re
import socket

import jax
import numpy as np
import pytest
from batch_worker import bootstrap, finish, launch, study
from numpy.testing import assert_allclose, assert_array_equal

import eljax as el

LOOP_OVER_ROWS = re.compile(r"cond \{\s+%\w+ = stablehlo.constant dense<(999|[12]\d{3})>")


def lowered_for_cuda(function):
    return jax.jit(function).trace().lower(lowering_platforms=("cuda",)).as_text()


def assert_same_study(results):
    expected = study(batch=8)
    assert set(expected["status"]) == {el.Status.CONVERGED, el.Status.OUTSIDE_HULL}
    for name, values in expected.items():
        assert_allclose(results[name], values, rtol=1e-9)


def test_four_devices_give_what_one_does(tmp_path):
    finish(launch("on_four_devices", tmp_path))
    for name in ("four.npz", "mesh.npz"):
        with np.load(tmp_path / name) as results:
            assert_same_study(results)
            assert_allclose(results["resampled"], bootstrap(), rtol=1e-8, atol=1e-12)


def test_two_processes_share_the_work_and_each_gets_the_whole(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    finish(*[launch("as_host", tmp_path, port, rank) for rank in (0, 1)])
    for rank in (0, 1):
        with np.load(tmp_path / f"host{rank}.npz") as results:
            assert_same_study(results)
    # With one device and two, they split 60 replicates, swap folders, and split 41 more.
    first, second = (el.read_checkpoint(tmp_path / f"host{rank}")["index"] for rank in (0, 1))
    assert_array_equal(first, np.r_[0:20, 74:101])
    assert_array_equal(second, np.r_[20:74])


@pytest.mark.parametrize(
    "analysis",
    [
        lambda x: el.mean(x.T).test([1.0, 1.0], calibration=el.Bootstrap(9, seed=0)),
        lambda x: el.variance(x[0]).test({"variance": 1.0}),
        lambda x: el.censored.restricted_mean(x.min(0), x[0] < x[1], 1.0).test([0.6]),
        lambda x: el.drm(list(x), basis="linear").quantiles([(0, 0.5)]).test([0.7]),
    ],
    ids=["bootstrap", "profile", "censored", "drm"],
)
def test_a_batch_lowers_for_a_gpu_with_no_callback_and_no_loop_over_rows(analysis):
    def sampler(key):
        return jax.random.exponential(key, (2, 1000))

    text = lowered_for_cuda(lambda: el.simulate(analysis, sampler, 2, seed=0).pvalue)
    assert "callback" not in text
    assert not LOOP_OVER_ROWS.search(text)


def test_the_check_sees_a_loop_over_rows():
    text = lowered_for_cuda(lambda: jax.lax.map(jax.numpy.sin, np.ones(1000)))
    assert LOOP_OVER_ROWS.search(text)
