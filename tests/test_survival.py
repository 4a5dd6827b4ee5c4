"""The proof that episodes end before the horizon, and the regret that rests on it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpg as pg
from jaxpg.core import survival
from jaxpg.core.chain import Chain
from jaxpg.core.oracle import solved
from jaxpg.core.precision import SINGLE

NEGLIGIBLE = 2e-6


def waiting_room(discount):
    """Waiting pays 1 and leaving pays nothing, so waiting with chance p has a geometric value."""
    return pg.MDP(
        [[[1, 0], [0, 1]], [[0, 1], [0, 1]]],
        [[1 if discount < 1 else -1, 0], [0, 0]],
        discount,
        terminal=[False, True],
    )


@pytest.mark.parametrize("discount", [0.999, 1.0])
def test_a_proof_is_found_for_short_episodes_and_never_for_long_ones(discount):
    mdp, steps, chances = waiting_room(discount), 300, np.linspace(0.5, 0.995, 100)
    model, (oracle, _, unit, _) = pg.build_model(mdp), solved(mdp, SINGLE)

    def proved(chance, guess):
        chain = Chain.of(model, oracle, jnp.tile(jnp.stack([chance, 1 - chance]), (2, 1)))
        return survival.ends_in_time(chain, steps, NEGLIGIBLE, guess, jnp.bool_(True))

    decay = discount * chances
    tail = decay**steps * chances / (1 - decay) / unit
    assert 5 < (tail > NEGLIGIBLE).sum() < 20
    for guess in ([0.0, 0.0], [1e3, 1.0], [np.inf, np.nan]):
        found, _ = jax.jit(jax.vmap(proved, (0, None)))(chances, jnp.array(guess))
        assert (tail[found] <= NEGLIGIBLE).all()
        assert found[chances < 0.9].all() or np.isnan(guess[1])


def test_regret_is_right_as_a_run_passes_from_long_episodes_to_short_ones():
    mdp, horizon = pg.envs.four_rooms(), 499
    best = pg.solve(mdp)
    logits = 3.0 * best.policy
    for sharpness in (0.0, 0.3, 1.0, 5.0):
        agent = pg.reinforce(0.1, horizon=horizon, initial_logits=sharpness * logits)
        result = pg.run(
            agent, mdp, episodes=4, seeds=1, record=range(5), metrics="policy_snapshots"
        )
        policies = result.policy_snapshots.values[0, :-1]
        losses = np.array([best.value - pg.evaluate(mdp, p, horizon).value for p in policies])
        errors = abs(np.diff(result.regret[0]) - losses)
        assert (errors <= np.minimum(1e-5, 1e-3 * losses)).all()


@pytest.mark.parametrize("discount", [0.999, 1.0])
def test_the_gap_is_right_where_rows_are_long_and_states_are_sticky(discount):
    """There the sweeps start from an extrapolation."""
    rng, states = np.random.default_rng(0), 40
    moves = rng.random((states, 3, states)) ** 4
    moves[np.arange(states), :, np.arange(states)] += rng.uniform(0, 100, (states, 3))
    moves /= moves.sum(2, keepdims=True)
    mdp = pg.MDP(moves, rng.random((states, 3)), discount, terminal=np.arange(states) == 0)
    assert len(solved(mdp, SINGLE).oracle.neighbours.states) > 1
    best = pg.solve(mdp)
    for sharpness in (0.0, 20.0):
        agent = pg.reinforce(0, horizon=3, initial_logits=sharpness * best.policy)
        result = pg.run(agent, mdp, episodes=1, seeds=1, regret="sampled")
        policy = result.policy.values[0]
        chain = np.einsum("sa,sat->st", policy, moves)[1:, 1:]
        shortfall = (policy * (best.values[:, None] - best.q_values)).sum(1)[1:]
        losses = np.linalg.solve(np.eye(states - 1) - discount * chain, shortfall)
        np.testing.assert_allclose(result.gap[0], mdp.evaluation[1:] @ losses, rtol=2e-5)
