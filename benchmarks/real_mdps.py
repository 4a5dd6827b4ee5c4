"""Plain REINFORCE on MDPs that people use, beside a Numba loop that updates the visited rows."""

import importlib.util
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import timing
from scipy import stats

import jaxpg as pg


class Case(NamedTuple):
    build: Callable[[], pg.MDP]
    horizon: int
    step_size: float
    seeds: int
    episodes: int
    regrets: tuple[str, ...] = ("sampled", "exact")

    def algorithm(self) -> pg.Algorithm:
        return pg.reinforce(self.step_size, horizon=self.horizon, baseline="learned")


def icu_sepsis() -> pg.MDP:
    """The tables of the package `icu-sepsis`, read without importing it."""
    folder = Path(importlib.util.find_spec("icu_sepsis").origin).parent
    tables = np.load(folder / "envs" / "assets" / "dynamics.npz")
    terminal = np.arange(716) >= 713
    return pg.MDP(tables["tx_mat"], tables["r_mat"], 1.0, tables["d_0"], terminal)


def toy_text(name: str) -> Callable[[], pg.MDP]:
    return lambda: pg.from_gymnasium(name, 0.99)


CASES = {
    "FrozenLake": Case(toy_text("FrozenLake-v1"), 99, 0.3, 256, 8000),
    "CliffWalking": Case(pg.envs.cliff_walking, 199, 0.001, 128, 2000),
    "Taxi": Case(toy_text("Taxi-v4"), 199, 0.01, 64, 4000),
    "Four Rooms": Case(pg.envs.four_rooms, 499, 0.3, 128, 4000),
    "DeepSea 30": Case(lambda: pg.envs.deep_sea(30), 29, 0.3, 128, 8000),
    "Short corridor": Case(pg.envs.short_corridor, 999, 0.001, 128, 60_000),
    "Bandit, 10 arms": Case(lambda: pg.envs.bandit(np.arange(10) / 10), 0, 0.1, 1024, 10_000),
    "Garnet(5000, 8, 4)": Case(
        lambda: pg.envs.garnet(5000, 8, 4, 0.9), 99, 0.1, 32, 4000, ("sampled",)
    ),
    "ICU-Sepsis": Case(icu_sepsis, 499, 0.3, 32, 20_000, ("sampled",)),
}


def programs(case: Case, mdp: pg.MDP) -> list[timing.Program]:
    """Numba's loop, and then jaxpg with each kind of regret."""
    import numba_episodic

    tables = numba_episodic.prepare(mdp)

    def numba(episodes: int) -> int:
        settings = case.seeds, episodes, case.step_size, case.horizon
        return numba_episodic.run(*tables, *settings)[1].sum()

    ours = (timing.program(case.algorithm(), mdp, case.seeds, regret=r) for r in case.regrets)
    return [numba, *ours]


def first_result(name: str) -> None:
    """Build the MDP, solve it, compile, and play an episode."""
    case = CASES[name]
    timing.program(case.algorithm(), case.build(), case.seeds, regret="sampled")(1)


def measure(name: str) -> timing.Race:
    case = CASES[name]
    return timing.race(*programs(case, case.build()), episodes=case.episodes)


def against_numba() -> None:
    timing.header("MDP", "H", "seeds × episodes", "Numba", "sampled regret", "exact regret")
    ratios: dict[str, list[float]] = {"sampled": [], "exact": []}
    for name, case in CASES.items():
        race, cells = timing.isolated(measure, name), dict.fromkeys(ratios, "")
        for place, regret in enumerate(case.regrets, 1):
            ratios[regret].append(race.ratio(place, 0))
            cells[regret] = race.spread(place, 0)
        size = f"{case.seeds:,} × {case.episodes:,}"
        timing.row(name, case.horizon, size, race.rate(0), *cells.values())
    means = (f"**{stats.gmean(each):.2f}**" for each in ratios.values())
    timing.row("**geometric mean**", "", "", "", *means)


def growth() -> None:
    """The time of an episode as the MDP grows. A call's fixed cost is subtracted."""
    timing.header("Garnet(S, 4, 2), γ = 0.9, H = 99", "µs an episode", "Numba's")
    for states in (10**3, 10**4, 10**5, 10**6):
        case = Case(partial(pg.envs.garnet, states, 4, 2, 0.9), 99, 0.1, 2, 40_000, ("sampled",))
        mdp = case.build()

        def ours(episodes: int, case: Case = case, mdp: pg.MDP = mdp) -> None:
            options = {"seeds": case.seeds, "regret": "sampled", "record": [episodes]}
            pg.run(case.algorithm(), mdp, episodes=episodes, **options)

        cells = []
        for program in (ours, programs(case, mdp)[0]):
            _, short, long = (timing.timed(program, n)[0] for n in (1, 1000, 1000 + case.episodes))
            cells.append(f"{(long - short) / case.episodes * 1e6:.1f}")
        timing.row(f"S = {states:,}", *cells)
