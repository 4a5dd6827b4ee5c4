"""Importers against the real Gymnasium, pymdptoolbox and QuantEcon."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxpg as pg


@pytest.fixture
def gymnasium():
    return pytest.importorskip("gymnasium")


@pytest.fixture
def toolbox():
    return pytest.importorskip("mdptoolbox.mdp")


@pytest.fixture
def DiscreteDP():
    return pytest.importorskip("quantecon.markov").DiscreteDP


def taxi(gymnasium):
    """The id of whichever version is installed."""
    return max(name for name in gymnasium.registry if name.startswith("Taxi-"))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FrozenLake-v1", 0.542026),
        ("FrozenLake8x8-v1", 0.414640),
        ("CliffWalking-v1", -(1 - 0.99**13) / 0.01),
        ("Taxi", 6.327464),
    ],
)
def test_gymnasium_optimal_values(gymnasium, name, value):
    mdp = pg.from_gymnasium(taxi(gymnasium) if name == "Taxi" else name, discount=0.99)
    assert pg.solve(mdp).value == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize(("name", "value"), [("FrozenLake-v1", 14 / 17), ("CliffWalking-v1", -13)])
def test_gymnasium_without_discount(gymnasium, name, value):
    mdp = pg.from_gymnasium(name, discount=1)
    assert pg.evaluate(mdp, pg.solve(mdp).policy).value == pytest.approx(value)


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalkingSlippery-v1"])
def test_evaluate_predicts_play_in_the_real_environment(gymnasium, name):
    env, rng = gymnasium.make(name).unwrapped, np.random.default_rng(0)
    mdp = pg.from_gymnasium(env, discount=0.99)
    policy = 0.98 * pg.solve(mdp).policy + 0.02 / mdp.num_actions
    edges, returns = policy.cumsum(1)[:, :-1], np.zeros(600)
    for episode in range(len(returns)):
        state, weight, ended = env.reset(seed=episode)[0], 1.0, False
        while not ended:
            state, reward, ended, *_ = env.step(int(edges[state].searchsorted(rng.random())))
            returns[episode] += weight * reward
            weight *= 0.99
    error = returns.std() / np.sqrt(len(returns))
    assert abs(returns.mean() - pg.evaluate(mdp, policy).value) < 4 * error


def test_wrappers_are_looked_through_and_a_time_limit_is_mentioned(gymnasium):
    env = gymnasium.make("FrozenLake-v1", desc=["SF", "HG"], is_slippery=False)
    mdp = pg.from_gymnasium(gymnasium.wrappers.RecordEpisodeStatistics(env), discount=0.5)
    assert pg.solve(mdp).values.tolist() == [0.5, 1, 0, 0]
    assert mdp.terminal.tolist() == [False, False, True, True]
    assert "time limit is not part of the model" in repr(mdp)
    assert "time limit" not in repr(pg.from_gymnasium(env.unwrapped, discount=0.5))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda gym: "Blackjack-v1", "no transition table"),
        (lambda gym: "NoSuchLake-v0", "cannot make 'NoSuchLake-v0'"),
        (lambda gym: gym.make(taxi(gym), fickle_passenger=True), "fickle"),
        (lambda gym: gym.wrappers.ClipReward(gym.make("FrozenLake-v1"), 0, 0.5), "ClipReward"),
        (lambda gym: gym.make_vec("FrozenLake-v1", 2), "one Gymnasium environment"),
    ],
)
def test_environments_without_a_true_table_are_refused(gymnasium, make, message):
    with pytest.raises(ValueError, match=message):
        pg.from_gymnasium(make(gymnasium), discount=0.9)


@pytest.mark.parametrize("as_sparse", [False, True])
@pytest.mark.parametrize("reward_shape", [(5,), (5, 3), (3, 5, 5)])
def test_mdptoolbox_layouts(toolbox, reward_shape, as_sparse):
    rng = np.random.default_rng(0)
    P, R = rng.multinomial(8, np.ones(5) / 5, (3, 5)) / 8, rng.normal(size=reward_shape)
    theirs = toolbox.PolicyIteration(P, R, 0.9)
    theirs.run()
    if as_sparse:
        P = [sparse.csr_matrix(matrix) for matrix in P]
        R = [sparse.csr_matrix(matrix) for matrix in R] if R.ndim == 3 else R
    best = pg.solve(pg.from_mdptoolbox(P, R, discount=0.9))
    assert_allclose(best.values, theirs.V, rtol=1e-10)
    assert tuple(best.policy.argmax(1)) == theirs.policy


def test_a_large_sparse_forest_stays_sparse():
    P, R = pytest.importorskip("mdptoolbox.example").forest(S=10_000, is_sparse=True)
    tracemalloc.start()
    try:
        mdp = pg.from_mdptoolbox(P, R, discount=0.9)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10_000**2 / 10
    assert_allclose(pg.solve(mdp).values, pg.solve(pg.envs.forest(10_000)).values)


@pytest.mark.parametrize(
    ("P", "R", "message"),
    [
        (np.ones((3, 2, 3)) / 3, np.ones((3, 2)), "goes straight to MDP"),
        (np.ones((2, 3, 3)) / 3, np.ones((2, 3)), r"R must have shape .* not \(2, 3\)"),
        (np.ones((2, 3, 3)) / 2, np.ones(3), "State 0, action 0: .* 1.5"),
    ],
)
def test_faulty_mdptoolbox_arrays_are_named(P, R, message):
    with pytest.raises(ValueError, match=message):
        pg.from_mdptoolbox(P, R, discount=0.9)


@pytest.mark.parametrize("form", ["product", "pairs", "sparse pairs"])
def test_putermans_example(DiscreteDP, form):
    if form == "product":
        ddp = DiscreteDP([[5, 10], [-1, -np.inf]], [[(0.5, 0.5), (0, 1)], [(0, 1), (0, 0)]], 0.95)
    else:
        Q = np.array([(0, 1), (0.5, 0.5), (0, 1)])
        Q = sparse.csr_matrix(Q) if form == "sparse pairs" else Q
        ddp = DiscreteDP([-1, 5, 10], Q, 0.95, [1, 0, 0], [0, 0, 1])
    mdp = pg.from_quantecon(ddp)
    assert mdp.available.tolist() == [[True, True], [True, False]]
    assert_allclose(pg.solve(mdp).values, [-60 / 7, -20])
    assert_allclose(pg.solve(pg.from_quantecon(ddp, discount=0)).values, [10, -1])


def test_solve_agrees_with_quantecon(DiscreteDP):
    rng = np.random.default_rng(0)
    R = np.where(rng.random((120, 4)) < [0, 0.3, 0.3, 0.3], -np.inf, rng.normal(size=(120, 4)))
    ddp = DiscreteDP(R, rng.dirichlet(np.full(120, 0.05), (120, 4)), 0.98)
    theirs, ours = ddp.solve(), pg.solve(pg.from_quantecon(ddp))
    assert_allclose(ours.values, theirs.v, rtol=1e-11)
    assert (ours.policy.argmax(1) == theirs.sigma).all()
