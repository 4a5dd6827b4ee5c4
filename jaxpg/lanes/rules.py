"""How each primitive is mapped over a trailing axis of lanes.

A rule takes the equation, the number of lanes and the operands. Primitives that have none
go through `jax.vmap`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn
from jaxtyping import Array

from jaxpg.lanes import ops, primitives, programs, xla
from jaxpg.lanes.primitives import UNCHECKED

Materialize = Callable[[Array, int], Array]
"""It stores an array, given its `Value.work`."""

MOST_SELECTED = 16
"""Up to this length, selecting among a table's entries beats gathering from it."""
UNROLLED_UPDATES = 16
"""A loop's own overhead is greater than the update of one entry."""
VECTOR = 8
"""Fewer lanes than this do not fill a vector register."""

ELEMENTWISE = frozenset(
    """abs add add_any and atan2 ceil clamp clz convert_element_type copy cos digamma div eq erf
    erf_inv erfc exp exp2 expm1 floor ge gt integer_pow is_finite le lgamma log log1p logistic lt
    max min mul ne neg nextafter not or pow rem round rsqrt select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin sqrt square stop_gradient sub tan tanh
    xor""".split()  # noqa: SIM905
)
REDUCTIONS = {
    "reduce_sum": lax.add,
    "reduce_prod": lax.mul,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}


class Value(NamedTuple):
    """An array that all lanes share or, if `mapped`, one with the lanes as its last axis."""

    array: Array
    mapped: bool
    work: int = 0
    """About how many instructions give one entry, if XLA has yet to compute the array."""

    def spread(self, lanes: int, shape: tuple[int, ...] | None = None) -> Array:
        """The array with a lane axis, broadcast to `shape` in each lane."""
        array = self.array if self.mapped else lax.expand_dims(self.array, (np.ndim(self.array),))
        return jnp.broadcast_to(array, (*(array.shape[:-1] if shape is None else shape), lanes))


def reduce(eqn: JaxprEqn, array: Array, materialize: Materialize) -> Array:
    """Reduce in an order that depends on the axes' lengths alone, never on the lanes."""
    combine = REDUCTIONS[eqn.primitive.name]

    def fold(array: Array, axis: int) -> Array:
        length = array.shape[axis]
        width = 1 if length <= 32 else length // 12
        starts = range(0, length - width + 1, width)
        total = functools.reduce(
            combine, (lax.slice_in_dim(array, i, i + width, axis=axis) for i in starts)
        )
        if width == 1:
            return lax.squeeze(total, (axis,))
        total = fold(materialize(total, 2 * len(starts)), axis)
        if length % width:
            rest = lax.slice_in_dim(array, length - length % width, length, axis=axis)
            total = combine(total, fold(rest, axis))
        return total

    return functools.reduce(fold, sorted(eqn.params["axes"], reverse=True), array)


def by_vmap(eqn: JaxprEqn, lanes: int, *operands: Value) -> list[Array]:
    """The rule for every primitive that has none of its own."""
    axes = tuple(-1 if operand.mapped else None for operand in operands)
    mapped = jax.vmap(functools.partial(programs.bind, eqn), axes, -1, axis_size=lanes)
    return mapped(*(operand.array for operand in operands))


def result_shape(eqn: JaxprEqn) -> tuple[int, ...]:
    return programs.shape_of(eqn.outvars[0]).shape


def _elementwise(eqn: JaxprEqn, lanes: int, *operands: Value) -> Array:
    def fit(operand: Value) -> Array:
        scalar = (
            not operand.mapped and not np.ndim(operand.array) and eqn.primitive.name != "select_n"
        )
        return operand.array if scalar else operand.spread(lanes, result_shape(eqn))

    return eqn.primitive.bind(*map(fit, operands), **eqn.params)


def _multiply_add(eqn: JaxprEqn, lanes: int, *operands: Value) -> Array:
    return ops.multiply_add(*(operand.spread(lanes, result_shape(eqn)) for operand in operands))


def _bitcast(eqn: JaxprEqn, lanes: int, operand: Value) -> Array:
    """Between types of different widths it adds or removes a last axis, where the lanes are."""
    if operand.array.ndim == len(result_shape(eqn)) + 1:
        return programs.bind(eqn, operand.array)[0]
    return by_vmap(eqn, lanes, operand)[0]


def _reverse(eqn: JaxprEqn, lanes: int, operand: Value) -> Array:
    return programs.bind(eqn, operand.array)[0]


def _broadcast(eqn: JaxprEqn, lanes: int, operand: Value) -> Array:
    kept = (*eqn.params["broadcast_dimensions"], len(result_shape(eqn)))
    return lax.broadcast_in_dim(operand.array, (*result_shape(eqn), lanes), kept)


def _reshape(eqn: JaxprEqn, lanes: int, operand: Value) -> Array:
    if eqn.params.get("dimensions") and eqn.primitive.name == "reshape":
        return by_vmap(eqn, lanes, operand)[0]
    return lax.reshape(operand.array, (*result_shape(eqn), lanes))


def _transpose(eqn: JaxprEqn, lanes: int, operand: Value) -> Array:
    return lax.transpose(operand.array, (*eqn.params["permutation"], len(result_shape(eqn))))


def _slice(eqn: JaxprEqn, lanes: int, operand: Value) -> Array:
    start, limit, strides = (eqn.params[k] for k in ("start_indices", "limit_indices", "strides"))
    return lax.slice(operand.array, (*start, 0), (*limit, lanes), strides and (*strides, 1))


def _concatenate(eqn: JaxprEqn, lanes: int, *operands: Value) -> Array:
    return lax.concatenate([x.spread(lanes) for x in operands], eqn.params["dimension"])


def _stack(eqn: JaxprEqn, lanes: int, *operands: Value) -> Array:
    return jnp.stack([x.spread(lanes) for x in operands], eqn.params["axis"])


def moves_alike(eqn: JaxprEqn, operands: Sequence[Value]) -> bool:
    """Whether this is a dynamic slice or update that has one position in all lanes."""
    arrays = {"dynamic_slice": 1, "dynamic_update_slice": 2}.get(eqn.primitive.name)
    return arrays is not None and not any(start.mapped for start in operands[arrays:])


def _dynamic(eqn: JaxprEqn, lanes: int, *operands: Value) -> Array:
    """A dynamic slice or update. It stays one where all lanes have the same position."""
    count = 1 if eqn.primitive.name == "dynamic_slice" else 2
    if len(operands) == count or not moves_alike(eqn, operands):
        return by_vmap(eqn, lanes, *operands)[0]
    arrays, starts = (
        [x.spread(lanes) for x in operands[:count]],
        [x.array for x in operands[count:]],
    )
    params = {"slice_sizes": (*result_shape(eqn), lanes)} if count == 1 else {}
    return eqn.primitive.bind(*arrays, *starts, np.zeros((), starts[0].dtype), **params)


def _flat(index: Value, lanes: int) -> Array:
    """Positions in a mapped table that has been flattened."""
    spread = index.spread(lanes)
    return spread * lanes + lax.broadcasted_iota(spread.dtype, spread.shape, spread.ndim - 1)


def lookup(lanes: int, table: Value, index: Value, materialize: Materialize) -> Array:
    """The rule for `ops.lookup`."""
    if not index.mapped:
        return primitives.gather_rows(table.array, index.array)
    if lanes >= VECTOR and len(table.array) <= MOST_SELECTED:
        shape, bit = index.array.shape, 1
        entries = [
            jnp.broadcast_to(lax.index_in_dim(table.array, i, keepdims=False), shape)
            for i in range(len(table.array))
        ]
        while len(entries) > 1:
            odd, pairs = (index.array & bit) != 0, range(0, len(entries) - 1, 2)
            rest = entries[2 * len(pairs) :]
            entries, bit = (
                [lax.select(odd, entries[i + 1], entries[i]) for i in pairs] + rest,
                2 * bit,
            )
        return entries[0]
    if table.mapped:
        # Unless both are stored first, LLVM works out each lane's position on its own, and then
        # takes it apart into a row and a lane again.
        flat = materialize(table.array.ravel(), 0)
        return ops.lookup(flat, materialize(_flat(index, lanes), index.work + 3))
    return ops.lookup(table.array, index.array)


def _accumulate(eqn: JaxprEqn, lanes: int, table: Value, index: Value, values: Value) -> Array:
    array = table.spread(lanes)
    if not index.mapped and lanes >= VECTOR:
        return array.at[index.array].add(values.spread(lanes), **UNCHECKED)
    entries = _flat(index, lanes), values.spread(lanes)
    added = primitives.accumulate_p.bind(array.ravel(), *entries, **_interleaved(eqn, lanes))
    return added.reshape(array.shape)


def _update(
    eqn: JaxprEqn, lanes: int, table: Value, index: Value, values: Value, active: Value
) -> Array:
    array, combine = table.spread(lanes), eqn.params["combine"]
    entries = (
        _flat(index, lanes),
        values.spread(lanes),
        active.spread(lanes, programs.shape_of(eqn.invars[1]).shape),
    )
    params = _interleaved(eqn, lanes) | {"combine": combine}
    return primitives.update_p.bind(array.ravel(), *entries, **params).reshape(array.shape)


def _interleaved(eqn: JaxprEqn, lanes: int) -> dict[str, int]:
    """For an enclosing map: the lanes that share the flat table, whose updates never meet."""
    return {"interleaved": eqn.params.get("interleaved", 1) * lanes}


def update_singly(
    eqn: JaxprEqn, lanes: int, table: Value, index: Value, values: Value, *active: Value
) -> Array:
    """`accumulate` or `update` with no scatter, which XLA cannot put inside a kernel."""
    combine, array = primitives.COMBINERS[eqn.params.get("combine", "add")], table.spread(lanes)
    shape = programs.shape_of(eqn.invars[1]).shape
    masks = [mask for mask in active if not _is_always_true(mask)]
    entries = _flat(index, lanes), *(each.spread(lanes, shape) for each in (values, *masks))
    # Stored while they have a lane axis: a flat loop over them would not be vectorised.
    columns = [xla.stored(each).ravel() for each in entries]
    turns, rest = divmod(len(columns[0]), UNROLLED_UPDATES)
    whole = turns * UNROLLED_UPDATES
    by_turn = [column[:whole].reshape(turns, UNROLLED_UPDATES) for column in columns]

    def update_one(array: Array, position: Array, amount: Array, *allowed: Array) -> Array:
        old = ops.read(array, position)
        new = combine(old, amount)
        for mask in allowed:
            new = jnp.where(mask, new, old)
        return xla.stored(ops.write(array, position, new))

    def next_turn(turn: Array, array: Array) -> Array:
        for place in range(UNROLLED_UPDATES):
            corner = turn.astype(jnp.uint32), np.uint32(place)
            array = update_one(
                array, *(lax.dynamic_slice(x, corner, (1, 1))[0, 0] for x in by_turn)
            )
        return array

    flat = ops.loop(0, turns, next_turn, array.ravel()) if turns else array.ravel()
    for place in range(whole, whole + rest):
        flat = update_one(flat, *(column[place] for column in columns))
    return flat.reshape(array.shape)


def _is_always_true(mask: Value) -> bool:
    return isinstance(mask.array, np.ndarray) and bool(mask.array.all())


RULES: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    "bitcast_convert_type": _bitcast,
    "rev": _reverse,
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "dynamic_slice": _dynamic,
    "dynamic_update_slice": _dynamic,
    "reshape": _reshape,
    "slice": _slice,
    "squeeze": _reshape,
    "stack": _stack,
    "transpose": _transpose,
    primitives.accumulate_p.name: _accumulate,
    primitives.multiply_add_p.name: _multiply_add,
    primitives.update_p.name: _update,
}
