"""Sparing Python's garbage collector from work that makes many objects and no garbage."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """A trace or an import would set off full collections, of a tenth of a second each."""
    if not gc.isenabled():  # Perhaps another thread has paused it, and is about to resume it.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
