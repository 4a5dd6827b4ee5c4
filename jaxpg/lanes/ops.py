"""Table look-ups and loops for one run.

Each works as ordinary JAX. The interpreter gives them a faster form when it maps them over runs.
"""

import functools
import math
from collections.abc import Callable
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped, UInt32

from jaxpg.lanes import primitives

T = TypeVar("T")
Index = int | Int[Array, ""]
_LOG_TWO_HEAD = 355 / 512
"""The first nine bits of log 2, whose small multiples are exact."""


def lookup(table: Shaped[Array, "n"], index: Int[Array, "..."]) -> Shaped[Array, "..."]:
    """`table[index]`. An index that is out of range gives one of the entries."""
    return primitives.lookup_p.bind(table, jnp.asarray(index))


def accumulate(
    table: Float[Array, "n"], index: Int[Array, "..."], values: Float[Array, "..."]
) -> Float[Array, "n"]:
    """Add `values` at `index`, for indices known to be in range."""
    return primitives.accumulate_p.bind(table, index, values.astype(table.dtype))


def update(
    table: Shaped[Array, "n"],
    index: Int[Array, "..."],
    values: Shaped[Array, "..."],
    active: Bool[Array, "..."] | bool,
    combine: str,
) -> Shaped[Array, "n"]:
    """Combine the entries at `index` with `values` where `active`, as `COMBINERS` names it."""
    return primitives.update_p.bind(table, index, values, active, combine=combine)


def max_over_lanes(value: Shaped[ArrayLike, ""]) -> Shaped[Array, ""]:
    """The value itself for one run; under a map, its maximum over the runs.

    A loop bounded by this runs in step for all of them, and needs no masked copy of its
    state. Its body must be harmless to the runs that are done. If this is a while loop's very
    condition, an accelerator may make a few more turns after all are done.
    """
    return primitives.max_over_lanes_p.bind(jnp.asarray(value))


def materialize(value: Shaped[ArrayLike, "..."]) -> Shaped[Array, "..."]:
    """The value itself, stored once where XLA would compute it for each reader."""
    return primitives.materialize_p.bind(jnp.asarray(value))


def materialize_words(first: UInt32[Array, "..."], second: UInt32[Array, "..."]) -> list[Array]:
    """`materialize` for two arrays from one computation, which XLA would do once for each."""
    return primitives.materialize_words_p.bind(first, second)


def multiply_add(first: ArrayLike, second: ArrayLike, addend: ArrayLike) -> Float[Array, "..."]:
    """`first * second + addend`, which may be rounded once.

    Every other product is rounded before it is added.
    """
    dtype = jnp.result_type(first, second, addend)
    arrays = jnp.broadcast_arrays(*(jnp.asarray(x, dtype) for x in (first, second, addend)))
    return primitives.multiply_add_p.bind(*arrays)


def exp(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """eˣ for x ≤ 0, to about one unit in the last place. In float32 it is 0 below -87.7.

    XLA's own is a call, which its CPU back end leaves scalar in short loops.
    """
    if x.dtype != jnp.float32:
        return jnp.exp(x)
    x = jnp.maximum(x, -88.0)
    doublings = jnp.floor(multiply_add(x, np.float32(math.log2(math.e)), np.float32(0.5)))
    rest = multiply_add(doublings, np.float32(-_LOG_TWO_HEAD), x)
    rest = multiply_add(doublings, np.float32(_LOG_TWO_HEAD - math.log(2)), rest)
    terms = [jnp.float32(1 / math.factorial(power)) for power in range(7, -1, -1)]
    series = functools.reduce(lambda total, term: multiply_add(total, rest, term), terms)
    return series * lax.bitcast_convert_type((doublings.astype(jnp.int32) + 127) << 23, jnp.float32)


def kernel(function: Callable[[], T]) -> T:
    """Call `function`, and mark its loops as worth compiling into one piece of machine code."""

    def marked() -> T:
        leaves, structure = jax.tree.flatten(function())
        return jax.tree.unflatten(structure, primitives.kernel_p.bind(*map(jnp.asarray, leaves)))

    return jax.jit(marked)()


def loop(start: Index, stop: Index, body: Callable[[Int[Array, ""], T], T], carry: T) -> T:
    """`lax.fori_loop`, always as a while loop."""
    first = jnp.asarray(start, jnp.int32), carry
    return lax.while_loop(lambda x: x[0] < stop, lambda x: (x[0] + 1, body(*x)), first)[1]


def repeat(count: int, body: Callable[[Int[Array, ""], T], T], carry: T) -> T:
    """`loop` for a few short turns. Where their overhead would matter they are unrolled."""
    turns = cast(Array, np.arange(count, dtype=np.int32))  # so that each stays a constant
    return lax.scan(lambda old, turn: (body(turn, old), None), carry, turns)[0]


def choose(condition: Bool[Array, ""], if_true: T, if_false: T) -> T:
    """`jnp.where` on pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def when(condition: Bool[Array, ""], function: Callable[[T], T], value: T) -> T:
    """Apply `function` if `condition` holds. It costs nothing while no run needs it."""
    needed = max_over_lanes(condition.astype(jnp.int32))
    return loop(0, needed, lambda _, old: choose(condition, function(old), old), value)


def retry(
    attempt: Callable[[Bool[Array, ""], Bool[Array, ""], T], tuple[T, Array]],
    value: T,
    wanted: Bool[Array, ""] | bool = True,
) -> T:
    """Call `attempt(again, wanted, value)` once, and a second time if it asks for that.

    It returns a value, and whether to try again. Its code is compiled only once, and it may skip
    its work for a run whose result is not `wanted`. Such a run keeps `value`.
    """

    def turn(carry: tuple[Array, Array, T]) -> tuple[Array, Array, T]:
        count, wanted, old = carry
        new, failed = attempt(count > 0, wanted, old)
        return count + 1, wanted & failed, choose(wanted, new, old)

    first = jnp.int32(0), jnp.asarray(wanted), value
    return lax.while_loop(lambda x: (x[0] < 2) & max_over_lanes(x[1]), turn, first)[2]


def read(array: Shaped[Array, "n ..."], start: Index, size: int | None = None) -> Array:
    """Entry `start` of the first axis, or `size` entries from there."""
    start = _unsigned(start)
    part = lax.dynamic_slice_in_dim(array, start, size or 1, allow_negative_indices=False)
    return part if size else part.squeeze(0)


def read_column(array: Shaped[Array, "m n"], index: Index) -> Shaped[Array, "m"]:
    """Entry `index` of the second axis."""
    start = _unsigned(index)
    return lax.dynamic_slice_in_dim(array, start, 1, 1, allow_negative_indices=False).squeeze(1)


def write(array: Shaped[Array, "n ..."], index: Index, value: Array) -> Shaped[Array, "n ..."]:
    """Replace entry `index` of the first axis."""
    return write_block(array, index, jnp.expand_dims(value, 0))


def write_block(
    array: Shaped[Array, "n ..."], start: Index, values: Shaped[Array, "k ..."]
) -> Shaped[Array, "n ..."]:
    """Replace the entries from `start` on."""
    start = _unsigned(start)
    return lax.dynamic_update_slice_in_dim(array, values, start, 0, allow_negative_indices=False)


def _unsigned(index: Index) -> Array:
    """XLA moves every index inside its array. For an unsigned one that takes half the work."""
    return jnp.asarray(index).astype(jnp.uint32)
