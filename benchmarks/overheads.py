"""What grids, checkpoints, clusters, start-up and scale cost."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timing

import jaxpg as pg

ALGORITHM = pg.phased_reinforce(step_constant=1)


def grid(points: int, seeds: int, mdp: pg.MDP) -> timing.Program:
    values = {"step_constant": np.linspace(0.5, 1.5, points)}
    return lambda episodes: timing.steps_in(
        pg.sweep(pg.phased_reinforce, mdp, grid=values, episodes=episodes, seeds=seeds)
    )


def orchestration() -> None:
    from distributed import Client, LocalCluster

    def checkpointed(episodes: int) -> int:
        with tempfile.TemporaryDirectory() as folder:
            return timing.program(ALGORITHM, mdp, 400, checkpoint=folder)(episodes)

    timing.header("time over a plain run of 400 seeds", "S, A", "ratio")
    local = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    for shape in ((20, 4), (300, 6)):
        mdp = pg.envs.garnet(*shape)
        many = [(seed, pg.envs.garnet(*shape, seed=seed)) for seed in range(400)]
        plain = timing.program(ALGORITHM, mdp, 400)
        for name, other in {
            "100 step sizes × 4 seeds": grid(100, 4, mdp),
            "4 MDPs × 100 seeds": timing.program(ALGORITHM, dict(many[:4]), 100),
            "100 MDPs × 4 seeds": timing.program(ALGORITHM, dict(many[:100]), 4),
            "400 MDPs × 1 seed": timing.program(ALGORITHM, dict(many), 1),
            "with a checkpoint": checkpointed,
        }.items():
            timing.row(name, shape, timing.race(plain, other, seconds=1.2).spread())
        with LocalCluster(n_workers=2, **local) as cluster, Client(cluster) as client:
            remote = timing.program(ALGORITHM, mdp, 400, executor=client)
            timing.row("two Dask workers", shape, timing.race(plain, remote, seconds=3).spread())


def latency() -> None:
    def python(*arguments: str) -> Callable[[], object]:
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    first = "import jaxpg as pg; pg.run(pg.{}(), pg.envs.garnet(), episodes=100, seeds=1024)"
    sepsis = (
        f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import real_mdps; "
        "real_mdps.first_result('ICU-Sepsis')"
    )
    mdp = pg.envs.garnet()
    result = pg.run(ALGORITHM, mdp, episodes=1000, seeds=10_000)
    timing.header("latency", "seconds")
    for name, action in {
        "`import jax`": python("-c", "import jax"),
        "`import jaxpg`": python("-c", "import jaxpg"),
        "`import jaxpg` and all that `run` needs": python("-c", "from jaxpg import run"),
        "`jaxpg --help`": python("-m", "jaxpg", "--help"),
        "a first result, from a new process": python("-c", first.format("phased_reinforce")),
        "the same with `auto_reinforce`": python("-c", first.format("auto_reinforce")),
        "a first result on ICU-Sepsis, from a new process": python("-c", sepsis),
        "a repeated tiny call": lambda: pg.run(ALGORITHM, mdp, episodes=100, seeds=4),
        "`stats.summary` of 10,000 seeds": lambda: pg.stats.summary(result),
        "`plot.regret` of 10,000 seeds": lambda: pg.plot.regret(result).figure.canvas.draw(),
    }.items():
        timing.row(name, f"{np.median([timing.timed(action)[0] for _ in range(3)]):.3f}")


def scaled(points: int, seeds: int, episodes: int) -> tuple[float, float, float]:
    grid(points, seeds, mdp := pg.envs.garnet())(1)
    values = {"step_constant": np.linspace(0.5, 1.5, points)}
    seconds, result = timing.timed(
        lambda: pg.sweep(pg.phased_reinforce, mdp, grid=values, episodes=episodes, seeds=seeds)
    )
    return timing.steps_in(result) / seconds / 1e6, timing.peak_gigabytes(), result.nbytes / 1e9


def scale() -> None:
    timing.header("grid points", "seeds", "episodes", "M steps/s", "peak GB", "result, GB")
    for size in (
        (1, 1000, 1000),
        (1, 10_000, 1000),
        (1, 1000, 10_000),
        (100, 10, 1000),
        (1000, 10, 1000),
        (1, 100_000, 200),
    ):
        rate, peak, result = timing.isolated(scaled, *size)
        timing.row(*(f"{n:,}" for n in size), f"{rate:.0f}", f"{peak:.2f}", f"{result:.2f}")
