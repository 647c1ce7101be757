"""Batches run from a pool of threads, since one XLA call leaves most cores idle."""

import collections
import concurrent.futures
import threading
from collections.abc import Callable, Iterable
from typing import Self

import numpy as np

from eljax.batch.passes import Runner, cores

# Replicates of millions of rows must not take that much memory for each of many cores.
_BYTES_IN_FLIGHT = 2**33

Store = Callable[[int, list[np.ndarray]], None]


class Pool:
    """Runs the replicates that it is given, and hands their batches to `store`, one at a time."""

    def __init__(self, runner: Runner, store: Store) -> None:
        self.runner, self.threads = runner, _threads(runner)
        self.given = self.finished = self._working = 0
        self._store, self._lock = store, threading.Lock()
        self._queue: collections.deque[range] = collections.deque()
        self._executor = concurrent.futures.ThreadPoolExecutor(self.threads, "eljax")
        self._workers: set[concurrent.futures.Future[None]] = set()

    def add(self, stretches: Iterable[range]) -> None:
        """Queue these replicates."""
        with self._lock:
            for stretch in stretches:
                self._queue.append(stretch)
                self.given += len(stretch)
            steps = sum(len(stretch[:: self.runner.step]) for stretch in self._queue)
            starting = max(min(self.threads - self._working, steps), 0)
            self._working += starting
        self._workers |= {self._executor.submit(self._work) for _ in range(starting)}

    def wait(self, seconds: float) -> bool:
        """Whether all are finished within this time. It raises what a batch raised."""
        done, self._workers = concurrent.futures.wait(self._workers, seconds, "FIRST_EXCEPTION")
        for worker in done:
            worker.result()
        return not self._workers

    def _work(self) -> None:
        while stretch := self._next():
            leaves = self.runner.run(stretch.start, stretch.stop)
            with self._lock:
                if not self.runner.is_stopped:
                    self._store(stretch.start, leaves)
                    self.finished += len(stretch)

    def _next(self) -> range | None:
        with self._lock:
            if self.runner.is_stopped or not self._queue:
                self._working -= 1
                return None
            step, share = self.runner.step, (self.given - self.finished) / self.threads
            return take(self._queue, step * min(self.runner.most_steps, -int(-share // step)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # After Ctrl-C or an error, the batches in flight are not waited for.
        with self._lock:
            self.runner.is_stopped = True
        self._executor.shutdown(wait=False)


def take(stretches: collections.deque[range], most: int) -> range:
    """Remove the first stretch, or its first `most` replicates."""
    first = stretches.popleft()
    if first[most:]:
        stretches.appendleft(first[most:])
    return first[:most]


def _threads(runner: Runner) -> int:
    # At least two, so that the next batch is queued while one runs.
    if runner.devices[0].platform != "cpu":
        return 2
    return max(2, min(cores() // len(runner.devices), _BYTES_IN_FLIGHT // runner.peak_bytes))
