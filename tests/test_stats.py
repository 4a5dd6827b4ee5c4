import csv
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr

from jaxpg import stats

TRIALS = 20_000
EPISODES = np.array([0, 1, 10, 100, 300, 1000])


def runs(values, *dims, **coords):
    values = np.asarray(values, float)
    dims = dims or ("trial", "seed")[-values.ndim :]
    return xr.DataArray(
        values, {"seed": np.arange(values.shape[dims.index("seed")]), **coords}, dims
    )


def curves(values, episodes=EPISODES):
    return runs(values, *("trial", "seed", "episode")[-np.ndim(values) :], episode=episodes)


def result_of(regret, **variables):
    return xr.Dataset({"regret": regret, "gap": regret / 1000, **variables})


def interval(found):
    return [found[name].item() for name in ("estimate", "low", "high")]


def coverage(found, truth):
    return float(((found.low <= truth) & (truth <= found.high)).mean())


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_mean_covers_with_few_seeds(rng, confidence):
    found = stats.mean(runs(rng.normal(3, 2, (TRIALS, 4))), confidence=confidence)
    assert coverage(found, 3) == pytest.approx(confidence, abs=0.007)


@pytest.mark.parametrize("q", [0.5, 0.9])
def test_quantile_covers_a_skewed_law_as_often_as_the_binomial_says(rng, q):
    ranks = scipy.stats.quantile_test(np.arange(1, 61), p=q).confidence_interval()
    exact = np.diff(scipy.stats.binom.cdf(np.array(ranks) - 1, 60, q)).item()
    found = stats.quantile(runs(rng.exponential(size=(TRIALS, 60))), q)
    assert exact >= 0.95
    assert coverage(found, -np.log(1 - q)) == pytest.approx(exact, abs=0.004)


def test_interquartile_mean_covers_with_heavy_tails(rng):
    found = stats.interquartile_mean(runs(5 + rng.standard_t(2, (TRIALS, 32))))
    assert coverage(found, 5) == pytest.approx(0.95, abs=0.008)


def test_failure_rate_covers_and_is_not_much_wider(rng):
    found = stats.failure_rate(runs(rng.random((TRIALS, 100))), 0.8)
    assert 0.95 <= coverage(found, 0.2) < 0.975


def test_growth_exponent_covers_when_a_runs_records_are_correlated(rng):
    noise = 1 + 0.05 * rng.normal(size=(TRIALS, 12, 6)).cumsum(-1)
    regret = curves(rng.uniform(0.7, 1.3, (TRIALS, 12, 1)) * noise * EPISODES**0.7)
    assert coverage(stats.growth_exponent(regret), 0.7) == pytest.approx(0.95, abs=0.008)


def test_episodes_to_gap_covers_when_some_runs_never_arrive(rng):
    episodes = np.arange(1, 101)
    arrival = rng.uniform(0, 130, (3000, 40, 1))
    found = stats.episodes_to_gap(curves(episodes < arrival, episodes), 0.5)
    assert 0.95 <= coverage(found, 65) < 0.98
    assert found.never.mean() == pytest.approx(40 * 30 / 130, rel=0.02)


def test_compare_covers_by_pairing(rng):
    shared, noise = rng.normal(0, 50, (TRIALS, 6)), rng.normal(size=(TRIALS, 6))
    found = stats.compare(runs(shared + noise + 2), runs(shared))
    assert coverage(found, 2) == pytest.approx(0.95, abs=0.006)


def test_best_covers_the_chosen_settings_mean_without_the_winners_luck(rng):
    truth = np.linspace(0, 0.3, 20)
    values = rng.normal(size=(8000, 20, 10)) + truth[:, None]
    found = stats.best(runs(values, "trial", "size", "seed", size=truth), "size")
    assert coverage(found, found["size"]) == pytest.approx(0.95, abs=0.008)
    assert abs((found.estimate - found["size"]).mean()) < 0.015
    assert found["size"].mean() < truth.mean() - 0.02


def test_values_match_scipy(rng):
    a, b = rng.lognormal(size=(2, 41))
    assert interval(stats.mean(runs(a))) == pytest.approx(
        [a.mean(), *scipy.stats.ttest_1samp(a, 0).confidence_interval()]
    )
    assert interval(stats.quantile(runs(a), 0.33)) == pytest.approx(
        [np.quantile(a, 0.33), *scipy.stats.quantile_test(a, p=0.33).confidence_interval()]
    )
    assert interval(stats.failure_rate(runs(a), 2)) == pytest.approx(
        [(a > 2).mean(), *scipy.stats.binomtest(int((a > 2).sum()), 41).proportion_ci()]
    )
    yuen = scipy.stats.ttest_ind(a, np.zeros(41), equal_var=False, trim=0.25)
    assert interval(stats.interquartile_mean(runs(a))) == pytest.approx(
        [scipy.stats.trim_mean(a, 0.25), *yuen.confidence_interval()]
    )
    paired, found = scipy.stats.ttest_rel(a, b), stats.compare(runs(a), runs(b)[::-1])
    assert interval(found) == pytest.approx([(a - b).mean(), *paired.confidence_interval()])
    assert [found.p_value, found.wins] == pytest.approx([paired.pvalue, (a < b).mean()])


LOCATIONS = [stats.mean, stats.quantile, stats.interquartile_mean]


@pytest.mark.parametrize("function", [*LOCATIONS, lambda x: stats.failure_rate(x, 0)])
def test_what_is_not_computed_is_left_out_and_counted(rng, function):
    values = rng.normal(size=(3, 30))
    values[1, ::3] = values[2] = np.nan
    found = function(runs(values))
    assert found.runs.values.tolist() == [30, 20, 0]
    alone = function(runs(values[1][~np.isnan(values[1])]))
    assert interval(found.isel(trial=1)) == pytest.approx(interval(alone))
    assert np.isnan(interval(found.isel(trial=2))).all()


@pytest.mark.parametrize("function", LOCATIONS)
def test_one_seed_bounds_nothing(function):
    assert interval(function(runs([2, 7]).sel(seed=1))) == [7, -np.inf, np.inf]


def test_diverged_runs_count_as_the_worst():
    values = runs([1, 2, 3, 4, 5, 6, np.inf, np.inf])
    assert interval(stats.mean(values)) == [np.inf] * 3
    assert stats.quantile(values, [0.5, 0.75, 0.9]).estimate.values.tolist() == [
        4.5,
        np.inf,
        np.inf,
    ]
    assert stats.interquartile_mean(values).estimate == 4.5
    assert interval(stats.interquartile_mean(values[2:])) == [np.inf] * 3
    assert stats.failure_rate(values).estimate == 0.25
    assert stats.failure_rate(values, 5).estimate == 0.375
    assert [function(values).diverged for function in LOCATIONS] == [2, 2, 2]


def test_a_diverged_run_stays_in_the_mean_when_others_get_ahead():
    found = stats.mean(curves([[1, 2, 3, np.nan], [1, np.inf, np.nan, np.nan]], [1, 2, 3, 4]))
    np.testing.assert_equal(found.estimate.values, [1, np.inf, np.inf, np.nan])


def test_compare_keeps_diverged_pairs():
    healthy, broken = runs([1, 2, 3]), runs([0, np.inf, 2])
    assert stats.compare(healthy, broken).estimate == -np.inf
    both = stats.compare(broken, broken)
    assert np.isnan(both.estimate) and (both.runs, both.diverged) == (3, 1)
    assert stats.compare(healthy, healthy).p_value == 1


def test_best_chooses_over_several_settings_and_for_each_mdp():
    values = np.full((2, 2, 2, 4), 9.0)
    values[0, 0, 1], values[1, 1, 0] = [1, 20, 1, 30], 2
    values[:, 0, 0], values[0, 1, 1] = np.nan, [0, 0, np.inf, 0]
    found = stats.best(runs(values, "mdp", "a", "b", "seed", a=[np.nan, 5], b=[*"xy"]), ["a", "b"])
    np.testing.assert_equal(found.a.values, [np.nan, 5])
    assert (found.b.values.tolist(), found.estimate.values.tolist()) == (["y", "x"], [25, 2])


def test_growth_exponent_fits_each_settings_own_last_decade():
    kinked = np.where(EPISODES < 100, EPISODES, 10 * EPISODES**0.5)
    regret = curves(np.tile(kinked, (4, 3, 1)))
    regret[1, :, 4:], regret[2, 0, -1], regret[3, :, -1] = np.nan, np.inf, -1
    found = stats.growth_exponent(regret)
    np.testing.assert_allclose(found.estimate, [0.5, 1, np.inf, np.nan])
    assert found.diverged.values.tolist() == [0, 0, 1, 0]
    whole = np.polyfit(np.log(EPISODES[1:]), np.log(kinked[1:]), 1)[0]
    assert stats.growth_exponent(regret[0], start=1).estimate == pytest.approx(whole)


def test_episodes_to_gap_takes_the_first_arrival():
    gap = curves([[1, 0.1, 1, 0], [1, 1, 0, np.inf], [1, 1, 1, 1], [np.nan] * 4], [0, 5, 9, 20])
    found = stats.episodes_to_gap(gap, 0.1, [0.25, 0.5, 0.75])
    assert found.estimate.values.tolist() == [7, 9, np.inf]
    assert (found.runs, found.never, found.diverged) == (3, 1, 1)


def test_against_steps_follows_each_runs_own_clock():
    steps = curves(np.outer([2, 10, 1], EPISODES))
    regret = curves(np.outer([1, 1, 1], EPISODES))
    regret[2, -2:] = np.inf
    result = result_of(regret, steps=steps)
    found = stats.against_steps(result, [50, 2000, 2001]).regret
    np.testing.assert_allclose(found, [[25, 1000, np.nan], [5, 200, np.nan], [50, np.inf, np.nan]])
    healthy = stats.against_steps(result.isel(seed=[0, 1]))
    assert healthy.steps.values[[0, -1]].tolist() == [2, 2000]
    assert stats.growth_exponent(healthy.regret).estimate == pytest.approx(1)
    assert stats.summary(healthy)[["steps", "regret"]].values.tolist() == [[2000, 600]]


def test_summary_gives_each_setting_at_its_own_end():
    regret = curves(np.tile(np.outer([1, 2, 3], EPISODES), (3, 1, 1)))
    regret[1, :, -1], regret[2, 0, -1] = np.nan, np.inf
    result = result_of(regret.rename(trial="step_size")).assign_coords(step_size=[np.nan, 0.1, 1])
    table = stats.summary(result)
    assert (table.index.name, table.index.tolist()) == ("step size", ["None", 0.1, 1])
    assert table[["episodes", "runs", "diverged", "regret", "gap"]].values.tolist() == [
        [1000, 3, 0, 2000, 2],
        [300, 3, 0, 600, 0.6],
        [1000, 3, 1, np.inf, np.inf],
    ]
    assert table["regret high"].iloc[0] == pytest.approx(2000 + 4.302653 * 1000 / 3**0.5)
    assert stats.summary(result.isel(step_size=0, seed=1, episode=3))["regret"].item() == 200
    latex = stats.summary(result, digits=3).to_latex()
    assert "_" not in latex
    assert "0.1 & 300 & 3 & 0 & 600 [-145, 1350] & 0.600 [-0.145, 1.35] & 1.00 [" in latex


def test_table_rows_keep_their_labels():
    values = np.arange(6).reshape(2, 3, 1) + [[[0, 0]]]
    found = stats.mean(runs(values, "a", "b", "seed", a=["y", "x"], b=[3, 1, 2]))
    assert stats.table(found).estimate.to_dict() == found.estimate.to_series().to_dict()
    chosen = stats.best(runs(values, "a", "b", "seed", a=["y", "x"], b=[3, 1, 2]), "b")
    assert stats.table(chosen).estimate.to_dict() == {("y", 3): 0, ("x", 3): 3}


@pytest.mark.parametrize("digits", [None, 3])
def test_labels_cannot_become_formulas(digits):
    names = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=A1", "-1e-3", "a=b"]
    result = xr.concat([result_of(curves([EPISODES] * 2))] * 7, pd.Index(names, name="=name"))
    rows = csv.reader(io.StringIO(stats.summary(result, digits=digits).to_csv()))
    assert [row[0] for row in rows] == ["'=name", *("'" + n for n in names[:5]), *names[5:]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: stats.mean(result_of(x)), "such as result.regret"),
        (lambda x: stats.summary(x), "Expected a result"),
        (lambda x: stats.mean(x.mean("seed")), "no 'seed' dimension"),
        (lambda x: stats.mean(x[:0]), "empty"),
        (lambda x: stats.mean(x, confidence=95), "between 0 and 1"),
        (lambda x: stats.mean(x.expand_dims(low=[1])), "rename"),
        (lambda x: stats.quantile(x, 50), "between 0 and 1"),
        (lambda x: stats.compare(x[:1], x[1:]), "no seed in common"),
        (lambda x: stats.best(x, "size"), "'size' is not among"),
        (lambda x: stats.best(x[:1].expand_dims("size"), "size"), "two seeds"),
        (lambda x: stats.growth_exponent(x, start=500), "two records"),
        (lambda x: stats.episodes_to_gap(x, np.nan), "not NaN"),
        (lambda x: stats.against_steps(result_of(x)), "no 'steps'"),
        (lambda x: stats.table(stats.mean(x), digits=0), "digits"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(curves([EPISODES] * 2))


def test_statistics_and_plots_do_not_import_jax():
    code = "import sys, jaxpg.stats, jaxpg.plot; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
