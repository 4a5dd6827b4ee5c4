"""The soft-max policy, its score, and drawing actions from it."""

import functools

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxpg.core import ops
from jaxpg.core.ops import lookup

Table = Float[Array, "S A"]
Thresholds = tuple[Float[Array, "S"], ...] | Float[Array, "A S"]
SCANNED_ACTIONS = 4
"""Up to here every threshold is compared. Past it, a binary search reads fewer."""


def centred(logits: Table, available: Bool[Array, "S A"]) -> Table:
    """Logits less each state's greatest, and -inf where unavailable."""
    logits = jnp.where(available, logits, -jnp.inf)
    return logits - ops.settle(logits.max(1, keepdims=True))


def softmax(logits: Table, available: Bool[Array, "S A"]) -> Table:
    """π_θ of Assumption 1, over the available actions."""
    weights = ops.settle(jnp.exp(centred(logits, available)))
    return ops.settle(weights * ops.settle(1 / weights.sum(1, keepdims=True)))


def log_softmax(logits: Table, available: Bool[Array, "S A"]) -> Table:
    """log π_θ, with 0 for unavailable actions so that sums over actions leave them out."""
    shifted = centred(logits, available)
    return jnp.where(available, shifted - jnp.log(jnp.exp(shifted).sum(1, keepdims=True)), 0)


def score(weights: Table, policy: Table) -> Table:
    """Σ_{s,a} weights(s, a) ∇_θ log π(a | s), for θ the table of logits."""
    return weights - ops.settle(weights.sum(1, keepdims=True)) * policy


def thresholds(policy: Table) -> Thresholds:
    """P(action ≤ a) in each state. It is exactly 1 where no later action is possible."""
    actions = policy.shape[1]

    def share(below: Array, total: Array) -> Array:
        return jnp.where(below < total, below / total, 1)

    if actions <= SCANNED_ACTIONS:
        sums = [policy[:, 0]]
        for action in range(1, actions):
            sums.append(sums[-1] + policy[:, action])
        return tuple(share(below, sums[-1]) for below in sums[:-1])

    def add_row(action: Array, sums: Table) -> Table:
        return ops.write(sums, action, ops.read(sums, action - 1) + ops.read(sums, action))

    running = ops.kernel(lambda: ops.loop(1, actions, add_row, policy.T))
    return share(running, running[-1])


def sample_action(
    table: Thresholds, state: Int[Array, ""], draw: Float[Array, ""]
) -> Int[Array, ""]:
    """The action that a uniform draw from [0, 1) picks in `state`."""
    if isinstance(table, tuple):
        passed = (draw >= lookup(column, state) for column in table)
        return functools.reduce(jnp.add, passed, jnp.zeros_like(state))
    (actions, states), flat = table.shape, table.ravel()
    action, remaining = jnp.zeros_like(state), actions
    while remaining > 1:
        half = remaining // 2
        action += half * (draw >= lookup(flat, (action + half - 1) * states + state))
        remaining -= half
    return action
