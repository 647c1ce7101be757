"""The study that the tests run in processes of their own.

Usage: batch_worker.py ROLE FOLDER [ARGUMENT ...]
"""

import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import eljax as el
from eljax.batch import job
from eljax.batch.checkpoints.journal import Writer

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
    compile_for, where = job._compile, []

    def spy(*arguments):
        executable = compile_for(*arguments)
        where.append(len(executable.output_shardings[0].device_set))
        return executable

    job._compile = spy
    np.savez(folder / "four.npz", **study(batch=8), resampled=bootstrap())
    el.simulate(lambda x: x, sampler, 9, seed=0, batch=2, devices=jax.devices()[1:])
    assert where == [4, 4, 3], where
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
