"""`auto_reinforce()` beside `reinforce` with the best constant step for each MDP.

The rivals' steps come from a half-decade grid, which widens until the best is inside it, and
are chosen on the very seeds that score them. No MDP here was used to choose auto's constants.
"""

import numpy as np
import timing
from scipy import stats

import jaxpg as pg

EPISODES = 2**15
OPTIONS = {"episodes": EPISODES, "seeds": 32, "record": [EPISODES]}


def mdps() -> dict[str, pg.MDP]:
    return {
        "Garnet(20, 4, 4), γ = 0.9": pg.envs.garnet(),
        "Garnet(100, 10, 2), γ = 0.8": pg.envs.garnet(100, 10, 2, 0.8, seed=1),
        "RiverSwim": pg.envs.river_swim(),
        "RiverSwim, uniform start": pg.envs.river_swim().replace(initial=None),
        "SixArms": pg.envs.six_arms(),
        "FrozenLake, γ = 0.95": pg.from_gymnasium("FrozenLake-v1", 0.95),
        "Taxi, γ = 0.9": pg.from_gymnasium("Taxi-v4", 0.9),
        "Four Rooms, γ = 0.95": pg.envs.four_rooms(discount=0.95),
        "Sutton and Barto's grid": pg.envs.sutton_barto_grid(),
        "Forest": pg.envs.forest(),
        "Bernoulli bandit": pg.envs.bandit(),
        "Garnet(10, 3, 3) for 8 steps": pg.finite_horizon(pg.envs.garnet(10, 3, 3, seed=2), 8),
    }


def tuned(mdp: pg.MDP, baseline: str | None) -> tuple[float, float]:
    """The least mean regret of any constant step, and that step."""
    centre, regrets = -2 - round(2 * np.log10(np.ptp(mdp.reward_range))), {}
    while wanted := [n for n in range(centre - 2, centre + 3) if n not in regrets]:
        grid = {"step_size": 10 ** (np.array(wanted) / 2), "baseline": [baseline]}
        means = pg.sweep(pg.reinforce, mdp, grid=grid, **OPTIONS).regret.mean("seed")
        regrets |= dict(zip(wanted, means.values.ravel(), strict=True))
        centre = min(regrets, key=regrets.__getitem__)
    return regrets[centre], 10 ** (centre / 2)


def main() -> None:
    timing.header(
        "MDP",
        "auto's regret",
        "best step",
        "its regret ÷ auto's",
        "the same with a learned baseline",
    )
    ratios = []
    for name, mdp in mdps().items():
        auto = pg.run(pg.auto_reinforce(), mdp, **OPTIONS).regret.mean().item()
        (plain, step), (with_baseline, _) = tuned(mdp, None), tuned(mdp, "learned")
        ratios.append([plain / auto, with_baseline / auto])
        timing.row(name, f"{auto:.4g}", f"{step:.1g}", *(f"{x:.2f}" for x in ratios[-1]))
    timing.row("geometric mean", "", "", *(f"{x:.2f}" for x in stats.gmean(ratios)))


if __name__ == "__main__":
    main()
