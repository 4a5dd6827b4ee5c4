"""`run` is Algorithm 4: its trajectories, replayed in plain float64, give its θ and regret."""

import math
from fractions import Fraction

import jax
import numpy as np
import pytest
from cases import GARNET, MESSY, play, random_logits

import jaxpg as pg

pytestmark = pytest.mark.optimised


def recorded_episodes(algorithm, mdp, seed, updates):
    """Each episode's (state, action, reward in the user's units), in the order played."""
    learner = algorithm.prepare(mdp)
    trajectories = play(learner, seed, updates)[1].trajectories
    if algorithm.batch_size > 1:
        trajectories = jax.tree.map(
            lambda x: np.moveaxis(x, -1, 1).reshape(-1, *x.shape[1:-1]), trajectories
        )
    states, actions, mapped = map(
        np.asarray, jax.vmap(pg.unpack, (None, 0))(learner.model, trajectories)
    )
    shift, scale = algorithm.reward_map(mdp)
    for i, length in enumerate(np.asarray(trajectories.length)):
        yield states[i, :length], actions[i, :length], mapped[i, :length] / scale + shift


def replay(mdp, episodes, count, batch_size=1, step_constant=None, truncation=0.5, **options):
    """The final policy, and the regret and steps after each episode."""
    (states, actions), gamma, allowed = mdp.shape, mdp.discount, mdp.available
    low, high = mdp.reward_range if mdp.reward_range[0] < 0 else (0, 1)
    floor, first_phase = options.get("floor", 1 / (2 * actions)), options.get("first_phase", 1)
    baseline = (options.get("baseline", low / (1 - gamma)) - low / (1 - gamma)) / (high - low)
    choices, best = allowed.sum(1, keepdims=True), pg.solve(mdp).value

    def policy_of(theta):
        weights = np.exp(theta) * allowed
        return weights / weights.sum(1, keepdims=True)

    def post_process(theta):
        return np.log(floor + (1 - choices * floor) * policy_of(theta))

    theta = post_process(options.get("initial_logits", np.zeros(mdp.shape)))
    phase, k, losses, steps = 0, 0, [], []
    while True:
        policy = policy_of(theta)
        logarithm = math.log(8 * (k + 1) / (1 - gamma) ** 3, 1 / gamma)
        horizon = math.ceil(2 * logarithm / (3 * min(truncation, 1 - truncation)))
        barrier = (2**phase * first_phase) ** (-1 / 6) * (1 - gamma) / 2
        gradient = barrier / states * (allowed / choices - policy)
        for _ in range(batch_size):
            if len(losses) == count:
                return policy, np.cumsum(losses), np.cumsum(steps)
            visited, taken, paid = next(episodes)
            assert len(paid) == horizon + 1 or (mdp.episodic and len(paid) <= horizon)
            losses.append(best - pg.evaluate(mdp, policy, horizon).value)
            steps.append(len(paid))
            rewards = (np.pad(paid.astype(float), (0, horizon + 1 - len(paid))) - low) / (
                high - low
            )
            for t in range(min(int(Fraction(str(truncation)) * horizon) + 1, len(paid))):
                to_go = rewards[t:] @ gamma ** np.arange(horizon + 1 - t)
                score = np.eye(actions)[taken[t]] - policy[visited[t]]
                gradient[visited[t]] += gamma**t * (to_go - baseline) * score / batch_size
        constant = step_constant or 1 / (2 * (8 / (1 - gamma) ** 3 + 2 * barrier / states))
        theta = theta + constant / (math.sqrt(k + 3) * math.log2(k + 3)) * gradient
        k += 1
        if k == 2**phase * first_phase:
            theta, phase, k = post_process(theta), phase + 1, 0


@pytest.mark.parametrize(
    ("mdp", "options"),
    [
        (GARNET, {}),
        (GARNET, {"step_constant": 1}),
        (GARNET, {"step_constant": 1, "batch_size": 3}),
        (GARNET, {"step_constant": 2, "truncation": 0.7, "first_phase": 3, "floor": 0.05}),
        (GARNET, {"step_constant": 1, "baseline": 1.5, "initial_logits": random_logits(GARNET)}),
        (MESSY, {"step_constant": 3}),
        (MESSY, {"step_constant": 3, "batch_size": 4, "baseline": -2.0}),
    ],
)
def test_a_plain_loop_gives_the_same_policy_and_regret(mdp, options):
    algorithm, count = pg.phased_reinforce(**options), 70
    result = pg.run(algorithm, mdp, episodes=count, seeds=[5], record=range(1, count + 1)).squeeze()
    policy, regret, steps = replay(
        mdp, recorded_episodes(algorithm, mdp, 5, count), count, **options
    )
    movement = abs(policy - pg.uniform_policy(mdp)).max()
    np.testing.assert_allclose(result.policy, policy, rtol=0, atol=2e-5 * movement)
    np.testing.assert_allclose(result.regret, regret, rtol=2e-5)
    np.testing.assert_array_equal(result.steps, steps)


@pytest.mark.parametrize("discount", [0.9, 0.99])
def test_no_step_of_theorem_6_is_lost_to_rounding(discount):
    """Far from 0, float32 logits are much coarser than these steps."""
    mdp, start = GARNET.replace(discount=discount), 3 * random_logits(GARNET)
    options = {"initial_logits": start, "first_phase": 64, "floor": 1e-6}
    algorithm = pg.phased_reinforce(**options)
    learner = algorithm.prepare(mdp)
    first, (last, reports) = learner.init(pg.seed_key(0)), play(learner, 0, 60)
    steps = np.float64(reports.stage.step_size)[:, None, None] * np.float64(reports.gradient)
    moved = np.float64(last.parameters) - np.float64(first.parameters) + np.float64(last.remainder)
    np.testing.assert_allclose(moved, steps.sum(0), rtol=0, atol=1e-6 * abs(steps.sum(0)).max())
    result = pg.run(algorithm, mdp, episodes=60, seeds=1, metrics="policy_snapshots")
    before = result.policy_snapshots[0, 0].values
    expected = pg.theory.softmax(mdp, np.log(before) + steps.sum(0))
    change = abs(expected - before).max()
    np.testing.assert_allclose(result.policy[0], expected, rtol=0, atol=1e-4 * change)


@pytest.mark.parametrize("horizon", [0, 3, 6], ids=["block of 1", "block of 4", "block of 16"])
def test_reinforce_is_algorithm_1(horizon):
    """A fixed horizon with every step scored, schedules for α and λ, and rewards as they are."""
    algorithm = pg.reinforce(lambda n: 0.1 / (n + 1), lambda n: 0.5**n, horizon=horizon)
    theta = np.zeros(MESSY.shape)
    for n, (states, actions, rewards) in enumerate(recorded_episodes(algorithm, MESSY, 2, 20)):
        policy = pg.theory.softmax(MESSY, theta)
        gradient = 0.5**n / 4 * (pg.uniform_policy(MESSY) - policy)
        for t in range(len(states)):
            to_go = rewards[t:] @ 0.7 ** np.arange(t, len(rewards))
            gradient[states[t]] += to_go * (np.eye(3)[actions[t]] - policy[states[t]])
        theta += 0.1 / (n + 1) * gradient
    result = pg.run(algorithm, MESSY, episodes=20, seeds=[2])
    np.testing.assert_allclose(result.policy[0], pg.theory.softmax(MESSY, theta), atol=1e-6)
