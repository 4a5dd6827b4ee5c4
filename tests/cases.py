"""Small MDPs and helpers that several test files use."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxpg as pg
from jaxpg.agents.player import Player
from jaxpg.core.precision import DOUBLE, default_float
from jaxpg.running.points import PointMaker
from jaxpg.running.request import Request
from jaxpg.running.routines import Layout

ROOT = Path(__file__).parent.parent
GARNET = pg.envs.garnet(5, 3, 2, discount=0.7, seed=1)


def _messy():
    """Episodes that end, missing actions, two rewards for one move, and rewards of both signs."""
    rows = [
        (0, 0, 1, 0.5, -3.0, False),
        (0, 0, 1, 0.3, 4.0, False),
        (0, 0, 0, 0.2, 1.0, False),
        (0, 2, 2, 1.0, -1.0, False),
        (1, 0, 0, 0.9, 2.0, False),
        (1, 0, 1, 0.1, 7.0, True),
        (1, 1, 2, 1.0, 0.5, False),
        (1, 2, 3, 0.4, 5.0, False),
        (1, 2, 1, 0.6, -2.0, False),
        (2, 1, 0, 0.7, 0.0, False),
        (2, 1, 3, 0.3, -4.0, False),
    ]
    return pg.MDP.from_outcomes(
        *zip(*rows, strict=True), discount=0.7, terminal=[False, False, False, True]
    )


MESSY = _messy()


def random_logits(mdp, seed=0):
    return np.random.default_rng(seed).normal(size=mdp.shape)


def play(learner, seed, updates):
    """The last state and all reports of one run, from the public pure functions."""
    state = learner.init(pg.seed_key(seed))
    return jax.lax.scan(lambda state, _: learner.step(state), state, length=updates)


def same_runs(first, second):
    """Every variable is equal bit for bit, at the coordinates of `second`."""
    first = first.sel({name: second[name] for name in second.dims if name in second.coords})
    for name in second.data_vars:
        np.testing.assert_array_equal(first[name].transpose(*second[name].dims), second[name], name)


def python(code, **environment):
    """Start a fresh interpreter that can import these helpers."""
    environment = os.environ | environment
    prelude = f"import sys; sys.path.insert(0, {str(ROOT / 'tests')!r})\n"
    return subprocess.Popen(
        [sys.executable, "-c", prelude + code], env=environment, stdout=subprocess.PIPE, text=True
    )


def output(code, **environment):
    with python(code, **environment) as process:
        printed = process.stdout.read()
    assert process.returncode == 0
    return printed.strip()


def tile_program(agent, mdp, lanes, platform="cpu", regret="exact", dtype="float32", by_rows=False):
    """The functions that `run` would compile for a tile."""
    request = Request(lambda: agent, mdp, {}, 1, lanes, regret, None, (), dtype, "own", None)
    (point,) = PointMaker(request, platform, by_rows).all_points()
    return point.program.for_tile(Layout(lanes, (False,) * len(point.arrays), platform))


def compiled_text(agent, mdp, lanes):
    return tile_program(agent, mdp, lanes).advance.on(jax.devices("cpu")[0]).as_text()


class QLearning(pg.Agent):
    rate: float = 0.1
    epsilon: float = 0.1

    def init(self, task, key):
        return jnp.zeros((task.num_states, task.num_actions))

    def policy(self, q, task):
        return pg.epsilon_greedy(q, self.epsilon, task.available)

    def learn(self, q, batch, task, key):
        def backup(q, step):
            future = jnp.where(step.ended, 0, q[step.next_state].max())
            error = step.reward + task.discount * future - q[step.state, step.action]
            return q.at[step.state, step.action].add(self.rate * error)

        return batch.fold(backup, q)


def recorded_batches(agent, mdp, seed, updates):
    """The batches that a run plays: for each, a list of episodes of (s, a, r, s′, ended) steps.

    Also the agent's state before each batch, and after the last.
    """
    player = Player.bind(agent.for_mdp(mdp), mdp, DOUBLE)
    key, model = pg.seed_key(seed), player.model

    def update(state, index):
        context = player.context_at(state, pg.Stream(key, index))
        batch = player.play(context, jnp.zeros(player.buffer_shape, jnp.int32))

        def unpacked(one):
            following = jnp.asarray(model.next_state)[one.trajectories.slots]
            return *pg.unpack(model, one.trajectories), following, one.lengths[0]

        return player.learn(state, batch), (state, batch.map(unpacked))

    def train(first):
        return jax.lax.scan(update, first, jnp.arange(updates, dtype=jnp.int32))

    with default_float(DOUBLE):
        player = jax.device_put(player)
        model = player.model
        last, (states, columns) = jax.device_get(jax.jit(train)(player.start(key)))
    batches = [
        [
            [
                (*step, step[3] == mdp.num_states)
                for step in zip(*(c[:length] for c in episode), strict=True)
            ]
            for *episode, length in zip(*batch, strict=True)
        ]
        for batch in zip(*columns, strict=True)
    ]
    return batches, [*(jax.tree.map(lambda x, i=i: x[i], states) for i in range(updates)), last]
