"""What the tabular agents share: their units of reward, and how far they look ahead."""

from typing import ClassVar, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxpg.agents.agent import Agent
from jaxpg.agents.batch import Batch
from jaxpg.agents.task import Task
from jaxpg.core.component import Component, Number, field, static
from jaxpg.lanes import ops
from jaxpg.mdps.mdp import MDP

MAX_PLANNING = 1e9


class Lookahead(Component, stored_as="lookahead"):
    """The problem that an agent plans for."""

    discount: Number
    """γ. At γ = 1 with no finite horizon, it is 1 - 1/(the most steps that are played)."""
    steps: Number
    """H, the most that the discounts of an episode can sum to."""
    max_steps: int | None = static()
    """The MDP's finite horizon, if it has one."""

    def greatest_value(self, task: Task) -> Float[Array, ""]:
        """No policy is worth more than this, in any state."""
        return jnp.maximum(task.reward_range[1], 0) * self.steps

    @property
    def bonus_factor(self) -> Float[Array, ""]:
        """max(1, 10/H)^1.5, which multiplies the default bonuses.

        Bonuses add up along an episode. Over a few steps they must be larger, or one unlucky
        reward would rule an action out.
        """
        return jnp.maximum(1, 10 / self.steps) ** 1.5

    def least_value(self, task: Task) -> Float[Array, ""]:
        """No policy is worth less than this, in any state."""
        return jnp.minimum(task.reward_range[0], 0) * self.steps


class TabularAgent(Agent):
    """An agent whose rewards have a range of 1 that holds 0, so that an end is worth 0."""

    lookahead: Lookahead = field(default=None, kw_only=True, derived=True)
    """Filled in by `for_mdp`."""

    counts_successors: ClassVar[bool] = True

    def for_mdp(self, mdp: MDP) -> Self:
        agent, discount = super().for_mdp(mdp), mdp.discount
        if mdp.max_steps:
            steps = sum(discount**time for time in range(mdp.max_steps))
        elif discount < 1:
            steps = 1 / (1 - discount)
        else:
            steps = max(2, agent.longest_horizon(discount) + 1)
            discount = 1 - 1 / steps
        return agent.replace(lookahead=Lookahead(float(discount), float(steps), mdp.max_steps))

    def reward_map(self, mdp: MDP) -> tuple[float, float]:
        low, high = mdp.reward_range
        shift = 0.0 if low <= 0 <= high else low
        return shift, 1 / (high - low) if high > low else 1.0

    def log_term(self, failure: Number, batch: Batch, task: Task) -> Float[Array, ""]:
        """log(SAT/failure), where T is H times the episodes so far."""
        episodes = (batch.update.astype(task.dtype) + 1) * batch.size
        log_steps = jnp.log(float(task.available.size) * self.lookahead.steps * episodes)
        return ops.materialize(log_steps - jnp.log(failure))

    def check_planning(self, terms: int) -> None:
        """After `for_mdp`, refuse to plan if H sweeps of so many terms each are hopeless."""
        if (work := terms * float(self.lookahead.steps)) > MAX_PLANNING:
            raise ValueError(
                f"{type(self).__name__} plans after every batch. Here one plan looks "
                f"{self.lookahead.steps:,.0f} steps ahead over {terms:,} transitions, and their "
                f"product of {work:.2g} is past the limit of {MAX_PLANNING:.2g}. Use a smaller "
                "MDP, a lower discount or q_learning."
            )
