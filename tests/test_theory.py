"""The paper's quantities, against finite differences, exact moments and the printed formulas."""

import math

import numpy as np
import pytest
from cases import GARNET, MESSY, random_logits

import jaxpg as pg
from jaxpg import theory

ONE_STATE = pg.MDP(np.ones((1, 2, 1)), [[0, 1]], 0.5)
"""1 - γ = 1/2, λ̄ = 1/4, β_λ̄ = 64.5 and the mismatch is 1: constants can be worked on paper."""


def differences(function, logits):
    steps = 1e-5 * np.eye(logits.size).reshape(-1, *logits.shape)
    return np.array([function(logits + step) - function(logits - step) for step in steps]) / 2e-5


@pytest.mark.parametrize("mdp", [GARNET, MESSY], ids=["garnet", "messy"])
def test_the_gradient_matches_finite_differences(mdp):
    logits = random_logits(mdp)
    expected = differences(lambda x: theory.objective(mdp, x, 0.3), logits)
    np.testing.assert_allclose(theory.gradient(mdp, logits, 0.3).ravel(), expected, atol=1e-8)


def test_the_natural_gradient_is_the_fisher_pseudo_inverse_times_the_gradient():
    logits = random_logits(GARNET)
    policy = theory.softmax(GARNET, logits)
    scores = differences(lambda x: np.log(theory.softmax(GARNET, x)).ravel(), logits)
    fisher = scores * (theory.occupancy(GARNET, policy)[:, None] * policy).ravel() @ scores.T
    expected = np.linalg.pinv(fisher, 1e-9) @ theory.gradient(GARNET, logits, 0.2).ravel()
    np.testing.assert_allclose(
        theory.natural_gradient(GARNET, logits, 0.2).ravel(), expected, atol=1e-6
    )


def test_the_mismatch_of_a_chain_that_drains_into_one_state():
    mdp = pg.MDP([[[0, 1]], [[0, 1]]], [[0], [1]], 0.8, initial=[0.75, 0.25])
    assert theory.mismatch(mdp) == pytest.approx((1 - 0.2 * 0.75) / 0.25)


def test_the_constants_of_proposition_1_and_lemmas_2_and_12():
    assert theory.smoothness(ONE_STATE, 0.25) == 64.5
    assert theory.constants(ONE_STATE) == (289, 8.5, 1, 512 + 72.25, 2, 72.25)
    lemma = theory.constants(ONE_STATE, batch_size=4, baseline_bound=2, variance=12)
    assert (lemma.C1, lemma.M1, lemma.delta(7)) == pytest.approx((16.5, 515, 8.5 / 4))


def leading_factor(d, c, step, updates):
    spread = math.sqrt(2 * c * ((math.log2(updates) + 2) * math.log(2) + math.log(20)))
    return 4 * (d + spread) / (0.5 * step / 256) + 1


@pytest.mark.parametrize(("size", "last", "updates"), [(1, 999, 1000), (8, 1008, 126)])
def test_corollaries_11_and_13_as_printed(size, last, updates):
    d = 4.25**2 / 64 + 64.5 * (512 + 72.25 / size) / 256 / 64 + 2 + math.log(4)
    lead = leading_factor(d, 64.5**2 * 4.25**4 / 4096 / 8192 + 4.25**4 / 128, 1 / 129, updates)
    if size == 1:
        rest = (last + 1) ** (5 / 6) * math.log2(2 * last + 3) ** 2
    else:
        rest = size ** (1 / 6) * last ** (5 / 6) * math.log2(2 * last / size + 1) ** 2
    expected = lead * rest + size * (math.log2(updates) + 1) ** 2
    assert theory.regret_bound(ONE_STATE, 1000, batch_size=size) == pytest.approx(
        expected, rel=1e-12
    )


def test_theorem_10_as_printed_lies_below_corollary_11():
    d = (289 + 64.5 * 584.25) / 128**2 + 2 + math.log(10)
    lead = leading_factor(
        d, 32 * (8.5 * 4.25 / 128) ** 2 + 64.5**2 * (8.5 / 128) ** 4 / 2, 1 / 129, 1000
    )
    expected = lead * 1002 ** (5 / 6) * math.log2(2005) ** 2
    expected += (math.log2(1000) + 1) * (1 + math.log(1002))
    found = theory.general_regret_bound(ONE_STATE, 1000, first_phase=3, floor=0.1)
    assert found == pytest.approx(expected, rel=1e-12)
    counts = np.geomspace(2, 1e30, 30)
    assert (theory.general_regret_bound(GARNET, counts) < theory.regret_bound(GARNET, counts)).all()


def test_theorem_9_as_printed_and_its_sample_complexity():
    beta = 64 + 2 * 0.025
    step, lemma = 0.5 / beta, (16 * 4.025**2, 8.05, 512 + 8.05**2)
    d = (lemma[0] + beta * lemma[2]) * step**2 + 2 - (1 + 0.025 * math.log(0.5))
    c = 32 * (lemma[1] * step * 4.025) ** 2 + beta**2 * (lemma[1] * step) ** 4 / 2
    lead = 4 * (d + math.sqrt(2 * c * math.log(40))) / (0.5 * step / 256 * 0.01)
    expected = lead * 10 * math.log2(102) + 10 + 1 + math.log(100)
    assert theory.phase_regret_bound(ONE_STATE, 100, 0.1) == pytest.approx(expected, rel=1e-12)
    enough = theory.sample_complexity(ONE_STATE, 0.2)
    before, at = (theory.phase_regret_bound(ONE_STATE, n, 0.1) / n for n in (enough / 1.02, enough))
    assert at <= 0.2 < before


def test_lemma_4s_rate():
    expected = 2 * 100**-0.5 * 1.03**0.5 * (3 * math.log(100)) ** 2 + 5 * math.log(100) / 100
    assert theory.almost_sure_rate(100, 2, 0.5, 2, 5, 1, 3) == pytest.approx(expected)


def test_proposition_3_holds_at_a_stationary_point():
    threshold, bound = theory.gap_bound(GARNET, 0.01)
    logits = np.zeros(GARNET.shape)
    while np.linalg.norm(theory.gradient(GARNET, logits, 0.01)) > threshold:
        logits += 10 * theory.gradient(GARNET, logits, 0.01)
    gap = pg.solve(GARNET).value - theory.objective(GARNET, logits)
    assert threshold == 0.01 / 30 and bound / 50 < gap < bound
    assert bound == pytest.approx(0.02 / 0.3 * theory.mismatch(GARNET))


@pytest.mark.parametrize("step", [0, 100])
@pytest.mark.parametrize("baseline", [0, 2])
def test_assumption_2_and_equation_18_hold_for_the_exact_moments(step, baseline):
    logits, horizon = 2 * random_logits(GARNET, step), theory.theorem_horizon(step, 0.7)
    moments = theory.estimator_moments(GARNET, logits, horizon, 0.5, 0.15, baseline)
    gradient, lemma = (
        theory.gradient(GARNET, logits, 0.15),
        theory.constants(GARNET, baseline_bound=baseline),
    )
    assert (gradient * moments.mean).sum() >= (gradient**2).sum() - lemma.delta(step)
    assert moments.second_moment <= lemma.M1 + lemma.M2 * (gradient**2).sum()
    assert 0 < np.linalg.norm(moments.bias) <= theory.bias_bound(GARNET, horizon)
    later = theory.estimator_moments(GARNET, logits, horizon + 20, 0.5, 0.15, baseline)
    assert np.linalg.norm(later.bias) / np.linalg.norm(moments.bias) == pytest.approx(
        0.7**10, rel=0.1
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"batch_size": 8}, {"baseline": "learned"}, {"first_phase": 4, "floor": 0.01}]
    + [
        {"horizon": pg.GeometricHorizon(5)},
        {"post_process": pg.LeastMix()},
        {"step_constant": 1e-5},
    ],
)
def test_covered_variants(options):
    assert theory.check(pg.phased_reinforce(**options), MESSY)


@pytest.mark.parametrize(
    ("options", "failure"),
    [
        ({"step_constant": 1}, "step constant"),
        ({"horizon": 500}, "horizon"),
        ({"horizon": pg.GeometricHorizon(5, base=0)}, "horizon"),
        ({"regularizer": pg.Entropy()}, "log-barrier"),
        ({"regularization": 0}, "regularization"),
        ({"estimator": pg.Visitation()}, "estimator"),
        ({"update": pg.NaturalGradient()}, "ascent"),
        ({"post_process": None}, "post-processing"),
        ({"reward_units": "own"}, "[0, 1]"),
    ],
)
def test_each_failed_condition_is_named(options, failure):
    (found,) = theory.check(pg.phased_reinforce(**options), MESSY).failures
    assert failure in found


def test_a_bound_is_offered_only_where_it_holds():
    result = pg.sweep(
        pg.phased_reinforce, GARNET, grid={"step_constant": [None, 1]}, episodes=8, seeds=1
    )
    assert (
        result.covered.values.tolist() == [True, False]
        and "step constant" in result.attrs["theorem"]
    )
    np.testing.assert_array_equal(
        result.regret_bound[0], theory.regret_bound(GARNET, result.episode)
    )
    assert result.regret_bound[1].isnull().all()
    narrow = GARNET.replace(initial=[1, 0, 0, 0, 0])
    assert "regret_bound" not in pg.run(pg.phased_reinforce(), narrow, episodes=8, seeds=1)
    with pytest.raises(ValueError, match="ρ > 0"):
        theory.regret_bound(narrow, 10)


def test_the_bound_scales_with_the_rewards():
    small, large = (pg.MDP(np.ones((1, 2, 1)), [[0, top]], 0.5) for top in (1, 100))
    assert theory.regret_bound(large, 50) == pytest.approx(100 * theory.regret_bound(small, 50))
