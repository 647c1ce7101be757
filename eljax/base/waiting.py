"""Showing that an eager call is still at work, once its solvers have run for a few seconds."""

import contextlib
import contextvars
import time
from collections.abc import Iterator
from typing import Any

import jax

QUIET_SECONDS = 3.0


class Clock:
    """The solvers' running time, and how many of a call's `total` questions are `answered`."""

    def __init__(self, total: int) -> None:
        self.total, self.answered, self.seconds = total, 0, 0.0
        self.bar: Any = None

    def add(self, seconds: float) -> None:
        """Count some running time, and show it if it is long."""
        self.seconds += seconds
        if self.seconds < QUIET_SECONDS:
            return
        words = f"Solving: {self.answered} of {self.total} answers after {self.seconds:.0f} s"
        if self.bar is None:
            from tqdm import tqdm

            self.bar = tqdm(desc=words, bar_format="{desc}", leave=False)
        elif words != self.bar.desc:
            self.bar.set_description_str(words)


_current = contextvars.ContextVar[Clock | None]("the call's clock", default=None)


@contextlib.contextmanager
def counting(total: int) -> Iterator[Clock]:
    """A new clock, for a call with several questions."""
    token = _current.set(own := Clock(total))
    try:
        yield own
    finally:
        _current.reset(token)
        if own.bar is not None:
            own.bar.close()


def clock() -> contextlib.AbstractContextManager[Clock]:
    """The clock that is running, or a new one for a single question."""
    outer = _current.get()
    return counting(1) if outer is None else contextlib.nullcontext(outer)


def wait_for(results: Any) -> float:
    """Wait for a compiled call, and give the seconds. Unlike blocking, it lets Ctrl-C through."""
    began = last = time.monotonic()
    with clock() as running:
        for leaf in jax.tree.leaves(results):
            while hasattr(leaf, "is_ready") and not leaf.is_ready():  # A random key has none.
                time.sleep(min((last - began) / 50, 0.1))
                now = time.monotonic()
                running.add(now - last)
                last = now
    return last - began
