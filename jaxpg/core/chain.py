"""The Markov chain that a policy induces, as maps on vectors of the states' values."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxpg.core.matrix import Matrix
from jaxpg.core.model import Model
from jaxpg.core.oracle import Oracle
from jaxpg.core.policy import Table
from jaxpg.lanes import ops

Scalar = Float[Array, ""]
Vector = Float[Array, "S"]

FUSED_LOOKUPS = 16
"""If a state has more look-ups, their addresses do not fit the registers of a single loop."""


class Chain(NamedTuple):
    """γP_π. The value after an episode's end is 0."""

    model: Model
    oracle: Oracle
    policy: Table
    leaving: Vector
    """1 - γ P(the episode goes on)."""
    merged: Matrix | None
    """γP_π without its diagonal, if the oracle has `neighbours`."""

    @classmethod
    def of(cls, model: Model, oracle: Oracle, policy: Table) -> "Chain":
        leaving = ops.materialize(_mean(policy, oracle.leaving))
        merged = oracle.neighbours.under(policy) if oracle.neighbours else None
        return cls(model, oracle, policy, leaving, merged)

    def mean(self, table: Table) -> Vector:
        """Each state's mean of a table under the policy."""
        return ops.materialize(_mean(self.policy, table))

    def step(self, values: Vector) -> Vector:
        """γP_π values. Nothing cancels, but each step adds the probabilities' rounding error."""
        return ops.materialize(self._of_next(self.oracle.forward.times(values)))

    def drift(self, values: Vector) -> Vector:
        """(γP_π - I) values. That error multiplies only the differences between states."""
        if self.merged:
            return self.merged.times(values, less=values) - self.leaving * values
        return self._of_next(expected_change(self.oracle, values)) - self.leaving * values

    def _of_next(self, table: Table) -> Vector:
        """`mean`, for a table that is computed from look-ups of the next states."""
        many = self.oracle.forward.columns.shape[1] * table.shape[1] > FUSED_LOOKUPS
        return _mean(self.policy, ops.materialize(table) if many else table)


def _mean(policy: Table, table: Table) -> Vector:
    return (policy * table).sum(1)


def expected_next(oracle: Oracle, values: Vector) -> Table:
    """γ E[values(s′) | s, a]."""
    return ops.materialize(oracle.forward.times(values))


def expected_change(oracle: Oracle, values: Vector) -> Table:
    """γ E[values(s′) - values(s) | s, a], over the outcomes that do not end the episode.

    Rounded probabilities do not sum to exactly 1, and near γ = 1 that error would be multiplied
    by 1/(1 - γ). In this form it multiplies only the differences between states.
    """
    own = jnp.broadcast_to(values[:, None], oracle.shortfall.shape)
    return oracle.forward.times(values, less=own)
