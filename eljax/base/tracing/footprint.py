"""How many replicates a device should hold at a time, read from one replicate's jaxpr."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jax.extend.core import Jaxpr, Literal, Var

from eljax.base.tracing.jaxprs import nested_jaxprs, variables, vmapped

_CELL_BYTES = 8
# All that a CPU batch holds stays in the cache, and it waits only for its own slowest member.
_CPU_CELLS = 2**20
_CPU_MOST = 2**10
# Searches that start again by other routes have a few very slow members.
_DEEP_LOOPS, _CPU_MOST_DEEP = 3, 2**5
# An accelerator needs tens of millions of cells a kernel to hide the cost of launching it.
_ACCELERATOR_CELLS = 2**25
_ACCELERATOR_MOST = 2**17
# Two batches are in flight. The compiler's scratch space may be this many times a jaxpr's peak.
_MEMORY_SHARE, _SCRATCH = 1 / 2, 2
_UNKNOWN_MEMORY = 2**33


class Footprint(NamedTuple):
    """The cells of one replicate's largest array, and the most that are alive at once."""

    largest: int
    peak: int
    loops: int  # how deep its loops of unknown length are nested
    lanes: int  # how many searches it runs side by side itself, as a bootstrap does

    @property
    def peak_bytes(self) -> int:
        """The peak, were every cell a float."""
        return self.peak * _CELL_BYTES

    @property
    def planned_bytes(self) -> int:
        """What an accelerator keeps free for it."""
        return self.peak_bytes * _SCRATCH


def batch_size(needs: Footprint, device: Any) -> int:
    """A power of two that does not depend on the number of replicates, which would recompile."""
    if device.platform == "cpu":
        most = _CPU_MOST_DEEP if needs.loops >= _DEEP_LOOPS else _CPU_MOST
        size = min(_CPU_CELLS / needs.peak, most / needs.lanes)
    else:
        room = _memory_of(device) * _MEMORY_SHARE / needs.planned_bytes
        size = min(_ACCELERATOR_CELLS / needs.largest, room, _ACCELERATOR_MOST)
    return 2 ** int(math.log2(max(size, 1)))


def _memory_of(device: Any) -> float:
    stats = device.memory_stats() or {}  # Not every allocator keeps them.
    return stats.get("bytes_limit", _UNKNOWN_MEMORY)  # type: ignore[no-any-return]


def footprint(
    jaxpr: Jaxpr, varying: Sequence[bool], ask_rules: bool = True, borrowed: bool = False
) -> Footprint:
    """What depends on the `varying` inputs. A batch has one copy of everything else.

    `borrowed` inputs are those of a call, which its caller has counted.
    """
    last_use: dict[Var, int] = {v: len(jaxpr.eqns) for v in variables(jaxpr.outvars)}
    stored = set(last_use)
    for position, eqn in reversed(list(enumerate(jaxpr.eqns))):
        for variable in variables(eqn.invars):
            last_use.setdefault(variable, position)
        # A product that is only summed, as in a small matrix product, is fused into the sum.
        if eqn.primitive.name != "reduce_sum":
            stored.update(variables(eqn.invars))

    given = itertools.compress(jaxpr.invars, varying)
    alive = {v: 0 if borrowed else _cells(v) for v in given}
    largest, peak, loops, lanes = max(alive.values(), default=1), 1, 0, 1
    for position, eqn in enumerate(jaxpr.eqns):
        inputs = [not isinstance(atom, Literal) and atom in alive for atom in eqn.invars]
        if not any(inputs):
            continue
        fused = eqn.primitive.name == "mul" and eqn.outvars[0] not in stored
        outputs = {v: 1 if fused else _cells(v) for v in eqn.outvars if v in last_use}
        is_call = eqn.primitive.name not in ("while", "scan")
        before = sum(alive.values())
        alive.update(outputs)
        if ask_rules and eqn.primitive.name == "custom_vmap_call":
            inner = [_added_by_a_replicate(eqn, inputs)]
        else:
            inner = [footprint(*nested, ask_rules, is_call) for nested in _nested(eqn, inputs)]
        largest = max([largest, *outputs.values(), *(needs.largest for needs in inner)])
        within, after = max((needs.peak for needs in inner), default=0), sum(alive.values())
        peak = max(peak, after, within + (before if is_call else after))
        loops = max([loops, *(needs.loops + (eqn.primitive.name == "while") for needs in inner)])
        lanes = max([lanes, _lanes(eqn), *(needs.lanes for needs in inner)])
        for variable in variables(eqn.invars):
            if last_use[variable] == position:
                alive.pop(variable, None)
    return Footprint(max(largest, 1), max(peak, largest), loops, lanes)


def _added_by_a_replicate(eqn: Any, inputs: list[bool]) -> Footprint:
    """A custom rule may serve a batch's members in turn, and then a larger one costs no more."""
    # A rule may call its own function again, for an outer `vmap` that never comes.
    two, three = (footprint(vmapped(eqn, inputs, n), inputs, ask_rules=False) for n in (2, 3))
    lanes = three.lanes - two.lanes
    loops = three.loops if lanes else 0
    return Footprint(three.largest - two.largest, three.peak - two.peak, loops, lanes)


def _lanes(eqn: Any) -> int:
    """Under `vmap`, a loop's condition has an entry for each member."""
    is_loop = eqn.primitive.name == "while"
    return _cells(eqn.params["cond_jaxpr"].jaxpr.outvars[0]) if is_loop else 1


def _nested(eqn: Any, inputs: list[bool]) -> Iterator[tuple[Jaxpr, list[bool]]]:
    """An equation's own jaxprs, each with the inputs that vary. A loop's state always does."""
    name, params = eqn.primitive.name, eqn.params
    if name == "while":
        inputs = inputs[params["cond_nconsts"] :]
        inputs[params["body_nconsts"] :] = [True] * len(eqn.outvars)
    elif name == "cond":
        inputs = inputs[1:]
    for inner in nested_jaxprs(eqn):
        matches = name != "scan" and len(inner.invars) == len(inputs)
        yield inner, inputs if matches else [True] * len(inner.invars)


def _cells(variable: Any) -> int:
    return math.prod(getattr(variable.aval, "shape", ()))
