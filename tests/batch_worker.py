"""The study that the tests run in processes of their own.

Usage: batch_worker.py ROLE FOLDER [ARGUMENT ...]
"""

import functools
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np

import eljax as el
from eljax.base.tracing.passes.deferred import only_where
from eljax.batch import job
from eljax.batch.checkpoints.journal import Writer
from eljax.batch.passes import Runner

DATA = np.random.default_rng(0).exponential(size=30)


def sampler(key):
    return jax.random.normal(key, (12, 1)) + 0.8


def analysis(x):
    dual = el.solve_dual(x)
    return {"statistic": dual.statistic, "status": dual.status, "positive": x[:3, 0] > 0}


def study(n=101, seed=1, **options):
    return el.simulate(analysis, sampler, n, seed=seed, **options)


def bootstrap(**options):
    calibration = el.Bootstrap(99, seed=0, **options)
    return el.mean(DATA).test([1.0], calibration=calibration).null_statistics


def launch(*arguments):
    """Start this file with one of the roles below."""
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    paths = filter(None, [str(Path(el.__file__).parents[1]), os.environ.get("PYTHONPATH")])
    environment |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, __file__, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def finish(*processes, code=0):
    """Wait for launched processes, and leave none running."""
    try:
        for process in processes:
            errors = process.communicate(timeout=600)[1]
            assert process.returncode == code, errors
    finally:
        for process in processes:
            process.kill()
            process.wait()
            process.stderr.close()


def on_four_devices(folder):
    jax.config.update("jax_num_cpu_devices", 4)
    lower, where = job.lower_batch, set()

    def spy(stage, layout):
        where.add((tuple(device.id for device in layout.mesh.devices), layout.size))
        return lower(stage, layout)

    def used(run):
        where.clear()
        return run(), *where

    job.lower_batch = spy
    results, layout = used(lambda: study(batch=8))
    assert layout == ((0, 1, 2, 3), 8)
    resampled, layout = used(bootstrap)
    assert layout == ((0, 1, 2, 3), 32)  # 99 resamples leave no device idle
    np.savez(folder / "four.npz", **results, resampled=resampled)
    copy = functools.partial(el.simulate, lambda x: x, sampler, 9, seed=0, batch=2)
    assert used(lambda: copy(devices=jax.devices()[1:]))[1] == ((1, 2, 3), 2)
    with jax.default_device(jax.devices()[2]):
        assert used(copy)[1] == ((2,), 2)

    # Each device has hard replicates of its own.
    def hard(x):
        return only_where(x[0, 0] > 1.5, jax.numpy.negative, x, x)

    x = el.simulate(lambda x: x, sampler, 50, seed=0, batch=4)
    found = el.simulate(hard, sampler, 50, seed=0, batch=4)
    np.testing.assert_array_equal(found, np.where(x[:, :1] > 1.5, -x, x))
    with jax.set_mesh(jax.make_mesh((2, 2), ("rows", "columns"))):
        shifts = jax.device_put(np.arange(4.0), jax.P("rows"))
        as_argument = el.simulate(lambda x, y: x + y, lambda *_: 1.0, 9, seed=0, args=(shifts,))
        as_global = el.simulate(lambda x: x + shifts, lambda _: 1.0, 9, seed=jax.random.key(0))
        np.testing.assert_array_equal([as_argument, as_global], np.tile([1, 2, 3, 4], (2, 9, 1)))
        np.savez(folder / "mesh.npz", **study(batch=8), resampled=bootstrap())


def as_host(folder, port, rank):
    address, rank = f"127.0.0.1:{port}", int(rank)
    jax.config.update("jax_num_cpu_devices", 1 + rank)
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    # Each has a folder of its own, which shows who ran what.
    study(60, batch=8, checkpoint=folder / f"host{rank}")
    swapped = study(batch=8, checkpoint=folder / f"host{1 - rank}")
    np.savez(folder / f"host{rank}.npz", **swapped)

    errors = []
    for options in ({"seed": rank}, {"seed": 2, "checkpoint": [folder / "host0", None][rank]}):
        try:
            study(batch=8, **options)
        except ValueError as error:
            errors.append(str(error))
    assert "seeds, data, functions or counts differ" in errors[0]
    assert ["another seed", "Process 0 refused"][rank] in errors[1]
    alone = study(3 + rank, batch=8, devices=jax.local_devices())
    np.testing.assert_allclose(alone["statistic"], swapped["statistic"][: 3 + rank])

    def scaled(scale, seed=0):
        return el.simulate(lambda x: scale * x, sampler, 40, seed=seed, batch=8)

    # An estimate may differ in its last bit. Tiny numbers may not differ by half.
    np.testing.assert_allclose(scaled(0.3 + rank * 1e-16), 0.3 * scaled(1.0))
    for scale in (0.3 + rank * 1e-8, (2 + rank) * 1e-30):
        with np.testing.assert_raises_regex(ValueError, "functions or counts differ"):
            scaled(scale)
    fit = el.mean(DATA * (1 + rank * 3e-16))
    shared = fit.test([1.0], calibration=el.Bootstrap(99, seed=0)).null_statistics
    np.savez(folder / f"bootstrap{rank}.npz", resampled=shared)

    runs = el.sweep(lambda x, scale: {"x": scale * x}, sampler, {"scale": [2.0, 3.0]}, 40, seed=0)
    np.testing.assert_allclose(runs.at(scale=3)["x"], scaled(3.0))

    run = Runner.run

    def slowly(*arguments):
        time.sleep(0.5)
        return run(*arguments)

    Runner.run = [run, slowly][rank]
    study(4000, batch=8, checkpoint=folder / f"uneven{rank}")
    Runner.run = [run, lambda *_: 1 / 0][rank]
    with np.testing.assert_raises([RuntimeError, ZeroDivisionError][rank]):
        study(batch=8)


def until_killed(folder, batches):
    append, written = Writer.append, []

    def append_then_die(*arguments):
        append(*arguments)
        written.append(True)
        if len(written) == int(batches):
            os.kill(os.getpid(), signal.SIGKILL)

    Writer.append = append_then_die
    study(batch=8, checkpoint=folder)


def testing_a_pickle(folder):
    fit = pickle.loads((folder / "fit").read_bytes())
    (folder / "test").write_bytes(pickle.dumps(fit.test([1.0])))


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
