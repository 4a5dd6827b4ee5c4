"""Keeping short loops over the lanes vectorised, in a CPU's kernel.

XLA computes an array in one loop nest, with the last axis innermost. LLVM unrolls that loop if its
turns have few instructions in all, and XLA never vectorises what has been unrolled. So a sum of
two tables of 16 lanes is computed one number at a time. No option of `jax.jit` prevents this, but
a few more instructions in each turn do, and as vector instructions they cost little.
"""

from collections.abc import Sequence

import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn
from jaxtyping import Array, Int

from jaxpg.lanes import primitives, programs, rules, xla
from jaxpg.lanes.rules import Value

UNROLLED = 176
"""LLVM keeps a loop that has this many instructions over all its turns."""
TURNS = range(rules.VECTOR, 32)
"""Shorter loops fill no vector, and so few longer ones are unrolled that ballast loses time."""
TYPES = np.float32, np.float64, np.int32, np.uint32
LOOKUP = 3
"""The instructions that keep an index in range and read its entry."""
_MOVES = {"broadcast_in_dim", "dynamic_slice", "reshape", "slice", "squeeze", "transpose"}


def work(eqn: JaxprEqn, operands: Sequence[Value]) -> int:
    """The `Value.work` of an equation's result. Too high an estimate only forgoes the ballast."""
    name = eqn.primitive.name
    if name in rules.ELEMENTWISE or eqn.primitive is primitives.multiply_add_p:
        return min(UNROLLED, 1 + sum(map(_to_read, operands)))
    if eqn.primitive is primitives.lookup_p:
        return LOOKUP + _to_read(operands[1])
    if name not in _MOVES and name not in rules.REDUCTIONS:
        return 0
    before, after = (programs.shape_of(x).size for x in (eqn.invars[0], eqn.outvars[0]))
    if name in rules.REDUCTIONS:
        return before // max(after, 1) * (1 + _to_read(operands[0]))
    is_free = before == after and name != "transpose"
    return operands[0].work if is_free else max(1, operands[0].work)


def hidden_zeros() -> Int[Array, "2"]:
    """An argument for a kernel. Its first entry is 0, which neither XLA nor LLVM can see."""
    return xla.stored(lax.iota(np.int32, 2))


def added(array: Array, work: int, zero: Int[Array, ""]) -> Array:
    """The same bits, after enough idle instructions to keep their loop from being unrolled."""
    if not work or np.size(array) <= rules.VECTOR or array.dtype not in TYPES:
        return array
    turns = array.shape[-1]
    missing = UNROLLED // turns - work - 1
    if turns not in TURNS or missing <= 0:
        return array
    words = np.dtype(f"int{8 * array.dtype.itemsize}")
    bits, zero = lax.bitcast_convert_type(array, words), zero.astype(words)
    for count in range(missing):  # LLVM would merge operations of one kind
        bits = lax.bitwise_xor(bits, zero) if count % 2 else lax.add(bits, zero)
    return lax.bitcast_convert_type(bits, array.dtype)


def _to_read(operand: Value) -> int:
    """The instructions that bring an operand's entry into a register."""
    return operand.work or min(1, np.ndim(operand.array))
