"""The solvers are called with the shapes that their annotations give."""

import collections
import contextlib
import functools
import importlib
import inspect
import pkgutil
import sys
import typing

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import eljax as el
from eljax import solvers
from eljax.solvers.shapes import Parameters, Vector


def shape_of(hint):
    """The dimensions in an annotation, such as `Scalar | int`, or None if it has none."""
    options = typing.get_args(hint) if typing.get_origin(hint) is typing.Union else (hint,)
    shaped = [x.__metadata__[0].split() for x in options if hasattr(x, "__metadata__")]
    return shaped[0] if len(shaped) == 1 else None


@functools.cache
def hints_of(item):
    return getattr(item, "__annotations__", {})


def mismatches(hints, values):
    """The names whose values have the wrong rank, or disagree about the size of a letter."""
    sizes = {}
    for name, value in values.items():
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            yield from mismatches(hints_of(type(value)), value._asdict())
        dimensions = shape_of(hints.get(name))
        if dimensions is None or type(value) in typing.get_args(hints[name]):
            continue
        shape = np.shape(value)
        pairs = [pair for pair in zip(dimensions, shape, strict=False) if pair[0] != "_"]
        if len(shape) != len(dimensions) or any(sizes.setdefault(*x) != x[1] for x in pairs):
            yield f"{name} has shape {shape}"


def annotated_functions():
    for found in pkgutil.walk_packages(solvers.__path__, "eljax.solvers."):
        for member in vars(importlib.import_module(found.name)).values():
            for item in vars(member).values() if inspect.isclass(member) else [member]:
                item = inspect.unwrap(getattr(item, "fget", getattr(item, "__func__", item)))
                if inspect.isfunction(item) and item.__module__ == found.name:
                    yield item.__code__, item.__annotations__


@contextlib.contextmanager
def watching(functions):
    """For each function that was called, what was wrong with its arguments and its result."""
    seen = collections.defaultdict(set)

    def watch(frame, event, result):
        if event in ("call", "return") and (hints := functions.get(frame.f_code)):
            values = {"return": result} if event == "return" else dict(frame.f_locals)
            seen[frame.f_code.co_qualname].update(mismatches(hints, values))

    sys.setprofile(watch)
    try:
        yield seen
    finally:
        sys.setprofile(None)


def questions(z):
    """Sizes that no other test has, so that nothing is traced already."""
    X, Z = jnp.c_[np.ones(len(z)), z[:, 1:3]], jnp.c_[np.ones(len(z)), z[:, 1:]]
    fit, time, event = el.iv(z[:, 0], X, Z), z[:, 0] ** 2, z[:, 1] > 0
    own = el.fit(lambda p, row: jnp.tanh(row[:2] - p), z, np.zeros(2), optimizer=optax.sgd(0.3))
    return (
        fit.test({1: 0.0}),
        fit.confint(lambda p: p[0] * p[1]),
        fit.region([0, 1]).area,
        own.test({0: 0.0}),
        el.mean(z).test(np.zeros(5), calibration=el.Bootstrap(9, seed=0)),
        el.censored.restricted_mean(time, event, 1.0).confint(),
        el.censored.quantile(time, event, 0.3).confint(),
        el.drm([z[:, 0], z[:, 1]], "linear").quantiles([(0, 0.5), (1, 0.5)]).region().area,
    )


@pytest.mark.slow
def test_the_solvers_get_the_shapes_that_they_name():
    with watching(dict(annotated_functions())) as seen:
        jax.eval_shape(questions, np.zeros((37, 5)))
    assert len(seen) > 150
    assert not {name: faults for name, faults in seen.items() if faults}


def test_a_wrong_rank_and_a_wrong_size_are_seen():
    def step(theta: Parameters, other: Parameters) -> Vector:
        return theta[0]

    with watching({step.__code__: step.__annotations__}) as seen:
        step(np.ones(2), np.ones(3))
    assert seen[step.__qualname__] == {"other has shape (3,)", "return has shape ()"}
