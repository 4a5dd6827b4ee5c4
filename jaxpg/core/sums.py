"""Running totals that lose no small term."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from jaxpg.core.names import stored_as
from jaxpg.lanes.ops import materialize


@stored_as(high="high", low="low")
class Sum(NamedTuple):
    """A float and what rounding left out of it: twice the digits together."""

    high: Float[Array, "..."]
    low: Float[Array, "..."]

    @classmethod
    def of(cls, value: Float[Array, "..."]) -> "Sum":
        return cls(value, jnp.zeros_like(value))

    def add(self, term: Float[Array, "..."]) -> "Sum":
        """Kahan's compensated addition."""
        if not jnp.ndim(term):  # for a single run, XLA would fuse a product into the next sum
            term = materialize(term)
        term = materialize(term + self.low)
        low = materialize(term - ((self.high + term) - self.high))
        # `high + term` again, to rounding. As this needs `low`, XLA need not copy `high` first.
        return Sum(self.high + (term - low), low)

    def add_unless_zero(self, term: Float[Array, "..."]) -> "Sum":
        """`add`, but a term of 0 is sure to move no bit between the two floats."""
        term = materialize(term)
        kept = jnp.where(term == 0, self.low, 0)
        added = Sum(self.high, self.low - kept).add(term)
        return Sum(added.high, added.low + kept)

    def on_host(self) -> Float[np.ndarray, "..."]:
        """The total in float64."""
        return np.asarray(self.high, np.float64) + np.asarray(self.low)


@stored_as(high="high", low="low")
class Count(NamedTuple):
    """A 64-bit count in two words."""

    high: UInt32[Array, "..."]
    low: UInt32[Array, "..."]

    @classmethod
    def zero(cls) -> "Count":
        return cls(jnp.uint32(0), jnp.uint32(0))

    def add(self, term: Int[Array, "..."]) -> "Count":
        low = self.low + term.astype(jnp.uint32)
        return Count(self.high + (low < self.low), low)

    def on_host(self) -> Int[np.ndarray, "..."]:
        """The count in int64."""
        return np.asarray(self.high, np.int64) << 32 | np.asarray(self.low)
