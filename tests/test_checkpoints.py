"""Long runs that stop and go on."""

import json
import signal
import struct
import zlib

import jax
import numpy as np
import pytest
from batch_worker import finish, launch, study
from numpy.testing import assert_allclose, assert_array_equal

import eljax as el
from eljax.batch.journal import journals


def draw(key, *_):
    return jax.random.uniform(key, (2,))


def double(x, *_):
    return 2 * x


def run(folder, n=10, analysis=double, sampler=draw, **options):
    return el.simulate(analysis, sampler, n, checkpoint=folder, **{"seed": 7, "batch": 4} | options)


def times_computed(folder):
    batches = [batch for journal in journals(folder) for batch in journal.batches()]
    return np.bincount(np.concatenate([first + np.arange(len(xs[0])) for first, xs in batches]))


def test_a_killed_run_resumes_with_another_batch_size_and_repeats_nothing(tmp_path):
    finish(launch("until_killed", tmp_path, 5), code=-signal.SIGKILL)
    assert len(el.read_checkpoint(tmp_path)["index"]) == 40
    resumed = study(batch=5, checkpoint=tmp_path)
    for name, values in study(batch=8).items():
        assert_allclose(resumed[name], values, rtol=1e-9)
    assert_array_equal(times_computed(tmp_path), np.ones(101))


def test_a_write_cut_off_at_any_byte_loses_only_its_own_batch(tmp_path):
    expected = run(tmp_path, n=8)
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    record = 16 + 4 * (16 + 1) + 4
    for cut in range(1, record + 1):
        path.write_bytes(whole[:-cut])
        assert len(el.read_checkpoint(tmp_path)["index"]) == 4
    # After a power cut, a file may have its full length and not its contents.
    path.write_bytes(whole[:-30] + bytes(30))
    (tmp_path / "unfinished.tmp").write_text('{"form')
    assert_array_equal(run(tmp_path, n=8), expected)
    assert_array_equal(times_computed(tmp_path), np.ones(8))


def test_a_run_can_be_extended_split_and_read_back(tmp_path, compilations):
    expected = run(None, n=30)
    run(tmp_path, n=7, start=13)
    run(tmp_path, n=5)
    assert_array_equal(el.read_checkpoint(tmp_path)["index"], np.r_[0:5, 13:20])
    assert_array_equal(run(tmp_path, n=30), expected)
    assert_array_equal(times_computed(tmp_path), np.ones(30))
    assert_array_equal(el.read_checkpoint(tmp_path)["result"], expected)
    compilations.clear()
    assert_array_equal(run(tmp_path, n=6, start=3, batch=3), expected[3:9])
    assert not compilations


def test_stored_failures_are_raised_again(tmp_path):
    for _ in range(2):
        with pytest.raises(el.ConvergenceError, match="10 with NaN"):
            run(tmp_path, analysis=lambda x: x * np.nan)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 8}, "another seed"),
        ({"args": (np.array([1.0, 2.5]),)}, "other `args`"),
        ({"analysis": lambda x, _: 2.000000001 * x}, "another analysis or sampler"),
        ({"analysis": lambda x, _: {"x": 2 * x}}, "other names, shapes or types"),
        ({"sampler": lambda key, _: jax.random.normal(key, (2,))}, "another analysis or sampler"),
    ],
)
def test_another_run_is_refused_and_changes_nothing(tmp_path, changes, message):
    options = {"args": (np.array([1.0, 2.0]),)}
    run(tmp_path, **options)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=message):
        run(tmp_path, n=20, **options | changes)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_callback_is_judged_by_its_results(tmp_path):
    def adding(shift):
        def add(x):
            return np.asarray(x) + shift

        return lambda x: jax.pure_callback(add, x, x, vmap_method="expand_dims")

    run(tmp_path, analysis=adding(1))
    assert_array_equal(run(tmp_path, n=12, analysis=adding(1)), run(None, n=12) / 2 + 1)
    with pytest.raises(ValueError, match="come out differently"):
        run(tmp_path, analysis=adding(2))


def write_version_1(folder, values, **changes):
    """A file from another release, written from the documented format. Never change this."""
    header = {
        "format": "eljax checkpoint",
        "version": 1,
        "seed": [0, 7],
        "args": ["<f8 [] 6c3c396ed6b5c36dcae172271f462051b1266b851e92df3deea8ac65478fd712"],
        "software": {"eljax": "0123456789ab", "jax": "0.9.0"},
        "program": "0" * 64,
        "leaves": [
            {"name": "result", "dtype": "<f8", "shape": [2]},
            {"name": "status", "dtype": "|i1", "shape": []},
        ],
    }
    batch = struct.pack("<QQ", 0, len(values)) + values.tobytes() + bytes(len(values))
    checksum = struct.pack("<I", zlib.crc32(batch))
    text = json.dumps(header | changes).encode()
    (folder / "old.eljax").write_bytes(text + b"\n" + batch + checksum)


def test_a_folder_from_another_release_resumes_if_its_replicates_recur(tmp_path):
    expected = run(None)
    stored = expected[:6] * (1 + 1e-10)
    write_version_1(tmp_path, stored)
    assert_array_equal(run(tmp_path, args=(1.0,)), np.vstack([stored, expected[6:]]))


def test_a_folder_from_another_release_that_disagrees_is_refused_but_opens(tmp_path):
    stored = run(None)
    stored[-1, 1] += 1e-3
    write_version_1(tmp_path, stored)
    with pytest.raises(ValueError, match=r"come out differently now.*jax 0\.9\.0"):
        run(tmp_path, args=(1.0,))
    assert_array_equal(el.read_checkpoint(tmp_path)["result"], stored)


def test_folders_that_cannot_be_used_say_why(tmp_path):
    with pytest.raises(ValueError, match="no checkpoint in"):
        el.read_checkpoint(tmp_path)
    write_version_1(tmp_path, np.zeros((1, 2)), version=2)
    with pytest.raises(ValueError, match="Upgrade eljax"):
        run(tmp_path)
    with pytest.raises(ValueError, match="is a file"):
        run(tmp_path / "old.eljax")
    write_version_1(tmp_path, np.zeros((1, 2)))
    (tmp_path / "old.eljax").rename(tmp_path / "older.eljax")
    write_version_1(tmp_path, np.zeros((1, 2)), seed=[0, 8])
    with pytest.raises(ValueError, match="different runs"):
        el.read_checkpoint(tmp_path)
    (tmp_path / "old.eljax").write_bytes(b"\xff\xfe")
    with pytest.raises(ValueError, match="damaged"):
        run(tmp_path)
