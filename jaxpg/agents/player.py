"""An agent bound to an MDP: it plays the agent's batches, and knows only `Agent`'s methods."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, UInt32

from jaxpg.agents import horizons
from jaxpg.agents.agent import Agent
from jaxpg.agents.batch import Batch, over_episodes, places
from jaxpg.agents.context import Context
from jaxpg.agents.tabular.successors import CountingModel, counting_model
from jaxpg.agents.task import Task
from jaxpg.core import carry, unrolled
from jaxpg.core.bits import Stream
from jaxpg.core.component import Component, static
from jaxpg.core.model import Model, block_size, build_model
from jaxpg.core.oracle import FINEST, FOREVER, Oracle, backward_matrix, solved
from jaxpg.core.policy import Table, Thresholds, thresholds
from jaxpg.core.precision import DOUBLE, as_arrays
from jaxpg.core.rollout import BLOCK, Trajectory, rollout
from jaxpg.core.rows import Visited, update_rows
from jaxpg.core.steps import Window
from jaxpg.mdps.cache import cached
from jaxpg.mdps.mdp import MDP

_INIT_KEY, _LEARN_KEY = 0, 1


class RowMemory(NamedTuple):
    """What is kept between episodes, so that no table need be made anew."""

    table: Thresholds
    """The policy's thresholds."""
    policy: Table | None
    """The policy itself, if a metric reads it after every episode."""
    sums: PyTree
    """Zeros, for the agent to add to."""
    visited: Visited


class Player(Component):
    """A pytree of all that one run's compiled code reads."""

    agent: Agent
    model: Model
    oracle: Oracle
    reward_range: tuple[Float[Array, ""], Float[Array, ""]]
    capacity: int = static()
    """The steps that a trajectory's buffer has room for."""
    by_rows: bool = static(default=False)
    """Whether an update touches only the rows of the states visited."""
    keeps_policy: bool = static(default=False)
    """Whether, in that case, the whole policy is kept up to date."""
    runs_apart: bool = static(default=False)
    """Whether the runs of a tile advance one after another, and not side by side."""
    rows_in_groups: bool = static(default=False)
    """Whether, in that case, many rows are updated side by side instead."""

    @classmethod
    def bind(cls, agent: Agent, mdp: MDP, dtype: np.dtype, least_capacity: int = BLOCK) -> Self:
        """Build the tables, on the host, for an agent that `for_mdp` has returned."""
        longest = agent.longest_horizon(mdp.discount)
        horizons.check_length(longest, "This horizon rule and estimator")
        shift, scale = agent.reward_map(mdp)
        low, high = ((reward - shift) * scale for reward in mdp.reward_range)
        oracle = solved(mdp, dtype).oracle
        if dtype == DOUBLE and agent.learns_exactly:
            oracle = oracle.replace(**as_arrays(FINEST, dtype)._asdict())
        model = sampling_tables(mdp, shift, scale, dtype)
        if agent.counts_successors:
            model = cached(_counting_model_in, mdp, shift, scale, dtype)
        return cls(
            as_arrays(agent, dtype, copy=True),
            model.replace(block=block_size(longest)),
            oracle,
            as_arrays((low, high), dtype),  # type: ignore[arg-type]
            capacity=max(least_capacity, 1 << longest.bit_length()),
        )

    def for_accelerator(self, runs: int, longest_horizon: int) -> Self:
        """Take steps in the blocks that suit an accelerator with this many runs."""
        model = unrolled.for_accelerator(self.model, longest_horizon, runs * self.agent.batch_size)
        oracle = self.oracle
        if oracle.neighbours and (oracle.neighbours.order is None or oracle.max_steps < FOREVER):
            # A sweep is one launch with or without them, and a pass in their order is several for
            # each state. Without them, MDPs of one size more often share a program.
            oracle = oracle.replace(neighbours=None)
        return self.replace(model=model, oracle=oracle, capacity=max(self.capacity, model.block))

    def with_transpose(self, mdp: MDP) -> Self:
        """Add the table that exact visits need."""
        backward = cached(backward_matrix, mdp, self.model.dtype)
        return self.replace(oracle=self.oracle.replace(backward=backward))

    @property
    def task(self) -> Task:
        model = self.model
        tables = (model, self.oracle) if self.agent.needs_model else None
        discounts = model.discount, model.one_minus_discount
        entries = len(model.successors.next_state) if isinstance(model, CountingModel) else 0
        return Task(model.available, *discounts, self.reward_range, tables, entries)

    @property
    def buffer_shape(self) -> tuple[int, ...]:
        size = self.agent.batch_size
        return (self.capacity, size) if size > 1 else (self.capacity,)

    def start(self, key: UInt32[Array, "2"]) -> PyTree:
        """The agent's first state, for the key of a seed."""
        random_key = Stream(key, jnp.int32(0)).random_key(_INIT_KEY)
        return carry.as_state(self.agent.init(self.task, random_key), self.model.dtype)

    def context_at(self, state: PyTree, stream: Stream) -> Context:
        """The run with this state of its agent, after `stream.episode` updates."""
        agent = self.agent
        return agent.context_type(agent, self.task, self.model, self.oracle, state, stream)

    def play(
        self, context: Context, buffer: Int[Array, "capacity *M"], table: Thresholds | None = None
    ) -> Batch:
        """Play the next batch with the context's policy, whose thresholds may be given."""
        agent, task, (key, update) = self.agent, context.task, context.stream
        usual = agent.batch_window(task, context.stream)
        table = thresholds(context.policy) if table is None else table

        def play_one(place: Int[Array, ""], buffer: Array) -> tuple[Trajectory, Window]:
            stream = Stream(key, update * agent.batch_size + place)
            window = agent.episode_window(usual, task, stream)
            window = Window(*(jnp.asarray(step, jnp.int32) for step in window))
            return rollout(self.model, table, stream, window.horizon, buffer), window

        size = agent.batch_size
        trajectories, windows = over_episodes(play_one, size, places(size), buffer)
        return Batch(context.policy, context.stream, trajectories, windows, self.model, size)

    def learn(self, state: PyTree, batch: Batch) -> PyTree:
        """The agent's next state."""
        learned = self.agent.learn(state, batch, self.task, batch.stream.random_key(_LEARN_KEY))
        return carry.matching(state, learned, f"{type(self.agent).__name__}.learn")

    def row_memory(self, context: Context) -> RowMemory:
        """What `learn_by_rows` starts from."""
        table, sums = thresholds(context.policy), self.agent.empty_sums(self.task)
        policy = context.policy if self.keeps_policy else None
        return RowMemory(table, policy, sums, Visited.empty(self.model.num_states))

    def learn_by_rows(
        self, state: PyTree, batch: Batch, memory: RowMemory
    ) -> tuple[PyTree, RowMemory]:
        """`learn` from one episode, in time that does not depend on the number of states."""
        agent, task, key = self.agent, self.task, batch.stream.random_key(_LEARN_KEY)
        update = agent.row_update(state, memory.sums, batch, task, key)
        scored = jnp.minimum(batch.windows.last + 1, batch.trajectories.length)
        visited = memory.visited.of(self.model, batch.trajectories, scored)

        def update_row(rows: PyTree, fixed: PyTree) -> PyTree:
            (state, sums, *_), (tables, available) = rows, fixed
            own_task = task.replace(available=available)
            state = update.function(state, sums, tables, own_task)
            policy = agent.policy(state, own_task)
            # A product, unlike a constant, makes XLA read the row first, and so copy no table.
            zeros = jax.tree.map(lambda row: 0 * row, sums)
            return state, zeros, thresholds(policy), policy if self.keeps_policy else None

        tables = update.state, update.sums, memory.table, memory.policy
        fixed = update.tables, task.available
        state, sums, table, policy = update_rows(
            update_row, tables, fixed, visited, self.rows_in_groups
        )
        return state, RowMemory(table, policy, sums, visited)


def sampling_tables(mdp: MDP, shift: float, scale: float, dtype: np.dtype) -> Model:
    """`build_model`, done once for both precisions."""
    return cached(_model_in, mdp, shift, scale, dtype)


def _model_in(mdp: MDP, shift: float, scale: float, dtype: np.dtype) -> Model:
    return as_arrays(cached(build_model, mdp, shift, scale, DOUBLE), dtype)


def _counting_model_in(mdp: MDP, shift: float, scale: float, dtype: np.dtype) -> CountingModel:
    return counting_model(sampling_tables(mdp, shift, scale, dtype), mdp)
