"""The same replicates on any number of devices and processes."""

import socket

import numpy as np
from batch_worker import bootstrap, finish, launch, study
from numpy.testing import assert_allclose, assert_array_equal

import eljax as el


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
        with np.load(tmp_path / f"bootstrap{rank}.npz") as results:
            assert_allclose(results["resampled"], bootstrap(), rtol=1e-8, atol=1e-12)

    def ran_by_each(name):
        return [el.read_checkpoint(tmp_path / f"{name}{rank}")["index"] for rank in (0, 1)]

    # They split 60 replicates, swap folders, and split 41 more. Each is run once.
    assert_array_equal(np.sort(np.concatenate(ran_by_each("host"))), np.arange(101))
    # The process with two of the three devices is slow, and so does little.
    fast, slow = ran_by_each("uneven")
    assert_array_equal(np.sort(np.r_[fast, slow]), np.arange(4000))
    assert len(slow) < 1000
