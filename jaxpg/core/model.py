"""An MDP as JAX arrays, laid out for sampling, and its step."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32
from numpy.typing import DTypeLike

from jaxpg.core import bits
from jaxpg.core.alias import Alias, alias_table
from jaxpg.core.bits import Bits, Purpose, Stream
from jaxpg.core.component import Component, field
from jaxpg.core.precision import SINGLE, as_arrays, float_type
from jaxpg.lanes.ops import exp, lookup, materialize
from jaxpg.mdps.mdp import MDP
from jaxpg.mdps.planning import uniform_policy

BLOCK = 16
"""Steps whose random bits are drawn together. Buffers hold a whole number of blocks."""


def block_size(longest_horizon: int) -> int:
    """A CPU's block. It is shorter than `BLOCK` only where it holds any episode whole."""
    return next((size for size in (1, 4) if longest_horizon < size), BLOCK)


def log_discount(discount: float) -> float:
    """log γ, finite even at γ = 0, where exp(t log γ) is then still γᵗ to rounding."""
    return math.log(max(discount, 1e-80))


class Model(Component):
    """An MDP as JAX arrays, laid out for sampling.

    State S stands for "the episode has ended", and is never left.
    An outcome is known by its slot in the alias table. Rewards are in the learner's units:
    (the user's reward - `reward_shift`) × `reward_scale`.
    """

    outcomes: Alias
    next_state: Int[Array, "slots"]
    next_states_by_cell: UInt32[Array, "cells"] | None
    """A cell's two next states in one word, which can be read beside its threshold."""
    rewards: Float[Array, "pairs_or_slots"]
    noise: Float[Array, "slots"] | None
    starts: Alias
    start_state: Int[Array, "start_slots"]
    available: Bool[Array, "S A"]
    uniform: Float[Array, "S A"]
    """The uniform policy."""
    discount: Float[Array, ""]
    one_minus_discount: Float[Array, ""]
    """1 - γ, rounded once."""
    log_discount: Float[Array, ""]
    reward_shift: Float[Array, ""]
    reward_scale: Float[Array, ""]
    reward_bound: Float[Array, ""]
    ended_reward: Float[Array, ""]
    """What the user's reward of 0, after an episode's end, is in the learner's units."""
    block: int = field(default=BLOCK, static=True, kw_only=True)
    """The steps in a block. This and the next two change a run only by rounding."""
    unrolled: bool = field(default=False, static=True, kw_only=True)
    """Whether a block's steps are written out, as accelerators need."""
    tabulated: bool = field(default=False, static=True, kw_only=True)
    """Whether, in that case, every state's successors are drawn before the walk."""

    @property
    def num_states(self) -> int:
        return self.available.shape[0]

    @property
    def num_actions(self) -> int:
        return self.available.shape[1]

    @property
    def dtype(self) -> np.dtype:
        """The run's precision."""
        return self.discount.dtype

    @property
    def value_shift(self) -> Float[Array, ""]:
        """What `reward_shift` takes from every value. Rewards are never shifted at γ = 1."""
        return self.reward_shift / jnp.where(
            self.one_minus_discount > 0, self.one_minus_discount, 1
        )

    @property
    def ended_value(self) -> Float[Array, ""]:
        """What the user's value of 0, after an episode's end, is in the learner's units."""
        return self.ended_reward / jnp.where(
            self.one_minus_discount > 0, self.one_minus_discount, 1
        )

    def power(self, time: Int[Array, "..."]) -> Float[Array, "..."]:
        """γᵗ."""
        return exp(time.astype(self.dtype) * self.log_discount)

    def geometric_sum(self, steps: Int[Array, "..."]) -> Float[Array, "..."]:
        """1 + γ + … + γ^(steps - 1)."""
        count = steps.astype(self.dtype)
        discounted = -jnp.expm1(count * self.log_discount) / self.one_minus_discount
        return jnp.where(self.one_minus_discount > 0, discounted, count)

    def start(self, stream: Stream) -> Int[Array, ""]:
        """A draw from ρ."""
        word = materialize(stream.draw(Purpose.START)[0])
        return materialize(lookup(self.start_state, self.starts.sample(jnp.int32(0), word)))

    def outcome(
        self, state: Int[Array, ""], action: Int[Array, ""], word: Bits
    ) -> tuple[Int[Array, ""], Int[Array, ""]]:
        """The cell and the slot of a draw from p(· | state, action)."""
        return self.outcomes.cell_and_slot(state * self.num_actions + action, word)

    def state_after(self, cell: Int[Array, ""], slot: Int[Array, ""]) -> Int[Array, ""]:
        """`next_state` at the slot."""
        if self.next_states_by_cell is None:
            return lookup(self.next_state, slot)
        both = lookup(self.next_states_by_cell, cell)
        return ((both >> 16 * (slot & 1).astype(jnp.uint32)) & 0xFFFF).astype(jnp.int32)

    def reward(
        self, slot: Int[Array, "..."], stream: Stream, time: Int[Array, "..."]
    ) -> Float[Array, "..."]:
        """The reward of an outcome that happened at `time`."""
        by_pair = len(self.rewards) < len(self.next_state)
        mean = lookup(self.rewards, self.outcomes.row(slot) if by_pair else slot)
        if self.noise is None:
            return mean
        return mean + lookup(self.noise, slot) * bits.normal(*stream.draw(Purpose.NOISE, time))


@jax.jit
def mdp_step(
    model: Model,
    state: Int[Array, ""],
    action: Int[Array, ""],
    stream: Stream,
    time: Int[Array, ""],
) -> tuple[Int[Array, ""], Float[Array, ""]]:
    """One step of the MDP, with the very draws that `rollout` makes.

    Args:
        model: From `build_model`.
        state: The current state.
        action: The action taken.
        stream: The episode's random bits.
        time: The step's place in the episode, from 0.

    Returns:
        The next state, which is S if the episode has ended, and the reward.
    """
    cell, slot = model.outcome(state, action, stream.draw(Purpose.STEP, time)[1])
    return model.state_after(cell, slot), model.reward(slot, stream, time)


def build_model(
    mdp: MDP, reward_shift: float = 0.0, reward_scale: float = 1.0, dtype: DTypeLike = SINGLE
) -> Model:
    """Build the sampling tables, on the host.

    Args:
        mdp: The MDP.
        reward_shift: Subtracted from every reward.
        reward_scale: Multiplies every reward after that.
        dtype: The precision of the rewards.

    Returns:
        The model, as a pytree of NumPy arrays.
    """
    dtype = float_type(dtype)
    table, (states, actions) = mdp.outcomes, mdp.shape
    idle = np.flatnonzero(np.bincount(mdp.pairs, minlength=(states + 1) * actions) == 0)
    places = np.searchsorted(mdp.pairs, idle)

    def with_idle(column: np.ndarray, value: object) -> np.ndarray:
        return np.insert(column, places, value)  # type: ignore[call-overload]

    pairs = with_idle(mdp.pairs, idle)
    outcomes, slots = alias_table(pairs, with_idle(table.probability, 1.0))
    rewards = with_idle((table.reward - reward_shift) * reward_scale, 0.0).astype(dtype)
    of_pair = np.zeros(pairs[-1] + 1, dtype)
    of_pair[pairs] = rewards
    noise = with_idle(table.reward_std * reward_scale, 0.0).astype(dtype)
    starts, start_slots = alias_table(np.zeros(states, int), mdp.initial)
    low, high = (np.array(mdp.reward_range) - reward_shift) * reward_scale
    scalars = {
        "discount": mdp.discount,
        "one_minus_discount": 1 - mdp.discount,
        "log_discount": log_discount(mdp.discount),
        "reward_shift": reward_shift,
        "reward_scale": reward_scale,
        "reward_bound": max(-low, high),
        "ended_reward": -reward_shift * reward_scale * mdp.episodic,
    }
    next_state = with_idle(np.where(table.ends, states, table.next_state), states)[slots]
    in_pairs = outcomes.is_random and states < 2**16
    arrays = {
        "next_state": next_state,
        "next_states_by_cell": (next_state[::2] | next_state[1::2] << 16).astype(np.uint32)
        if in_pairs
        else None,
        "start_state": np.where(mdp.terminal[start_slots], states, start_slots),
        "rewards": of_pair if (of_pair[pairs] == rewards).all() else rewards[slots],
        "noise": noise[slots] if noise.any() else None,
        "available": mdp.available,
        "uniform": uniform_policy(mdp),
    }
    return as_arrays(Model(outcomes=outcomes, starts=starts, **arrays, **scalars), dtype)  # type: ignore[arg-type]
