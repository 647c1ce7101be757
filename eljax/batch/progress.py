"""A progress bar that appears only once a run proves long."""

import time
from typing import Any, Self

from eljax.base import waiting
from eljax.batch.job import is_compiling

# By default the bar waits for this much running, or for the second figure with compiling counted.
_QUIET_SECONDS, _QUIET_WITH_COMPILING = 2.0, 8.0


class Progress:
    """A count of replicates, which several runs may add to. `wanted` is the user's `progress`."""

    def __init__(self, total: int, wanted: bool | None) -> None:
        if wanted not in (None, True, False):
            raise ValueError(f"`progress` must be True, False or None, not {wanted!r}.")
        self.total, self.wanted, self.count = total, wanted, 0
        self._began = self._shown = time.monotonic()
        self._running = 0.0
        self._bar: Any = None

    def resume(self) -> None:
        """The time since the last count went to tracing."""
        self._shown = time.monotonic()

    def show(self, count: int) -> None:
        """Call it often, from the thread that made it."""
        now, self.count = time.monotonic(), count
        self._running += 0.0 if is_compiling() else now - self._shown
        self._shown = now
        is_long = self._running >= _QUIET_SECONDS or now >= self._began + _QUIET_WITH_COMPILING
        if self._bar is not None:
            self._bar.update(count - self._bar.n)
        elif (is_long if self.wanted is None else self.wanted) and count < self.total:
            from tqdm import tqdm

            self._bar = tqdm(total=self.total, initial=count, unit=" replicates", mininterval=0.5)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
        elif self.wanted is None:  # Many short runs, one for each parameter, make a long call.
            with waiting.clock() as clock:
                clock.add(self._running)
