"""Starts for the sweeps in float64, found in float32 by iterative refinement.

Twice the digits take twice the sweeps, and in float64 each sweep takes twice as long. Here the
residual is taken in float64 and its correction is found in float32. The sweeps in float64 that
follow judge the result as they would any start, so only their speed depends on it.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxpg.core import carry, sweeps
from jaxpg.core.chain import Chain, Scalar, Vector
from jaxpg.core.oracle import STANDARD, Oracle
from jaxpg.core.policy import Table
from jaxpg.core.precision import DOUBLE, SINGLE
from jaxpg.core.survival import Lifetime
from jaxpg.core.visits import first_visits, visits_correction, visits_residual
from jaxpg.lanes import ops

ROUNDS = 2
GAIN = STANDARD[SINGLE].tolerance
"""What one round can divide the error by."""


def helps(oracle: Oracle) -> bool:
    """Whether the sweeps are in float64, and sure to have a limit."""
    return oracle.optimal.dtype == DOUBLE and not oracle.open_ended


def start_for_values(
    chain: Chain,
    costs: Vector,
    guess: Vector,
    weights: Vector,
    allowed_error: Callable[[Scalar], Scalar],
    wanted: Bool[Array, ""],
) -> Vector:
    """Nearly the limit of `sweeps.back_up`, which explains the arguments."""
    single = carry.as_state(chain, SINGLE)
    zeros = jnp.zeros_like(guess, SINGLE)

    def refine(_: Int[Array, ""], values: Vector) -> Vector:
        residual = ops.materialize(costs + chain.drift(values))
        scale = ops.materialize(jnp.maximum(abs(residual).max(), jnp.finfo(DOUBLE).tiny))
        needed = ops.materialize(
            (allowed_error((weights * values).sum()) / scale / 4).astype(SINGLE)
        )
        correction = sweeps.back_up(
            single,
            (residual * ops.materialize(1 / scale)).astype(SINGLE),
            zeros,
            chain.oracle.max_steps,
            weights.astype(SINGLE),
            lambda mean: jnp.maximum(GAIN * jnp.maximum(abs(mean), 1), needed),
            wanted=wanted,
        )
        return values + scale * correction.values

    return ops.loop(0, ROUNDS, refine, guess)


def start_for_visits(oracle: Oracle, policy: Table, life: Lifetime) -> Vector:
    """Nearly `count_visits`."""
    single, single_policy, reach = carry.as_state((oracle, policy, life.reach), SINGLE)

    def refine(count: Int[Array, ""], visits: Vector) -> Vector:
        residual = visits_residual(oracle, policy, visits).astype(SINGLE)
        tolerance = jnp.where(count == 0, GAIN, single.tolerance / 4)
        correction = visits_correction(
            single.replace(tolerance=tolerance),
            single_policy,
            life._replace(reach=reach),
            visits.astype(SINGLE),
            residual,
        )
        visits = ops.materialize(jnp.maximum(visits + correction, 0))
        # Where no episode ends, the sweeps take the total to be right, and would never mend it.
        return visits * ops.materialize(jnp.where(oracle.episodic, 1, first.sum() / visits.sum()))

    first = first_visits(oracle, life)
    return ops.loop(0, ROUNDS, refine, first)
