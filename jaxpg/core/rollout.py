"""Sampling a trajectory, and sums along it."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxpg.core import bits, policy, unrolled
from jaxpg.core.bits import Purpose, Stream
from jaxpg.core.model import BLOCK, Model
from jaxpg.lanes import ops

STEPS_A_TURN = 4
"""A run that is alone takes these with no loop, whose state would pass through memory."""
_Steps = tuple[Int[Array, ""], Int[Array, ""], Int[Array, "capacity"]]
"""The state reached, the steps taken, and their slots."""


class Trajectory(NamedTuple):
    """One episode. Only the first `length` entries of `slots` belong to it."""

    slots: Int[Array, "capacity"]
    """The outcome of each step, which tells its state, action, reward and next state."""
    length: Int[Array, ""]
    """H + 1, or fewer if the episode ended. It is -1 if the buffer was too short."""
    start: Int[Array, ""]
    stream: Stream


class Walk(NamedTuple):
    """An episode under way."""

    time: Int[Array, ""]
    """The first step of its next block."""
    state: Int[Array, ""]
    """S once it has ended."""
    length: Int[Array, ""]
    """The steps before its end. Those past the horizon may have been counted too."""

    def goes_on(self, model: Model, steps: Int[Array, ""]) -> Bool[Array, ""]:
        """Whether it has more to play, of at most `steps` in all."""
        return (self.state < model.num_states) & (self.time < steps)

    def final_length(self, horizon: Int[Array, ""], capacity: int) -> Int[Array, ""]:
        """`Trajectory.length`, once it has stopped."""
        return jnp.where(horizon < capacity, jnp.minimum(self.length, horizon + 1), -1)


def trajectory_buffer(longest_horizon: int) -> Int[Array, "capacity"]:
    """Make room for a trajectory. Passing the last one's `slots` instead reuses its memory.

    Args:
        longest_horizon: The greatest H that it must hold.

    Returns:
        The `buffer` of `rollout`.
    """
    return jnp.zeros((longest_horizon // BLOCK + 1) * BLOCK, jnp.int32)


@jax.jit
def rollout(
    model: Model,
    table: policy.Thresholds,
    stream: Stream,
    horizon: Int[Array, ""],
    buffer: Int[Array, "capacity"],
) -> Trajectory:
    """Follow a policy for the steps 0 to `horizon`, or to the episode's end.

    The time taken follows the steps used, not the horizon or the buffer's capacity.

    Args:
        model: From `build_model`.
        table: The policy's `thresholds`.
        stream: The episode's random bits.
        horizon: H.
        buffer: From `trajectory_buffer`.

    Returns:
        The trajectory. `unpack` gives its states, actions and rewards.
    """
    chex.assert_tree_shape_prefix(table, (model.num_states,))
    chex.assert_is_divisible(len(buffer), model.block)
    steps = jnp.minimum(horizon + 1, len(buffer))

    def unfinished(carry: tuple[Walk, Array]) -> Bool[Array, ""]:
        return ops.max_over_lanes(carry[0].goes_on(model, steps))

    def next_block(carry: tuple[Walk, Array]) -> tuple[Walk, Array]:
        walk, slots = carry
        return play_block(model, table, stream, steps, walk, slots)

    start = model.start(stream)
    first = Walk(jnp.int32(0), start, jnp.int32(0)), buffer
    walk, slots = ops.kernel(lambda: lax.while_loop(unfinished, next_block, first))
    return Trajectory(slots, walk.final_length(horizon, len(buffer)), start, stream)


def play_block(
    model: Model,
    table: policy.Thresholds,
    stream: Stream,
    steps: Int[Array, ""],
    walk: Walk,
    slots: Int[Array, "n"],
) -> tuple[Walk, Int[Array, "n"]]:
    """Play the next block of an episode of at most `steps`, and write its slots."""
    ended, times = model.num_states, walk.time + jnp.arange(model.block, dtype=jnp.int32)
    for_action, for_outcome = stream.draw(Purpose.STEP, times)
    if model.outcomes.is_random:
        for_action, for_outcome = ops.materialize_words(for_action, for_outcome)
    draws = bits.uniform(for_action)

    def play(state: Int[Array, "..."], draw: Array, word: Array) -> tuple[Array, Array]:
        action = policy.sample_action(table, state, draw)
        return model.outcome(state, ops.materialize(action), word)

    if model.unrolled:
        state, states, played = unrolled.walk(
            model, lambda *step: play(*step)[1], walk.state, draws, for_outcome
        )
        length = walk.length + (states < ended).sum(dtype=jnp.int32)
        slots = ops.write_block(slots, walk.time, played)
        return Walk(walk.time + model.block, state, length), slots

    def step(i: Int[Array, ""], carry: _Steps) -> _Steps:
        state, length, slots = carry
        cell, slot = play(state, ops.read(draws, i), ops.read(for_outcome, i))
        slots = ops.materialize(ops.write(slots, walk.time + i, slot))
        # Read back, the slot need not be stored twice. Stored, the next state cannot make XLA
        # copy the buffer before the next write.
        following = ops.materialize(model.state_after(cell, ops.read(slots, walk.time + i)))
        return following, length + (state < ended), slots

    def several_steps(turn: Int[Array, ""], carry: _Steps) -> _Steps:
        return ops.repeat(together, lambda i, old: step(turn * together + i, old), carry)

    together = min(model.block, STEPS_A_TURN)
    turns = blocks(jnp.minimum(model.block, steps - walk.time), together)
    state, length, slots = ops.loop(0, turns, several_steps, (walk.state, walk.length, slots))
    return Walk(walk.time + model.block, state, length), slots


def blocks(steps: Int[Array, ""], size: int) -> Int[Array, ""]:
    """How many blocks cover `steps` steps in every run that is mapped with this one."""
    return lax.div(ops.max_over_lanes(steps) + (size - 1), jnp.int32(size))


def read_block(
    trajectory: Trajectory, block: Int[Array, ""], size: int
) -> tuple[Int[Array, "B"], Int[Array, "B"]]:
    """The slots and times of one block."""
    time = block * size
    return ops.read(trajectory.slots, time, size), time + jnp.arange(size, dtype=jnp.int32)


Term = Callable[[Int[Array, "B"], Int[Array, "B"]], Float[Array, "B"]]
"""A number for each of several steps, given their slots and times."""


def total(model: Model, trajectory: Trajectory, term: Term) -> Float[Array, ""]:
    """Σ_t term(slot_t, t) over the steps taken."""

    def add(block: Array, totals: Float[Array, "B"]) -> Float[Array, "B"]:
        slots, times = read_block(trajectory, block, model.block)
        return totals + jnp.where(times < trajectory.length, term(slots, times), 0)

    zeros = jnp.zeros(model.block, model.dtype)
    found = ops.kernel(
        lambda: ops.loop(0, blocks(trajectory.length, model.block), add, zeros).sum()
    )
    return jnp.where(trajectory.length < 0, jnp.nan, found)


def discounted_sum(model: Model, trajectory: Trajectory, term: Term) -> Float[Array, ""]:
    """Σ_t γᵗ term(slot_t, t) over the steps taken."""
    return total(
        model, trajectory, lambda slots, t: ops.materialize(model.power(t)) * term(slots, t)
    )


def unpack(
    model: Model, trajectory: Trajectory
) -> tuple[Int[Array, "capacity"], Int[Array, "capacity"], Float[Array, "capacity"]]:
    """Read a trajectory's slots.

    Args:
        model: The one that it was played in.
        trajectory: From `rollout`.

    Returns:
        The states, actions and rewards. Past the trajectory's length they are S, 0 and 0.
    """
    times = jnp.arange(len(trajectory.slots), dtype=jnp.int32)
    taken = times < trajectory.length
    pairs = jnp.where(taken, model.outcomes.row(trajectory.slots), model.available.size)
    rewards = model.reward(trajectory.slots, trajectory.stream, times)
    return *jnp.divmod(pairs, model.num_actions), jnp.where(taken, rewards, 0)
