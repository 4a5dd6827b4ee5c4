"""The gap of the objective with discounted entropy, from its own optimum. It needs float64."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxpg.core import sweeps
from jaxpg.core.chain import Chain, Scalar, Vector, expected_next
from jaxpg.core.model import Model
from jaxpg.core.oracle import Oracle
from jaxpg.core.policy import Table, log_softmax
from jaxpg.core.survival import lifetime
from jaxpg.lanes import ops

MOST_SWEEPS = 10**6
"""At γ = 1 entropy can be earned for ever. Values that still rise after this many are infinite."""


def soft_gap(model: Model, oracle: Oracle, log_policy: Table, temperature: Scalar) -> Scalar:
    """The soft optimum's value less the policy's, in units of the value range.

    It is λ Σ_s visits(s) KL(π(· | s) ‖ π*(· | s)), in which nothing cancels.
    """
    temperature = jnp.maximum(temperature / (oracle.unit * model.reward_scale), 1e-200)
    log_best, bounded = _soft_optimal_policy(model, oracle, temperature)
    policy, ratio = jnp.where(model.available, jnp.exp(log_policy), 0), log_best - log_policy
    near = policy * (jnp.expm1(jnp.minimum(ratio, 1)) - ratio)
    far = jnp.exp(log_best) - policy * (1 + ratio)
    costs = oracle.acting * temperature * jnp.where(ratio < 1, near, far).sum(1)

    def allowed_error(loss: Scalar) -> Scalar:
        return jnp.maximum(oracle.tolerance * loss, oracle.resolution)

    chain, start = Chain.of(model, oracle, policy), jnp.zeros_like(costs)
    life = lifetime(chain)
    found = sweeps.back_up(
        chain, costs, start, life.steps, oracle.evaluation, allowed_error, life.reach
    )
    return jnp.where(bounded, (oracle.evaluation * found.values).sum(), jnp.inf)


def _soft_optimal_policy(
    model: Model, oracle: Oracle, temperature: Scalar
) -> tuple[Table, Bool[Array, ""]]:
    """log π*, by soft value iteration on the soft values less V*; and whether that converged."""

    def action_values(values: Vector) -> Table:
        q_values = expected_next(oracle, values) - oracle.shortfall
        return jnp.where(model.available, q_values, -jnp.inf)

    def sweep(carry: tuple[Int[Array, ""], Vector, Array]) -> tuple[Array, Vector, Array]:
        count, values, _ = carry
        q_values = action_values(values)
        best = ops.materialize(q_values.max(1))
        spread = jnp.exp((q_values - best[:, None]) / temperature).sum(1)
        later = ops.materialize(oracle.acting * (best + temperature * jnp.log(spread)))
        later -= jnp.where(oracle.episodic, 0, later[0])  # π* depends on differences alone
        rounding = 16 * jnp.finfo(later.dtype).eps * jnp.maximum(abs(later).max(), temperature)
        return count + 1, later, abs(later - values).max() <= rounding

    first = jnp.int32(0), jnp.zeros_like(oracle.optimal), jnp.bool_(False)
    _, values, converged = ops.kernel(
        lambda: lax.while_loop(lambda x: (x[0] < MOST_SWEEPS) & ~x[2], sweep, first)
    )
    return log_softmax(action_values(values) / temperature, model.available), (
        converged | (model.discount < 1)
    )
