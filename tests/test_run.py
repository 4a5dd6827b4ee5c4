"""`run`: its dataset, its arguments, and what it promises about seeds and compilation."""

import json

import jax
import numpy as np
import pytest
import xarray as xr
from cases import GARNET, MESSY, ROOT, output, play, same_runs

import jaxpg as pg
from jaxpg.running.metrics import CHOICES
from jaxpg.running.points import PointMaker
from jaxpg.running.request import Request

LEARNING = pg.phased_reinforce(step_constant=1)


def test_the_dataset():
    result = pg.run(LEARNING, MESSY, episodes=10, seeds=3)
    assert result.episode.values.tolist() == [0, 1, 2, 3, 4, 6, 8, 10]
    assert result.regret.dims == result.gap.dims == result.steps.dims == ("seed", "episode")
    assert result.policy.dims == ("seed", "state", "action") and result.policy.dtype == np.float64
    assert not result.regret[:, 0].any() and not result.policy.values[:, ~MESSY.available].any()
    assert result.optimal_value == pg.solve(MESSY).value
    assert result.attrs["mdp_hash"] == MESSY.hash and result.attrs["jax_version"] == jax.__version__
    assert json.loads(result.attrs["settings"])["schedule.step_constant"] == 1
    assert "(r - -4) / 11" in result.attrs["reward_map"]


def test_names_reach_the_coordinates_and_survive_netcdf(tmp_path):
    mdp = MESSY.replace(state_names=["é", "b", "=c", "end"], action_names=["x", "y", "z"])
    result = pg.run(
        pg.phased_reinforce(),
        mdp,
        episodes=5,
        seeds=[2**64 - 1, 0],
        metrics=CHOICES.keys() - {"regularized_gap"},
    )
    result.to_netcdf(tmp_path / "result.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "result.nc"), result)
    assert result.policy.sel(state="=c", action="y", seed=0) == 1
    code = f"import xarray; print(xarray.load_dataset({str(tmp_path / 'result.nc')!r}).steps.size)"
    assert output(f"sys.modules['jaxpg'] = None\n{code}") == "12"


def test_a_stored_result_of_version_1_opens_and_plots():
    result = xr.load_dataset(ROOT / "tests/samples/result-v1.nc")
    assert result.attrs["format_version"] == 1 and result.attrs["mdp_hash"] == GARNET.hash
    fresh = pg.sweep(pg.phased_reinforce, GARNET, grid={"step_constant": [1]}, episodes=8, seeds=2)
    xr.testing.assert_allclose(result, fresh, rtol=1e-4)
    assert pg.stats.summary(result)["runs"].item() == 2
    drawn = pg.plot.regret(result).lines[0].get_ydata()
    np.testing.assert_allclose(drawn, result.regret.mean("seed")[0, 1:])


@pytest.mark.parametrize(
    ("mdp", "options", "regret"),
    [
        (pg.envs.garnet(), {}, "exact"),
        (MESSY, {"baseline": "learned", "horizon": pg.GeometricHorizon(20)}, "sampled"),
        (pg.envs.garnet(40, 7, 3, 0.5), {"batch_size": 3}, "exact"),
    ],
)
@pytest.mark.optimised
def test_a_run_is_the_same_alone_and_among_a_thousand(mdp, options, regret):
    algorithm = pg.phased_reinforce(step_constant=1, **options)
    crowd, few, alone = (
        pg.run(algorithm, mdp, episodes=100, seeds=seeds, regret=regret)
        for seeds in (1001, range(985, 1001), [1000])
    )
    same_runs(crowd, few)
    same_runs(crowd, alone)


def test_a_run_does_not_depend_on_what_is_recorded():
    algorithm = pg.phased_reinforce(4, 1)
    dense = pg.run(algorithm, GARNET, episodes=50, seeds=2, record=range(51))
    same_runs(dense, pg.run(algorithm, GARNET, episodes=50, seeds=2, record=[7, 50]))


def test_the_pure_functions_give_the_same_run_under_the_users_own_transformations():
    learner = LEARNING.prepare(MESSY)

    def train(learner, key):
        return jax.lax.scan(lambda s, _: (learner.step(s)[0], None), learner.init(key), length=40)[
            0
        ]

    states = jax.jit(jax.vmap(train, (None, 0)))(learner, pg.seed_key(np.arange(3)))
    result = pg.run(LEARNING, MESSY, episodes=40, seeds=3)
    np.testing.assert_allclose(
        pg.theory.softmax(MESSY, states.parameters), result.policy, atol=1e-6
    )
    np.testing.assert_allclose(play(learner, 2, 40)[0].parameters, states.parameters[2], atol=1e-6)


def test_new_numbers_compile_nothing(compilations):
    pg.run(LEARNING, pg.envs.garnet(23, 3, 4, 0.9), episodes=8, seeds=4)
    assert compilations() > 0
    pg.run(
        pg.phased_reinforce(step_constant=3), pg.envs.garnet(23, 3, 4, 0.9), episodes=99, seeds=4
    )
    for discount, seed in [(0.99, 0), (0.5, 1), (0.01, 2)]:
        pg.run(LEARNING, pg.envs.garnet(23, 3, 4, discount, seed), episodes=8, seeds=range(4, 8))
    assert compilations() == 0


def test_a_grid_of_numbers_and_like_mdps_compiles_once(compilations):
    optax = pytest.importorskip("optax")

    def adam(step_size, b1):
        return pg.reinforce(step_size, update=pg.Optax(optax.adam, {"b1": b1}))

    mdps = {seed: pg.envs.garnet(19, 2, 2, seed=seed) for seed in range(2)}
    grid = {"step_size": [0.1, 1], "b1": [0.5, 0.9], "discount": [0.5, 0.9]}
    pg.sweep(adam, mdps, grid=grid, episodes=4, seeds=2)
    assert compilations() == 3  # begin, advance and read


def test_random_mdps_of_one_size_share_a_program():
    mdps = {seed: pg.envs.garnet(20, 4, 4, seed=seed) for seed in range(40)}
    asked = Request(lambda: LEARNING, mdps, {}, 1, 1, "exact", None, (), "float32", "own", None)
    assert len({point.program for point in PointMaker(asked, "cpu").all_points()}) == 1


def test_seeds_and_counts_come_in_many_forms():
    result = pg.run(LEARNING, GARNET, episodes=1e1, seeds=np.array([0, 2**32]))
    assert (result.policy[0] != result.policy[1]).any()
    same_runs(result, pg.run(LEARNING, GARNET, episodes=np.int16(10), seeds=np.int64(1)))
    assert pg.run(LEARNING, GARNET, episodes=0, seeds=range(2)).episode.values.tolist() == [0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": [-1]}, "Each seed"),
        ({"seeds": [3, 4, 3]}, "Seed 3 is repeated"),
        ({"seeds": 0}, "seeds"),
        ({"seeds": 10**11}, "GB.*fewer seeds"),
        ({"episodes": 2.5}, "episodes"),
        ({"record": [11]}, "record"),
        ({"regret": "true"}, "'exact' or 'sampled'"),
        ({"metrics": ["regrets"]}, "Unknown metric"),
        ({"metrics": {"gap": len}}, "cannot be named"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        pg.run(LEARNING, GARNET, **{"episodes": 10, "seeds": 2} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"floor": 0.5}, "at most 1/A"),
        ({"initial_logits": np.zeros((3, 5))}, r"shape \(S, A\)"),
        ({"baseline": [1, 2]}, "2 values for 5 states"),
        ({"baseline": "mean"}, "baseline must be"),
        ({"step_constant": -1}, "step_constant"),
        ({"batch_size": 0}, "batch_size"),
        ({"truncation": 1}, "truncation"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        pg.phased_reinforce(**options).prepare(GARNET)


def test_a_progress_bar_counts_episodes(capsys):
    pg.run(LEARNING, GARNET, episodes=100, seeds=2, progress=True)
    assert "200/200" in capsys.readouterr().err
    pg.run(LEARNING, GARNET, episodes=100, seeds=2)
    assert not capsys.readouterr().err


def test_no_global_setting_changes_and_64_bit_mode_gives_the_same_runs():
    code = """
import jax
before = dict(jax.config.values)
import jaxpg as pg
from cases import MESSY
pg.run, pg.theory
jax.config.update("jax_num_cpu_devices", 2)  # refused once a back end has started
result = pg.run(pg.auto_reinforce(2), MESSY, episodes=20, seeds=2, metrics="bad_episodes")
print([k for k, v in before.items() if jax.config.values[k] != v], result.regret.sum().item())
"""
    plain = output(code)
    assert plain.startswith("['jax_num_cpu_devices']") and plain == output(code, JAX_ENABLE_X64="1")


@pytest.mark.optimised
def test_a_policy_learned_on_frozen_lake_earns_its_value_in_gymnasium():
    gymnasium = pytest.importorskip("gymnasium")
    env = gymnasium.make("FrozenLake-v1", max_episode_steps=5000)
    mdp, rng = pg.from_gymnasium(env, discount=0.95), np.random.default_rng(0)
    result = pg.run(pg.auto_reinforce(), mdp, episodes=20_000, seeds=1).isel(seed=0)
    assert result.gap[-1] < 0.25 * result.gap[0] and result.steps[-1] < 60 * 20_000
    cumulative, returns = result.policy.values.cumsum(1), []
    for seed in range(2500):
        (state, _), steps, ended = env.reset(seed=seed), 0, False
        while not ended:
            state, reward, ended, *_ = env.step(int(cumulative[state].searchsorted(rng.random())))
            steps += 1
        returns.append(reward * 0.95 ** (steps - 1))
    error = np.mean(returns) - pg.evaluate(mdp, result.policy).value
    assert abs(error) < 3 * np.std(returns) / 50
