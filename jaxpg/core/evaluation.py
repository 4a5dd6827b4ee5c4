"""A policy's exact values, advantages and visits, in compiled code."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxpg.core import refinement, sweeps
from jaxpg.core.chain import Chain, Scalar, Vector, expected_change
from jaxpg.core.model import Model
from jaxpg.core.oracle import Oracle
from jaxpg.core.policy import Table
from jaxpg.core.survival import Lifetime, lifetime
from jaxpg.core.visits import count_visits, first_visits
from jaxpg.lanes import ops
from jaxpg.lanes.tracing import Traced, lazy

WORTHLESS = 1e-3
"""Below this share of its loss, a policy's value is measured from 0 and not from V*."""


class _Solution(NamedTuple):
    """The expected discounted sum of some costs, from each state."""

    sums: Vector
    from_zero: Bool[Array, ""]
    """Whether the costs are the negated rewards. Otherwise they are the shortfalls."""


@dataclass(frozen=True)
class PolicyValues(Traced):
    """The exact quantities of one policy, in the learner's units.

    Each is computed if and when it is first read.
    """

    model: Model
    oracle: Oracle
    policy: Table
    bonus: Table | None = None
    """It is added to the rewards."""

    @lazy
    def values(self) -> Vector:
        """V^π."""
        oracle, model, solution = self.oracle, self.model, self._solution
        in_units = jnp.where(solution.from_zero, 0, oracle.optimal + oracle.level) - solution.sums
        return self._unit * in_units - model.reward_scale * model.value_shift

    @lazy
    def value(self) -> Scalar:
        """F: the mean of V^π over the training distribution."""
        ended = 1 - self.oracle.initial.sum()  # episodes that start in a terminal state
        after_end = jnp.where(self.oracle.episodic, ended * self.model.ended_value, 0)
        return (self.oracle.initial * self.values).sum() + after_end

    @lazy
    def advantages(self) -> Table:
        """Q^π - V^π. It is 0 for unavailable actions and in terminal states."""
        oracle, (sums, from_zero) = self.oracle, self._solution
        costs = self._costs(from_zero)
        by_action = costs + expected_change(oracle, sums) - oracle.leaving * sums[:, None]
        by_action = ops.materialize(by_action)
        # Measured from the likeliest action, whose own advantage may be far below rounding.
        likeliest = self.policy >= ops.materialize(self.policy.max(1, keepdims=True))
        origin = jnp.where(likeliest, by_action, jnp.inf).min(1, keepdims=True)
        excess = ops.materialize(by_action - ops.materialize(origin))
        advantages = ops.materialize((self.policy * excess).sum(1, keepdims=True)) - excess
        chosen = self.model.available & oracle.acting[:, None]
        return ops.materialize(jnp.where(chosen, self._unit * advantages, 0))

    @lazy
    def action_values(self) -> Table:
        """Q^π. An unavailable action has its state's value."""
        return self.values[:, None] + self.advantages

    @lazy
    def visits(self) -> Vector:
        """Σ_t γᵗ P(s_t = s) from the training distribution: the paper's d / (1 - γ)."""
        oracle, life = self.oracle, self._lifetime
        if refinement.helps(oracle):
            start = refinement.start_for_visits(oracle, self.policy, life)
        else:
            start = first_visits(oracle, life)
        return count_visits(oracle, self.policy, life, start)

    @property
    def _unit(self) -> Scalar:
        return self.oracle.unit * self.model.reward_scale

    @lazy
    def _chain(self) -> Chain:
        return Chain.of(self.model, self.oracle, self.policy)

    @lazy
    def _lifetime(self) -> Lifetime:
        return lifetime(self._chain)

    @lazy
    def _solution(self) -> _Solution:
        """Solve for the losses V* - V^π; and if V^π would be lost in them, for V^π itself."""
        oracle, chain, life = self.oracle, self._chain, self._lifetime
        best = (oracle.initial * oracle.optimal).sum() + oracle.level

        def attempt(from_zero: Array, wanted: Array, _: _Solution) -> tuple[_Solution, Array]:
            floor = jnp.where(from_zero, jnp.finfo(best.dtype).eps, 1) * oracle.resolution

            def allowed_error(mean: Scalar) -> Scalar:
                return jnp.maximum(oracle.tolerance * abs(mean), floor)

            start = jnp.where(life.endless & ~from_zero, oracle.optimal, 0)
            costs, accuracy = chain.mean(self._costs(from_zero)), (oracle.initial, allowed_error)
            if refinement.helps(oracle):
                start = refinement.start_for_values(chain, costs, start, *accuracy, wanted)
            found = sweeps.back_up(chain, costs, start, life.steps, *accuracy, life.reach, wanted)
            sums = found.values
            loss = (oracle.initial * sums).sum()
            return _Solution(sums, from_zero), abs(best - loss) < WORTHLESS * loss

        return ops.retry(attempt, _Solution(jnp.zeros_like(oracle.optimal), jnp.bool_(False)))

    def _costs(self, from_zero: Bool[Array, ""]) -> Table:
        oracle = self.oracle
        costs = jnp.where(from_zero, -oracle.rewards, oracle.shortfall)
        if self.bonus is None:
            return costs
        return costs - jnp.where(oracle.acting[:, None], self.bonus / self._unit, 0)
