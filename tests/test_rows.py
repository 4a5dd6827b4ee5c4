"""Updating the visited rows gives the runs that updating whole tables gives."""

import re

import jax
import numpy as np
import pytest
from cases import same_runs, tile_program

import jaxpg as pg
from jaxpg.running import rowwise

pytestmark = pytest.mark.optimised


def uneven():
    """Episodes that end, missing actions, noise, and more actions than are compared one by one."""
    rng = np.random.default_rng(0)
    base = pg.envs.garnet(160, 14, 3, 0.95, seed=2)
    available = (rng.random(base.shape) < 0.7) | (np.arange(14) == 5)
    terminal = np.arange(160) < 12
    rewards = rng.normal(size=base.shape)
    return pg.MDP(base.successors, rewards, 0.95, None, terminal, available, reward_std=0.5)


LOOPS = pg.envs.garnet(140, 3, 1, 0.9, seed=1)
FIXED = np.arange(140) / 20
CASES = {
    "a learned baseline": (LOOPS, pg.reinforce(0.7, horizon=39, baseline="learned"), "exact"),
    "half scored": (
        LOOPS,
        pg.reinforce(0.7, horizon=60, baseline=FIXED, truncation=0.5),
        "sampled",
    ),
    "a critic": (uneven(), pg.reinforce(0.7, horizon=50, estimator=pg.ActorCritic(0.5)), "sampled"),
    "Q-learning": (LOOPS, pg.q_learning(horizon=20), "exact"),
}


@pytest.mark.parametrize("case", CASES)
def test_every_layout_gives_the_same_bits(case, monkeypatch):
    mdp, agent, regret = CASES[case]
    chosen, rule = [], rowwise.with_layout

    def run(**layout):
        def forced(player, *rest):
            chosen.append(rule(player, *rest).by_rows)
            return player.replace(**layout)

        monkeypatch.setattr(rowwise, "with_layout", forced)
        return pg.run(agent, mdp, episodes=150, seeds=24, regret=regret)

    whole = run()
    assert all(chosen) and whole.policy.std() > 0.05
    same_runs(whole, run(by_rows=True, keeps_policy=regret == "exact"))
    if regret == "sampled":
        same_runs(whole, run(by_rows=True, runs_apart=True, rows_in_groups=case == "half scored"))


@pytest.mark.parametrize(
    "options",
    [
        {"regularization": 0.1},
        {"regularization": lambda update: 0.0 * update},
        {"update": pg.NaturalGradient()},
        {"estimator": pg.ExactGradient()},
        {"baseline": "exact"},
        {"post_process": pg.Mix()},
    ],
)
def test_parts_that_move_unvisited_states_update_whole_tables(options):
    assert pg.reinforce(0.1).learns_by_rows
    assert not pg.reinforce(0.1, **options).learns_by_rows


@pytest.mark.parametrize(
    ("states", "lanes", "horizon"),
    [(1000, 32, 20), (5000, 4, 20), (5000, 4, 99)],
    ids=["in step", "apart", "in groups"],
)
def test_an_episode_passes_over_no_whole_table(states, lanes, horizon):
    """Inside the loop of updates, a large array may only be written in place."""
    agent, mdp = (
        pg.reinforce(0.1, horizon=horizon, baseline="learned"),
        pg.envs.garnet(states, 4, 2),
    )
    routine = tile_program(agent, mdp, lanes, regret="sampled", by_rows=True).advance
    text = routine.on(jax.devices("cpu")[0]).as_text()
    bodies = dict(re.findall(r"^%([\w.\-]+) \(.*?\{\n(.*?)^\}", text, re.S | re.M))

    def inner(name):
        return re.findall(r"(?:body|to_apply)=%([\w.\-]+)", bodies[name])

    def within(name):
        return [name, *(each for child in inner(name) for each in within(child))]

    (kernel,) = re.findall(r"to_apply=%(whole[\w.\-]*)", text)
    loops = re.findall(r"body=%([\w.\-]+)", bodies[kernel])
    lines = [line for loop in loops for name in within(loop) for line in bodies[name].splitlines()]
    large = []
    for line in lines:
        made = re.search(r"= \w+\[([\d,]+)\]\S* (copy|fusion)\(", line)
        if made and np.prod([*map(int, made[1].split(","))]) >= states:
            callee = re.search(r"calls=%([\w.\-]+)", line)
            large.append(bool(callee) and "dynamic-update-slice(" in bodies[callee[1]])
    assert len(large) > 5 and all(large)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_run_that_is_alone_never_copies_its_trajectories(batch_size):
    """Its steps are unrolled, and XLA is then quick to copy the buffer between them."""
    agent = pg.reinforce(0.1, batch_size=batch_size)
    routine = tile_program(agent, LOOPS, 1, regret="sampled").advance
    in_loops, _, _ = routine.on(jax.devices("cpu")[0]).as_text().partition("\nENTRY")
    assert "s32[8192" in in_loops and not re.search(r"s32\[8192(,4)?\]\S* copy\(", in_loops)
