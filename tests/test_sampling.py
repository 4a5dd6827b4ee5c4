"""Random bits, alias tables, actions and rollouts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import GARNET, MESSY, random_logits
from jax.extend.random import threefry_2x32
from scipy import stats

import jaxpg as pg
from jaxpg.core import bits, policy
from jaxpg.core.alias import alias_table
from jaxpg.lanes import ops

pytestmark = pytest.mark.optimised

EXTREMES = np.array([0, 1, 2**31 - 1, 2**31, 2**32 - 2, 2**32 - 1], np.uint32)


def rollouts(mdp, table, count, horizon):
    model, thresholds = pg.build_model(mdp), pg.thresholds(jnp.asarray(table))

    def one(episode):
        stream = pg.Stream(pg.seed_key(3), episode)
        trajectory = pg.rollout(model, thresholds, stream, horizon, pg.trajectory_buffer(horizon))
        return pg.unpack(model, trajectory)

    return map(np.asarray, jax.vmap(one)(jnp.arange(count)))


def fits(counts, chances):
    possible = chances > 0
    expected = chances[possible] * counts.sum()
    return not counts[~possible].any() and (
        len(expected) == 1 or stats.chisquare(counts[possible], expected).pvalue > 1e-3
    )


def test_the_bits_are_threefry():
    key, counters = pg.seed_key(2**40 + 7), np.arange(64, dtype=np.uint32) * 40503
    ours = bits.threefry(key, counters[:32], counters[32:])
    np.testing.assert_array_equal(np.concatenate(ours), threefry_2x32(tuple(key), counters))


def test_exp_is_accurate_and_keeps_zero_and_nan():
    x = -np.geomspace(1e-9, 87, 100_000, dtype=np.float32)
    np.testing.assert_allclose(jax.jit(ops.exp)(x), np.exp(np.float64(x)), rtol=1.5e-7)
    np.testing.assert_array_equal(ops.exp(jnp.array([0, -200, -np.inf, np.nan])), [1, 0, 0, np.nan])


@pytest.mark.parametrize("widths", [[1, 2, 3, 7, 16], [3000] + [2] * 100])
def test_an_alias_table_gives_each_outcome_its_share_of_all_words(widths):
    rng = np.random.default_rng(0)
    chances = np.concatenate([rng.dirichlet(np.full(width, 0.5)) for width in widths])
    table, outcome = alias_table(np.arange(len(widths)).repeat(widths), chances)
    width = table.row_bits[table.cell_row] if table.width_bits is None else table.width_bits
    room = 2.0 ** (32 - np.int64(width))
    kept = np.ceil(table.threshold / 2.0 ** np.int64(width))
    words = np.bincount(outcome, np.stack([kept, room - kept], 1).ravel())
    np.testing.assert_allclose(words, chances * 2**32, rtol=0, atol=1)
    assert (table.width_bits is None) == (max(widths) > 100)


@pytest.mark.parametrize("row", [[0, 0.3, 0.7, 0], [0, 1 / 3, 1 / 3, 1 / 3], [1, 0, 0, 0]])
def test_a_zero_probability_outcome_is_impossible_at_the_extreme_bits(row):
    mdp = pg.MDP(np.tile(row, (4, 1, 1)), np.zeros((4, 1)), 0.5, initial=row)
    model = jax.device_put(pg.build_model(mdp))
    words = (EXTREMES + (np.arange(4, dtype=np.uint32) << 30)[:, None]).ravel()
    reached = model.state_after(*model.outcome(jnp.zeros(24, int), 0, words))
    started = model.start_state[model.starts.sample(jnp.zeros(24, int), words)]
    assert {*reached.tolist(), *started.tolist()} == {*np.flatnonzero(row)}


@pytest.mark.parametrize("states", [2**16 - 1, 2**16])
def test_next_states_survive_packing_into_half_words(states):
    """State S, which stands for an end, must fit too."""
    state = np.arange(states).repeat(2)
    following, ends = (state + np.tile([1, 7], states)) % states, state % 5 == 0
    outcomes = state, 0 * state, following, np.full(2 * states, 0.5), np.zeros(2 * states)
    model = pg.build_model(pg.MDP.from_outcomes(*outcomes, ends=ends, discount=0.5))
    slots = np.arange(len(model.next_state))
    assert model.next_state.max() == states
    np.testing.assert_array_equal(model.state_after(slots // 2, slots), model.next_state)


@pytest.mark.parametrize("actions", [3, 12, 13, 50])
def test_a_zero_probability_action_is_impossible_at_the_extreme_bits(actions):
    rng = np.random.default_rng(0)
    allowed = np.tile(np.arange(actions) % (actions - 1) > 0, (500, 1))
    table = pg.thresholds(pg.softmax(jnp.asarray(rng.normal(size=allowed.shape)), allowed))
    states, draws = jnp.broadcast_arrays(jnp.arange(500)[:, None], bits.uniform(EXTREMES))
    chosen = policy.sample_action(table, states, draws)
    assert (chosen[:, 0] == 1).all() and (chosen[:, -1] == actions - 2).all()


@pytest.mark.parametrize("mdp", [GARNET, pg.envs.garnet(4, 13, 3)], ids=["scanned", "searched"])
def test_frequencies_match_the_start_the_policy_and_the_model(mdp):
    mdp = mdp.replace(initial=np.arange(mdp.num_states) / np.arange(mdp.num_states).sum())
    table = pg.theory.softmax(mdp, random_logits(mdp))
    states, actions, _ = rollouts(mdp, table, 20_000, 20)
    assert fits(np.bincount(states[:, 0]), mdp.initial)
    counts = np.zeros((*mdp.shape, mdp.num_states))
    np.add.at(counts, (states[:, :20], actions[:, :20], states[:, 1:21]), 1)
    joint = table[..., None] * mdp.successors.toarray().reshape(counts.shape)
    assert all(fits(counts[s], joint[s]) for s in range(mdp.num_states))


def test_rewards_are_drawn_with_their_outcome_and_not_averaged():
    states, actions, rewards = rollouts(MESSY, pg.uniform_policy(MESSY), 20_000, 0)
    values, counts = np.unique(rewards[(states == 0) & (actions == 0)], return_counts=True)
    assert values.tolist() == [-3, 1, 4] and fits(counts, np.array([0.5, 0.2, 0.3]))
    assert MESSY.available[states[:, 0], actions[:, 0]].all()


def test_gaussian_and_bernoulli_rewards_have_their_laws():
    *_, rewards = rollouts(pg.envs.bandit([2.0], reward_std=3), [[1.0]], 10_000, 1)
    assert stats.kstest(rewards[:, :2].ravel(), stats.norm(2, 3).cdf).pvalue > 0.01
    assert abs(np.corrcoef(rewards[:, :2].T)[0, 1]) < 0.03
    *_, rewards = rollouts(pg.envs.bandit([0.3]), [[1.0]], 20_000, 0)
    assert fits(np.unique(rewards[:, 0], return_counts=True)[1], np.array([0.7, 0.3]))


@pytest.mark.parametrize("compiled", [True, False])
def test_a_rollout_is_a_chain_of_mdp_steps(compiled):
    model, stream = pg.build_model(MESSY), pg.Stream(pg.seed_key(1), 4)
    table = pg.thresholds(jnp.asarray(pg.uniform_policy(MESSY)))
    with jax.disable_jit(not compiled):  # both functions are jitted already
        trajectory = pg.rollout(model, table, stream, 99, pg.trajectory_buffer(99))
        states, actions, rewards = pg.unpack(model, trajectory)
        assert 1 < trajectory.length < 100 and states[trajectory.length] == 4
        for t in range(trajectory.length):
            assert pg.mdp_step(model, states[t], actions[t], stream, t) == (
                states[t + 1],
                rewards[t],
            )
