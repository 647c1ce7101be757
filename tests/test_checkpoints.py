"""Long runs that stop and go on."""

import concurrent.futures
import json
import signal
import struct
import threading
import zlib

import jax
import numpy as np
import pytest
from batch_worker import finish, launch, study
from numpy.testing import assert_allclose, assert_array_equal

import eljax as el
from eljax.base.pytree import record
from eljax.batch.checkpoints import folder as checkpoint
from eljax.batch.checkpoints.journal import journals

BATCH_BYTES = 16 + 4 * (16 + 1) + 4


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
    for cut in range(1, BATCH_BYTES + 1):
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


@pytest.mark.parametrize("place", ["args", "array", "number", "loop"])
def test_an_estimate_may_differ_in_its_last_bit_and_no_more(tmp_path, place):
    def study(estimate, n, folder=tmp_path):
        array = np.array([estimate, 1e-17 * (estimate > 0.3)])
        analysis = {
            "args": lambda x, array: x + array,
            "array": lambda x: x + array,
            "number": lambda x: x * estimate,
            "loop": lambda x: jax.lax.map(lambda x: x * estimate, x),
        }[place]
        return run(folder, n, analysis, args=(array,) * (place == "args"))

    study(0.3, 8)
    assert_allclose(study(np.nextafter(0.3, 1), 12), study(0.3, 12, None), rtol=1e-15)
    assert_array_equal(times_computed(tmp_path), np.ones(12))
    assert len(el.read_checkpoint(tmp_path)["index"]) == 12
    with pytest.raises(ValueError, match="from a run with"):
        study(0.3 + 1e-8, 16)


def test_tiny_numbers_that_differ_are_not_rounding(tmp_path):
    run(tmp_path, analysis=lambda x: 1e-30 * x)
    with pytest.raises(ValueError, match="come out differently"):
        run(tmp_path, analysis=lambda x: 2e-30 * x)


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


def test_a_file_without_sketches_resumes_with_an_estimate_or_a_fit_in_args(tmp_path):
    def shifted(x, _, shift, fit):
        return x + shift + fit.estimate

    args = 1.0, np.array([0.1, 0.2]), el.mean(np.arange(9.0))
    expected = run(None, analysis=shifted, args=args)
    # That release's estimate had other last bits, and its fit other leaves.
    described = map(checkpoint._describe_argument, (1.0, np.nextafter(args[1], 1), 4.0))
    write_version_1(tmp_path, expected[:6], args=list(described))
    for other in ((2.0, *args[1:]), (1.0, args[1] + 1e-4, args[2])):
        with pytest.raises(ValueError, match="other `args`"):
            run(tmp_path, analysis=shifted, args=other)
    assert_array_equal(run(tmp_path, analysis=shifted, args=args), expected)
    assert_array_equal(times_computed(tmp_path), np.ones(10))
    assert_array_equal(el.read_checkpoint(tmp_path)["result"], expected)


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


def flip(path, whole, position, bit):
    damaged = bytearray(whole)
    damaged[position] ^= 1 << bit
    path.write_bytes(damaged)


def test_a_flipped_bit_anywhere_loses_only_its_own_batch_and_is_reported(tmp_path):
    expected = run(tmp_path, n=12)
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    for position in range(len(whole) - 3 * BATCH_BYTES, len(whole)):
        flip(path, whole, position, position % 8)
        with pytest.warns(UserWarning, match=f"lost: {BATCH_BYTES} bytes") as caught:
            stored = el.read_checkpoint(tmp_path)
        assert len(stored["index"]) == 8 and caught[0].filename == __file__
        assert_array_equal(stored["result"], expected[stored["index"]])
    assert_array_equal(run(tmp_path, n=12), expected)
    assert_array_equal(times_computed(tmp_path), np.ones(12))


def test_a_flipped_bit_in_a_header_is_never_misread(tmp_path):
    expected = run(tmp_path)
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    # A flip in the name of the checksum leaves a sound header without one.
    harmless = range(whole.index(b"checksum"), whole.index(b"checksum") + 8)
    for position in set(range(whole.index(b"\n") + 1)) - set(harmless):
        flip(path, whole, position, position % 8)
        with pytest.raises(ValueError, match=rf"{path.name} is damaged"):
            el.read_checkpoint(tmp_path)
    path.rename(tmp_path / "away")
    run(tmp_path, n=4)
    (tmp_path / "away").rename(path)
    with pytest.warns(UserWarning, match=f"all of {path.name}"):
        assert_array_equal(el.read_checkpoint(tmp_path)["result"], expected[:4])


@pytest.mark.parametrize("field", ["version", "seed", "args", "software", "program", "leaves"])
def test_a_header_from_before_checksums_that_lacks_a_field_is_damaged(tmp_path, field):
    write_version_1(tmp_path, np.zeros((1, 2)))
    path = tmp_path / "old.eljax"
    path.write_bytes(path.read_bytes().replace(f'"{field}"'.encode(), b'"other"'))
    for use in (el.read_checkpoint, run):
        with pytest.raises(ValueError, match="damaged"):
            use(tmp_path)


@pytest.mark.parametrize("meeting", [2, 3], ids=["before the claims", "after the claims"])
def test_of_two_seeds_that_start_together_one_gets_the_folder(tmp_path, monkeypatch, meeting):
    expected = [run(None, seed=seed) for seed in (0, 1)]
    barrier, look, looks = threading.Barrier(2), checkpoint.Checkpoint._own_journals, []

    def look_together(self, runner):
        looks.append(self)
        if looks.count(self) > meeting:
            return look(self, runner)
        barrier.wait(60)
        try:
            return look(self, runner)
        finally:
            barrier.wait(60)

    monkeypatch.setattr(checkpoint.Checkpoint, "_own_journals", look_together)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(run, tmp_path, seed=seed) for seed in (0, 1)]
    (winner,) = [seed for seed in (0, 1) if runs[seed].exception() is None]
    assert "another seed" in str(runs[1 - winner].exception())
    assert_array_equal(el.read_checkpoint(tmp_path)["result"], expected[winner])
    assert len(list(tmp_path.iterdir())) == 1


@pytest.fixture
def release(monkeypatch):
    """Call it to upgrade eljax."""
    return lambda name: monkeypatch.setattr(checkpoint, "_software", lambda: {"eljax": name})


def test_a_release_may_add_drop_and_reshape_leaves(tmp_path, release):
    x = run(None, n=20) / 2
    release("old")
    run(tmp_path, analysis=lambda x: {"kept": x, "dropped": -x, "reshaped": x[:1]})
    (old,) = tmp_path.iterdir()
    before = old.read_bytes()

    def analysis(x):
        return {"kept": x, "added": 3 * x, "reshaped": x}

    release("new")
    assert_array_equal(run(tmp_path, n=6, analysis=analysis)["added"], 3 * x[:6])
    mixed = el.read_checkpoint(tmp_path)
    assert_array_equal(mixed["result.kept"], x[:10])
    assert_array_equal(mixed["result.dropped"], -x[:10])
    assert_array_equal(mixed["result.reshaped <f8 [1]"], x[:10, :1])
    assert_array_equal(mixed["result.reshaped"].compressed(), x[:6].ravel())
    assert_array_equal(mixed["result.added"].mask[:, 0], np.arange(10) >= 6)

    assert_array_equal(run(tmp_path, n=20, analysis=analysis)["added"], 3 * x)
    assert_array_equal(times_computed(tmp_path), np.repeat([2, 1], 10))
    assert type(el.read_checkpoint(tmp_path)["result.added"]) is np.ndarray

    release("newer, with fewer leaves")
    assert_array_equal(run(tmp_path, n=20, analysis=lambda x: {"kept": x})["kept"], x)
    assert_array_equal(times_computed(tmp_path), np.repeat([2, 1], 10))
    assert old.read_bytes() == before


def test_a_file_of_other_leaves_that_was_cut_off_after_its_header_is_no_obstacle(tmp_path, release):
    release("old")
    run(tmp_path, analysis=lambda x: {"x": x})
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes().partition(b"\n")[0] + b"\n")
    assert el.read_checkpoint(tmp_path)["result.x"].shape == (0, 2)
    release("new")
    assert_array_equal(run(tmp_path), run(None))
    assert list(el.read_checkpoint(tmp_path)) == ["index", "result", "status"]


@record
class Fitted:
    value: jax.Array
    inner: dict
    status: int = 0
    ok = True


def test_results_that_a_release_computes_differently_are_refused(tmp_path, release):
    release("old")
    run(tmp_path, analysis=el.mean)
    release("new")
    with pytest.raises(ValueError, match=r"come out differently.*`start` the new run"):
        run(tmp_path, analysis=lambda x: el.mean(2 * x))


def test_a_release_may_change_the_inner_leaves_of_a_result(tmp_path, release):
    x = run(None) / 2
    release("old")
    run(tmp_path, analysis=lambda x: Fitted(x, {"start": x}))
    release("new")
    with pytest.raises(ValueError, match="come out differently"):
        run(tmp_path, analysis=lambda x: Fitted(-x, {"start": x}))
    resumed = run(tmp_path, analysis=lambda x: Fitted(x, {"start": -x}))
    assert_array_equal(resumed.inner["start"], -x)
    assert_array_equal(el.read_checkpoint(tmp_path)["result.inner.start"], -x)


@pytest.mark.parametrize(
    "other",
    [lambda x: {"a": -x, "b": x}, lambda x: {"b": x}, lambda x: {"a": x[0], "level": 0.95}],
    ids=["a leaf differs", "none is shared", "only a constant is shared"],
)
def test_an_upgrade_does_not_excuse_another_analysis(tmp_path, release, other):
    release("old")
    run(tmp_path, analysis=lambda x: {"a": x, "level": 0.95})
    release("new")
    with pytest.raises(ValueError, match="another analysis"):
        run(tmp_path, analysis=other)
