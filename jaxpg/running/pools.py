"""Where chunks run: on this machine's cores or devices, or on a Dask cluster."""

import os
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import psutil

from jaxpg.running.tiles import Hardware, Tile
from jaxpg.running.worker import Done, Worker

LOCAL_SECONDS, CLUSTER_SECONDS = 0.25, 2.0
"""How long a chunk should take: short enough to stop promptly, long enough to hide the trip."""


class Pool(NamedTuple):
    submit: Callable[[Tile], Future[Done]]
    size: Callable[[], int]
    """How many chunks can run at once, now."""
    hardware: Hardware


def hardware() -> Hardware:
    device = jax.local_devices()[0]
    limit = (device.memory_stats() or {}).get("bytes_limit")
    return Hardware(device.platform, limit or psutil.virtual_memory().available)


@contextmanager
def local_pool(worker: Worker) -> Iterator[Pool]:
    """A thread for each core or device. XLA releases the interpreter's lock while it works."""
    found, threads = hardware(), jax.local_device_count()
    if found.platform == "cpu":
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        threads = max(threads, cores or 1)
    executor = ThreadPoolExecutor(threads, "jaxpg")
    try:
        yield Pool(
            lambda tile: executor.submit(worker.advance, tile, LOCAL_SECONDS),
            lambda: threads,
            found,
        )
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


@contextmanager
def cluster_pool(worker: Worker, client: Any) -> Iterator[Pool]:
    """Dask sends the learners once to each worker, present or future, and redoes lost chunks."""
    if not hasattr(client, "register_plugin"):
        raise TypeError(f"executor must be a dask.distributed.Client, not {client!r}.")
    from distributed import WorkerPlugin

    plugin, name = WorkerPlugin(), f"jaxpg-{uuid.uuid4().hex}"
    plugin.jaxpg_worker = worker  # type: ignore[attr-defined]
    client.register_plugin(plugin, name=name)
    executor = client.get_executor(pure=False)
    try:
        yield Pool(
            lambda tile: executor.submit(_advance_there, name, tile),
            lambda: max(1, sum(client.nthreads().values())),
            executor.submit(hardware).result(),
        )
    finally:
        executor.shutdown(wait=False)
        client.unregister_worker_plugin(name)


def _advance_there(name: str, tile: Tile) -> Done:
    from distributed import get_worker

    worker: Worker = get_worker().plugins[name].jaxpg_worker  # type: ignore[attr-defined]
    done = worker.advance(tile, CLUSTER_SECONDS)
    progress = None if done.tile.done else jax.device_get(done.tile.progress)
    return done._replace(tile=replace(done.tile, progress=progress))
