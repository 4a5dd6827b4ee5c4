"""Cutting a group's runs into tiles: sets of runs that advance together in one program."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Array, Int, Shaped, UInt64

from jaxpg.running.groups import Group
from jaxpg.running.hardware import Hardware
from jaxpg.running.ledger import Rows
from jaxpg.running.routines import Layout
from jaxpg.running.widths import VECTOR, tile_width

Runs = Int[np.ndarray, "n"]
"""Places in a group's runs."""
FULL_ACCELERATOR = 2**14
"""Trajectories at once."""
MOST_COPIED_BYTES = 2**28


@dataclass(frozen=True)
class Tile:
    """What a worker needs to advance some runs. Lanes past the last run repeat it."""

    layout: Layout
    members: Int[np.ndarray, "lanes"]
    """Each lane's point, in its group."""
    seeds: UInt64[np.ndarray, "lanes"]
    """With each point's stream added."""
    rows: Rows
    """Each run's row in the ledger."""
    update: int
    records: list[int]
    """The episodes still to record."""
    state: Mapping[str, Shaped[Array | np.ndarray, "... lanes"]] | None
    """None before the start."""
    cut_for: int
    """How many workers there were when it was cut."""
    done: bool = False
    stride: int = 1
    """How many updates one call makes, in about a chunk's time."""
    device: int = 0

    @property
    def runs(self) -> int:
        return len(self.rows)

    def narrowed(self, width: int, workers: int) -> list["Tile"]:
        """The same runs in tiles of another width."""
        assert self.state is not None
        return [
            replace(
                self,
                layout=self.layout._replace(lanes=width),
                cut_for=workers,
                members=self.members[lanes],
                seeds=self.seeds[lanes],
                rows=self.rows[runs],
                state={name: np.asarray(array)[..., lanes] for name, array in self.state.items()},
            )
            for runs, lanes in _pieces(np.arange(self.runs), width)
        ]


def cut(group: Group, workers: int, hardware: Hardware) -> Iterator[Tile]:
    """Tiles for a group's unfinished runs. They are made lazily, since each holds state."""
    tables = _tables_to_keep_apart(group, hardware.platform)
    cohorts = _cohorts(group, tables)
    if not cohorts:
        return
    varying = _varying(group, tables)
    width = tile_width(group.points[0], varying, [*map(len, cohorts)], workers, hardware)
    if hardware.platform != "cpu":
        # Rounding there may depend on the width, so a resumed call keeps its first one.
        whole = np.bincount(tables) * len(group.request.seeds)
        first = tile_width(group.points[0], varying, whole.tolist(), workers, hardware)
        width = first if 2 * max(map(len, cohorts)) > first else width
    layout = Layout(width, varying, hardware.platform)
    for cohort in cohorts:
        for runs, lanes in _pieces(cohort, width):
            yield _tile(group, layout, runs, lanes, workers)


def _tables_to_keep_apart(group: Group, platform: str) -> Int[np.ndarray, "points"]:
    """A number for each point. Only points with the same number may share a tile.

    An MDP with runs enough to fill half a register gets tiles to itself, which read its tables
    once for all lanes. On an accelerator it needs runs enough to fill that, or tables too large to
    copy for each lane.
    """
    mdps = group.mdp_numbers()
    fewest = np.bincount(mdps).min() * len(group.request.seeds)
    if platform == "cpu":
        apart = fewest >= VECTOR // 2
    else:
        copies = fewest * sum(array.nbytes for array in group.points[0].arrays)
        apart = fewest * group.batch_size >= FULL_ACCELERATOR or copies > MOST_COPIED_BYTES
    return mdps if apart else np.zeros_like(mdps)


def _cohorts(group: Group, tables: Int[np.ndarray, "points"]) -> list[Runs]:
    """The unfinished runs, in sets that stand at one update and lack the same records."""
    columns, rows = group.ledger.columns, group.rows
    missing = group.ledger.missing(rows, group.request.record)
    (runs,) = np.nonzero((columns["ended_at"][rows] != group.end) | missing.any(1))
    if not len(runs):
        return []
    table_of_run = tables.repeat(len(group.request.seeds))
    traits = np.column_stack([table_of_run, columns["update"][rows], np.packbits(missing, 1)])[runs]
    order = np.lexsort(traits.T[::-1])
    firsts = 1 + np.flatnonzero(np.diff(traits[order], axis=0).any(1))
    return np.split(runs[order], firsts)


def _varying(group: Group, tables: Int[np.ndarray, "points"]) -> tuple[bool, ...]:
    """Which of the program's inputs differ among points that may share a tile."""
    points, read = group.points, group.program.reads
    leaders = np.unique(tables, return_index=True)[1][tables]

    def differs(place: int) -> bool:
        pairs = (
            (point.arrays[place], points[leader].arrays[place])
            for point, leader in zip(points, leaders, strict=True)
        )
        return any(own is not other and not np.array_equal(own, other) for own, other in pairs)

    return tuple(place in read and differs(place) for place in range(len(points[0].arrays)))


def _pieces(runs: Runs, width: int) -> Iterator[tuple[Runs, Runs]]:
    """The runs of each tile, and the run in each of its lanes."""
    for start in range(0, len(runs), width):
        chosen = runs[start : start + width]
        yield chosen, np.pad(chosen, (0, width - len(chosen)), "edge")


def _tile(group: Group, layout: Layout, runs: Runs, lanes: Runs, workers: int) -> Tile:
    ledger, request, first = group.ledger, group.request, group.rows[runs[:1]]
    members, seeds = np.divmod(lanes, len(request.seeds))
    streams = np.array([group.points[member].stream for member in members], np.uint64)
    update, state = int(ledger.columns["update"][first[0]]), None
    if update >= 0:
        stored = ledger.read(group.rows[lanes], "state")
        state = {name: np.moveaxis(array, 0, -1) for name, array in stored.items()}
    records = request.record[ledger.missing(first, request.record)[0]].tolist()
    seeds = request.seeds[seeds] + streams
    return Tile(layout, members, seeds, group.rows[runs], max(update, 0), records, state, workers)
