"""The chain that a policy induces, with the actions' moves to each next state merged.

In a grid all actions lead to the same few cells, so a sweep over this is several times shorter
than one over the pairs. If no state can be returned to, one pass in the right order is exact.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse
from scipy.sparse import csgraph

from jaxpg.core.component import Component
from jaxpg.core.matrix import Matrix, in_groups
from jaxpg.core.policy import Table
from jaxpg.lanes import ops
from jaxpg.mdps.mdp import MDP

MOST_BUILDING = 12
"""Merging for one policy may cost as much as this many sweeps over the pairs."""
LARGEST_TABLE = 2**25
FEW_ACTIONS = 32
"""Up to here the actions' terms are written out, or XLA might store them all before adding."""


class Neighbours(Component):
    """Each state's next states, but for itself, padded to one number."""

    states: Int[Array, "groups unroll S"]
    chances: Float[Array, "A groups unroll S"]
    """γ p(s′ | s, a)."""
    order: Int[Array, "S"] | None
    """If there is such an order, each state comes after all its neighbours."""

    def under(self, policy: Table) -> Matrix:
        """γP_π, without its diagonal."""
        if len(self.chances) <= FEW_ACTIONS:
            terms = (chances * policy[:, action] for action, chances in enumerate(self.chances))
            weights = functools.reduce(jnp.add, terms)
        else:
            weights = (self.chances * policy.T[:, None, None]).sum(0)
        return Matrix(self.states, ops.materialize(weights), None)

    def sums_in_order(
        self, matrix: Matrix, costs: Float[Array, "S"], leaving: Float[Array, "S"]
    ) -> Float[Array, "S"]:
        """The expected discounted sum of `costs`, given `under`'s matrix and 1 - γ P(going on)."""
        assert self.order is not None
        order, least = self.order, jnp.finfo(costs.dtype).tiny ** 0.75
        states, weights = (x.reshape(-1, len(costs)) for x in (matrix.columns, matrix.weights))

        def solve_next(place: Int[Array, ""], sums: Float[Array, "S"]) -> Float[Array, "S"]:
            state = ops.read(order, place)
            targets, chances = (ops.read_column(x, state) for x in (states, weights))
            later = ops.read(costs, state) + (chances * ops.lookup(sums, targets)).sum()
            moving = jnp.maximum(ops.read(leaving, state) + chances.sum(), least)
            return ops.write(sums, state, ops.materialize(later / moving))

        return ops.kernel(lambda: ops.loop(0, len(costs), solve_next, jnp.zeros_like(costs)))


def find_neighbours(mdp: MDP, entries_a_state: int) -> Neighbours | None:
    """Build the tables, on the host. None if a sweep over the pairs is about as short.

    That sweep reads `entries_a_state` entries for each state.
    """
    (count, actions), moves = mdp.shape, mdp.successors.tocoo()
    source, action = np.divmod(moves.row, actions)
    away = source != moves.col
    source, action, target, chance = (x[away] for x in (source, action, moves.col, moves.data))
    edges = source.astype(np.int32), target.astype(np.int32)
    graph = sparse.csr_array((chance, edges), (count, count))
    graph.sum_duplicates()
    widest = max(1, int(np.diff(graph.indptr).max()))
    if 2 * widest > count:  # so that random MDPs of one size share a program
        widest = max(1, count - 1)
    order = _order_without_cycles(graph)
    shorter = order is not None or 4 * widest <= 3 * entries_a_state or entries_a_state == actions
    if not shorter or widest * actions > min(
        MOST_BUILDING * entries_a_state, LARGEST_TABLE / count
    ):
        return None
    owner = np.arange(count).repeat(np.diff(graph.indptr))
    found = np.searchsorted(owner * count + graph.indices, source.astype(np.int64) * count + target)
    groups, unroll = in_groups(widest)
    states = np.tile(np.arange(count), (groups * unroll, 1))
    states[np.arange(graph.nnz) - graph.indptr[owner], owner] = graph.indices
    chances = np.zeros((actions, groups * unroll, count))
    chances[action, found - graph.indptr[source], source] = mdp.discount * chance
    shape = groups, unroll, count
    return Neighbours(states.reshape(shape), chances.reshape(actions, *shape), order)  # type: ignore[arg-type]


def _order_without_cycles(graph: sparse.csr_array) -> Int[np.ndarray, "S"] | None:
    """SciPy numbers the components as its search finishes them, which is checked here."""
    _, component = csgraph.connected_components(graph, connection="strong")
    source, target = graph.nonzero()
    return np.argsort(component) if (component[source] > component[target]).all() else None
