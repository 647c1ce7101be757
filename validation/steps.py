"""The share of a wide batch's solver steps that some replicate needs. A CPU can count them.

    python -m validation.steps [BATCH]

Every trip of a solver's loop counts once for each member that it runs, inner loops and later
passes included. The needed steps are those of replicates run one at a time. The global searches
run one at a time anyway, and are left out of both counts.
"""

import collections
import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np

import eljax as el
from eljax.base import cache
from eljax.base.tracing.passes.deferred import Call
from validation.batches import STUDIES

# The needed steps are counted in so many of the replicates.
_SAMPLE = 1024


@contextlib.contextmanager
def counting() -> Iterator[collections.Counter[str]]:
    """The steps of each solver's loop, in programs that are traced within."""
    steps: collections.Counter[str] = collections.Counter()
    plain_loop, plain_call, searching = jax.lax.while_loop, Call.__call__, []

    def loop(goes_on: Callable[..., Any], body: Callable[..., Any], state: Any) -> Any:
        name = sys._getframe(1).f_globals["__name__"]
        if searching or not name.startswith(("eljax.solvers", "jaxopt")):
            return plain_loop(goes_on, body, state)

        def note(members: int) -> None:
            jax.debug.callback(lambda: steps.update({name: members}))

        @jax.custom_batching.custom_vmap
        def tick(state: Any) -> Any:
            note(1)
            return state

        @tick.def_vmap
        def _(size: int, batched: Any, state: Any) -> Any:
            note(size)
            return state, batched[0]

        return plain_loop(goes_on, lambda state: body(tick(state)), state)

    def call(*args: Any) -> Any:
        searching.append(True)
        try:
            with mock.patch.object(cache, "_entries", {}):  # or it would share counted traces
                return plain_call(*args)
        finally:
            searching.pop()

    with (
        mock.patch.object(jax.lax, "while_loop", loop),
        mock.patch.object(Call, "__call__", call),
        mock.patch.object(cache, "_entries", {}),
    ):
        yield steps


def steps_each(name: str, batch: int) -> dict[str, np.ndarray]:
    """For each loop, the steps of a replicate: those that it needs, and those run in a batch."""
    analysis, sampler = STUDIES[name]
    with counting() as steps:
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), np.arange(_SAMPLE))
        alone = jax.jit(lambda keys: jax.lax.map(lambda key: analysis(sampler(key)), keys))(keys)
        alone = np.asarray(alone)
        jax.effects_barrier()
        needed = steps.copy()
        steps.clear()
        together = el.simulate(analysis, sampler, batch, seed=0, batch=batch, progress=False)
        jax.effects_barrier()
    np.testing.assert_allclose(together[:_SAMPLE], alone, rtol=1e-6, atol=1e-8)
    return {loop: np.array([needed[loop] / _SAMPLE, steps[loop] / batch]) for loop in steps}


def main(batch: int = 2**15, *names: str) -> int:
    print("| Test | Steps needed | Steps run | Share | By loop |\n|---|--:|--:|--:|---|")
    shares = []
    for name in names or ("profile", "iv", "drm"):
        loops = steps_each(name, int(batch))
        needed, run = sum(loops.values())
        each = ", ".join(f"{k.split('.')[-1]} {a:.1f} of {b:.1f}" for k, (a, b) in loops.items())
        print(f"| {name} | {needed:.1f} | {run:.1f} | {needed / run:.0%} | {each} |", flush=True)
        shares.append(needed / run)
    return int(min(shares) < 0.5)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
