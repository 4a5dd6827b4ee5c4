"""Folds over the steps of one episode."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxpg.core import rollout
from jaxpg.core.model import Model
from jaxpg.core.policy import Table
from jaxpg.core.rollout import Trajectory
from jaxpg.core.steps import Step, step_at, steps_in
from jaxpg.lanes import folding, masking, ops

T = TypeVar("T")


class Episode(NamedTuple):
    """A trajectory, and the policy that played it."""

    model: Model
    policy: Table
    trajectory: Trajectory
    slots_from: Callable[[Int[Array, ""]], Int[Array, "B"]]
    """The block of slots that starts at a time."""

    def fold(self, function: Callable[[T, Step], T], state: T, reverse: bool) -> T:
        """Apply `state = function(state, step)` to every step taken."""
        length, size = self.trajectory.length, self.model.block
        longest, blocks = ops.max_over_lanes(length), rollout.blocks(length, size)

        def next_block(count: Int[Array, ""], state: T) -> T:
            block = blocks - 1 - count if reverse else count
            steps = self._steps(block)
            if self.model.unrolled:
                return folding.fold(
                    lambda old, place: function(old, step_at(steps, place)),
                    lambda place: block * size + place < length,
                    state,
                    np.arange(size, dtype=np.int32)[:: -1 if reverse else 1],
                )
            used = jnp.minimum(size, longest - block * size)

            def next_step(count: Int[Array, ""], state: T) -> T:
                step = step_at(steps, used - 1 - count if reverse else count)
                return masking.update_if(step.time < length, lambda old: function(old, step), state)

            return ops.loop(0, used, next_step, state)

        return ops.kernel(lambda: ops.loop(0, blocks, next_block, state))

    def fold_rows(self, function: Callable[[T, Step], T], tables: T) -> T:
        """An accelerator's `fold`, for a function of the tables' rows at each step's state."""
        length = self.trajectory.length

        def next_block(block: Int[Array, ""], tables: T) -> T:
            steps = self._steps(block)
            return folding.fold_rows(
                lambda rows, place: function(rows, step_at(steps, place)),
                steps.state,
                steps.time < length,
                tables,
            )

        return ops.loop(0, rollout.blocks(length, self.model.block), next_block, tables)

    def _steps(self, block: Int[Array, ""]) -> Step:
        start = block * self.model.block
        times = start + jnp.arange(self.model.block, dtype=jnp.int32)
        pairs, steps = steps_in(self.model, self.trajectory, self.slots_from(start), times)
        return steps._replace(log_probability=jnp.log(ops.lookup(self.policy.ravel(), pairs)))
