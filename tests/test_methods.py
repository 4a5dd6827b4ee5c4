"""Each part against something independent of it."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from cases import GARNET, MESSY, play, random_logits
from scipy import special

import jaxpg as pg
from jaxpg import theory

EXACT = {"estimator": pg.ExactGradient(), "horizon": 0}


def final_policy(algorithm, mdp, episodes, seeds=1):
    return pg.run(algorithm, mdp, episodes=episodes, seeds=seeds).policy.mean("seed").values


@pytest.mark.parametrize(
    "mdp", [GARNET, MESSY, MESSY.replace(discount=1)], ids=["garnet", "messy", "undiscounted"]
)
@pytest.mark.parametrize(
    ("update", "direction"),
    [(None, theory.gradient), (pg.NaturalGradient(), theory.natural_gradient)],
    ids=["ascent", "natural"],
)
def test_exact_updates_follow_the_theory(mdp, update, direction):
    logits = random_logits(mdp)
    algorithm = pg.reinforce(0.02, 0.3, update=update, initial_logits=logits, **EXACT)
    for _ in range(5):
        logits = logits + 0.02 * direction(mdp, logits, 0.3)
    np.testing.assert_allclose(
        final_policy(algorithm, mdp, 5), theory.softmax(mdp, logits), atol=3e-6
    )


def soft_optimum(mdp, temperature):
    values = np.zeros(mdp.num_states)
    for _ in range(200):
        q_values = mdp.mean_rewards + mdp.discount * (mdp.successors @ values).reshape(mdp.shape)
        q_values = np.where(mdp.available, q_values / temperature, -np.inf)
        values = temperature * special.logsumexp(q_values, 1)
    return special.softmax(q_values, 1)


@pytest.mark.parametrize(
    ("mdp", "temperature"), [(GARNET, 0.3), (MESSY, 3.0)], ids=["garnet", "messy"]
)
def test_entropy_leads_to_the_optimum_of_soft_value_iteration(mdp, temperature):
    expected, entropy = soft_optimum(mdp, temperature), {"regularizer": pg.Entropy()}
    exact = pg.reinforce(0.3 / temperature, temperature, **entropy, **EXACT)
    np.testing.assert_allclose(final_policy(exact, mdp, 3000), expected, atol=1e-4)
    steps = optax.exponential_decay(0.1 / temperature, 2000, 0.3)
    sampled = pg.reinforce(steps, temperature, baseline="learned", **entropy)
    np.testing.assert_allclose(final_policy(sampled, mdp, 8000, 64), expected, atol=0.015)


def test_a_function_as_regularizer_is_differentiated():
    def barrier(log_policy, available):
        return (log_policy.sum(1) / available.sum(1)).mean()

    own, built_in = (
        final_policy(pg.reinforce(0.05, 2.0, regularizer=regularizer), MESSY, 30)
        for regularizer in (barrier, pg.LogBarrier())
    )
    np.testing.assert_allclose(own, built_in, atol=1e-5)


@pytest.mark.parametrize("update", [None, pg.NaturalGradient()], ids=["ascent", "natural"])
def test_one_hot_features_and_a_reshaping_function_are_tabular(update):
    features = pg.LogLinear(np.eye(15).reshape(5, 3, 15))
    function = pg.Parametrized(lambda p: p["w"].reshape(5, 3), {"w": np.zeros(15)})
    tabular, *others = (
        final_policy(pg.reinforce(0.02, 0.1, update=update, policy=policy), GARNET, 20)
        for policy in (pg.Tabular(), features, function)
    )
    np.testing.assert_allclose(others, [tabular] * 2, atol=1e-4)


def test_a_shared_policy_finds_the_short_corridors_optimum():
    mdp, shared = pg.envs.short_corridor(), pg.LogLinear(np.tile(np.eye(2), (4, 1, 1)))
    exact = final_policy(pg.reinforce(0.02, policy=shared, **EXACT), mdp, 300)
    assert exact[0, 1] == pytest.approx(2 - np.sqrt(2), abs=1e-4)
    assert pg.evaluate(mdp, exact).value == pytest.approx(-11.657, abs=1e-3)
    sampled = pg.reinforce(2e-4, horizon=1000, baseline="learned", policy=shared)
    assert final_policy(sampled, mdp, 3000, 64)[0, 1] == pytest.approx(2 - np.sqrt(2), abs=0.015)


@pytest.mark.parametrize(
    "update",
    [pg.Optax(optax.adam, {"b1": 0.5}), optax.adam(1.0, b1=0.5)],
    ids=["factory", "instance"],
)
def test_an_optax_optimizer_climbs_as_it_does_alone(update):
    optimizer, logits = optax.adam(0.1, b1=0.5), jnp.zeros(GARNET.shape)
    memory = optimizer.init(logits)
    for _ in range(10):
        change, memory = optimizer.update(-theory.gradient(GARNET, logits), memory)
        logits += change
    found = final_policy(pg.reinforce(0.1, update=update, **EXACT), GARNET, 10)
    np.testing.assert_allclose(found, theory.softmax(GARNET, logits), atol=1e-4)


@pytest.mark.parametrize("estimator", [pg.Reinforce(), pg.ActorCritic()], ids=repr)
def test_a_learned_baseline_tends_to_the_values_and_keeps_its_bound(estimator):
    def learned(**options):
        baseline = pg.LearnedBaseline(0.004, **options)
        algorithm = pg.reinforce(0, baseline=baseline, estimator=estimator, batch_size=4)
        return play(algorithm.prepare(MESSY), 0, 6000)[0].baseline[0]

    values = pg.evaluate(MESSY, pg.uniform_policy(MESSY)).values
    np.testing.assert_allclose(learned(), values, atol=0.15)
    assert abs(learned(bound=0.5)).max() == 0.5 < abs(values).max()


def test_a_finite_horizon_run_learns_what_backward_induction_finds():
    stages = [pg.envs.garnet(3, 2, 2, seed=seed) for seed in range(4)]
    values = np.zeros(3)
    for stage in reversed(stages):
        values = (stage.mean_rewards + (stage.successors @ values).reshape(3, 2)).max(1)
    result = pg.run(pg.auto_reinforce(), pg.finite_horizon(stages), episodes=4000, seeds=8)
    assert result.optimal_value == pytest.approx(values.mean())
    assert (result.steps == 4 * result.episode).all()
    assert result.gap[:, -1].mean() < 0.03 * result.gap[0, 0]


def test_auto_reinforce_is_indifferent_to_the_rewards_scale_and_offset():
    plain, moved = (
        pg.run(
            pg.auto_reinforce(),
            pg.MDP(GARNET.successors, a * GARNET.mean_rewards + b, 0.7),
            episodes=300,
            seeds=4,
        )
        for a, b in ((1, 0), (1e4, -3e6))
    )
    np.testing.assert_allclose(moved.policy, plain.policy, atol=1e-4)


def test_auto_reinforce_learns_its_scale_from_the_rewards_that_it_sees():
    """A jackpot that no episode can reach changes the MDP's range, and nothing else."""
    transitions = np.zeros((2, 2, 2))
    transitions[0, :, 0] = transitions[1, :, 1] = 1
    small, large = (
        final_policy(pg.auto_reinforce(), pg.MDP(transitions, [[0, 1], [0, top]], 0.5, [1, 0]), 60)
        for top in (1, 2**20)
    )
    np.testing.assert_allclose(small, large, atol=1e-5)
    assert small[0, 1] > 0.8


@pytest.mark.optimised
def test_auto_reinforce_beats_every_constant_step_on_a_garnet():
    options, mdp = (
        {"episodes": 8192, "seeds": 8, "record": [8192]},
        pg.envs.garnet(10, 4, 3, 0.8, 7),
    )
    rival = pg.sweep(pg.reinforce, mdp, grid={"step_size": np.logspace(-3, 0, 7)}, **options)
    assert (
        pg.run(pg.auto_reinforce(), mdp, **options).regret.mean()
        < rival.regret.mean("seed").min() / 2
    )
