"""The soft-max policy, its score, and drawing actions from it."""

import functools
import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int
from scipy import special

from jaxpg.core.names import stored_as
from jaxpg.lanes import ops
from jaxpg.lanes.ops import lookup

Table = Float[Array, "S A"]
Thresholds = tuple[Int[Array, "S"], ...] | Table
SCANNED_ACTIONS = 12
"""Up to here every threshold is compared. Past it, a binary search reads fewer."""


def centred(logits: Table, available: Bool[Array, "S A"]) -> Table:
    """Logits less each state's greatest, and -inf where unavailable."""
    logits = jnp.where(available, logits, -jnp.inf)
    return logits - ops.materialize(logits.max(1, keepdims=True))


def softmax(logits: Table, available: Bool[Array, "S A"]) -> Table:
    """π_θ of Assumption 1.

    Args:
        logits: θ.
        available: Which actions each state has.

    Returns:
        The (S, A) probabilities, with 0 for unavailable actions.

    >>> softmax(jnp.zeros((1, 3)), jnp.array([[True, False, True]])).tolist()
    [[0.5, 0.0, 0.5]]
    """
    weights = ops.materialize(ops.exp(centred(logits, available)))
    return ops.materialize(weights * ops.materialize(1 / weights.sum(1, keepdims=True)))


def log_softmax(logits: Table, available: Bool[Array, "S A"]) -> Table:
    """log π_θ, with 0 for unavailable actions so that sums over actions leave them out."""
    shifted = centred(logits, available)
    return jnp.where(available, shifted - jnp.log(jnp.exp(shifted).sum(1, keepdims=True)), 0)


def score(weights: Table, policy: Table) -> Table:
    """Σ_{s,a} weights(s, a) ∇_θ log π(a | s), for θ the table of logits."""
    return weights - ops.materialize(weights.sum(1, keepdims=True)) * policy


def thresholds(policy: Table) -> Thresholds:
    """Prepare a policy for sampling.

    Args:
        policy: (S, A) probabilities.

    Returns:
        The running sums of each state's probabilities, as `rollout` takes them.
    """
    actions = policy.shape[1]
    if actions <= SCANNED_ACTIONS:
        columns = (policy[:, action] for action in range(actions))
        *sums, total = itertools.accumulate(columns, lambda a, b: ops.materialize(a + b))
        return tuple(ops.materialize(_ordinal(jnp.where(x < total, x, 1))) for x in sums)

    def add_column(action: Int[Array, ""], carry: tuple[Array, Table]) -> tuple[Array, Table]:
        place = action.astype(jnp.uint32)
        below = ops.materialize(carry[0] + lax.dynamic_slice_in_dim(carry[1], place, 1, axis=1))
        return below, lax.dynamic_update_slice_in_dim(carry[1], below, place, axis=1)

    return ops.kernel(lambda: ops.loop(1, actions, add_column, (policy[:, :1], policy))[1])


def sample_action(
    table: Thresholds, state: Int[Array, ""], draw: Float[Array, ""]
) -> Int[Array, ""]:
    """The action that a uniform draw from [0, 1) picks. It never has probability 0.

    In state S, after an episode's end, it is any action.
    """
    if isinstance(table, tuple):
        exceeded = (_ordinal(draw) >= lookup(column, state) for column in table)
        return functools.reduce(jnp.add, exceeded, jnp.zeros_like(state))
    actions, flat = table.shape[1], table.ravel()
    draw = ops.materialize(draw * lookup(flat, state * actions + actions - 1))  # below the total
    action, remaining = jnp.zeros_like(state), actions
    while remaining > 1:
        half = remaining // 2
        passed = draw >= lookup(flat, state * actions + action + half - 1)
        action = ops.materialize(action + half * passed)
        remaining -= half
    return action


def _ordinal(x: Float[Array, "..."]) -> Int[Array, "..."]:
    """Floats that are not negative compare as their bits do, and integers compare sooner."""
    return lax.bitcast_convert_type(x.astype(jnp.float32), jnp.int32)


@stored_as(high="high", low="low")
class Logits(NamedTuple):
    """A policy as it is recorded: its logits, and what rounding left out of them."""

    high: Table
    """-inf where an action has probability 0."""
    low: Table

    def centred(self, dtype: np.dtype) -> Table:
        """The logits less each state's greatest, where `low` is no longer lost in rounding."""
        high = self.high.astype(dtype)
        return ops.materialize(high - ops.materialize(high.max(1, keepdims=True)) + self.low)

    def probabilities(self, dtype: np.dtype) -> Table:
        """The policy, in compiled code."""
        return softmax(self.centred(dtype), self.high != -jnp.inf)

    def on_host(self) -> Float[np.ndarray, "... S A"]:
        """The policy in float64."""
        high = np.ascontiguousarray(self.high, np.float64)  # the layout sets the order of sums
        with np.errstate(invalid="ignore"):  # a diverged run's is NaN
            return special.softmax(high - high.max(-1, keepdims=True) + self.low, -1)


def epsilon_greedy(
    action_values: Table, epsilon: Float[Array, ""] | float, available: Bool[Array, "S A"]
) -> Table:
    """The ε-greedy policy. Tied actions share the greedy probability equally.

    Args:
        action_values: A value for each state and action.
        epsilon: The probability of a uniform draw among the available actions.
        available: Which actions each state has.

    Returns:
        The (S, A) probabilities.

    >>> epsilon_greedy(jnp.array([[1.0, 3.0, 9.0]]), 0.5, jnp.array([[True, True, False]])).tolist()
    [[0.25, 0.75, 0.0]]
    """
    values = jnp.where(available, action_values, -jnp.inf)
    values = values.astype(jnp.result_type(values, 1.0))
    best = available & (values == ops.materialize(values.max(1, keepdims=True)))

    def spread(share: Float[Array, ""] | float, chosen: Bool[Array, "S A"]) -> Table:
        weights = chosen.astype(values.dtype)
        return weights * ops.materialize(share / weights.sum(1, keepdims=True))

    return ops.materialize(spread(1 - epsilon, best) + spread(epsilon, available))
