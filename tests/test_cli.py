"""The `jaxpg` command."""

import pytest
import xarray as xr
from cases import same_runs

import jaxpg as pg
from jaxpg.cli import main

SMALL = "--episodes 2e1 --seeds 3"
TABLE = "state,action,next_state,probability,reward\nhome,go,goal,1,2\nhome,wait,home,1,0.1\n"


@pytest.fixture
def jaxpg(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "walk.csv").write_text(TABLE)

    def call(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()[bool(status)]

    return call


def test_run_uses_auto_reinforce_and_never_replaces_a_file_unasked(jaxpg, tmp_path):
    assert "result.nc and result.png" in jaxpg(f"run garnet --with states=5 {SMALL}")
    expected = pg.run(pg.auto_reinforce(), pg.envs.garnet(5), episodes=20, seeds=3)
    same_runs(xr.load_dataset("result.nc"), expected)
    assert (tmp_path / "result.png").read_bytes().startswith(b"\x89PNG")
    assert "result-2.nc" in jaxpg(f"run garnet --with states=5 {SMALL}")
    assert "--force" in jaxpg(f"run garnet --output result.nc {SMALL}", 1)
    same_runs(xr.load_dataset("result.nc"), expected)


def test_run_sweeps_lists_and_plot_draws_results_and_checkpoints(jaxpg, tmp_path):
    jaxpg(
        f"run walk.csv --discount 0.5 --with terminal=goal --algorithm auto phased {SMALL} "
        "--set step_constant=1,2 --set batch_size=2 --checkpoint kept --output out/a.1"
    )
    mdp = pg.load_mdp("walk.csv", 0.5, terminal=["goal"])
    point = xr.load_dataset("out/a.1.nc").sel(algorithm="phased", step_constant=2)
    same_runs(point, pg.run(pg.phased_reinforce(2, 2), mdp, episodes=20, seeds=3))
    jaxpg("plot kept --kind gap")
    jaxpg("plot out/a.1.nc --kind sensitivity --by step_constant --output s.pdf")
    assert (tmp_path / "gap.png").exists() and (tmp_path / "s.pdf").read_bytes()[:4] == b"%PDF"


def test_solve_prints_values_and_actions(jaxpg):
    words = jaxpg("solve walk.csv --discount 0.9 --with terminal=goal").split()
    assert words[-6:] == ["home", "2.0", "go", "goal", "0.0", "(terminal)"]
    pytest.importorskip("gymnasium")
    assert "Optimal value 0.542026" in jaxpg("solve FrozenLake-v1 --discount 0.99")
    assert "Optimal value 0.414640" in jaxpg(
        "solve FrozenLake-v1 --discount 0.99 --with map_name=8x8"
    )
    assert "Optimal value 0.031250" in jaxpg(
        "solve FrozenLake-v1 --discount 0.5 --with is_slippery=false"
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("solve garnt", "garnet"),
        ("solve absent.csv --discount 0.9", "absent.csv"),
        ("solve walk.csv", "discount"),
        ("solve FrozenLake-v1", "--discount"),
        ("solve garnet --with sates=3", "sates"),
        ("run garnet --algorithm reinforce", "step_size"),
        ("run garnet --set stepsize=1", "stepsize"),
        ("plot .", "no checkpoint"),
        ("plot walk.csv", "walk.csv"),
    ],
)
def test_mistakes_get_a_message_that_names_the_cause(jaxpg, line, cause):
    assert cause in jaxpg(line, 1)
