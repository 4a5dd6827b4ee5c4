"""`solve` and `evaluate` against enumeration, linear programming and closed forms."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import jaxpg as pg


def random_arrays(seed, states=4, actions=3):
    rng = np.random.default_rng(seed)
    return rng.dirichlet(np.ones(states), (states, actions)), rng.normal(size=(states, actions))


def with_exits(mdp, discount):
    """The same moves as costs, with every twentieth state terminal."""
    table = mdp.outcomes._replace(reward=-mdp.outcomes.reward)
    terminal = np.arange(mdp.num_states) % 20 == 0
    return pg.MDP.from_outcomes(*table, terminal=terminal, discount=discount)


def linear_program(mdp):
    """The least V with V ≥ r + γ·P·V, assembled from the outcome table."""
    table, (states, actions) = mdp.outcomes, mdp.shape
    pair = table.state * actions + table.action
    going = mdp.discount * table.probability * ~table.ends
    matrix = sparse.csr_array((going, (pair, table.next_state)), (states * actions, states))
    matrix -= sparse.kron(sparse.eye_array(states), np.ones((actions, 1)))
    rewards = np.bincount(pair, table.probability * table.reward, states * actions)
    return optimize.linprog(np.ones(states), matrix, -rewards, bounds=(None, None)).x


@pytest.mark.parametrize("discount", [0, 0.5, 0.99, 1])
@pytest.mark.parametrize("seed", range(3))
def test_solve_finds_the_best_of_all_policies(seed, discount):
    P, R = random_arrays(seed)
    live = np.arange(3)
    every = {
        choice: np.linalg.solve(np.eye(3) - discount * P[live, choice, :3], R[live, choice])
        for choice in itertools.product(range(3), repeat=3)
    }
    choice = max(every, key=lambda choice: every[choice].sum())
    best = pg.solve(pg.MDP(P, R, discount, terminal=[0, 0, 0, 1]))
    assert_allclose(best.values, [*every[choice], 0], rtol=1e-12)
    assert_allclose(best.q_values[:3], (R + discount * P[..., :3] @ every[choice])[:3], rtol=1e-11)
    assert_allclose(best.policy[:3], np.eye(3)[list(choice)])
    assert best.value == pytest.approx(every[choice].mean())


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(lambda: pg.MDP(*random_arrays(0, 90), 0.99), id="dense"),
        pytest.param(lambda: pg.envs.garnet(300, 3, 3, 0.99), id="sparse"),
        pytest.param(lambda: pg.envs.garnet(300, 3, 3, 0), id="myopic"),
        pytest.param(lambda: pg.envs.garnet(300, 3, 1, 0.9999), id="periodic"),
        pytest.param(lambda: pg.envs.river_swim(100, 0.999), id="slow and small"),
        pytest.param(lambda: pg.envs.river_swim(300, 0.999), id="slow and large"),
        pytest.param(lambda: pg.envs.four_rooms(20, 0.999), id="grid"),
        pytest.param(lambda: pg.envs.cliff_walking(3, 90), id="long shortest path"),
        pytest.param(lambda: with_exits(pg.envs.garnet(300, 3, 3), 0.99), id="episodic"),
        pytest.param(lambda: with_exits(pg.envs.garnet(300, 3, 3), 1), id="undiscounted"),
        pytest.param(lambda: with_exits(pg.envs.garnet(210, 3, 80), 1), id="undiscounted dense"),
    ],
)
def test_solve_agrees_with_linear_programming(build):
    mdp = build()
    best, expected = pg.solve(mdp), linear_program(mdp)
    scale = abs(expected).max()
    assert_allclose(best.values, expected, atol=1e-7 * scale, rtol=0)
    assert_allclose(best.q_values.max(1), best.values, atol=1e-11 * scale, rtol=0)
    assert_allclose(pg.evaluate(mdp, best.policy).values, best.values, atol=1e-10 * scale, rtol=0)


@pytest.mark.parametrize("reward", [0, 1, -100, 1e4])
@pytest.mark.parametrize(("states", "actions"), [(1, 1), (1, 3), (5, 1), (5, 3), (100, 3)])
def test_equal_rewards_tie_and_the_first_action_wins(states, actions, reward):
    P, R = random_arrays(0, states, actions)
    best = pg.solve(pg.MDP(P, np.full_like(R, reward), 0.99))
    assert_allclose(best.values, 100 * reward, rtol=1e-11)
    assert best.policy[:, 0].all()


@pytest.mark.parametrize("horizon", [0, 3, None])
def test_evaluate_sums_the_series(horizon):
    P, R = random_arrays(1)
    policy, start = np.random.default_rng(2).dirichlet(np.ones(3), 4), np.array([0.7, 0, 0.3, 0])
    chain, paid = np.einsum("sa,sat->st", policy, P), (policy * R).sum(1)
    steps = 200 if horizon is None else horizon + 1
    powers = [np.linalg.matrix_power(0.8 * chain, t) for t in range(steps)]
    found = pg.evaluate(pg.MDP(P, R, 0.8, evaluation=start), policy, horizon)
    assert_allclose(found.values, sum(powers) @ paid)
    assert_allclose(
        found.q_values, R + 0.8 * P @ sum(power @ paid for power in [0 * chain, *powers[:-1]])
    )
    assert_allclose(found.occupancy, 0.2 * start @ sum(powers))
    assert found.value == pytest.approx(start @ sum(powers) @ paid)


@pytest.mark.parametrize("mdp", [pg.envs.garnet(400, 2, 3), pg.envs.river_swim(400, 0.9)])
def test_a_large_models_occupancy_weighs_the_rewards_to_the_value(mdp):
    found = pg.evaluate(mdp, pg.uniform_policy(mdp))
    assert found.occupancy.sum() == pytest.approx(1, rel=1e-11)
    assert found.occupancy @ mdp.mean_rewards.mean(1) == pytest.approx(0.1 * found.value, rel=1e-10)


def test_a_random_walk_lasts_as_long_as_the_gamblers_ruin():
    inner, cells = np.arange(1, 300)[:, None], np.arange(301)
    walk = pg.MDP.from_outcomes(
        inner, 0, inner + [-1, 1], 0.5, 1, discount=1, terminal=cells % 300 == 0
    )
    found = pg.evaluate(walk, np.zeros(301, int))
    assert_allclose(found.values, cells * (300 - cells), rtol=1e-10)
    assert found.occupancy.sum() == pytest.approx(found.value)


def stay_or_leave(stay, leave):
    return pg.MDP.from_outcomes(0, [0, 1], 0, 1, [stay, leave], [False, True], discount=1)


@pytest.mark.parametrize(
    ("stay", "leave", "value", "action"), [(-1, -5, -5, 1), (0, 5, 5, 1), (0, -5, 0, 0)]
)
def test_undiscounted_loops_are_taken_only_if_leaving_is_worse(stay, leave, value, action):
    best = pg.solve(stay_or_leave(stay, leave))
    assert (best.value, best.policy.argmax()) == (value, action)


def test_unbounded_returns_are_reported():
    with pytest.raises(ValueError, match="unbounded.* state 0"):
        pg.solve(stay_or_leave(1, 5))
    with pytest.raises(ValueError, match="unbounded.* state 0"):
        pg.evaluate(stay_or_leave(-1, 5), [0])
    with pytest.raises(ValueError, match="no policy ends the episode from state 1"):
        pg.solve(pg.MDP.from_outcomes([0, 1], 0, [0, 1], 1, -1, [True, False], discount=1))
    assert pg.evaluate(stay_or_leave(-1, 5), [0], horizon=9).value == -10


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([[0.5, 0.4], [1, 0]], "State 0: the policy sums to 0.9"),
        ([[1.5, -0.5], [1, 0]], "State 0, action 1: the policy's -0.5"),
        ([[np.nan, 1], [1, 0]], "State 0, action 0: the policy's nan"),
        ([0, 1], "State 1, action 1: .* unavailable"),
        ([0, 2], "an action from 0 to 1"),
        (np.ones((2, 3)) / 3, r"shape \(2, 3\)"),
    ],
)
def test_faulty_policies_are_named(policy, message):
    mdp = pg.MDP.from_outcomes([0, 0, 1], [0, 1, 0], 0, 1, 1, discount=0.5)
    with pytest.raises(ValueError, match=message):
        pg.evaluate(mdp, policy)
