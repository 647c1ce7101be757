"""The loop that drives the profile search. No other module imports jaxopt."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp

from eljax.base.pytree import Array

State = TypeVar("State")


class _Progress(NamedTuple):
    error: Array
    started: Any


def iterate(
    unfinished: Callable[[State], Array], update: Callable[[State], State], state: State
) -> State:
    """Apply `update` while `unfinished`, which is where the Newton decrement is checked."""
    solver = _solver_class()(update, lambda state: 1.0 * unfinished(state), tol=0.5)
    return solver.run(state).params  # type: ignore[no-any-return]


@functools.cache
def _solver_class() -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "JAXopt is no longer maintained", DeprecationWarning)
        from jaxopt.base import IterativeSolver, OptStep

    @dataclasses.dataclass(eq=False)
    class Solver(IterativeSolver):
        advance: Callable[[Any], Any]
        measure: Callable[[Any], Array]
        tol: float
        maxiter: int = 2**31 - 1
        # jaxopt differentiates in reverse mode only, and would then run a scan of fixed length.
        implicit_diff: bool = False
        unroll: bool = False
        jit: bool = True
        verbose: bool = False

        def __post_init__(self) -> None:
            """The caller is compiled already, so `update` needs no `jit` of its own."""

        def init_state(self, params: Any) -> _Progress:
            return _Progress(self.measure(params), False)

        def update(self, params: Any, state: _Progress) -> Any:
            # jaxopt calls this once before its loop, which would compile the step twice.
            if state.started is not False:
                params = self.advance(params)
            return OptStep(params, _Progress(self.measure(params), jnp.bool_(True)))

    return Solver
