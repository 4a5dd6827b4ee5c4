"""Count what one update asks of a GPU, with no GPU. docs/gpu.md tells how."""

import argparse
import math
import sys
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import timing
from gpu_compiler import CARDS, Compiled, Cost
from trip_counts import Loops

import jaxpg as pg
from jaxpg.cli.arguments import PRESETS
from jaxpg.lanes import xla
from jaxpg.running.one_run import Stored
from jaxpg.running.points import Point, PointMaker
from jaxpg.running.program import TileProgram
from jaxpg.running.request import Request
from jaxpg.running.routines import Layout, TileRoutine

LIMITS, MOST_SECONDS = Cost(launches=150, waits=15), 30
"""For the small case."""
FIRST_COUNTED, COUNTED = 100, 8
"""The counts are means over these updates of a run."""


def small() -> pg.MDP:
    return pg.envs.garnet(20, 4, 4, 0.9)


class Case(NamedTuple):
    agent: Callable[[], pg.Agent]
    mdp: Callable[[], pg.MDP] = small
    seeds: int = 1024


CASES = {
    "batch of 32": Case(lambda: pg.phased_reinforce(32, step_constant=1), seeds=64),
    "Taxi": Case(
        lambda: pg.reinforce(0.01, horizon=199, baseline="learned"),
        lambda: pg.from_gymnasium("Taxi", 0.99),
        seeds=64,
    ),
    "reinforce": Case(lambda: pg.reinforce(0.1), seeds=64),
    **{name: Case(getattr(pg, name), seeds=64) for name in PRESETS if name != "reinforce"},
    "small": Case(lambda: pg.phased_reinforce(step_constant=1)),
}


class Tile:
    """The program that `run` makes for a case on a GPU, with exact regret."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.point, program = self._made_for("cuda")
        self.advance = program.advance
        self.loops = Loops(jax.make_jaxpr(self.advance.function)(*self.advance.shapes))

    def count_turns(self) -> None:
        """Run it on the CPU. The CPU's own program, which is quicker there, leads up to that."""
        (point, program), device = self._made_for("cpu"), jax.devices("cpu")[0]
        keys = pg.seed_key(np.arange(self.case.seeds)).T
        state = program.begin.on(device)([point.arrays[i] for i in program.begin.reads], keys)
        lead_up = _arguments(point, program.advance, state, 0, FIRST_COUNTED)
        state, _ = program.advance.on(device)(*lead_up)
        counted = _arguments(
            self.point, self.advance, state, FIRST_COUNTED, FIRST_COUNTED + COUNTED
        )
        jax.block_until_ready(
            jax.jit(self.loops.function(counting=True))(*jax.tree.leaves(counted))
        )
        jax.effects_barrier()

    def compile(self, card: str) -> Compiled:
        buffer = len(jax.tree.leaves(self.advance.shapes[:2]))
        function = jax.jit(self.loops.function(counting=False), donate_argnums=buffer)
        return Compiled(function, jax.tree.leaves(self.advance.shapes), card, xla.GPU_OPTIONS)

    def per_update(self, compiled: Compiled) -> Cost:
        return Cost(*(total / COUNTED for total in compiled.cost(self.loops.mean_turns)))

    def _made_for(self, platform: str) -> tuple[Point, TileProgram]:
        agent, mdp, seeds = self.case
        request = Request(agent, mdp(), {}, 1, seeds, "exact", None, (), "float32", "own", None)
        (point,) = PointMaker(request, platform).all_points()
        layout = Layout(seeds, (False,) * len(point.arrays), platform)
        return point, point.program.for_tile(layout)


def _arguments(point: Point, advance: TileRoutine, state: Stored, start: int, stop: int) -> tuple:
    buffer = np.zeros(advance.shapes[2].shape, np.int32)
    counts = np.array([start, stop, point.player.agent.batch_size], np.int32)
    return [point.arrays[place] for place in advance.reads], state, buffer, *counts


def check(name: str, cards: list[str]) -> tuple[Cost, list[str]]:
    """Print a case's row for each card. It returns the worst counts, and any faults."""
    tile, costs, faults = Tile(CASES[name]), [], []
    tile.count_turns()
    for card in cards:
        compiled = tile.compile(card)
        cost = Cost(*map(math.ceil, tile.per_update(compiled)))
        costs.append(cost)
        timing.row(
            name,
            jax.__version__,
            card,
            *cost,
            f"{compiled.seconds:.0f}",
            f"{compiled.bytes / 1e6:.0f}",
        )
        if atomics := compiled.float_atomics():
            faults.append(f"{name} on the {card} has atomics: {', '.join({*atomics})}.")
        if name == "small":
            if cost.launches > LIMITS.launches or cost.waits > LIMITS.waits:
                faults.append(f"{cost} on the {card} is past {LIMITS}.")
            if compiled.seconds > MOST_SECONDS:
                faults.append(f"Compiling for the {card} took over {MOST_SECONDS} s.")
            if compiled.compensated_sums() < 3:
                faults.append(
                    f"On the {card}, θ, the regret or the sweeps lost their compensation."
                )
    return Cost(*map(max, zip(*costs, strict=True))), faults


def atomics_are_seen(card: str) -> bool:
    """Whether the search of the PTX finds those of a plain scatter."""
    shapes = [jax.ShapeDtypeStruct((64,), dtype) for dtype in (np.float32, np.int32)]
    return bool(Compiled(jax.jit(lambda x, i: x.at[i].add(x)), shapes, card, {}).float_atomics())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=[*CASES])
    parser.add_argument("--cards", nargs="+", choices=CARDS, default=[*CARDS])
    arguments = parser.parse_args()
    if not all(map(atomics_are_seen, arguments.cards)):
        sys.exit("This version of XLA writes its PTX in a way that the check cannot read.")
    timing.header("case", "JAX", "card", "launches", "waits", "compiling, CPU s", "MB")
    results = {name: check(name, arguments.cards) for name in arguments.cases}
    faults = [fault for _, found in results.values() for fault in found]
    print("", *faults, sep="\n")
    if "small" in results:
        print("launches {}, waits {}".format(*results["small"][0]))
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
