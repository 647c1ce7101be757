"""Fixtures that several test files use."""

import jax
import pytest


@pytest.fixture
def compilations():
    """A list that gains a name for each program compiled: `clear()` it, call, and look.

    A program that is loaded from JAX's persistent cache counts too.
    """
    names = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)
