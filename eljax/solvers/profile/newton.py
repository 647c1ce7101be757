"""The profile's Newton iteration as a jaxopt solver. No other module imports jaxopt."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.solvers.shapes import Scalar, Vector

# From the parameters and all else that is carried to the next of both, and the decrement there.
Step = Callable[[Array, Any], tuple[Array, Any, Array]]


class NewtonState(NamedTuple):
    """`error` is the squared Newton decrement. It is NaN at a dead end, which stops the solver."""

    iter_num: Any
    error: Scalar
    carried: Any


def run_newton(
    step: Step, first: tuple[Array, Any, Array], tol: float, max_steps: int
) -> tuple[Array, NewtonState]:
    """Step from `first` until the decrement is at most `tol`, or `max_steps` are taken."""
    # The first of jaxopt's iterations stands still: see `update`.
    solver = _solver_class()(step, maxiter=max_steps + 1, tol=tol)
    return solver.run(*first)  # type: ignore[no-any-return]


def jaxopt_solver_for(optimizer: Any, function: Callable[..., Array]) -> Any:
    """A user's jaxopt solver, with its own options, set to minimise `function`."""
    if callable(optimizer):
        return optimizer(fun=function)
    return dataclasses.replace(optimizer, fun=function, value_and_grad=False, has_aux=False)


@functools.cache
def _solver_class() -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "JAXopt is no longer maintained", DeprecationWarning)
        from jaxopt.base import IterativeSolver, OptStep

    @dataclasses.dataclass(eq=False)
    class ProfileNewton(IterativeSolver):
        step: Step
        maxiter: int
        tol: float
        # jaxopt differentiates in reverse mode only, and would then run a scan of fixed length.
        implicit_diff: bool = False
        unroll: bool = False
        jit: bool = True
        verbose: bool = False

        def __post_init__(self) -> None:
            """The caller is compiled already, so `update` needs no `jit` of its own."""

        def init_state(self, params: Vector, carried: Any, decrement: Scalar) -> NewtonState:
            return NewtonState(None, decrement, carried)

        def update(self, params: Vector, state: NewtonState, *_: Any) -> Any:
            # jaxopt calls this once before its loop, which would compile the step twice.
            if state.iter_num is None:
                return OptStep(params, state._replace(iter_num=jnp.int32(0)))
            params, carried, decrement = self.step(params, state.carried)
            return OptStep(params, NewtonState(state.iter_num + 1, decrement, carried))

    return ProfileNewton
