"""REINFORCE as Sutton and Barto (2018) write it, in sections 13.3 and 13.4.

After an episode, for each of its steps in turn:

    δ = G_t - v̂(s_t, w),   w += αʷ δ ∇v̂(s_t, w),   θ += α γᵗ δ ∇ log π(a_t | s_t, θ)
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxpg.agents.backtracking import Scalar, along
from jaxpg.agents.batch import Batch
from jaxpg.agents.gradients.softmax_agent import SoftmaxAgent, Theta, current, scheduled
from jaxpg.agents.horizons import Horizon, horizon_rule
from jaxpg.agents.policies import Policy, Tabular
from jaxpg.agents.schedules import Scheduled
from jaxpg.agents.task import Task
from jaxpg.core import converters
from jaxpg.core.component import field
from jaxpg.core.names import stored_as
from jaxpg.core.policy import softmax
from jaxpg.core.steps import Step
from jaxpg.mdps.mdp import MDP

Weights = Float[Array, "D"]
Returns = Float[Array, "capacity"]
_Carry = tuple[PyTree, Weights | Scalar]


@stored_as(theta="theta", weights="weights")
class StepwiseState(NamedTuple):
    theta: Theta
    weights: Weights
    """w."""


class StepwiseReinforce(SoftmaxAgent, stored_as="stepwise_reinforce"):
    """θ and the baseline move at each step of an episode. `stepwise_reinforce` makes one."""

    step_size: Scheduled | None = field(convert=converters.optional(scheduled))
    baseline_step_size: Scheduled | None = field(convert=converters.optional(scheduled))
    baseline_features: Float[Array, "S D"] | None = field(
        convert=converters.optional(converters.finite_array)
    )

    def for_mdp(self, mdp: MDP) -> Self:
        if self.batch_size != 1:
            raise ValueError("Updates step by step follow each episode, so batch_size must be 1.")
        shape = np.shape(self.baseline_features)  # type: ignore[arg-type]
        if self.baseline_features is not None and (len(shape) != 2 or shape[0] != mdp.num_states):
            raise ValueError(
                f"baseline_features must have shape (S, D) with S = {mdp.num_states}, not {shape}."
            )
        ready = super().for_mdp(mdp)
        if self.step_size is not None:
            return ready
        return ready.replace(step_size=min(0.2, 1 / ready.effective_horizon(mdp)))

    def init(self, task: Task, key: PRNGKeyArray) -> StepwiseState:
        features = self.baseline_features
        size = task.num_states if features is None else features.shape[1]
        return StepwiseState(self.first_theta(task), jnp.zeros(size, task.dtype))

    def learn(
        self, state: StepwiseState, batch: Batch, task: Task, key: PRNGKeyArray
    ) -> StepwiseState:
        assert self.step_size is not None
        returns, start = _returns(batch, task), state.theta.parameters
        step_size, rate = current(self.step_size, batch.update, task), self.baseline_step_size
        rate = None if rate is None else current(rate, batch.update, task)

        def update(carry: _Carry, step: Step) -> _Carry:
            (change, weights), error = carry, returns[step.time]
            if rate is not None:
                error, weights = self._fit_baseline(weights, error, rate, step)
            size = step_size * task.discount**step.time * error
            return self._climb(start, change, size, step, task), weights

        # The episode's change is summed apart from θ, in whose rounding a small step would be lost.
        first = jax.tree.map(jnp.zeros_like, start), state.weights
        tabular = self.policy_class.tabular, self.baseline_features is None
        change, weights = batch.fold_rows(update, first, by_state=tabular)
        return StepwiseState(state.theta.moved(1.0, change), weights)

    def _fit_baseline(
        self, weights: Weights | Scalar, target: Scalar, rate: Scalar, step: Step
    ) -> tuple[Scalar, Weights | Scalar]:
        """δ, and the next w. With no features, that is the one weight of the step's state."""
        features = 1 if self.baseline_features is None else self.baseline_features[step.state]
        error = target - (features * weights).sum()
        return error, weights + rate * error * features

    def _climb(self, start: PyTree, change: PyTree, size: Scalar, step: Step, task: Task) -> PyTree:
        """change + size × ∇ log π(a_t | s_t), at θ = start + change."""
        taken = jnp.arange(task.num_actions) == step.action
        if self.policy_class.tabular:  # `change` is then the row of the step's state
            logits = start[step.state] + change
            (policy,) = softmax(logits[None], task.available[step.state][None])
            return change + size * (taken - policy)
        parameters = along(start, 1.0, change)
        pair = (jnp.arange(task.num_states) == step.state)[:, None] & taken
        gradient = self.gradient(
            pair.astype(task.dtype), parameters, self.policy_at(parameters, task)
        )
        return along(change, size, gradient)


def _returns(batch: Batch, task: Task) -> Returns:
    """G_t at each time of one episode."""

    def step_back(carry: tuple[Scalar, Returns], step: Step) -> tuple[Scalar, Returns]:
        ahead, returns = carry
        ahead = step.reward + task.discount * ahead
        return ahead, jax.lax.dynamic_update_index_in_dim(returns, ahead, step.time, 0)

    first = jnp.zeros((), task.dtype), jnp.zeros(len(batch.trajectories.slots), task.dtype)
    return batch.fold(step_back, first, reverse=True)[1]


def stepwise_reinforce(
    step_size: Scheduled | None = None,
    baseline_step_size: Scheduled | None = 0.02,
    *,
    baseline_features: ArrayLike | None = None,
    horizon: int | Horizon | None = None,
    policy: Policy = Tabular(),  # noqa: B008
    reward_units: str = "standard",
) -> StepwiseReinforce:
    """Sutton and Barto's REINFORCE: after an episode, an update for each of its steps in turn.

    Args:
        step_size: α. A number, or a function of the count of episodes. None is 1/h up to 0.2,
            where h is the lesser of 1/(1 - γ) and H + 1.
        baseline_step_size: αʷ, likewise. None is no baseline.
        baseline_features: x(s), of shape (S, D), for v̂ = w·x(s). None gives each state its own w.
        horizon: None for equation (10) or the MDP's own; an integer; or a `Horizon`.
        policy: The policy class.
        reward_units: "standard" learns from rewards scaled to a range of 1, and "own" from the
            rewards as they are.

    Returns:
        An agent.
    """
    return StepwiseReinforce(
        step_size,
        baseline_step_size,
        baseline_features,  # type: ignore[arg-type]
        horizon=horizon_rule("horizon", horizon),
        policy_class=policy,
        reward_units=reward_units,
    )
