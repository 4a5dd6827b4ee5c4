"""The host loop: keep the pool busy with chunks, collect what they record, and save."""

import builtins
import itertools
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from tqdm import tqdm

from jaxpg.running.ledger import Rows
from jaxpg.running.pools import Pool
from jaxpg.running.tiles import Group, Tile
from jaxpg.running.worker import Done

SAVE_SECONDS = 10.0
TILES_A_WORKER = 3
"""Tiles under way take turns, so workers finish together. Only they hold state in memory."""


class Driver:
    """Runs the loop in a thread of its own, so that Ctrl-C never lands inside a write."""

    def __init__(
        self, groups: list[Group], pool: Pool, save: Callable[[], None], devices: set[str]
    ) -> None:
        self.groups, self.pool, self.save, self.devices = groups, pool, save, devices
        self.stopping = threading.Event()
        self.total = sum(
            group.rows.size * (group.request.episodes // group.batch_size) * group.batch_size
            for group in groups
        )
        self.played = self.total - sum(group.updates_left() * group.batch_size for group in groups)

    def run(self, progress: bool | None) -> None:
        """Compute everything, with a progress bar if `progress` says so or a person is watching."""
        if progress is None:
            progress = hasattr(builtins, "__IPYTHON__") or bool(sys.stderr and sys.stderr.isatty())
        options = {"unit": " episodes", "unit_scale": True, "disable": not progress}
        with (
            tqdm(total=self.total, initial=self.played, **options) as bar,
            ThreadPoolExecutor(1) as thread,
        ):
            loop = thread.submit(self._loop)
            try:
                while wait([loop], 0.1).not_done:
                    bar.update(self.played - bar.n)
                bar.update(self.played - bar.n)
            finally:
                self.stopping.set()
                loop.result()

    def _loop(self) -> None:
        workers, saved = self.pool.size(), time.monotonic()
        waiting = itertools.chain.from_iterable(
            group.tiles(index, workers, self.pool.hardware)
            for index, group in enumerate(self.groups)
        )
        running: dict[Future[Done], tuple[Tile, Rows]] = {}
        turn = itertools.count()
        try:
            while not self.stopping.is_set():
                for tile, rows in itertools.islice(
                    waiting, max(0, TILES_A_WORKER * workers - len(running))
                ):
                    tile.device = next(turn)
                    running[self.pool.submit(tile)] = tile, rows
                if not running:
                    break
                for future in wait(running, 0.1, FIRST_COMPLETED).done:
                    (before, rows), (tile, episodes, columns, device) = (
                        running.pop(future),
                        future.result(),
                    )
                    if not tile.done:
                        running[self.pool.submit(tile)] = tile, rows
                    group = self.groups[tile.group]
                    group.ledger.write(rows, episodes, columns)
                    self.devices.add(device)
                    self.played += (tile.update - before.update) * tile.runs * group.batch_size
                if time.monotonic() - saved > SAVE_SECONDS:
                    self.save()
                    workers, saved = self.pool.size(), time.monotonic()
        finally:
            self.save()
