"""General operations, rewritten for one run in the few that the interpreter maps well.

Indexing becomes look-ups and updates in a flat table, and small products become sums. Each
function takes the equation and its operands.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn
from jaxtyping import Array, Bool, Int

from jaxpg.lanes import ops
from jaxpg.lanes.programs import shape_of

MOST_PRODUCTS = 2**15
"""A matrix product with more multiplications than this is left to XLA's own routine."""
LONGEST_RUNNING_TOTAL = 32
MOST_INDICES = 2**16
"""Indexing that moves more entries than this is left to XLA, which copies whole slices."""

SCATTERS = {
    "scatter": "set",
    "scatter-add": "add",
    "scatter-mul": "multiply",
    "scatter-min": "min",
    "scatter-max": "max",
}
_RUNNING = {"cumsum": lax.add, "cumprod": lax.mul, "cummax": lax.max, "cummin": lax.min}
Decomposition = Callable[..., Array]


def decomposition_of(eqn: JaxprEqn) -> Decomposition | None:
    """The function that can stand in for an equation, if there is one and it is worth using."""
    name = eqn.primitive.name
    if name not in _FUNCTIONS:
        return None
    first, result = shape_of(eqn.invars[0]), shape_of(eqn.outvars[0])
    if not first.size or not result.size or jnp.issubdtype(first.dtype, jax.dtypes.extended):
        return None
    if name == "dot_general":
        (summed, _), _ = eqn.params["dimension_numbers"]
        work, limit = result.size * math.prod(first.shape[axis] for axis in summed), MOST_PRODUCTS
    elif name in _RUNNING:
        work, limit = first.shape[eqn.params["axis"]], LONGEST_RUNNING_TOTAL
    elif name in SCATTERS or name == "dynamic_update_slice":
        work, limit = shape_of(eqn.invars[2 if name in SCATTERS else 1]).size, MOST_INDICES
    else:
        work, limit = result.size, MOST_INDICES
    return _FUNCTIONS[name] if 0 < work <= limit else None


def _positions(
    table: tuple[int, ...],
    sizes: Sequence[int],
    starts: dict[int, Array],
    axes: dict[int, int],
    shape: tuple[int, ...],
) -> tuple[Int[Array, "..."], Bool[Array, "..."]]:
    """Flat positions in windows of a table, and whether each window lay wholly inside it.

    Along the table's axis d, a window has `sizes[d]` entries from `starts[d]`, moved inside if
    need be, and they run along axis `axes[d]` of the result.
    """
    flat, inside = jnp.zeros(shape, jnp.int32), jnp.ones(shape, bool)
    for axis, length in enumerate(table):
        place = lax.broadcasted_iota(jnp.int32, shape, axes[axis]) if axis in axes else 0
        if axis in starts:
            start = starts[axis].astype(jnp.int32)
            moved = jnp.clip(start, 0, length - sizes[axis])
            place, inside = place + moved, inside & (moved == start)
        flat += place * math.prod(table[axis + 1 :])
    return flat, inside


def _indexed_positions(
    table: tuple[int, ...],
    indices: Int[Array, "... k"],
    shape: tuple[int, ...],
    window_axes: Sequence[int],
    dropped: Sequence[int],
    indexed: Sequence[int],
    batching: dict[int, int],
) -> tuple[Int[Array, "..."], Bool[Array, "..."]]:
    """`_positions` for XLA's gather and scatter, whose parameters mirror each other."""
    batch_axes = [axis for axis in range(len(shape)) if axis not in window_axes]
    kept = [axis for axis in range(len(table)) if axis not in (*dropped, *batching)]
    axes = dict(zip(kept, window_axes, strict=True))
    sizes = [shape[axes[axis]] if axis in axes else 1 for axis in range(len(table))]
    axes |= {axis: batch_axes[other] for axis, other in batching.items()}
    starts = {
        axis: lax.broadcast_in_dim(indices[..., column], shape, batch_axes)
        for column, axis in enumerate(indexed)
    }
    return _positions(table, sizes, starts, axes, shape)


def _window(table: Array, starts: Sequence[Array], shape: tuple[int, ...]) -> Int[Array, "..."]:
    """The flat positions of a dynamic slice."""
    moving = {axis: start for axis, start in enumerate(starts) if shape[axis] < table.shape[axis]}
    corner, _ = _positions(table.shape, shape, moving, {}, ())
    offsets, _ = _positions(table.shape, shape, {}, dict(enumerate(range(table.ndim))), shape)
    return ops.materialize(corner) + offsets


def _read(table: Array, positions: Int[Array, "..."]) -> Array:
    """The entries are stored, or XLA would copy the table before its next update."""
    return ops.materialize(ops.lookup(table.ravel(), positions))


def _gather(eqn: JaxprEqn, table: Array, indices: Array) -> Array:
    numbers = eqn.params["dimension_numbers"]
    positions, inside = _indexed_positions(
        table.shape,
        indices,
        shape_of(eqn.outvars[0]).shape,
        numbers.offset_dims,
        numbers.collapsed_slice_dims,
        numbers.start_index_map,
        dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)),
    )
    found = _read(table, positions)
    if eqn.params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
        return found
    return jnp.where(inside, found, jnp.asarray(eqn.params["fill_value"], table.dtype))


class Writes(NamedTuple):
    """Values for some flat positions of a table. Only the active ones count."""

    positions: Int[Array, "..."]
    values: Array
    active: Bool[Array, "..."] | bool


def writes_of(eqn: JaxprEqn, table: Array, *operands: Array) -> Writes:
    """What a scatter or a dynamic update writes."""
    if eqn.primitive.name not in SCATTERS:
        values, *starts = operands
        return Writes(_window(table, starts, values.shape), values, jnp.ones(values.shape, bool))
    indices, values = operands
    numbers = eqn.params["dimension_numbers"]
    positions, inside = _indexed_positions(
        table.shape,
        indices,
        values.shape,
        numbers.update_window_dims,
        numbers.inserted_window_dims,
        numbers.scatter_dims_to_operand_dims,
        dict(
            zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
        ),
    )
    return Writes(positions, values, inside | (eqn.params["mode"] == lax.GatherScatterMode.CLIP))


def written(eqn: JaxprEqn, table: Array, writes: Writes) -> Array:
    """The table after such writes."""
    (positions, values, active), combine = writes, SCATTERS.get(eqn.primitive.name, "set")
    if combine == "add":
        added = ops.accumulate(table.ravel(), positions, jnp.where(active, values, 0))
        return added.reshape(table.shape)
    return ops.update(table.ravel(), positions, values, active, combine).reshape(table.shape)


def _dynamic_slice(eqn: JaxprEqn, table: Array, *starts: Array) -> Array:
    return _read(table, _window(table, starts, shape_of(eqn.outvars[0]).shape))


def _write(eqn: JaxprEqn, table: Array, *operands: Array) -> Array:
    writes = writes_of(eqn, table, *operands)
    if eqn.primitive.name not in SCATTERS:  # a constant flag, unlike an array, is never tested
        writes = writes._replace(active=True)
    return written(eqn, table, writes)


def _dot(eqn: JaxprEqn, left: Array, right: Array) -> Array:
    summed, shared = eqn.params["dimension_numbers"]
    result = shape_of(eqn.outvars[0])
    lengths = [left.shape[axis] for axis in summed[0]]
    free = itertools.count(len(shared[0]))

    def spread(array: Array, side: int) -> Array:
        """The array with the result's axes, and then the summed ones."""
        places = {axis: place for place, axis in enumerate(shared[side])}
        places |= {axis: result.ndim + place for place, axis in enumerate(summed[side])}
        targets = [places[axis] if axis in places else next(free) for axis in range(array.ndim)]
        order = sorted(range(array.ndim), key=targets.__getitem__)
        stored = ops.materialize(array.astype(result.dtype)).transpose(order)
        return lax.broadcast_in_dim(stored, (*result.shape, *lengths), sorted(targets))

    products = (spread(left, 0) * spread(right, 1)).reshape(*result.shape, -1)
    return ops.materialize(products.sum(-1, dtype=result.dtype))


def _arg_extreme(eqn: JaxprEqn, array: Array) -> Array:
    (axis,), extreme = eqn.params["axes"], jnp.max if eqn.primitive.name == "argmax" else jnp.min
    found = (array == ops.materialize(extreme(array, axis, keepdims=True))) | (array != array)
    places = lax.broadcasted_iota(eqn.params["index_dtype"], array.shape, axis)
    return jnp.where(found, places, array.shape[axis] - 1).min(axis)


def _running_total(eqn: JaxprEqn, array: Array) -> Array:
    axis, direction = eqn.params["axis"], -1 if eqn.params["reverse"] else 1
    slices = [lax.index_in_dim(array, place, axis) for place in range(array.shape[axis])]
    totals = itertools.accumulate(slices[::direction], _RUNNING[eqn.primitive.name])
    return lax.concatenate(list(totals)[::direction], axis)


_FUNCTIONS: dict[str, Decomposition] = {
    "gather": _gather,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _write,
    "dot_general": _dot,
    **dict.fromkeys(("argmax", "argmin"), _arg_extreme),
    **dict.fromkeys(SCATTERS, _write),
    **dict.fromkeys(_RUNNING, _running_total),
}


def traced(eqn: JaxprEqn, function: Decomposition) -> ClosedJaxpr:
    """The decomposition as a program."""
    return jax.make_jaxpr(functools.partial(function, eqn))(*map(shape_of, eqn.invars))
