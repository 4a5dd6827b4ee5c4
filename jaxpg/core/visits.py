"""How often a policy visits each state, found by sweeps of the transposed model."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxpg.core.chain import Vector
from jaxpg.core.oracle import MissingTranspose, Oracle
from jaxpg.core.policy import Table
from jaxpg.core.survival import Lifetime
from jaxpg.lanes import ops


def count_visits(oracle: Oracle, policy: Table, life: Lifetime, start: Vector) -> Vector:
    """Σ_t γᵗ P(s_t = s) from the training distribution, each state's to its own digits."""
    residual = visits_residual(oracle, policy, start)
    return jnp.maximum(start + visits_correction(oracle, policy, life, start, residual), 0)


def first_visits(oracle: Oracle, life: Lifetime) -> Vector:
    """A start for the sweeps. Where no episode ends the total is known, and only mixing is left."""
    return oracle.initial * jnp.where(oracle.episodic, 1, 1 + life.reach)


def visits_residual(oracle: Oracle, policy: Table, visits: Vector) -> Vector:
    """What one sweep would add to an estimate of the visits."""
    return oracle.initial - visits + _push(oracle, policy, visits)


def visits_correction(
    oracle: Oracle, policy: Table, life: Lifetime, start: Vector, residual: Vector
) -> Vector:
    """What all the sweeps would add to `start`, given what the first one does."""

    def without_drift(change: Vector) -> Vector:
        """Where no episode ends, the changes sum to 0 but for rounding."""
        excess = ops.materialize(jnp.where(oracle.episodic, 0, change.sum()))
        return ops.materialize(change - excess * oracle.initial)

    def unfinished(carry: tuple[Int[Array, ""], Vector, Vector]) -> Bool[Array, ""]:
        count, added, change = carry
        allowed = oracle.tolerance * jnp.maximum(start + added, 0)
        return (count < life.steps) & (life.reach * abs(change) > allowed).any()

    def sweep(carry: tuple[Int[Array, ""], Vector, Vector]) -> tuple[Array, Vector, Vector]:
        count, added, change = carry
        change = without_drift(_push(oracle, policy, change))
        return count + 1, added + change, change

    first = without_drift(residual)
    return ops.kernel(lambda: lax.while_loop(unfinished, sweep, (jnp.int32(1), first, first))[1])


def _push(oracle: Oracle, policy: Table, mass: Vector) -> Vector:
    """γP_πᵀ mass."""
    if oracle.backward is None:
        raise MissingTranspose
    return ops.materialize(oracle.backward.times(ops.materialize(mass[:, None] * policy).ravel()))
