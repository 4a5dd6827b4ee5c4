"""Loops that are written out.

On an accelerator each operation is a launch, and each test of a loop's condition makes the host
wait. On a CPU, a loop's state passes through memory at every turn.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn
from jaxtyping import Array, ArrayLike, Int, Shaped

from jaxpg.lanes import ops, programs, xla

T = TypeVar("T")
Place = Int[Array, ""]
Turn = Callable[[list[Array], list[Array]], tuple[list[Array], list[Array]]]

SHORT_SCAN = 1024
"""Equations, over all turns."""
TURNS_A_TEST = 8
"""The turns that a short while loop makes for each test of its condition."""
SEGMENT = 16
"""The places in a segment of a `chain`, whose length is a multiple of this."""


def is_short(scan: JaxprEqn) -> bool:
    """Whether `scan_without_loop` suits a scan."""
    body = programs.body_of(scan.params["jaxpr"])
    stacks = len(body.outvars) > len(programs.scan_parts(scan, scan.invars)[1])
    return scan.params["length"] * len(body.eqns) <= SHORT_SCAN and not stacks


def scan_without_loop(
    body: Turn, carry: list[Array], sequences: list[Array], length: int, reverse: bool, unroll: int
) -> tuple[list[Array], list[Array]]:
    """`lax.scan` in a CPU's kernel. Scalars are stored, or each reader would redo their chain."""
    for turn in range(length)[:: -1 if reverse else 1]:
        carry, _ = body(carry, [array[turn] for array in sequences])
        carry = [array if np.ndim(array) else xla.stored(array) for array in carry]
    return carry, []


def several_turns(body: Callable[[T], T], carry: T) -> T:
    """Apply `body` `TURNS_A_TEST` times, with no loop."""
    return lax.scan(lambda old, _: (body(old), None), carry, length=TURNS_A_TEST, unroll=True)[0]


def chain(link: Callable[[Place, T], T], first: T, places: Int[np.ndarray, "n"]) -> tuple[T, T]:
    """Apply `value = link(place, value)` at each place in turn, starting from `first`.

    XLA ends a launch after some twenty results. So the chain is followed twice: once for the value
    that reaches each segment, and then in all segments at once.

    Returns:
        The values that reach the places, stacked, and the value after the last.
    """

    def follow(value: T, places: Int[ArrayLike, "k"]) -> tuple[T, T]:
        return lax.scan(
            lambda old, place: (link(place, old), old), value, jnp.asarray(places), unroll=True
        )

    segments = places.reshape(-1, SEGMENT)
    last, starts = lax.scan(
        lambda old, own: (follow(old, own)[0], old), first, segments, unroll=True
    )
    _, values = jax.vmap(follow)(starts, segments)
    return jax.tree.map(lambda stack: lax.collapse(stack, 0, 2), values), last


def backwards(
    count: int, link: Callable[[Place, Array], Array], last: Shaped[Array, ""], as_chain: bool
) -> tuple[Shaped[Array, ""], Shaped[Array, "count"]]:
    """x₀ and all the xᵢ, where xᵢ = link(i, xᵢ₊₁) and the one after the end is `last`."""
    if as_chain:
        later, first = chain(link, last, np.arange(count, dtype=np.int32)[::-1])
        return first, jnp.concatenate([first[None], later[:0:-1]])

    values = [last]
    for place in reversed(range(count)):
        values.append(ops.materialize(link(jnp.int32(place), values[-1])))
    return values[-1], ops.materialize(jnp.stack(values[:0:-1]))
