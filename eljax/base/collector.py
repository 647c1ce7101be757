"""Sparing Python's garbage collector from work that makes many objects and no garbage."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """A trace would set off full collections, each of which takes as long as the trace."""
    if not gc.isenabled():  # Perhaps another thread has paused it, and is about to resume it.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
