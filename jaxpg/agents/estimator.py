"""The paper's gradient estimator (9), and the pass over a trajectory that computes it.

    ĝ = Σ_{t ≤ ⌊βH⌋} γᵗ (Q̂_t - b(s_t)) ∇ log π(a_t | s_t) + λ∇R,   Q̂_t = Σ_{t′=t}^{H} γ^{t′-t} r_t′

`Estimator` gives γᵗ and Q̂_t. `sum_by_pair` adds up the factors of ∇ log π(a | s) for each pair,
and `score` multiplies them in. `estimate` is those steps together. The regularizer gives λ∇R.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import chex
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxpg.core import bits, rollout
from jaxpg.core.component import Component
from jaxpg.core.model import Model
from jaxpg.core.policy import Table, score
from jaxpg.core.rollout import BLOCK, Trajectory
from jaxpg.core.steps import Step, Window, read_steps, step_at
from jaxpg.lanes import ops, unrolling
from jaxpg.lanes.tracing import Traced, lazy

if TYPE_CHECKING:
    from jaxpg.agents.batch import Batch
    from jaxpg.agents.context import GradientContext
    from jaxpg.agents.probing import Calls, Samples

Scalar = Float[Array, ""]
Vector = Float[Array, "S"]


@dataclass(frozen=True)
class Tally(Traced):
    """Sums over the scored steps at each pair, averaged over a batch."""

    advantages: Table
    """Σ weight_t (target_t - b(s_t))."""
    count_visits: Callable[[], Table]
    exact_advantages: Table | None = None
    """From the model, `advantages / visits` itself, which stays right where `visits` is 0."""

    @lazy
    def visits(self) -> Table:
        """Σ weight_t."""
        return self.count_visits()


class Estimator(Component, stored_as="estimator"):
    """Estimator (9). Subclass it, and override what differs in yours."""

    needs_critic: ClassVar[bool] = False
    """Whether the baseline should be a learned one, unless the user names another."""
    exact: ClassVar[bool] = False
    """Whether it reads the model, and not the episodes."""

    @property
    def acts_by_rows(self) -> bool:
        """Whether its sums are those of the steps taken."""
        return type(self).tally is Estimator.tally

    def target(self, step: Step, ahead: Scalar) -> Scalar:
        """Q̂_t, given Q̂_{t+1}."""
        return step.reward + step.discount * ahead

    def weight(self, time: Int[Array, "B"], model: Model) -> Float[Array, "B"]:
        """The outer γᵗ, for each of several times."""
        return model.power(time)

    def beyond(self, steps: Int[Array, ""], value: Scalar, model: Model) -> Scalar:
        """Q̂ just past the last step taken.

        If the episode ended, `steps` steps up to the horizon remain, and each would pay
        `model.ended_reward`. `value` is the baseline at the state reached.
        """
        return model.ended_reward * model.geometric_sum(steps)

    def window(self, usual: Window, words: tuple[bits.Bits, bits.Bits], model: Model) -> Window:
        """This trajectory's window, given (0, ⌊βH⌋, H) and two words of random bits."""
        return usual

    def longest(self, horizon: int, discount: float) -> int:
        """The greatest horizon that `window` can give, if the usual one is at most `horizon`."""
        return horizon

    def tally(self, batch: "Batch", context: "GradientContext", baseline: Vector | None) -> Tally:
        """The batch's mean sums at each pair."""
        model, bonus = context.model, context.bonus

        def mean_sums(baseline: Vector | None) -> list[Table]:
            return batch.average(
                lambda steps, window: sum_by_pair(self, model, steps, window, baseline, bonus)
            )

        if baseline is None:
            zeros = jnp.zeros(model.num_states, model.dtype)
            return Tally(mean_sums(None)[0], lambda: mean_sums(zeros)[1])
        advantages, visits = mean_sums(baseline)
        return Tally(advantages, lambda: visits)

    def _probe(self, samples: "Samples") -> "Calls":
        number, model = samples.number("value"), samples.model
        words = samples.word("first"), samples.word("second")
        return {
            "target": lambda: self.target(samples.step, number),
            "weight": lambda: self.weight(samples.whole("time", BLOCK), model),
            "beyond": lambda: self.beyond(samples.whole("steps"), number, model),
            "window": lambda: self.window(samples.window, words, model),
            "tally": lambda: self.tally(samples.batch, samples.iterate, samples.vector).advantages,
        }


def estimate(
    estimator: Estimator,
    model: Model,
    policy: Table,
    trajectory: Trajectory,
    window: Window,
    baseline: Vector | None = None,
) -> Table:
    """One trajectory's estimate of ∇F. For `Reinforce()` it is the first term of (9).

    Args:
        estimator: Such as `Reinforce()`.
        model: From `build_model`.
        policy: The (S, A) probabilities of a soft-max policy.
        trajectory: From `rollout`.
        window: (0, ⌊βH⌋, H).
        baseline: b(s).

    Returns:
        The gradient in the policy's logits.
    """
    chex.assert_shape(policy, model.available.shape)
    if baseline is not None:
        chex.assert_shape(baseline, (model.num_states,))
    return score(sum_by_pair(estimator, model, trajectory, window, baseline)[0], policy)


def sum_by_pair(
    estimator: Estimator,
    model: Model,
    trajectory: Trajectory,
    window: Window,
    baseline: Vector | None = None,
    bonus: Table | None = None,
) -> list[Table]:
    """Σ weight_t (Q̂_t - b(s_t)) at each pair; and, if there is a baseline, Σ weight_t.

    `bonus` is added to the rewards.
    """
    empty = [jnp.zeros(model.available.shape, model.dtype)] * (1 if baseline is None else 2)
    sums = add_by_pair(empty, estimator, model, trajectory, window, baseline, bonus)
    # A trajectory that did not fit its buffer makes the estimate NaN.
    overrun = ops.materialize(jnp.where(trajectory.length < 0, jnp.nan, 0).astype(model.dtype))
    return less_baseline([sums[0] + overrun, *sums[1:]], baseline)


def less_baseline(sums: list[Table], baseline: Vector | None) -> list[Table]:
    """`sum_by_pair`'s tables, from those of `add_by_pair`."""
    if baseline is None:
        return sums
    targets, weights = sums
    return [targets - baseline[:, None] * weights, weights]


def add_by_pair(
    sums: list[Table],
    estimator: Estimator,
    model: Model,
    trajectory: Trajectory,
    window: Window,
    baseline: Vector | None = None,
    bonus: Table | None = None,
) -> list[Table]:
    """At each scored step's pair, add weight_t Q̂_t to one table, and weight_t to any second."""
    values = jnp.zeros(model.num_states, model.dtype) if baseline is None else baseline
    targets = _Targets(estimator, model, trajectory, values, bonus)
    scored = jnp.minimum(window.last + 1, trajectory.length)
    # Each loop makes an accelerator wait, so there one loop takes the unscored blocks too.
    scored_blocks = rollout.blocks(trajectory.length if model.unrolled else scored, model.block)

    def terms(block: Int[Array, ""], ahead: Scalar) -> tuple[Scalar, Array, list[Array]]:
        ahead, found = targets.in_block(block, ahead)
        pairs, steps = read_steps(model, trajectory, block)
        inside = (steps.time >= window.first) & (steps.time < scored)
        weights = ops.materialize(estimator.weight(steps.time, model))
        amounts = [weights * found, weights][: len(sums)]
        return ahead, pairs, [jnp.where(inside, amount, 0) for amount in amounts]

    def add_block(count: Array, carry: tuple[Scalar, list[Array]]) -> tuple[Scalar, list[Array]]:
        ahead, tables = carry
        ahead, pairs, amounts = ops.kernel(lambda: terms(scored_blocks - 1 - count, ahead))
        return ahead, [ops.accumulate(t, pairs, x) for t, x in zip(tables, amounts, strict=True)]

    ahead = ops.kernel(lambda: targets.at_start_of(scored_blocks, window.horizon))
    _, tables = ops.loop(0, scored_blocks, add_block, (ahead, [table.ravel() for table in sums]))
    return [table.reshape(model.available.shape) for table in tables]


@dataclass(frozen=True)
class _Targets:
    """Q̂_t along one trajectory, from its last step back, a block at a time."""

    estimator: Estimator
    model: Model
    trajectory: Trajectory
    baseline: Vector
    bonus: Table | None

    def at_start_of(self, block: Int[Array, ""], horizon: Int[Array, ""]) -> Scalar:
        """Q̂ at the first step of a block."""
        slots, length = self.trajectory.slots, self.trajectory.length
        reached = ops.lookup(self.model.next_state, ops.lookup(slots, jnp.maximum(length - 1, 0)))
        beyond = self.estimator.beyond(horizon + 1 - length, self._baseline_at(reached), self.model)
        beyond = jnp.asarray(beyond, self.model.dtype)
        if self.model.unrolled:  # `block` is then past the last step
            return beyond
        last = rollout.blocks(length, self.model.block) - 1
        return ops.loop(
            0,
            last + 1 - block,
            lambda count, ahead: self.in_block(last - count, ahead)[0],
            beyond,
        )

    def in_block(self, block: Int[Array, ""], ahead: Scalar) -> tuple[Scalar, Float[Array, "B"]]:
        """Q̂ at the first step of a block and at each of its steps, given the next block's."""
        pairs, steps = read_steps(self.model, self.trajectory, block)
        steps = steps._replace(next_value=self._baseline_at(steps.next_state))
        if self.bonus is not None:
            steps = steps._replace(reward=steps.reward + ops.lookup(self.bonus.ravel(), pairs))

        def step_back(place: Int[Array, ""], ahead: Scalar) -> Scalar:
            step = step_at(steps, place)
            taken = step.time < self.trajectory.length
            return jnp.where(taken, self.estimator.target(step, ahead), ahead).astype(ahead.dtype)

        return unrolling.backwards(self.model.block, step_back, ahead, self.model.unrolled)

    def _baseline_at(self, state: Int[Array, "..."]) -> Float[Array, "..."]:
        ended = self.model.num_states
        value = ops.lookup(self.baseline, jnp.minimum(state, ended - 1))
        return jnp.where(state < ended, value, self.model.ended_value)
