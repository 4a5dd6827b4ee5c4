"""Dask clusters, of real worker processes on this machine."""

import sys
import types

import psutil
import pytest
from cases import GARNET, same_runs

import jaxpg as pg
from jaxpg.running import driver, pools

distributed = pytest.importorskip("distributed")
LOCAL = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}


@pytest.fixture
def sent(monkeypatch):
    """The tiles sent to the cluster. `sent.after` is called after each."""
    tiles, submit = (
        type("Tiles", (list,), {"after": staticmethod(lambda: None)})(),
        pools.ClusterPool.submit,
    )

    def watched(pool, worker, program, tile):
        future = submit(pool, worker, program, tile)
        tiles.append(tile)
        tiles.after()
        return future

    monkeypatch.setattr(pools.ClusterPool, "submit", watched)
    return tiles


def test_a_cluster_gives_the_local_result_though_a_worker_is_killed(tmp_path, monkeypatch, sent):
    """The schedule reads a module that the workers do not have."""
    config = types.ModuleType("only_on_the_client")
    monkeypatch.setitem(sys.modules, config.__name__, config)

    def factory(rate):
        config.rate = rate
        return pg.reinforce(lambda update: config.rate)

    options = {"grid": {"rate": [0.03, 0.1]}, "episodes": 3000, "seeds": 40}
    with (
        distributed.LocalCluster(n_workers=2, **LOCAL) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.register_plugin(chunks_of(1000))
        victim = psutil.Process(next(iter(cluster.workers.values())).pid)
        sent.after = lambda: len(sent) == 1 and victim.kill()
        remote = pg.sweep(factory, GARNET, executor=client, checkpoint=tmp_path, **options)
    assert len(sent) > 2 and not victim.is_running()
    same_runs(pg.sweep(factory, GARNET, **options), remote)
    same_runs(remote, pg.open_checkpoint(tmp_path))


def test_workers_are_waited_for_and_late_ones_get_work(monkeypatch, capsys, sent):
    """The first worker starts once jaxpg has seen none, and the second during the first chunk."""
    monkeypatch.setattr(driver, "COUNT_SECONDS", -1)
    options = {"episodes": 300, "seeds": 64}
    with (
        distributed.LocalCluster(n_workers=0, **LOCAL) as cluster,
        distributed.Client(cluster) as client,
    ):
        count_threads = client.nthreads

        def count_then_start_one():
            threads = count_threads()
            if not threads:
                cluster.scale(1)
            return threads

        def grow():
            if len(sent) == 1:
                cluster.scale(2)
                client.wait_for_workers(2)

        monkeypatch.setattr(client, "nthreads", count_then_start_one)
        sent.after = grow
        client.register_plugin(chunks_of(100))
        remote = pg.run(pg.reinforce(0.1), GARNET, executor=client, **options)
    assert "waiting for the cluster's first worker" in capsys.readouterr().err
    assert sent[0].runs == 64 and sent[-1].runs == 32
    same_runs(pg.run(pg.reinforce(0.1), GARNET, **options), remote)


def chunks_of(updates):
    """On the workers, a chunk ends after at most so many updates, whatever the clock says."""

    def measure(pace):
        pace.stride = updates
        return True

    class Plugin(distributed.WorkerPlugin):
        def setup(self, worker):
            from jaxpg.running.pace import Pace

            Pace.measure = measure

    return Plugin()


def test_memory_is_checked_against_the_workers_own():
    with (
        distributed.LocalCluster(n_workers=1, memory_limit="1GB", **LOCAL) as cluster,
        distributed.Client(cluster) as client,
        pytest.raises(ValueError, match=r"would need 2\.\d GB of memory, and 1\.0 GB is free"),
    ):
        algorithm = pg.reinforce(0.1, batch_size=2**15)
        pg.run(algorithm, GARNET, episodes=2**15, seeds=1, executor=client)
