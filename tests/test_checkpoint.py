"""Checkpoints: resuming, extending, crashes and refusals."""

import errno
import shutil
import signal
import time

import filelock
import numpy as np
import pytest
import xarray as xr
from cases import GARNET, ROOT, python, same_runs

import jaxpg as pg
from jaxpg.running.worker import Worker


def study(folder=None, mdp=GARNET, factory=pg.phased_reinforce, constants=(1, 2), **options):
    options = {"episodes": 30, "seeds": 3} | options
    return pg.sweep(factory, mdp, grid={"step_constant": constants}, checkpoint=folder, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "lock"}


@pytest.fixture
def updates(monkeypatch):
    """The updates made, one entry for each chunk."""
    made, advance = [], Worker.advance

    def counted(worker, tile, seconds):
        done = advance(worker, tile, seconds)
        made.append((done.tile.update - tile.update) * tile.runs)
        return done

    monkeypatch.setattr(Worker, "advance", counted)
    return made


@pytest.mark.parametrize("size", [1, 4])
def test_a_larger_call_computes_only_what_is_new_and_equals_an_unbroken_one(
    tmp_path, updates, size
):
    def factory(step_constant):
        return pg.phased_reinforce(size, step_constant, baseline="learned")

    calls = [{}, {}, {"episodes": 61}, {"seeds": 5}, {"constants": [0.5, 1, 2]}]
    options, done = {"factory": factory, "metrics": "best_iterate"}, 0
    for change in calls:
        options |= change
        updates.clear()
        resumed = study(tmp_path, **options)
        total = resumed.diverged.size * (resumed.attrs["episodes"] // size)
        assert sum(updates) == total - done
        done = total
        xr.testing.assert_identical(resumed, study(**options))
        xr.testing.assert_identical(resumed, pg.open_checkpoint(tmp_path))


def test_a_smaller_call_or_a_new_record_is_answered_and_loses_nothing(tmp_path, updates):
    study(tmp_path)
    for options in ({"episodes": 10}, {"record": [5, 30]}, {"seeds": [2]}):
        xr.testing.assert_identical(study(tmp_path, **options), study(**options))
    updates.clear()
    study(tmp_path)
    assert not updates


def test_files_stay_few(tmp_path):
    for episodes in range(1, 16):
        result = study(tmp_path, episodes=episodes)
        assert len(contents(tmp_path)) <= 7
    same_runs(pg.open_checkpoint(tmp_path), result)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mdp": GARNET.replace(discount=0.6)}, "discount was 0.7 and is now 0.6"),
        ({"mdp": pg.envs.garnet(5, 3, 2, 0.7, seed=2)}, "the MDP"),
        ({"regret": "sampled"}, "regret was 'exact' and is now 'sampled'"),
        ({"factory": lambda **k: pg.phased_reinforce(2, **k)}, "batch_size was 1 and is now 2"),
        ({"factory": lambda **k: pg.phased_reinforce(2, **k), "constants": [7]}, "batch_size"),
        ({"metrics": "best_iterate"}, "metrics"),
    ],
)
def test_another_study_is_refused_and_the_folder_is_untouched(tmp_path, change, message):
    study(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=message):
        study(tmp_path, **change)
    assert contents(tmp_path) == before


def test_changed_code_is_another_study(tmp_path):
    def attempt(step_size):
        return pg.run(pg.reinforce(step_size), GARNET, episodes=3, seeds=1, checkpoint=tmp_path)

    same_runs(attempt(lambda n: 1 / (n + 1)), attempt(lambda n: 1 / (n + 1)))
    with pytest.raises(ValueError, match=r"step_size\.code"):
        attempt(lambda n: 2 / (n + 1))


def test_a_folder_in_use_is_refused(tmp_path):
    with filelock.FileLock(tmp_path / "lock"), pytest.raises(RuntimeError, match="Another process"):
        study(tmp_path)
    assert not contents(tmp_path)


@pytest.mark.parametrize("pattern", ["index.npz", "runs-*"])
@pytest.mark.parametrize("damage", ["flip", "cut", "delete"])
def test_damage_is_detected(tmp_path, pattern, damage):
    study(tmp_path)
    (path,) = tmp_path.glob(pattern)
    data = bytearray(path.read_bytes())
    data[200] ^= 1
    path.write_bytes(data if damage == "flip" else path.read_bytes()[:-50])
    if damage == "delete":
        path.unlink()
    for attempt in (pg.open_checkpoint, study):
        with pytest.raises(ValueError, match="damaged"):
            attempt(tmp_path)


@pytest.mark.parametrize("failing", [2, 3], ids=["runs", "index"])
def test_a_full_disk_leaves_the_earlier_work(tmp_path, monkeypatch, failing):
    first, savez, calls = study(tmp_path), np.savez, []

    def fills(file, **arrays):
        calls.append(file.name)
        if len(calls) < failing:
            return savez(file, **arrays)
        file.write(b"PK half a file")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(np, "savez", fills)
        study(tmp_path, episodes=60)
    same_runs(pg.open_checkpoint(tmp_path), first[["regret"]].sel(episode=[0, 8, 24]))
    same_runs(study(tmp_path, episodes=60), study(episodes=60))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_an_interrupted_sweep_can_be_watched_and_resumes_bit_for_bit(tmp_path, updates, how):
    code = f"""
import signal
from test_checkpoint import study
from jaxpg.running import driver
signal.signal(signal.SIGINT, signal.default_int_handler)
driver.SAVE_SECONDS = 0.05
study({str(tmp_path)!r}, episodes=10**9)
"""
    with python(code) as process:
        try:
            while not any(tmp_path.glob("runs-*.npz")) or (
                pg.open_checkpoint(tmp_path).regret.sel(episode=1024).isnull().any()
            ):
                assert process.poll() is None
                time.sleep(0.05)
            process.send_signal(how)
            process.wait()
        finally:
            process.kill()
    partial = pg.open_checkpoint(tmp_path)
    assert not partial.attrs["complete"] and pg.plot.regret(partial).lines
    episodes = 2 * int(partial.regret.dropna("episode", how="all").episode[-1])
    resumed = study(tmp_path, episodes=episodes)
    assert 0 < sum(updates) <= 6 * (episodes - 1024)
    same_runs(resumed, study(episodes=episodes))


def test_a_stored_checkpoint_of_version_1_opens_and_goes_on(tmp_path, updates):
    folder = shutil.copytree(ROOT / "tests/samples/checkpoint-v1", tmp_path / "study")
    stored = pg.open_checkpoint(folder)
    resumed = study(folder, episodes=16, seeds=2)
    assert sum(updates) == 4 * 8
    same_runs(resumed, stored[["regret", "gap", "steps"]])
    xr.testing.assert_allclose(resumed, study(episodes=16, seeds=2), rtol=1e-4)
