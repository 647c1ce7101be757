"""The compiler options that suit small reductions on a CPU."""

import functools
from typing import Any

import jax

# That pass splits every sum over more than 32 rows into kernels that cannot be fused with what
# they add up. Without it the solvers compile, and run, in about half the time on a CPU.
COMPILER_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_prefer_vector_width": 512,
}
if jax.__version_info__ < (0, 10):
    # The older code generator, which later versions lack, takes half as long for the same speed.
    COMPILER_OPTIONS["xla_cpu_use_fusion_emitters"] = False
else:
    # Handing small sums to a library makes a simulation up to 2.5 times slower.
    COMPILER_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = ""

# Up to this release the options are known to exist, which spares the first call a trial of each.
_NEWEST_TRIED = (0, 12, 2)


@functools.cache
def compiler_options(platform: str = "cpu") -> dict[str, Any]:
    """Those of `COMPILER_OPTIONS` that this XLA has, since an unknown one is an error."""
    if platform != "cpu":  # They were measured nowhere else.
        return {}
    known = jax.__version_info__ <= _NEWEST_TRIED
    return {name: value for name, value in COMPILER_OPTIONS.items() if known or _has(name, value)}


@functools.cache
def host_device() -> Any:
    """Where a single search runs best, since each of its steps would wait for an accelerator."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # `JAX_PLATFORMS` leaves the CPU out.
        return jax.local_devices()[0]


def _has(name: str, value: Any) -> bool:
    try:
        jax.jit(lambda: 0).lower().compile({name: value})
    except (RuntimeError, ValueError):
        return False
    return True
