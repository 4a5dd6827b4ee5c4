"""Updating only the rows of the states that an episode visited."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PyTree

from jaxpg.core import rollout
from jaxpg.core.model import Model
from jaxpg.core.rollout import Trajectory
from jaxpg.core.steps import read_steps
from jaxpg.lanes import ops
from jaxpg.lanes.interpreter import lanewise

T = TypeVar("T")
GROUP = 32


class Visited(NamedTuple):
    """The states of one episode, found in time that does not depend on S."""

    states: Int[Array, "S+1"]
    """Each is once among the first `size` entries."""
    size: Int[Array, ""]
    last_seen: Int[Array, "S"]
    """The number of the last episode that visited each state."""
    number: Int[Array, ""]

    @classmethod
    def empty(cls, states: int) -> "Visited":
        zero = jnp.int32(0)
        return cls(jnp.zeros(states + 1, jnp.int32), zero, jnp.zeros(states, jnp.int32), zero)

    def of(self, model: Model, trajectory: Trajectory, steps: Int[Array, ""]) -> "Visited":
        """The states of a trajectory's first `steps` steps, in the memory of this set."""
        number = self.number + 1

        def add_block(block: Int[Array, ""], carry: tuple[Array, ...]) -> tuple[Array, ...]:
            found = read_steps(model, trajectory, block)[1]
            states = ops.materialize(jnp.where(found.time < steps, found.state, trajectory.start))

            def add_step(place: Int[Array, ""], carry: tuple[Array, ...]) -> tuple[Array, ...]:
                (listed, count, last_seen), state = carry, ops.read(states, place)
                seen = ops.materialize(ops.read(last_seen, state))
                # The maximum is `number`. It makes XLA read before it writes, and copy nothing.
                last_seen = ops.write(last_seen, state, jnp.maximum(seen, number))
                return ops.write(listed, count, state), count + (seen < number), last_seen

            return ops.repeat(model.block, add_step, carry)

        first: tuple[Array, ...] = self.states, jnp.int32(0), self.last_seen
        listed, size, last_seen = ops.loop(0, rollout.blocks(steps, model.block), add_block, first)
        return Visited(listed, size, last_seen, number)


def update_rows(
    function: Callable[[T, PyTree], T], tables: T, fixed: PyTree, visited: Visited, in_groups: bool
) -> T:
    """Replace the visited states' rows of some tables.

    Args:
        function: From one state's rows of `tables` and of `fixed` to its new rows of `tables`.
            A row is given as a table of one state, so code for whole tables serves.
        tables: Any pytree of arrays whose first axis is S.
        fixed: More of those, which do not change.
        visited: The states.
        in_groups: Whether to map `function` over `GROUP` rows at once, for a run that is alone.

    Returns:
        The new tables.
    """
    shapes = jax.tree.map(lambda table: np.empty((1, *table.shape[1:])), (tables, fixed))
    flat, flat_fixed = jax.tree.map(jnp.ravel, (tables, fixed))

    def write(table: Array, state: Int[Array, ""], row: Array) -> Array:
        return ops.write_block(table, state * row.size, row.ravel())

    def next_row(place: Int[Array, ""], tables: T) -> T:
        # Past its own count, a run meets rows that have nothing to learn.
        state = ops.materialize(ops.read(visited.states, place))

        def read(table: Array, row: np.ndarray) -> Array:
            return ops.materialize(ops.read(table, state * row.size, row.size)).reshape(row.shape)

        rows = function(*jax.tree.map(read, (tables, flat_fixed), shapes))
        return jax.tree.map(lambda x, row: write(x, state, ops.materialize(row)), tables, rows)

    def next_group(number: Int[Array, ""], tables: T) -> T:
        places = number * GROUP + jnp.arange(GROUP, dtype=jnp.int32)
        states = ops.materialize(ops.lookup(visited.states, places))

        def read(table: Array, row: np.ndarray) -> Array:
            entries = states * row.size + jnp.arange(row.size, dtype=jnp.int32)[:, None]
            found = ops.materialize(ops.lookup(table, ops.materialize(entries)))
            return found.reshape(*row.shape, GROUP)

        rows = lanewise(function, *jax.tree.map(read, (tables, flat_fixed), shapes), lanes=GROUP)
        rows = jax.tree.map(lambda stack: ops.materialize(stack.reshape(-1, GROUP)), rows)

        def write_one(place: Int[Array, ""], tables: T) -> T:
            state = ops.read(states, place)
            return jax.tree.map(
                lambda x, stack: write(x, state, ops.read_column(stack, place)), tables, rows
            )

        return ops.loop(0, jnp.minimum(GROUP, visited.size - number * GROUP), write_one, tables)

    size, update = (GROUP, next_group) if in_groups else (1, next_row)
    updated = ops.kernel(lambda: ops.loop(0, rollout.blocks(visited.size, size), update, flat))
    return jax.tree.map(lambda new, old: new.reshape(old.shape), updated, tables)
