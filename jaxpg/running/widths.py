"""How many runs a tile should hold."""

import math
from typing import NamedTuple

from jaxpg.running.hardware import Hardware
from jaxpg.running.points import Point
from jaxpg.running.request import check_memory

VECTOR = 16
"""float32 lanes in the widest CPU registers."""
CACHE_BYTES = 2**19
WIDEST_CPU_TILE = 256
LARGEST_CPU_TILE_BYTES = 2**30
WIDEST_ACCELERATOR_TILE = 2**20
LARGEST_ACCELERATOR_TILE_BYTES = 2**33 - 1
"""Such a tile has fewer than 2³¹ words in all, so 32-bit indices reach every entry."""


class Footprint(NamedTuple):
    """The bytes that one run takes."""

    busy: int
    """What each update touches."""
    total: int


def tile_width(
    point: Point, varying: tuple[bool, ...], cohorts: list[int], workers: int, hardware: Hardware
) -> int:
    """The width for cohorts of these sizes, of points like this one.

    It does not depend on the count of episodes, so a longer call compiles nothing new.
    """
    size, footprint = point.player.agent.batch_size, _footprint(point, varying)
    check_memory(
        footprint.total * min(hardware.slots, sum(cohorts)),
        hardware.memory * hardware.slots,
        f"Batches of {size:,} trajectories, with room for {point.player.capacity:,} steps each,",
        "Use a smaller batch_size, a lower discount or a shorter horizon.",
    )
    if hardware.platform != "cpu":
        room = min(hardware.memory // 8, LARGEST_ACCELERATOR_TILE_BYTES)
        widest = max(1, min(WIDEST_ACCELERATOR_TILE // size, room // footprint.total))
        tiles = max(math.ceil(max(cohorts) / widest), workers // len(cohorts))
        return math.ceil(max(cohorts) / tiles)

    room = min(LARGEST_CPU_TILE_BYTES, hardware.memory // 2)
    if point.player.runs_apart:  # only the records are taken side by side
        share = math.ceil(sum(cohorts) / workers)
        return max(1, min(VECTOR, share, max(cohorts), room // footprint.total))
    least = VECTOR if size >= 4 or point.mdp.available.size > 4096 else 2 * VECTOR
    widest = max(least, min(WIDEST_CPU_TILE, CACHE_BYTES // footprint.busy))
    fitting = [w for w in (8, *range(VECTOR, widest + 1, VECTOR)) if w * footprint.total < room]

    def time(width: int) -> float:
        tiles = sum(math.ceil(cohort / width) for cohort in cohorts)
        return max(1, tiles / workers) * _update_time(point, width)

    return min([1, *fitting], key=time)


def _footprint(point: Point, varying: tuple[bool, ...]) -> Footprint:
    player = point.player
    pairs, size, word = (
        point.mdp.available.size,
        player.agent.batch_size,
        player.model.dtype.itemsize,
    )
    own = sum(array.nbytes for array, flag in zip(point.arrays, varying, strict=True) if flag)
    state = sum(shape.size * shape.dtype.itemsize for shape in point.program.state.values())
    busy = max(8 * pairs * word, state) + size * word * (pairs + 256)
    total = 4 * state + word * pairs * (48 + 4 * size) + 8 * size * player.capacity
    if player.model.unrolled:
        successors = player.model.num_states if player.model.tabulated else 0
        total += 8 * size * player.model.block * (4 + successors)
    return Footprint(own + busy, own + total)


def _update_time(point: Point, width: int) -> float:
    """The time of a tile's update, in units of one lane of a wide tile. It is fitted to timings."""
    agent, mdp = point.player.agent, point.mdp
    lanes = width * agent.batch_size
    if lanes == 1:
        return 3.7
    time = 5 + lanes * (1.25 if 1 < width < VECTOR else 1) + (4 if lanes <= VECTOR else 0)
    ends_early = mdp.episodic and not mdp.max_steps and point.player.model.block > 1
    if ends_early or agent.horizon.is_random or not agent.shares_horizon:
        return time * lanes**0.15  # more lanes wait for a longer episode
    return time
