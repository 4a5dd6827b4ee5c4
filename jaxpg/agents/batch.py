"""The episodes that one policy played."""

from collections.abc import Callable
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from jaxpg.agents.estimator import Estimator, estimate, sum_by_pair
from jaxpg.agents.tabular.successors import CountingModel, Successors
from jaxpg.core import carry, rollout
from jaxpg.core.bits import Stream
from jaxpg.core.component import Component, static
from jaxpg.core.folds import Episode
from jaxpg.core.model import Model
from jaxpg.core.policy import Table
from jaxpg.core.rollout import Trajectory
from jaxpg.core.steps import Step, Window
from jaxpg.lanes import ops
from jaxpg.lanes.interpreter import lanewise

T = TypeVar("T")


def over_episodes(function: Callable[..., T], size: int, *args: object) -> T:
    """Map a function of one episode over the last axis. A batch of one has no such axis."""
    return lanewise(function, *args, lanes=size) if size > 1 else function(*args)


def places(size: int) -> Int[Array, "*M"]:
    """Each episode's place in a batch."""
    return jnp.arange(size, dtype=jnp.int32) if size > 1 else jnp.int32(0)


class Batch(Component):
    """M episodes, played by one policy. An agent may pass over them as often as it likes."""

    policy: Table
    """The behaviour policy: the one that played."""
    stream: Stream
    """The run's key, and the number of batches before this one."""
    trajectories: Trajectory
    windows: Window
    """With M > 1, this and `trajectories` have a last axis M."""
    _model: Model
    size: int = static()
    """M."""

    @property
    def update(self) -> Int[Array, ""]:
        """How many batches were played before this one."""
        return self.stream.episode

    @property
    def lengths(self) -> Int[Array, "M"]:
        """The steps that each episode took."""
        return self.trajectories.length.reshape(self.size)

    def fold(self, function: Callable[[T, Step], T], state: T, reverse: bool = False) -> T:
        """Apply `state = function(state, step)` to every step taken, episode by episode.

        Args:
            function: It returns a state with the same shapes.
            state: Any pytree of arrays.
            reverse: Go from the last episode's last step back to the first's first.

        Returns:
            The state after the last step.
        """

        def checked(state: T, step: Step) -> T:
            return carry.matching(state, function(state, step), "fold's function")

        def next_episode(count: Int[Array, ""], state: T) -> T:
            index = self.size - 1 - count if reverse else count
            return self._steps_of(index).fold(checked, state, reverse)

        state = carry.as_state(state, self._model.dtype)
        if self.size == 1:
            return self._steps_of(0).fold(checked, state, reverse)
        return ops.loop(0, self.size, next_episode, state)

    def fold_rows(self, function: Callable[[T, Step], T], state: T, by_state: PyTree = True) -> T:
        """`fold`, for a function that needs only the row of `step.state` in some tables.

        If that holds for all of them, a GPU takes the steps in different states at once.

        Args:
            function: It is given those rows in place of the tables, and returns the new rows.
            state: Any pytree of arrays.
            by_state: A pytree prefix of `state`, with True for the tables whose first axis is S.

        Returns:
            The state after the last step.
        """
        flags = jax.tree.broadcast(by_state, state)
        if self._model.unrolled and self.size == 1 and all(jax.tree.leaves(flags)):
            return self._steps_of(0).fold_rows(function, carry.as_state(state, self._model.dtype))

        def in_tables(state: T, step: Step) -> T:
            def read(array: Array, is_table: bool) -> Array:
                return array[step.state] if is_table else array

            def write(array: Array, is_table: bool, new: Array) -> Array:
                return array.at[step.state].set(new) if is_table else new

            rows = function(jax.tree.map(read, state, flags), step)
            return jax.tree.map(write, state, flags, rows)

        return self.fold(in_tables, state)

    def episode(self, index: int | Int[Array, ""]) -> Self:
        """One episode apart.

        Args:
            index: From 0 to M - 1.

        Returns:
            A batch of that episode alone.
        """
        if self.size == 1:
            return self

        def pick(array: Array) -> Array:
            return jax.lax.dynamic_index_in_dim(array, index, array.ndim - 1, keepdims=False)

        return self._of_one(*jax.tree.map(pick, (self.trajectories, self.windows)))

    def map(self, function: Callable[[Self], T]) -> T:
        """Apply a function to each episode apart, all at once.

        Args:
            function: From a batch of one episode to any pytree of arrays.

        Returns:
            Its results, stacked along a first axis M.
        """
        found = self.each(lambda *episode: function(self._of_one(*episode)))
        if self.size == 1:
            return jax.tree.map(lambda array: jnp.asarray(array)[None], found)
        return jax.tree.map(lambda array: jnp.moveaxis(array, -1, 0), found)

    def each(self, function: Callable[[Trajectory, Window], T]) -> T:
        """`function` of each trajectory and its window, along a last axis if M > 1."""
        return over_episodes(function, self.size, self.trajectories, self.windows)

    def average(self, function: Callable[[Trajectory, Window], T]) -> T:
        """The mean of `each`."""
        found = self.each(function)
        if self.size == 1:
            return found
        return jax.tree.map(lambda array: ops.materialize(array.sum(-1) * (1 / self.size)), found)

    def log_probabilities(self, policy: Table | None = None) -> Float[Array, "M"]:
        """Σ_t log π(a_t | s_t) for each episode.

        Args:
            policy: (S, A) probabilities; by default those that played.

        Returns:
            A number for each episode.
        """
        table = jnp.log(self.policy if policy is None else policy)
        return self.each(lambda trajectory, _: self._along(trajectory, table)).reshape(self.size)

    def importance_weights(self, policy: Table) -> Float[Array, "M"]:
        """How many times likelier each episode is under another policy.

        Args:
            policy: (S, A) probabilities.

        Returns:
            Π_t policy(a_t | s_t) / behaviour(a_t | s_t) for each episode.
        """
        return self.each(lambda trajectory, _: self._weight(trajectory, policy)).reshape(self.size)

    def estimate(
        self,
        policy: Table | None = None,
        baseline: Float[Array, "S"] | None = None,
        estimator: Estimator = Estimator(),  # noqa: B008
    ) -> Table:
        """The paper's estimator (9), averaged over the batch.

        Args:
            policy: The soft-max policy to estimate the gradient at. If it is given, each episode
                counts by its importance weight. By default it is the one that played.
            baseline: b(s).
            estimator: Another `Estimator` to use.

        Returns:
            An estimate of ∇F in that policy's logits.
        """

        def of_episode(trajectory: Trajectory, window: Window) -> Table:
            at = self.policy if policy is None else policy
            gradient = estimate(estimator, self._model, at, trajectory, window, baseline)
            return gradient if policy is None else self._weight(trajectory, policy) * gradient

        return self.average(of_episode)

    def sums(
        self,
        baseline: Float[Array, "S"],
        estimator: Estimator = Estimator(),  # noqa: B008
    ) -> tuple[Table, Table]:
        """The factors of ∇ log π(a | s) in estimator (9), which are the same for every policy.

        Args:
            baseline: b(s).
            estimator: Another `Estimator` to use.

        Returns:
            Σ γᵗ (Q̂_t - b(s_t)) and Σ γᵗ over the steps at each pair, averaged over the batch.
        """
        advantages, visits = self.average(
            lambda steps, window: sum_by_pair(estimator, self._model, steps, window, baseline)
        )
        return advantages, visits

    @property
    def successors(self) -> Successors:
        """How `Counts` are laid out, for an agent that counts successors."""
        return self._counting_model().successors

    def fold_entries(
        self,
        function: Callable[[T, Int[Array, "B"], Float[Array, "B"], Float[Array, "B"]], T],
        state: T,
    ) -> T:
        """Apply `state = function(state, entries, taken, rewards)` to one episode, by blocks.

        Args:
            function: It is given each step's entry in `successors`, a 1, and its reward. Past
                the episode's length, the last two are 0.
            state: Any pytree of arrays.

        Returns:
            The state after the last block.
        """
        model, trajectory = self._counting_model(), self.trajectories

        def next_block(block: Int[Array, ""], state: T) -> T:
            slots, times = rollout.read_block(trajectory, block, model.block)
            taken = times < trajectory.length
            rewards = jnp.where(taken, model.reward(slots, trajectory.stream, times), 0)
            steps = ops.lookup(model.slot_entry, slots), taken.astype(model.dtype), rewards
            return function(state, *map(ops.materialize, steps))

        return ops.loop(0, rollout.blocks(trajectory.length, model.block), next_block, state)

    def _counting_model(self) -> CountingModel:
        if not isinstance(self._model, CountingModel):
            raise AttributeError(
                "To count successors, set `counts_successors = True` in the agent."
            )
        return self._model

    def _of_one(self, trajectory: Trajectory, window: Window) -> Self:
        return self.replace(trajectories=trajectory, windows=window, size=1)

    def _weight(self, trajectory: Trajectory, policy: Table) -> Float[Array, ""]:
        return jnp.exp(self._along(trajectory, jnp.log(policy / self.policy)))

    def _along(self, trajectory: Trajectory, table: Table) -> Float[Array, ""]:
        """Σ_t table(s_t, a_t)."""
        flat, rows = table.ravel(), self._model.outcomes.row
        return rollout.total(
            self._model,
            trajectory,
            lambda slots, _: ops.lookup(flat, jnp.minimum(rows(slots), len(flat) - 1)),
        )

    def _steps_of(self, index: int | Int[Array, ""]) -> Episode:
        def slots_from(time: Int[Array, ""]) -> Int[Array, "B"]:
            """Taking the episode's whole buffer first would cost its capacity."""
            block = ops.read(self.trajectories.slots, time, self._model.block)
            return block if self.size == 1 else ops.read(block.T, index)

        return Episode(self._model, self.policy, self.episode(index).trajectories, slots_from)
