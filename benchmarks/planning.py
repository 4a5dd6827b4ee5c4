"""`solve` beside QuantEcon, and the building of a large model.

QuantEcon gets each model in the forms that it accepts (product, and sparse pairs), and its
fastest method that reaches `ACCURACY` is the rival. Each time is the best of several, without
Numba's compilation. Both solvers start from a built model. Building an `MDP` validates every
probability, which QuantEcon does not, so the table gives that time too.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import timing
from jaxtyping import Float
from scipy import sparse

import jaxpg as pg

ACCURACY = 1e-12
"""The error that the rival may have in any state's value, relative to the largest value."""


def dense(states: int, actions: int, discount: float) -> pg.MDP:
    """Every state can follow every pair."""
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.full(states, 0.5), (states, actions))
    return pg.MDP(transitions, rng.random((states, actions)), discount)


MODELS: dict[str, Callable[[], pg.MDP]] = {
    "dense 10 × 4, γ = 0.9": partial(dense, 10, 4, 0.9),
    "dense 50 × 10, γ = 0.95": partial(dense, 50, 10, 0.95),
    "dense 200 × 10, γ = 0.99": partial(dense, 200, 10, 0.99),
    "dense 700 × 25, γ = 0.99": partial(dense, 700, 25, 0.99),
    "Garnet 700 × 25 × 200, γ = 0.99": partial(pg.envs.garnet, 700, 25, 200, 0.99),
    "RiverSwim 50, γ = 0.99": partial(pg.envs.river_swim, 50, 0.99),
    "Four Rooms 104, γ = 0.99": pg.envs.four_rooms,
    "sparse Garnet 2,000 × 5 × 3, γ = 0.99": partial(pg.envs.garnet, 2000, 5, 3, 0.99),
    "sparse Garnet 10,000 × 10 × 5, γ = 0.95": partial(pg.envs.garnet, 10_000, 10, 5, 0.95),
    "sparse Garnet 100,000 × 10 × 5, γ = 0.99": partial(pg.envs.garnet, 100_000, 10, 5, 0.99),
    "sparse Four Rooms 9,804, γ = 0.99": partial(pg.envs.four_rooms, 100),
    "sparse forest 100,000, γ = 0.96": partial(pg.envs.forest, 100_000, discount=0.96),
}


def best_time(call: Callable[[], object], budget: float = 0.4) -> float:
    """The least time of a call, over as many repeats as fit the budget."""
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def rivals(mdp: pg.MDP, scale: float) -> Iterator[tuple[str, Callable[[], object]]]:
    """QuantEcon's methods on this model. One absorbing state stands for the episode's end."""
    from quantecon.markov import DiscreteDP

    (states, actions), matrix, rewards = mdp.shape, mdp.successors, mdp.mean_rewards.ravel()
    if mdp.episodic:
        ending = mdp.end_probability.reshape(-1, 1)
        matrix = sparse.block_array([[matrix, ending], [None, np.ones((actions, 1))]], format="csr")
        states, rewards = states + 1, np.pad(rewards, (0, actions))
    index = np.divmod(np.arange(states * actions), actions)
    forms = {"sparse": DiscreteDP(rewards, sparse.csr_matrix(matrix), mdp.discount, *index)}
    if states <= 1000:
        cube = matrix.toarray().reshape(states, actions, states)
        forms["dense"] = DiscreteDP(rewards.reshape(states, actions), cube, mdp.discount)
    # Policy iteration factorises the chain, which takes minutes where it is large and random.
    factorises = np.mean(abs(mdp.outcomes.state - mdp.outcomes.next_state) < 1000) > 0.25
    for form, ddp in forms.items():
        solve = partial(ddp.solve, epsilon=2 * ACCURACY * scale, max_iter=10**5)
        yield f"modified policy iteration, {form}", partial(solve, "mpi")
        if factorises:
            yield f"policy iteration, {form}", partial(solve, "pi", max_iter=60)
        if matrix.nnz < 10**5:
            yield f"value iteration, {form}", partial(solve, "vi")


def error_of(values: Float[np.ndarray, "S"], reference: Float[np.ndarray, "S"]) -> float:
    return abs(values[: len(reference)] - reference).max() / abs(reference).max()


def against_quantecon() -> None:
    timing.header("model", "QuantEcon's fastest", "its ms", "`solve`, ms", "ratio", "building, ms")
    for name, make in MODELS.items():
        values = pg.solve(mdp := make()).values
        rival, method = min(
            (best_time(solve), method)
            for method, solve in rivals(mdp, abs(values).max())
            if error_of(solve().v, values) <= 2 * ACCURACY
        )
        ours, build = best_time(partial(pg.solve, mdp)), best_time(mdp.replace, budget=0)
        times = (
            f"{1e3 * rival:.3g}",
            f"{1e3 * ours:.3g}",
            f"{rival / ours:.2f}",
            f"{1e3 * build:.3g}",
        )
        timing.row(name, method, *times)


def build_and_solve() -> None:
    pg.solve(pg.envs.garnet(100_000, 10, 5, 0.99))


def measure_large_model() -> tuple[float, float]:
    return timing.timed(build_and_solve)[0], timing.peak_gigabytes()


def large_model() -> None:
    timing.header("a large model", "seconds", "peak GB")
    figures = (f"{figure:.2f}" for figure in timing.isolated(measure_large_model))
    timing.row("build and solve 100,000 states × 10 actions × 5 outcomes", *figures)
