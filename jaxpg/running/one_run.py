"""The functions of one run that are compiled: begin, advance, read and read_in_float64.

Between them, a run's state is a dict of arrays under the names that checkpoints use.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree, UInt32

from jaxpg.agents.context import Context
from jaxpg.agents.player import Player, RowMemory
from jaxpg.core import carry
from jaxpg.core.bits import Stream
from jaxpg.core.names import by_name, from_names, stored_as
from jaxpg.core.policy import Logits
from jaxpg.core.precision import DOUBLE
from jaxpg.core.sums import Count, Sum
from jaxpg.lanes import ops
from jaxpg.running.metric import Metric, Played, Reading

Stored = dict[str, Array]
MEMORIES = ".metrics"
"""The names of the metrics' memories start with this."""


class Inputs(NamedTuple):
    """What a run reads and never changes."""

    player: Player
    metrics: dict[str, Metric]


@stored_as(key="key", agent="agent", memories="metrics")
class Run(NamedTuple):
    """All that a run needs in order to go on. The count of updates is kept by its tile."""

    key: UInt32[Array, "2"]
    agent: PyTree
    memories: dict[str, PyTree]


_Carry = tuple[Run, Int[Array, "capacity *M"], RowMemory | None]


def store(run: Run) -> Stored:
    """A run's arrays by name."""
    return by_name(jax.tree.map(carry.to_plain, run))


def restore(template: Run, stored: Stored) -> Run:
    """The inverse of `store`, given any run of the same shapes."""
    return jax.tree.map(carry.from_plain, template, from_names(template, stored))


def begin(inputs: Inputs, key: UInt32[Array, "2"]) -> Run:
    """A run before its first update."""
    player, metrics = inputs
    state = player.start(key)
    context = player.context_at(state, Stream(key, jnp.int32(0)))
    memories = {name: metric.init(context) for name, metric in metrics.items()}
    return Run(key, state, carry.as_state(memories, player.model.dtype))


def advance(
    inputs: Inputs,
    run: Run,
    buffer: Int[Array, "capacity *M"],
    start: Int[Array, ""],
    stop: Int[Array, ""],
    counted: Int[Array, ""],
) -> tuple[Run, Int[Array, "capacity *M"]]:
    """Make the updates from `start` to `stop`. The metrics count `counted` episodes of each."""
    player, metrics = inputs

    def update(index: Int[Array, ""], before: _Carry) -> _Carry:
        (key, state, memories), buffer, rows = before
        context = player.context_at(state, Stream(key, index))
        if rows and rows.policy is not None:
            context.given(policy=rows.policy)
        batch = player.play(context, buffer, rows.table if rows else None)
        played = Played(context, batch, counted)
        tracked = {name: metric.track(memories[name], played) for name, metric in metrics.items()}
        memories = carry.matching(memories, tracked, "A metric's track")
        if rows:
            state, rows = player.learn_by_rows(state, batch, rows)
        else:
            state = player.learn(state, batch)
        return Run(key, state, memories), batch.trajectories.slots, rows

    context = player.context_at(run.agent, Stream(run.key, start))
    first = run, buffer, player.row_memory(context) if player.by_rows else None
    return ops.kernel(lambda: ops.loop(start, stop, update, first)[:2])


def read(inputs: Inputs, run: Run, update: Int[Array, ""]) -> dict[str, dict[str, Reading]]:
    """The readings of the metrics that work in the run's own precision."""
    context = inputs.player.context_at(run.agent, Stream(run.key, update))
    return _readings(inputs, run, context, in_float64=False)


def read_in_float64(
    inputs: Inputs, run: Run, policy: Logits, update: Int[Array, ""]
) -> dict[str, dict[str, Reading]]:
    """The other metrics' readings, for the policy that `read` has found."""
    run = carry.as_state(run, DOUBLE)
    context = inputs.player.context_at(run.agent, Stream(run.key, update)).given(
        recorded_policy=policy, logits=policy.centred(DOUBLE), policy=policy.probabilities(DOUBLE)
    )
    return _readings(inputs, run, context, in_float64=True)


def _readings(
    inputs: Inputs, run: Run, context: Context, in_float64: bool
) -> dict[str, dict[str, Reading]]:
    return {
        name: {k: _as_reading(v) for k, v in metric.read(run.memories[name], context).items()}
        for name, metric in inputs.metrics.items()
        if metric.in_float64 == in_float64
    }


def _as_reading(value: Reading) -> Reading:
    if isinstance(value, Sum | Count | Logits):
        return value
    array = jnp.asarray(value)
    narrow = jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize < 4
    return array.astype(jnp.float32) if narrow else array  # netCDF has no 16-bit floats
