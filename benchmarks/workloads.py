"""`pg.run` beside Numba and everyday JAX, with `phased_reinforce(step_constant=1)`."""

from typing import NamedTuple

import numpy as np
import timing
from scipy import stats

import jaxpg as pg


class Case(NamedTuple):
    garnet: tuple[int, int, int, float]
    """States, actions, successors and γ."""
    seeds: int
    batch_size: int = 1


TABLE = {
    "tiny": Case((6, 2, 3, 0.95), 1024),
    "small": Case((20, 4, 4, 0.9), 1024),
    "batch": Case((20, 4, 4, 0.9), 64, 32),
    "medium": Case((200, 8, 4, 0.95), 256),
    "large": Case((5000, 8, 4, 0.9), 32),
    "few": Case((20, 4, 4, 0.9), 16),
    "one": Case((20, 4, 4, 0.9), 1),
}
OTHER_SIZES = {
    "3 actions": Case((37, 3, 5, 0.9), 1000),
    "7 actions": Case((13, 7, 3, 0.9), 100),
    "50 actions": Case((30, 50, 4, 0.9), 100),
    "dense rows": Case((60, 5, 60, 0.9), 100),
    "γ = 0.99": Case((20, 4, 4, 0.99), 100),
    "slow mixing": Case((100, 2, 1, 0.99), 100),
    "odd batch": Case((50, 3, 3, 0.8), 100, 5),
}


def measure(case: Case, regret: str) -> tuple[timing.Race, float]:
    """The race against Numba, and the peak memory of a run before Numba is loaded."""
    mdp, size = pg.envs.garnet(*case.garnet), case.batch_size
    ours = timing.program(pg.phased_reinforce(size, 1), mdp, case.seeds, regret=regret)
    first_call, _ = timing.timed(ours, 32 * size)
    memory = timing.peak_gigabytes()
    import numba_baseline

    tables = numba_baseline.prepare(mdp)

    def numba(episodes: int) -> int:
        return numba_baseline.run(*tables, case.seeds, episodes // size, size, regret == "exact")[
            1
        ].sum()

    return timing.race(ours, numba, least=32 * size)._replace(first_call=first_call), memory


def against_numba(cases: dict[str, Case]) -> None:
    timing.header(
        "case", "Garnet, γ", "seeds × M", "regret", "jaxpg", "Numba", "ratio", "first call, s", "GB"
    )
    ratios = []
    for name, case in cases.items():
        for regret in ("exact", "sampled"):
            race, memory = timing.isolated(measure, case, regret)
            ratios.append(race.ratio())
            shape = ", ".join(map(str, case.garnet)), f"{case.seeds} × {case.batch_size}"
            costs = f"{race.first_call:.1f}", f"{memory:.2f}"
            timing.row(name, *shape, regret, race.rate(0), race.rate(1), race.spread(), *costs)
    print(f"\nGeometric mean of the ratios: {stats.gmean(ratios):.2f}")


def against_everyday_jax(seeds: int = 1024) -> None:
    import everyday_jax

    mdp = pg.envs.garnet(*TABLE["small"].garnet)
    tables = mdp.successors.toarray().reshape(20, 4, 20), mdp.mean_rewards, mdp.discount

    def everyday(episodes: int) -> int:
        """A sixteenth of the episodes is plenty, at its pace."""
        sizes = seeds, episodes // 16, 175
        everyday_jax.run(*tables, *sizes).block_until_ready()
        return int(np.prod(sizes))

    ours = timing.program(pg.phased_reinforce(step_constant=1), mdp, seeds, regret="sampled")
    race = timing.race(ours, everyday, rounds=4)
    race = race._replace(rates=race.rates[:, 1:])  # in the first round, everyday JAX compiles
    timing.header("case", "seeds", "jaxpg, sampled regret", "everyday JAX, no regret", "ratio")
    timing.row("small", seeds, race.rate(0), race.rate(1), race.spread())
