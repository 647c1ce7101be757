"""Running replicates so that the hard ones don't hold up the easy ones.

The first pass has only the local searches. Where one is in doubt, the host makes the global search,
which is compiled then and not before, and the next pass runs just those replicates with its answer.
"""

import concurrent.futures
import functools
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from eljax.base.tracing.footprint import batch_size
from eljax.base.tracing.passes.deferred import operands_at
from eljax.base.tracing.passes.narrowing import WIDE
from eljax.base.tracing.passes.questions import Exchange
from eljax.base.tracing.settings import with_standard_settings
from eljax.batch import job
from eljax.batch.job import Executable, Layout, Traced

# The hard replicates of this many batches share a later pass. After a wide batch, that pass is
# narrower by the second figure instead.
_POOLED, _NARROWER = 16, 64

# For a replicate's index and a site's number, the question that it asks there, or the reply.
Exchanges = dict[tuple[int, int], Exchange]


def cores() -> int:
    """How many this process may use."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return usable or 1


class Runner:
    """Stages on this process's devices. Any thread may call `run`, best for `step` replicates."""

    def __init__(self, stages: Sequence[Traced], devices: Sequence[Any], batch: int) -> None:
        self.stages, self.job = stages, stages[-1].job
        self.devices, self.batch, self._mesh = tuple(devices), batch, job.mesh_of(devices)
        self._later = batch // _NARROWER if batch >= WIDE else batch
        self.step = batch * len(devices)
        # Small batches are slow ones, and seldom have a hard replicate each.
        pooled = self.job.sites and self._later == batch
        self.most_steps = int(np.clip(batch // 8, 1, _POOLED)) if pooled else 1
        self.is_stopped = False
        self._programs: dict[int, list[Executable]] = {}
        self._searches: dict[int, Executable] = {}

    @property
    def peak_bytes(self) -> int:
        """What a step holds."""
        return self.step * self.job.needs.peak_bytes

    def prepare(self) -> None:
        """Begin to compile the first pass."""
        self._programs_for(self.batch)

    def layouts(self, size: int) -> list[Layout]:
        """Each stage's, for a pass of this size. The sampler may need smaller batches."""
        waits = bool(self.job.sites)
        suited = [batch_size(stage.job.needs, self.devices[0]) for stage in self.stages[:-1]]
        last = Layout(self._mesh, size, size, waits, asks=waits and size == self._later)
        return [*(Layout(self._mesh, size, min(size, k), only_draws=True) for k in suited), last]

    @with_standard_settings
    def run(self, first: int, stop: int) -> list[np.ndarray]:
        """The leaves of these replicates' results."""
        with jax.enable_x64(True):  # A thread does not inherit the caller's settings.
            replies: Exchanges = {}
            leaves, hard, questions = self._pass(self.batch, np.arange(first, stop), replies)
            while len(hard):
                replies |= self._replies(questions, replies)
                rows = hard - first
                found, hard, questions = self._pass(self._later, hard, replies)
                for leaf, values in zip(leaves, found, strict=True):
                    leaf[rows] = values
        return leaves

    def _pass(
        self, size: int, indices: np.ndarray, replies: Exchanges
    ) -> tuple[list[np.ndarray], np.ndarray, Exchanges]:
        """The results, the indices of those that are not final, and their first questions."""
        programs, count = self._programs_for(size), len(self.devices)
        batches, hard = [], [indices[:0]]
        questions: Exchanges = {}
        for first in range(0, len(indices), size * count):
            some = indices[first : first + size * count]
            # They are dealt out to the devices in turn. Spare places repeat the last replicate, so
            # that none runs that was not asked for.
            places = np.arange(len(some)) % count * size + np.arange(len(some)) // count
            own = np.full(size * count, some[-1])
            own[places] = some
            stacked = self._stacked(own, replies) if size == self._later else []
            leaves = [own]
            for program, shared in zip(programs, self._shared, strict=True):
                given = stacked if program is programs[-1] else []
                leaves, waiting, asked = program(leaves, shared, given)
            batches.append([np.asarray(leaf)[places] for leaf in leaves])
            if self.job.sites and (waiting := np.asarray(waiting)[places]).any():
                hard.append(some[waiting.any(1)])
                questions |= self._first_questions(some, places, waiting, asked) if asked else {}
        return list(map(np.concatenate, zip(*batches, strict=True))), np.hstack(hard), questions

    def _first_questions(
        self, indices: np.ndarray, places: np.ndarray, waiting: np.ndarray, asked: list[Exchange]
    ) -> Exchanges:
        """A replicate's later questions may rest on a stand-in, so they wait for the next pass."""
        questions: Exchanges = {}
        for number in np.flatnonzero(waiting.any(0)).tolist():
            self._search(number)  # All compile side by side.
            (rows,) = np.nonzero(waiting[:, number] & (waiting.argmax(1) == number))
            marks, *operands = (np.asarray(x)[places[rows]] for x in jax.tree.leaves(asked[number]))
            for j, index in enumerate(indices[rows].tolist()):
                questions[index, number] = Exchange(marks[j], [leaf[j] for leaf in operands])
        return questions

    def _replies(self, questions: Exchanges, earlier: Exchanges) -> Exchanges:
        inputs = (
            [number for _, number in questions],
            questions.values(),
            map(earlier.get, questions),
        )
        if self._later == self.batch:  # The other cores have batches of their own.
            return dict(zip(questions, map(self._reply, *inputs), strict=True))
        with concurrent.futures.ThreadPoolExecutor(cores(), "eljax") as pool:
            return dict(zip(questions, pool.map(self._reply, *inputs), strict=True))

    def _reply(self, number: int, question: Exchange, earlier: Exchange | None) -> Exchange:
        site, search = self.job.sites[number], self._search(number)
        marks, answers = earlier or _zeros(site.reply)
        for place in map(tuple, np.argwhere(question.marks)):
            if self.is_stopped:
                raise concurrent.futures.CancelledError
            with jax.enable_x64(True):
                found = search(*operands_at(place, question.leaves, site.axes))
            for stack, value in zip(answers, found, strict=True):
                stack[place] = value
        return Exchange(marks | question.marks, answers)

    def _stacked(self, indices: np.ndarray, replies: Exchanges) -> list[Exchange]:
        if not replies:
            return self._no_replies
        stacked = self._blank()
        for place, index in enumerate(indices.tolist()):
            for number, (marks, leaves) in enumerate(stacked):
                if reply := replies.get((index, number)):
                    for stack, value in zip((marks, *leaves), (reply[0], *reply[1]), strict=True):
                        stack[place] = value
        return stacked

    def _blank(self) -> list[Exchange]:
        return [_zeros(site.reply, self._later * len(self.devices)) for site in self.job.sites]

    @functools.cached_property
    def _no_replies(self) -> list[Exchange]:
        return job.place(self._blank(), self._mesh, split=True)  # type: ignore[no-any-return]

    @functools.cached_property
    def _shared(self) -> list[list[Any]]:
        return job.place([stage.shared for stage in self.stages], self._mesh)  # type: ignore[no-any-return]

    def _programs_for(self, size: int) -> list[Executable]:
        if size not in self._programs:
            self._programs[size] = list(map(job.batch_program, self.stages, self.layouts(size)))
        return self._programs[size]

    def _search(self, number: int) -> Executable:
        if number not in self._searches:
            self._searches[number] = job.site_program(self.job.sites[number])
        return self._searches[number]


def _zeros(shapes: Exchange, *leading: int) -> Exchange:
    return jax.tree.map(lambda leaf: np.zeros((*leading, *leaf.shape), leaf.dtype), shapes)  # type: ignore[no-any-return]
