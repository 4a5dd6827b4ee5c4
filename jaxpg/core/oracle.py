"""What is known of an MDP beyond samples: the tables behind exact regret and gradients."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.sparse import csgraph

from jaxpg.core.component import Component, Number, static
from jaxpg.core.elimination import Elimination, plan_elimination
from jaxpg.core.matrix import Matrix, pad_matrix
from jaxpg.core.neighbours import Neighbours, find_neighbours
from jaxpg.core.precision import DOUBLE, SINGLE, as_arrays
from jaxpg.mdps import chains, planning
from jaxpg.mdps.cache import cached
from jaxpg.mdps.mdp import MDP

FOREVER = 2**30
RESOLUTION = 1e-16
"""No error need be below this share of V* at the start: float64's own limit."""


class Tolerances(NamedTuple):
    """The fields of `Oracle` that say how far sweeps go."""

    regret_tolerance: float
    regret_share: float
    tolerance: float


STANDARD = {SINGLE: Tolerances(8e-6, 7e-4, 2e-6), DOUBLE: Tolerances(8e-7, 7e-5, 1e-11)}
"""With the neglected tail and rounding, float32's make 1e-5 of the range and 0.1% of itself."""
FINEST = Tolerances(1e-11, 1e-10, 1e-11)
"""For float64 runs that have no sampling noise."""


class MissingTranspose(Exception):
    """Raised while tracing by code that needs `Oracle.backward`, which is built on demand."""


class Oracle(Component):
    """An MDP's exact tables. Values are in units of the value range, `unit`."""

    shortfall: Float[Array, "S A"]
    """Δ(s, a) = V*(s) - Q*(s, a) ≥ 0."""
    rewards: Float[Array, "S A"]
    optimal: Float[Array, "S"]
    """V*, less `level`."""
    level: Float[Array, ""]
    """F* where episodes never end, and 0 where they can."""
    acting: Bool[Array, "S"]
    """False for terminal states."""
    initial: Float[Array, "S"]
    """The training distribution, without the terminal states."""
    evaluation: Float[Array, "S"]
    _reachable: Bool[Array, "S"] | None
    """None if episodes may start anywhere."""
    importance: Float[Array, "S"]
    """The evaluation distribution over the training one."""
    leaving: Float[Array, "S A"]
    """1 - γ P(the episode goes on)."""
    forward: Matrix
    """γ p(s′ | s, a), from states to pairs."""
    neighbours: Neighbours | None
    elimination: Elimination | None
    episodic: Bool[Array, ""]
    max_steps: Int[Array, ""]
    unit: Float[Array, ""]
    resolution: Float[Array, ""]
    """The least error that sweeps aim for."""
    regret_tolerance: Number
    """The most error in an episode's regret."""
    regret_share: Number
    """The most error in an episode's regret, as a share of that regret."""
    tolerance: Number
    """The most error in a gap, a value or a count of visits, as a share of itself."""
    open_ended: bool = static()
    """γ = 1, with no limit on an episode's steps."""
    backward: Matrix | None = None
    """The transpose of `forward`."""
    reference: Number = 0.0
    """F* less the value that regret and gaps are measured from."""

    @property
    def reachable(self) -> Bool[Array, "#S"]:
        """Whether any policy can get to each state from the evaluation distribution."""
        return jnp.bool_(True) if self._reachable is None else self._reachable

    @property
    def solves_directly(self) -> bool:
        """Whether a policy's loss can be found with no sweeps."""
        in_order = self.neighbours is not None and self.neighbours.order is not None
        return in_order or self.elimination is not None

    def allowed_error(self, loss: Float[Array, ""], share: Number) -> Float[Array, ""]:
        """`share` of what will be reported for this loss, but no less than rounding allows."""
        rounding = 4 * jnp.finfo(loss.dtype).eps * abs(self.reference)
        return jnp.maximum(share * abs(loss - self.reference), self.resolution + rounding)


class Solved(NamedTuple):
    """An oracle, with its scale in float64."""

    oracle: Oracle
    optimal_value: float
    value_range: float
    spans_too_much: bool = False
    """Whether the precision cannot hold both the value range and the least gap that matters."""


def solved(mdp: MDP, dtype: np.dtype) -> Solved:
    """The MDP's solution and tables, built on the host once for each precision."""
    return cached(_in_precision, mdp, dtype)


def backward_matrix(mdp: MDP, dtype: np.dtype) -> Matrix:
    """The oracle's `backward`."""
    return as_arrays(
        pad_matrix((mdp.successors.T * mdp.discount).tocsr(), (mdp.num_states,)), dtype
    )


def _in_precision(mdp: MDP, dtype: np.dtype) -> Solved:
    exact = cached(_solve, mdp)
    resolution = max(float(exact.oracle.resolution), 1e6 * float(np.finfo(dtype).tiny))
    oracle = exact.oracle.replace(resolution=resolution, **STANDARD[dtype]._asdict())
    spans_too_much = bool(resolution > exact.oracle.resolution)
    return exact._replace(oracle=as_arrays(oracle, dtype), spans_too_much=spans_too_much)


def _solve(mdp: MDP) -> Solved:
    open_ended = mdp.discount == 1 and mdp.max_steps is None
    if open_ended:
        distance = chains.steps_to(mdp, (mdp.available * mdp.end_probability).any(1))
        if np.isinf(distance).any():
            raise ValueError(
                "With discount=1 every episode must be able to end, but none can from state "
                f"{mdp.state_names[distance.argmax()].item()!r}. Mark it terminal."
            )
    best = planning.solve(mdp)
    unit = _value_range(mdp, best.values, open_ended)
    shortfall = planning.shortfall(mdp, best)
    leaving = 1 - mdp.discount + mdp.discount * mdp.end_probability
    level = 0.0 if mdp.episodic else best.value
    forward = pad_matrix(mdp.successors * mdp.discount, mdp.shape)
    neighbours = find_neighbours(mdp, forward.columns.size // mdp.num_states)
    in_order = neighbours is not None and neighbours.order is not None
    tables = {
        "shortfall": shortfall / unit,
        "rewards": mdp.mean_rewards / unit,
        "optimal": (best.values - level) / unit,
        "level": level / unit,
        "acting": ~mdp.terminal,
        "initial": mdp.initial * ~mdp.terminal,
        "evaluation": mdp.evaluation,
        "_reachable": _reachable(mdp),
        "importance": mdp.evaluation / np.where(mdp.initial > 0, mdp.initial, 1),
        "leaving": leaving,
        "forward": forward,
        "neighbours": neighbours,
        "elimination": None if in_order else plan_elimination(mdp, shortfall / unit, leaving),
        "episodic": mdp.episodic,
        "max_steps": mdp.max_steps or FOREVER,
        "unit": unit,
        "resolution": RESOLUTION * (_typical_value(mdp, best.values) / unit or 1e-12),
        "open_ended": open_ended,
    }
    oracle = Oracle(**tables, **STANDARD[DOUBLE]._asdict())  # type: ignore[arg-type]
    return Solved(as_arrays(oracle, DOUBLE), best.value, unit)


def _reachable(mdp: MDP) -> Bool[np.ndarray, "S"] | None:
    starts = np.flatnonzero(mdp.evaluation)
    if len(starts) == mdp.num_states:
        return None
    graph = chains.possible_moves(mdp)
    return np.isfinite(csgraph.dijkstra(graph, indices=starts, unweighted=True, min_only=True))


def _typical_value(mdp: MDP, optimal: Float[np.ndarray, "S"]) -> float:
    """The median size of V* where episodes start, which one dreadful state does not move."""
    return float(np.median(abs(optimal[mdp.evaluation > 0])))


def _value_range(mdp: MDP, optimal: Float[np.ndarray, "S"], open_ended: bool) -> float:
    """From the least value under the worst policy to the greatest under the best."""
    if mdp.discount == 1:  # the worst policy may never end, so the uniform one stands in
        steps = 1000 if open_ended else mdp.max_steps
        worst = planning.evaluate(mdp, planning.uniform_policy(mdp), steps).values
    else:
        worst = -planning.optimise(mdp, np.where(mdp.available, -mdp.mean_rewards, -np.inf))[0]
    values = np.concatenate([optimal, worst, [0.0] if mdp.episodic else []])
    size = float(abs(values).max())
    return max(float(np.ptp(values)), 1e-9 * size) or 1.0
