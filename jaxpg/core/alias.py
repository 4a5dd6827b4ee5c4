"""Alias tables with integer thresholds: a draw from any row in constant time."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, UInt32

from jaxpg.core.bits import Bits
from jaxpg.core.component import Component, static
from jaxpg.lanes.ops import lookup, materialize


class Alias(Component):
    """Rows of cells, a power of two in each. Cell c has the two slots 2c and 2c + 1.

    Of the 2³² values of a word, each outcome gets its probability's share to within one,
    so an outcome that was not listed is impossible.
    """

    threshold: UInt32[Array, "cells"]
    width_bits: int | None = static()
    """log₂ of every row's cells; None where padding to one width would waste memory."""
    row_start: Int[Array, "rows"] | None = None
    row_bits: UInt32[Array, "rows"] | None = None
    cell_row: Int[Array, "cells"] | None = None

    @property
    def is_random(self) -> bool:
        """Whether any row has more than one outcome."""
        return self.width_bits != 0

    def sample(self, row: Int[Array, "..."], bits: Bits) -> Int[Array, "..."]:
        """The slot that `bits` picks in `row`."""
        return self.cell_and_slot(row, bits)[1]

    def cell_and_slot(
        self, row: Int[Array, "..."], bits: Bits
    ) -> tuple[Int[Array, "..."], Int[Array, "..."]]:
        """`sample`, with the slot's cell, which is known one look-up sooner."""
        if not self.is_random:
            return row, 2 * row
        width: UInt32[ArrayLike, "..."]
        if self.width_bits is None:
            assert self.row_start is not None and self.row_bits is not None
            start, width = lookup(self.row_start, row), lookup(self.row_bits, row)
        else:
            start, width = row << self.width_bits, np.uint32(self.width_bits)
        cell = materialize(start + (bits >> (32 - width)).astype(jnp.int32))
        return cell, 2 * cell + ((bits << width) >= lookup(self.threshold, cell))

    def row(self, slot: Int[Array, "..."]) -> Int[Array, "..."]:
        """The row that a slot belongs to."""
        if self.width_bits is None:
            assert self.cell_row is not None
            return lookup(self.cell_row, slot >> 1)
        return slot >> (self.width_bits + 1)


def alias_table(
    row: Int[np.ndarray, "N"], probability: Float[np.ndarray, "N"]
) -> tuple[Alias, Int[np.ndarray, "slots"]]:
    """Return the table, and the outcome in each slot. `row` is sorted and skips no row."""
    count = np.bincount(row)
    first = np.cumsum(count) - count
    bits = np.ceil(np.log2(count)).astype(np.int64)
    padded = len(count) << bits.max() <= max(2**16, 2 * (1 << bits).sum())
    bits = np.full_like(bits, bits.max()) if padded else np.maximum(bits, 1)
    start, cell_row = np.cumsum(1 << bits) - (1 << bits), np.arange(len(bits)).repeat(1 << bits)

    # Whole shares of 2³² from rounded running sums, which may wrap: only differences matter.
    fine = np.round(probability * 2.0**62).astype(np.uint64)
    running = np.cumsum(fine)
    running = (running - (running - fine)[first][row] + np.uint64(2**29)) >> np.uint64(30)
    running = np.minimum(running.astype(np.int64), 2**32)
    running[first + count - 1] = 2**32
    own, mass = np.zeros((2, len(cell_row)), np.int64)
    cell = start[row] + np.arange(len(row)) - first[row]
    own[cell], mass[cell] = np.arange(len(row)), np.diff(running, prepend=0)
    mass[start[1:]] += 2**32

    kept, other = _balance(mass, 1 << (32 - bits[cell_row]))
    slots = np.stack([own[np.where(kept > 0, np.arange(len(own)), other)], own[other]], 1).ravel()
    threshold = np.minimum(kept << bits[cell_row], 2**32 - 1).astype(np.uint32)
    if padded:
        return Alias(threshold, int(bits[0])), slots  # type: ignore[arg-type]
    ragged = start.astype(np.int32), bits.astype(np.uint32), cell_row.astype(np.int32)
    return Alias(threshold, None, *ragged), slots  # type: ignore[arg-type]


def _balance(
    mass: Int[np.ndarray, "cells"], room: Int[np.ndarray, "cells"]
) -> tuple[Int[np.ndarray, "cells"], Int[np.ndarray, "cells"]]:
    """What each cell keeps of its own outcome, and the cell whose outcome fills the rest.

    Lay the light cells' deficits end to end, and the heavy cells' excesses beside them.
    A light cell is filled by the heavy one at its start. A heavy one that gives too much
    is filled by the next. Every row's deficits equal its excesses, so rows never mix.
    """
    light, heavy = np.flatnonzero(mass < room), np.flatnonzero(mass > room)
    deficit = (room - mass)[light]
    wanted, offered = np.cumsum(deficit), np.cumsum((mass - room)[heavy])
    kept, other = np.minimum(mass, room), np.arange(len(mass))
    other[light] = heavy[np.searchsorted(offered, wanted - deficit, "right")]
    overdrawn = wanted[np.searchsorted(wanted, offered)] - offered
    kept[heavy] -= overdrawn
    other[heavy] = np.where(overdrawn > 0, np.roll(heavy, -1), heavy)
    return kept, other
