"""What a policy loses against the best one, in units of the value range.

The loss of a state is V*(s) - V^π(s): the value of π with the shortfall Δ ≥ 0 as its cost. So
nothing cancels, as it would in F* - F.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxpg.core import survival, sweeps
from jaxpg.core.chain import Chain, Scalar, Vector
from jaxpg.core.model import Model
from jaxpg.core.oracle import Oracle
from jaxpg.core.policy import Table
from jaxpg.lanes import ops

Found = tuple[Scalar, Vector]
"""A loss, and each state's."""


def policy_gap(model: Model, oracle: Oracle, policy: Table, guess: Vector | None = None) -> Found:
    """F* - F, and the states' losses, which are the next call's `guess`.

    An endless policy at γ = 1 is judged on its first `LONGEST_EPISODE` steps. If it is still
    paying costs then, its gap is infinite.
    """
    chain = Chain.of(model, oracle, policy)
    life, costs = survival.lifetime(chain), chain.mean(oracle.shortfall)
    first = sweeps.cold_start(chain, costs, life.reach) if guess is None else guess

    def allowed_error(loss: Scalar) -> Scalar:
        return oracle.allowed_error(loss, oracle.tolerance)

    def attempt(from_zero: Array, wanted: Array, _: Found) -> tuple[Found, Bool[Array, ""]]:
        """Sweeps from a guess that is far greater than their result are made again from 0."""
        start = jnp.where(from_zero, 0, jnp.where(life.endless, oracle.optimal, first))
        found = sweeps.back_up(
            chain,
            costs,
            start,
            life.steps,
            oracle.evaluation,
            allowed_error,
            life.reach,
            wanted,
            oracle.reachable,
        )
        loss = jnp.maximum((oracle.evaluation * found.values).sum(), 0)
        blurred = sweeps.cancellation(start, found.values) > 16 * allowed_error(loss)
        still_paying = life.steps * (oracle.evaluation * found.change).sum() > 1e-3 * loss
        loss = jnp.where(life.endless & still_paying, jnp.inf, loss)
        return (loss, found.values), wanted & blurred & ~jnp.asarray(life.endless)

    if not oracle.solves_directly:
        loss, losses = ops.retry(attempt, (jnp.zeros_like(oracle.level), first))
        return loss - oracle.reference, losses
    loss = direct_loss(chain, costs)
    if oracle.open_ended:
        loss, _ = ops.retry(attempt, (loss, first), wanted=life.endless)
    return loss - oracle.reference, first


def direct_loss(chain: Chain, costs: Vector, wanted: Bool[Array, ""] | bool = True) -> Scalar:
    """F* - F with no sweeps, for an oracle that `solves_directly`."""
    oracle = chain.oracle

    def loss(zero: Scalar) -> Scalar:
        if oracle.elimination is not None:
            # The zero keeps XLA from preparing the window where no run wants it.
            return oracle.elimination.loss(ops.materialize(chain.policy + zero))
        assert oracle.neighbours is not None and chain.merged is not None
        sums = oracle.neighbours.sums_in_order(chain.merged, costs, chain.leaving)
        return (oracle.evaluation * sums).sum()

    return ops.when(jnp.asarray(wanted), loss, jnp.zeros_like(oracle.level))
