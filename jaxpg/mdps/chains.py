"""The Markov chain that a policy induces: its matrix, its values and where it leads."""

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse
from scipy.sparse import csgraph

from jaxpg.mdps import linear, outcomes
from jaxpg.mdps.cache import cached
from jaxpg.mdps.mdp import MDP


def transition_matrix(
    mdp: MDP, policy: Float[np.ndarray, "S A"], successors: sparse.csr_array | None = None
) -> sparse.csr_array:
    """P_π, without the outcomes that end the episode.

    Args:
        mdp: The model.
        policy: Each action's weight.
        successors: An (S·A, S) matrix to use in place of the MDP's own.

    Returns:
        An (S, S) matrix with no stored zeros.
    """
    states, actions = mdp.shape
    columns, starts = np.arange(states * actions), np.arange(states + 1) * actions
    matrix = sparse.csr_array((policy.ravel(), columns, starts)) @ (
        mdp.successors if successors is None else successors
    )
    matrix.eliminate_zeros()
    # The graph routines of SciPy 1.13 take only 32-bit indices.
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return matrix


def possible_moves(mdp: MDP) -> sparse.csr_array:
    """The graph of the moves that any policy can make. It is built once, so do not change it."""
    return cached(_possible_moves, mdp)


def _possible_moves(mdp: MDP) -> sparse.csr_array:
    return transition_matrix(mdp, mdp.available.astype(float))


def values(
    mdp: MDP, policy: Float[np.ndarray, "S A"], rewards: Float[np.ndarray, "S A"]
) -> Float[np.ndarray, "S"]:
    """A policy's expected discounted sum of rewards.

    Args:
        mdp: The model.
        policy: The actions' probabilities.
        rewards: Read only where the policy is positive.

    Returns:
        The sum from each state.

    Raises:
        ValueError: At γ = 1, if the policy stays for ever in a loop that pays or costs.
    """
    matrix, endless = _ending_chain(mdp, policy)
    terms = (policy * np.where(policy > 0, rewards, 0)).sum(1)
    paid = endless & (terms != 0)
    if paid.any():
        raise ValueError(
            "With discount=1 the return is unbounded: a policy can stay for ever in a loop "
            f"through state {mdp.state_names[paid][0].item()!r}, whose reward is not 0. "
            "Lower the discount, or evaluate to a horizon."
        )
    return linear.discounted_sum(matrix, mdp.discount, terms)


def visits(
    mdp: MDP, policy: Float[np.ndarray, "S A"], start: Float[np.ndarray, "S"]
) -> Float[np.ndarray, "S"]:
    """Σ_t γᵗ P(s_t = s) before the episode ends.

    Args:
        mdp: The model.
        policy: The actions' probabilities.
        start: The distribution of s_0.

    Returns:
        The sum for each state: at γ = 1, inf in a loop that is reached and never left.
    """
    matrix, endless = _ending_chain(mdp, policy)
    total = linear.discounted_sum(matrix, mdp.discount, start, transpose=True)
    return np.where(endless & (total > 0), np.inf, total)


def steps_to(mdp: MDP, goals: Bool[np.ndarray, "S"]) -> Float[np.ndarray, "S"]:
    """The fewest steps in which each state can reach a goal.

    Args:
        mdp: The model.
        goals: Which states are goals.

    Returns:
        The number of steps, or inf where no goal can be reached.
    """
    graph = possible_moves(mdp).T
    return csgraph.dijkstra(graph, indices=np.flatnonzero(goals), unweighted=True, min_only=True)


def _ending_chain(
    mdp: MDP, policy: Float[np.ndarray, "S A"]
) -> tuple[sparse.csr_array, Bool[np.ndarray, "S"]]:
    """P_π, and the states where it is cut: at γ = 1, those in which it would go on for ever."""
    matrix = transition_matrix(mdp, policy)
    if mdp.discount < 1:
        return matrix, np.zeros(mdp.num_states, bool)
    can_end = (policy * mdp.end_probability).any(1)
    endless = outcomes.closed_classes(matrix, excluded=can_end)
    return sparse.diags_array(np.where(endless, 0.0, 1.0)) @ matrix, endless
