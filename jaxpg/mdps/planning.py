"""Optimal values and policy evaluation, in float64."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxpg.mdps import bellman, chains, checks, iteration, labels, polishing
from jaxpg.mdps.mdp import MDP
from jaxpg.mdps.rounding import sum_tolerance

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A policy and its values. `q_values` is -inf for unavailable actions."""

    value: float
    """F: the values' mean under the MDP's evaluation distribution."""
    values: Float[np.ndarray, "S"]
    q_values: Float[np.ndarray, "S A"]
    policy: Float[np.ndarray, "S A"]
    mdp: MDP = field(repr=False)
    horizon: int | None = None

    @cached_property
    def visits(self) -> Float[np.ndarray, "S"]:
        """Σ_t γᵗ P(s_t = s) before the episode ends, from the evaluation distribution."""
        mdp = self.mdp
        start = mdp.evaluation * ~mdp.terminal
        if self.horizon is None:
            return chains.visits(mdp, self.policy, start)
        total, matrix = start, chains.transition_matrix(mdp, self.policy)
        for _ in range(self.horizon):
            total = start + mdp.discount * (matrix.T @ total)
        return total

    @property
    def occupancy(self) -> Float[np.ndarray, "S"]:
        """The paper's d: (1 - γ) times `visits`. At γ = 1 it is `visits` itself."""
        return self.visits if self.mdp.discount == 1 else self.visits * (1 - self.mdp.discount)


def evaluate(mdp: MDP, policy: ArrayLike, horizon: int | None = None) -> Evaluation:
    """The values of a policy.

    Args:
        mdp: The model.
        policy: (S, A) probabilities, or the index of an action for each state.
        horizon: With H, the return sums steps 0 to H.

    Returns:
        The values, each accurate relative to the values that it depends on.

    Examples:
        >>> mdp = MDP([[[1], [1]]], [[1, 3]], discount=0.5)
        >>> evaluate(mdp, [[0.5, 0.5]]).value
        4.0
    """
    table = policy_table(mdp, policy)
    if horizon is None:
        values = chains.values(mdp, table, mdp.mean_rewards)
        q_values = bellman.backup(mdp, mdp.mean_rewards, values)
    else:
        horizon, values = checks.whole("horizon", horizon), np.zeros(mdp.num_states)
        matrix, rewards = chains.transition_matrix(mdp, table), (table * mdp.mean_rewards).sum(1)
        for _ in range(horizon):
            values = rewards + mdp.discount * (matrix @ values)
        q_values = bellman.backup(mdp, mdp.mean_rewards, values)
        values = (table * q_values).sum(1)
    q_values = np.where(mdp.available, q_values, -np.inf)
    return Evaluation(float(mdp.evaluation @ values), values, q_values, table, mdp, horizon)


def solve(mdp: MDP) -> Evaluation:
    """F*, the optimal values, and a deterministic optimal policy.

    With γ < 1, ties go to the first action. With γ = 1 they go to one that keeps the
    episode ending.

    Args:
        mdp: The model.

    Returns:
        The optimum. Each state's value and ties are judged against the values it depends on.

    Examples:
        >>> best = solve(MDP([[[1], [1]]], [[1, 3]], discount=0.5))
        >>> best.value, best.policy
        (6.0, array([[0., 1.]]))
    """
    problem = _problem(mdp)
    best = iteration.optimum(problem)
    policy = problem.table(best.policy if mdp.discount == 1 else problem.first_of_ties(best))
    value = float(mdp.evaluation.dot(best.values))
    return Evaluation(value, best.values, best.q_values, policy, mdp)


def shortfall(mdp: MDP, best: Evaluation) -> Float[np.ndarray, "S A"]:
    """Δ(s, a) = V*(s) - Q*(s, a) ≥ 0, to the full accuracy of float64.

    Args:
        mdp: The model.
        best: What `solve` returns for it.

    Returns:
        Δ. It is exactly 0 for optimal actions, for those tied with them up to rounding, and
        for unavailable ones.

    Examples:
        >>> mdp = MDP([[[1], [1], [1]]], [[0.3, 0.1 + 0.2, 0.05]], discount=0.9)
        >>> shortfall(mdp, solve(mdp))
        array([[0.  , 0.  , 0.25]])
    """
    problem = _problem(mdp)
    shortfalls = polishing.shortfall(problem, best.values, problem.greedy(best.policy))
    return np.where(mdp.available, shortfalls, 0.0)


def optimise(mdp: MDP, rewards: Float[np.ndarray, "S A"]) -> bellman.Solution:
    """The optimum for other rewards than the MDP's own.

    Args:
        mdp: The model.
        rewards: -inf for unavailable actions.

    Returns:
        A named tuple that starts with the optimal values and action values.
    """
    return iteration.optimum(bellman.Problem(mdp, rewards))


def _problem(mdp: MDP) -> bellman.Problem:
    return bellman.Problem(mdp, np.where(mdp.available, mdp.mean_rewards, -np.inf))


def policy_table(mdp: MDP, policy: ArrayLike) -> Float[np.ndarray, "S A"]:
    """Check a policy. Terminal states' rows are not read.

    Args:
        mdp: The model.
        policy: (S, A) probabilities, or the index of an action for each state. A result's
            policy, a DataFrame or a Series is read by its labels.

    Returns:
        Probabilities whose rows sum to 1.
    """
    if {"state", "action"} <= {*getattr(policy, "dims", ())}:
        table = _by_name(mdp, cast("xr.DataArray", policy))
    elif labels.is_labelled(policy):
        table = _from_pandas(mdp, policy)
    else:
        table = np.asarray(policy)
    if table.shape == (mdp.num_states,) and np.isin(table, np.arange(mdp.num_actions)).all():
        table = table[:, None] == np.arange(mdp.num_actions)
    if table.shape != mdp.shape:
        raise ValueError(
            f"policy must be probabilities of shape (S, A) = {mdp.shape}, or an action from 0 to "
            f"{mdp.num_actions - 1} for each state. It has shape {table.shape}."
        )
    table = np.where(mdp.terminal[:, None], uniform_policy(mdp), table.astype(np.float64))
    for bad, fault in (
        (~(table >= 0), "is not a probability"),
        (~mdp.available & (table > 0), "is on an unavailable action"),
    ):
        if bad.any():
            state, action = np.argwhere(bad)[0]
            raise ValueError(
                f"{mdp.name_of(state, action)}: the policy's {table[state, action]} {fault}."
            )
    total = table.sum(1)
    wrong = abs(total - 1) > sum_tolerance(mdp.num_actions)
    if wrong.any():
        raise ValueError(
            f"State {mdp.state_names[wrong][0].item()!r}: the policy sums to "
            f"{total[wrong][0]:.9g}, not 1."
        )
    return table / total[:, None]


def _from_pandas(mdp: MDP, policy: "labels.Labelled") -> Float[np.ndarray, "S ..."]:
    """A DataFrame of probabilities, or a Series of actions, in this MDP's order."""
    states, actions = labels.axes_of(mdp.state_names, mdp.action_names)
    if labels.dimensions(policy) == 2:
        return np.asarray(labels.by_position("policy", policy, states, actions, fill=0))
    if policy.dtype.kind not in "iuf":
        named = labels.as_list(policy)
        policy = type(policy)(actions.find("policy", named), policy.index)
    return np.asarray(labels.by_position("policy", policy, states))


def _by_name(mdp: MDP, policy: "xr.DataArray") -> Float[np.ndarray, "S A"]:
    """A result's policy in this MDP's order. A result on several MDPs has all their names."""
    others = [name for name in policy.dims if name not in ("state", "action")]
    if several := [name for name in others if policy.sizes[name] > 1]:
        raise ValueError(f"This is many policies. Select one along {several} with .sel or .isel.")
    places = {
        name: policy.get_index(name).astype(str).get_indexer(names.astype(str))
        for name, names in (("state", mdp.state_names), ("action", mdp.action_names))
    }
    if any((place < 0).any() for place in places.values()):
        raise ValueError(
            "The policy's states and actions are not this MDP's. To go by position, pass .values."
        )
    table = policy.squeeze(others).isel(places).transpose("state", "action").to_numpy()
    if np.isnan(table).any():
        raise ValueError(
            "This run has no policy here: it diverged, is unfinished, or had another MDP."
        )
    return table


def uniform_policy(mdp: MDP) -> Float[np.ndarray, "S A"]:
    """Equal probability on each available action.

    Args:
        mdp: The model.

    Returns:
        The probabilities.
    """
    return mdp.available / mdp.available.sum(1, keepdims=True)
