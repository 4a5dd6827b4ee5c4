"""The points of a sweep: each agent on each MDP, fixed at the moment its factory returns."""

import itertools
import json
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import jax
import numpy as np

from jaxpg.agents.agent import Agent, Guarantee
from jaxpg.agents.player import Player
from jaxpg.agents.probing import code_digests, holds_users_code
from jaxpg.core.component import Component, is_code
from jaxpg.core.oracle import MissingTranspose, solved
from jaxpg.core.precision import DOUBLE, SINGLE, as_arrays, default_float
from jaxpg.mdps.cache import cached
from jaxpg.mdps.mdp import MDP
from jaxpg.running import policy_check, rowwise, settings
from jaxpg.running.grid import Label
from jaxpg.running.metric import Metric, Variable
from jaxpg.running.metrics import PreciseGap
from jaxpg.running.one_run import Inputs
from jaxpg.running.program import Program, program_for
from jaxpg.running.request import Request
from jaxpg.running.settings import Settings

Place = dict[str, Label]

CPU_CAPACITY, ACCELERATOR_CAPACITY = 8192, 512
"""The least room for a trajectory. On a CPU the unused part is never read, so one program serves
every discount up to 0.99. An accelerator has far more lanes, and needs it small."""


@dataclass(frozen=True)
class Point:
    """One agent on one MDP. Nothing in it calls the user's code again."""

    place: Place
    """Its label along each dimension."""
    mdp: MDP
    player: Player
    program: Program
    arrays: list[np.ndarray]
    """The program's inputs."""
    settings: Settings
    """All that decides its runs, but for the seed."""
    shown: Settings
    variables: dict[str, dict[str, Variable]]
    """What each metric declares."""
    stream: int
    """It is added to each seed."""
    reference: float | None
    reward_map: tuple[float, float]
    guarantee: Guarantee | None

    @cached_property
    def identity(self) -> int:
        return int(settings.digest(self.settings), 16)


class PointMaker:
    """Calls the factory, and binds what it returns to the MDPs."""

    def __init__(self, request: Request, platform: str, by_rows: bool = False) -> None:
        """`by_rows` says whether the hardware is fast at updating single rows."""
        self.request, self.platform, self.by_rows = request, platform, by_rows

    def all_points(self) -> list[Point]:
        """Every point, with the last dimension changing fastest."""
        axes = {name: axis for name, axis in self.request.axes.items() if name != "mdp"}
        return [
            point
            for labels in itertools.product(*axes.values())
            for point in self.points_at(dict(zip(axes, labels, strict=True)))
        ]

    def points_at(self, place: Place) -> Iterator[Point]:
        """A point for each MDP."""
        request = self.request
        values, agent = request.values_at(place), request.agent_at(place)
        digests: dict[Hashable, dict[str, str]] = {}
        for name, mdp in request.mdps.items():
            if "discount" in values:
                mdp = cached(_with_discount, mdp, values["discount"])  # type: ignore[arg-type]
            try:
                yield self._point(agent, mdp, place, name, digests)
            except (
                jax.errors.ConcretizationTypeError,
                jax.errors.TracerIntegerConversionError,
            ) as error:
                error.add_note(
                    "jaxpg traces the numbers of agents and parts. Mark a field that sets a shape "
                    "or a Python branch with pg.static(default=...)."
                )
                raise

    def _point(
        self,
        agent: Agent,
        mdp: MDP,
        place: Place,
        name: Label,
        digests: dict[Hashable, dict[str, str]],
    ) -> Point:
        """`digests` keeps this agent's digests for each shape of MDP."""
        request, named = self.request, "mdp" in self.request.axes
        if request.regret == "sampled" and (mdp.evaluation[mdp.initial == 0] > 0).any():
            raise ValueError(
                "Sampled regret needs episodes from every state of the evaluation distribution, "
                "and training starts in only some of them. Use regret='exact'."
            )
        ready, reference, metrics = agent.for_mdp(mdp), request.references[name], request.metrics
        if not agent.policy_is_trusted:
            metrics = metrics | {policy_check.NAME: policy_check.PolicyCheck()}
        if reference is not None or solved(mdp, request.dtype).spans_too_much:
            metrics = metrics | {"gap": PreciseGap()}
        inputs = [self._inputs(ready, mdp, metrics, reference, request.dtype)]
        if any(metric.in_float64 for metric in metrics.values()):
            inputs.append(self._inputs(ready, mdp, metrics, reference, DOUBLE))
        try:
            program, code, arrays = _traced(inputs, digests)
        except MissingTranspose:
            inputs = [each._replace(player=each.player.with_transpose(mdp)) for each in inputs]
            program, code, arrays = _traced(inputs, digests)

        stream = place_key({"mdp": name}) if named and request.streams == "own" else None
        reward_map, dtype = ready.reward_map(mdp), None if request.dtype == SINGLE else "float64"
        own_metrics = {key: metric for key, metric in metrics.items() if key in code}
        # The user's code may have read anything while it ran on the host, too.
        prepared = [settings.stored(ready), reward_map] if holds_users_code(agent) else None
        identifying = {
            "mdp": mdp.hash,
            "discount": mdp.discount,
            "stream": stream,
            "dtype": dtype,
            "reference": reference,
            "agent": agent,
            "metrics": own_metrics,
            "code": code,
            "prepared": prepared and settings.digest(prepared),
        }
        return Point(
            place=(place | {"mdp": name}) if named else place,
            mdp=mdp,
            player=inputs[0].player,
            program=program,
            arrays=arrays,
            settings=settings.stored(identifying),
            shown={"discount": mdp.discount} | settings.shown(agent),
            variables={key: dict(metric.variables) for key, metric in metrics.items()},
            stream=int(settings.digest(stream), 16) if stream else 0,
            reference=reference,
            reward_map=reward_map,
            guarantee=agent.guarantee(mdp, request.record),
        )

    def _inputs(
        self,
        agent: Agent,
        mdp: MDP,
        metrics: dict[str, Metric],
        reference: float | None,
        dtype: np.dtype,
    ) -> Inputs:
        on_cpu = self.platform == "cpu"
        player = Player.bind(agent, mdp, dtype, CPU_CAPACITY if on_cpu else ACCELERATOR_CAPACITY)
        if not on_cpu and (self.platform, dtype) != ("tpu", DOUBLE):  # that is the host's work
            longest = agent.longest_horizon(mdp.discount)
            player = player.for_accelerator(self.request.num_runs, longest)
        if self.by_rows:
            player = rowwise.with_layout(player, agent, mdp, metrics.values())
        if reference is not None:
            _, optimal, unit, _ = solved(mdp, dtype)
            offset = np.asarray((optimal - reference) / unit, dtype)
            player = player.replace(oracle=player.oracle.replace(reference=offset))
        return Inputs(player, as_arrays(metrics, dtype, copy=True))


def place_key(place: Place) -> str:
    """A place as text, which is the same for 1 and 1.0."""
    whole = {k: int(v) for k, v in place.items() if isinstance(v, float) and v.is_integer()}
    return json.dumps(place | whole, sort_keys=True)


def _with_discount(mdp: MDP, discount: float) -> MDP:
    return mdp.replace(discount=discount)


def _traced(
    both: list[Inputs], digests: dict[Hashable, dict[str, str]]
) -> tuple[Program, dict[str, str], list[np.ndarray]]:
    """The program for these inputs, the digests of the user's code in them, and their arrays.

    The inputs are in the run's precision, and then in float64 if a metric needs that.
    """
    inputs, precise = both[0], both[1] if len(both) > 1 else None
    player, arrays = inputs.player, jax.tree.leaves(both)
    shapes = tuple((array.shape, array.dtype) for array in arrays)
    agent, structure = player.agent, jax.tree.structure(inputs)
    if (structure, shapes) not in digests:
        with default_float(player.model.dtype):
            digests[structure, shapes] = code_digests(player, **inputs.metrics)
    code = digests[structure, shapes]
    switches = agent.shares_horizon, agent.needs_model, agent.learns_exactly, agent.context_type
    in_float64 = tuple(metric.in_float64 for metric in inputs.metrics.values())
    outline = _without_code(structure) if code else structure
    key = outline, shapes, tuple(code.items()), switches, in_float64
    return program_for(cast(Hashable, key), inputs, precise), code, arrays


def _without_code(structure: jax.tree_util.PyTreeDef) -> Hashable:
    """A pytree's structure, less the user's functions and classes, for which digests speak."""
    kind, data = structure.node_data() or (None, ())  # type: ignore[attr-defined]
    if kind is not None and issubclass(kind, Component):
        names, fixed = cast(tuple[tuple[str, ...], tuple[tuple[str, object], ...]], data)
        kind = tuple(base for base in kind.__mro__ if vars(base).get("_meaning"))
        plain = {name: value for name, value in fixed if not is_code(value)}
        data = names, settings.stored(plain)
    return kind, repr(data), tuple(map(_without_code, structure.children()))  # type: ignore[attr-defined]
