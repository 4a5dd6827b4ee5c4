"""Where chunks run: on this machine's cores or devices, or on a Dask cluster."""

import contextlib
import sys
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import jax

from jaxpg.running import hardware
from jaxpg.running.hardware import Hardware
from jaxpg.running.program import TileProgram
from jaxpg.running.tiles import Tile
from jaxpg.running.worker import Done, Worker

if TYPE_CHECKING:
    from distributed import Client
    from distributed import Worker as DaskWorker

T = TypeVar("T")
BROADCAST_TRIES = 5
LOCAL_SECONDS, CLUSTER_SECONDS = 0.25, 2.0
"""How long a chunk should take: short enough to stop promptly, long enough to hide the trip."""


class LocalPool:
    """A thread for each core or device. XLA releases the interpreter's lock while it works."""

    def __init__(self, platform: str) -> None:
        self.hardware = hardware.measure(platform)
        self._threads = ThreadPoolExecutor(self.hardware.slots, "jaxpg")

    def size(self) -> int:
        """How many chunks can run at once."""
        return self.hardware.slots

    def submit(self, worker: Worker, program: TileProgram, tile: Tile) -> Future[Done]:
        """Start a chunk."""
        return self._threads.submit(worker.advance, program, tile, LOCAL_SECONDS)

    def close(self) -> None:
        """Drop the chunks that have not started."""
        self._threads.shutdown(wait=False, cancel_futures=True)


class ClusterPool:
    """Dask gives each worker, present or future, one copy of what chunks share.

    It also redoes the chunks of a worker that is lost.
    """

    def __init__(self, client: "Client", device: str | None) -> None:
        if not hasattr(client, "register_plugin"):
            raise TypeError(f"executor must be a dask.distributed.Client, not {client!r}.")
        self._client, self._tasks = client, client.get_executor(pure=False)
        self._shared: dict[int, tuple[str, object]] = {}
        self.hardware = self._first_workers(device)

    def size(self) -> int:
        """How many chunks can run at once, now."""
        threads = self._client.nthreads().values()
        if self.hardware.platform != "cpu":
            threads = [min(count, self.hardware.slots) for count in threads]
        return max(1, sum(threads))

    def submit(self, worker: Worker, program: TileProgram, tile: Tile) -> Future[Done]:
        """Start a chunk."""
        return self._tasks.submit(_advance_there, self._share(worker), self._share(program), tile)

    def close(self) -> None:
        """Drop the chunks that have not started, and free what the workers hold."""
        self._tasks.shutdown(wait=False)
        for name, _thing in self._shared.values():
            with contextlib.suppress(OSError):  # a worker that is lost has nothing left to free
                self._client.unregister_worker_plugin(name)

    def _first_workers(self, device: str | None) -> Hardware:
        """Wait for a worker, and describe the least of those that there are then."""
        if not self._client.nthreads():
            print(
                "jaxpg: waiting for the cluster's first worker to start.",
                file=sys.stderr,
                flush=True,
            )
        # An adaptive cluster starts no worker until it has a task.
        found = [self._tasks.submit(_hardware_there, device).result()]
        found += _despite_lost_workers(lambda: self._client.run(_hardware_there, device)).values()
        if len(platforms := {each.platform for each in found}) > 1:
            raise ValueError(
                f"The cluster's workers compute on different platforms: {sorted(platforms)}. "
                "Use workers of one kind."
            )
        return min(found, key=lambda each: each.memory)

    def _share(self, thing: object) -> str:
        from distributed import WorkerPlugin

        if id(thing) not in self._shared:
            plugin, name = WorkerPlugin(), f"jaxpg-{uuid.uuid4().hex}"
            plugin.shared = thing  # type: ignore[attr-defined]
            _despite_lost_workers(lambda: self._client.register_plugin(plugin, name=name))
            self._shared[id(thing)] = name, thing
        return self._shared[id(thing)][0]


Pool = LocalPool | ClusterPool


def _despite_lost_workers(broadcast: Callable[[], T]) -> T:
    """A message to all workers fails if one dies meanwhile, and then goes to those that remain."""
    for _ in range(BROADCAST_TRIES):
        with contextlib.suppress(OSError):
            return broadcast()
        time.sleep(1)
    return broadcast()


def _hardware_there(device: str | None, dask_worker: "DaskWorker | None" = None) -> Hardware:
    from distributed import get_worker

    worker = dask_worker or get_worker()
    return hardware.measure(
        hardware.platform_of(device), worker.state.nthreads, worker.memory_manager.memory_limit
    )


def _advance_there(worker: str, program: str, tile: Tile) -> Done:
    from distributed import get_worker

    shared = {name: get_worker().plugins[name].shared for name in (worker, program)}  # type: ignore[attr-defined]
    done = shared[worker].advance(shared[program], tile, CLUSTER_SECONDS)
    state = None if done.tile.done else jax.device_get(done.tile.state)
    return done._replace(tile=replace(done.tile, state=state))
