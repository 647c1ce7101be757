"""Compile the batches for an H100, which needs no card, and check what the compiler made.

    pip install jax-cuda12-plugin==V jax-cuda12-pjrt==V nvidia-cuda-nvcc-cu12   # V is JAX's version
    JAX_PLATFORMS=cpu python -m validation.h100 [JOB ...]

It fails on a call back to the host, a loop over rows, or more memory than a batch was planned for.
"""

import re
import sys
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

import eljax as el
from eljax.base.tracing import footprint
from eljax.base.tracing.jaxprs import equations
from eljax.batch import job, replicate
from eljax.batch.passes import Runner
from validation.batches import MAIN, RESAMPLERS, ROWS, Job, simulation

_MEMORY = 85_049_802_752
_CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 2**10,
    "threads_per_core_limit": 2**11,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": _MEMORY,
    "memory_bandwidth": 3_352_320_000_000,
    "cuda_compute_capability": "{ major: 9 }",
}
# Every job has at least 200 rows, and no other loop of a known length is as long as this.
_MOST_STEPS = 100


def card() -> Any:
    """A device that XLA compiles for, and on which nothing can run."""
    fields = " ".join(f"{name}: {value}" for name, value in _CARD.items())
    target = (
        f'platform_name: "CUDA" device_description_str: "H100" gpu_device_info {{ {fields} }}'
        " dnn_version_info { major: 9 minor: 22 } runtime_version { major: 12 minor: 9 }"
    )
    found = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    return found.devices[0]


class Compiled(NamedTuple):
    """What the stages of one first pass came to."""

    batch: int
    kernels: int
    callbacks: int
    longest_loop: int
    memory: int
    planned: int

    def faults(self) -> list[str]:
        found = {
            "calls the host": self.callbacks > 0,
            "loops over rows": self.longest_loop > _MOST_STEPS,
            "takes more memory than planned": self.memory > self.planned,
        }
        return [fault for fault, present in found.items() if present]


class _Caught(Exception):
    """Carries the stages of a run that was about to begin."""


def compile_for(device: Any, run: Job) -> Compiled:
    def catch(runner: Runner, *_: Any) -> None:
        raise _Caught(runner.stages)

    try:
        with mock.patch.object(replicate, "_run", catch):
            run(999)
    except _Caught as caught:
        (stages,) = caught.args
    # A callback cannot even be lowered without a card.
    names = [eqn.primitive.name for stage in stages for eqn in equations(stage.job.program.jaxpr)]
    if callbacks := sum("callback" in name or name == "debug_print" for name in names):
        return Compiled(0, 0, callbacks, 0, 0, 0)
    # JAX takes three quarters of a card.
    with mock.patch.object(footprint, "_memory_of", lambda _: 0.75 * _MEMORY):
        runner = Runner(stages, [device], footprint.batch_size(stages[-1].job.needs, device))
        layouts = runner.layouts(runner.batch)
    text, memory, planned = "", 0, 0
    for stage, layout in zip(stages, layouts, strict=True):
        program = job.lower_batch(stage, layout).compile(job.options_for(layout))
        text += program.as_text()
        memory += program.memory_analysis().temp_size_in_bytes
        planned += layout.most * stage.job.needs.planned_bytes
    longest = max(map(int, re.findall(r'"known_trip_count":\{"n":"(\d+)"', text)), default=0)
    return Compiled(runner.batch, text.count(" fusion("), callbacks, longest, memory, planned)


def _check_the_checks(device: Any) -> None:
    def in_turn(x: jax.Array) -> Any:
        return jax.lax.scan(lambda total, row: (total * row + 1, None), 0.0, x)[0]

    def on_host(x: jax.Array) -> Any:
        return jax.pure_callback(np.sort, x, x, vmap_method="expand_dims")

    def draw(key: jax.Array) -> jax.Array:
        return jax.random.normal(key, (ROWS,))

    assert compile_for(device, simulation(in_turn, draw)).faults() == ["loops over rows"]
    assert compile_for(device, simulation(on_host, draw)).faults() == ["calls the host"]


def main(names: list[str]) -> int:
    jax.config.update("jax_enable_compilation_cache", False)  # Only a card could load from it.
    device, failed = card(), False
    _check_the_checks(device)
    print("| Job | Batch | Kernels | Longest fixed loop | Scratch, MB | Planned | Faults |")
    print("|---|--:|--:|--:|--:|--:|---|")
    for name in names or [*MAIN, *RESAMPLERS]:
        found = compile_for(device, (MAIN | RESAMPLERS)[name])
        sizes = found.memory // 10**6, found.planned // 10**6
        cells = [f"{x:,}" for x in (found.batch, found.kernels, found.longest_loop, *sizes)]
        print("|", " | ".join([name, *cells, ", ".join(found.faults())]), "|", flush=True)
        failed |= bool(found.faults())

    # One large problem is no batch, but must not be cut up for a CPU's cache either.
    rows = jax.ShapeDtypeStruct((10**6, 5), np.float64)
    dual = jax.jit(el.solve_dual, in_shardings=jax.NamedSharding(job.mesh_of([device]), jax.P()))
    if re.search(r'"known_trip_count":\{"n":"\d{3}', dual.lower(rows).compile().as_text()):
        print("`solve_dual` at 10⁶ × 5 loops over blocks of rows.")
        failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
