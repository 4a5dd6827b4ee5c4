"""A policy's exact loss by eliminating states one at a time.

Chains that mix slowly need many sweeps, but their states can be ordered so that each talks
only to near ones. Then a small window of states, moving along that order, is all that
Gaussian elimination touches. As in Grassmann, Taksar and Heyman's method nothing is
subtracted, so float32 keeps its relative accuracy however near γ is to 1.

The window has a row and a column for each of its n places. An extra row holds the start
distribution, and two extra columns the loss and the chance of leaving the chain.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.sparse import csgraph

from jaxpg.core.component import Component
from jaxpg.core.policy import Table
from jaxpg.lanes import ops
from jaxpg.mdps import arrays, chains
from jaxpg.mdps.mdp import MDP

ALWAYS = 10
"""With up to this many states the window is the whole chain."""
MOST_SWEEPS = 200
"""Elimination is used if it costs less than this many sweeps."""


class Elimination(Component):
    """At step k the state in place k mod n is eliminated, and the k-th state takes its place."""

    entering: Int[Array, "K"]
    row: Float[Array, "A K n+2"]
    """From the entering state to each column, for each action."""
    staying: Int[Array, "K n+1"]
    column: Float[Array, "A K n+1"]
    """From each row's state to the entering one, for each action."""

    def loss(self, policy: Table) -> Float[Array, ""]:
        """F* - F(policy)."""
        actions, steps, places = *self.column.shape[:2], self.column.shape[2] - 1
        flat = policy.ravel()

        def mix(states: Int[Array, "K m"], entries: Float[Array, "A K m"]) -> Float[Array, "K m"]:
            pairs = states * actions + jnp.arange(actions, dtype=jnp.int32)[:, None, None]
            return (ops.lookup(flat, pairs) * entries).sum(0)

        def eliminate(step: Array, window: Float[Array, "n+1 n+2"]) -> Float[Array, "n+1 n+2"]:
            place = step % places
            in_row = jnp.arange(places + 1, dtype=jnp.int32)[:, None] == place
            in_column = jnp.arange(places + 2, dtype=jnp.int32) == place
            outgoing = ops.materialize(jnp.where(in_column, 0, ops.read(window, place)))
            leaving = jnp.maximum(outgoing[:-1].sum(), jnp.finfo(policy.dtype).tiny ** 0.75)
            incoming = ops.materialize(ops.read(window.T, place) * ops.materialize(1 / leaving))
            passed_on = ops.multiply_add(incoming[:, None], outgoing, window)
            passed_on = jnp.where(in_column, ops.read(columns, step)[:, None], passed_on)
            return jnp.where(in_row, ops.read(rows, step), passed_on)

        rows, columns = mix(self.entering[:, None], self.row), mix(self.staying, self.column)
        empty = jnp.zeros((places + 1, places + 2), policy.dtype)
        return ops.kernel(lambda: ops.loop(0, steps, eliminate, empty))[-1, -1]


def plan_elimination(
    mdp: MDP, shortfall: Float[np.ndarray, "S A"], leaving: Float[np.ndarray, "S A"]
) -> Elimination | None:
    """Order the states, on the host. None if sweeps are likely to be cheaper."""
    (states, actions), successors = mdp.shape, mdp.successors
    order, places = np.arange(states), states
    if states > ALWAYS:
        order, places = _narrow_order(mdp)
        cost = states * (places + 2) * (places + 2 * actions)
        sweeps = min(MOST_SWEEPS, mdp.max_steps or MOST_SWEEPS)
        if 2 * places > states or cost > min(sweeps * successors.nnz, 2**25):
            return None
    step, action = np.arange(states + places)[:, None], np.arange(actions)[:, None, None]
    position = step - (step - np.arange(places)) % places
    real, present = step < states, (position >= 0) & (position < states)
    entering, staying = order[np.minimum(step, states - 1)], order[position.clip(0, states - 1)]

    def flow(source: np.ndarray, target: np.ndarray) -> Float[np.ndarray, "A K n"]:
        pair, target = np.broadcast_arrays(source * actions + action, target)
        chance = arrays.entries(successors, pair.flatten(), target.flatten()).reshape(pair.shape)
        return mdp.discount * chance * present

    start = np.broadcast_to(mdp.evaluation[entering], (actions, *entering.shape))
    row = [flow(entering, staying), leaving[entering, action], shortfall[entering, action]]
    return Elimination(
        entering[:, 0],  # type: ignore[arg-type]
        np.concatenate(row, -1) * real,
        np.concatenate([staying, entering], -1),  # type: ignore[arg-type]
        np.concatenate([flow(staying, entering), start], -1) * real,
    )


def _narrow_order(mdp: MDP) -> tuple[Int[np.ndarray, "S"], int]:
    """An order of the states, and the places that its window needs.

    The MDP's own order is kept unless another is much better. Then grids of one size have
    windows of one size, wherever their walls and holes are, and share a compiled program.
    """
    graph = chains.possible_moves(mdp)
    source, target = graph.nonzero()

    def places(rank: Int[np.ndarray, "S"]) -> int:
        return 1 + int(abs(rank[source] - rank[target]).max(initial=0))

    own = np.arange(mdp.num_states)
    other = csgraph.reverse_cuthill_mckee(graph + graph.T, symmetric_mode=True)
    narrowest = places(np.argsort(other))
    return (other, narrowest) if 3 * narrowest < 2 * places(own) else (own, places(own))
