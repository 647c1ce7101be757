"""Batches run from a pool of threads, since one XLA call leaves most cores idle."""

import concurrent.futures
import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from eljax.batch.job import Runner

_QUIET_SECONDS = 2.0
_POLL_SECONDS = 0.1
# Replicates of millions of rows must not take that much memory for each of many cores.
_BYTES_IN_FLIGHT = 2**33

Store = Callable[[int, list[np.ndarray]], None]


def run_stretches(
    runner: Runner, stretches: Sequence[range], store: Store, finished: int, progress: bool | None
) -> None:
    """Run the replicates in `stretches`, and hand each batch to `store`, one at a time.

    `finished` counts those that were stored before.
    """
    if not stretches:
        return
    run, step = runner.prepare(), runner.step
    batches = ((i, min(i + step, each.stop)) for each in stretches for i in each[::step])
    lock, stopped = threading.Lock(), threading.Event()
    total = finished + sum(map(len, stretches))

    def work() -> None:
        nonlocal finished
        while not stopped.is_set():
            with lock:
                bounds = next(batches, None)
            if bounds is None:
                return
            leaves = run(*bounds)
            with lock:
                if not stopped.is_set():
                    store(bounds[0], leaves)
                    finished += bounds[1] - bounds[0]

    n_threads = min(_threads(runner), sum(len(each[::step]) for each in stretches))
    pool = concurrent.futures.ThreadPoolExecutor(n_threads, "eljax")
    try:
        with _progress_bar(total, progress) as show:
            show(finished)
            pending = {pool.submit(work) for _ in range(n_threads)}
            while pending:
                done, pending = concurrent.futures.wait(pending, _POLL_SECONDS)
                for future in done:
                    future.result()
                show(finished)
    finally:
        # After Ctrl-C or an error, the batches in flight are not waited for.
        with lock:
            stopped.set()
        pool.shutdown(wait=False)


def _threads(runner: Runner) -> int:
    """At least two, so that the next batch is queued while one runs."""
    if runner.devices[0].platform != "cpu":
        return 2
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    affordable = _BYTES_IN_FLIGHT // (runner.step * runner.job.needs.peak_bytes)
    return max(2, min((cores or 1) // len(runner.devices), affordable))


@contextlib.contextmanager
def _progress_bar(total: int, progress: bool | None) -> Iterator[Callable[[int], None]]:
    """A function that shows a count. By default the bar appears only once a run proves long."""
    due = time.monotonic() + {True: 0.0, None: _QUIET_SECONDS, False: np.inf}[progress]
    bar = None

    def show(count: int) -> None:
        nonlocal bar
        if bar is not None:
            bar.update(count - bar.n)
        elif time.monotonic() >= due and count < total:
            from tqdm import tqdm

            bar = tqdm(total=total, initial=count, unit=" replicates", mininterval=0.5)
            cleanup.callback(bar.close)

    with contextlib.ExitStack() as cleanup:
        yield show
