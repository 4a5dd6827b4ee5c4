"""From a function of one run to machine code for a tile of runs."""

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
from jax import export
from jax.extend.core import ClosedJaxpr, Literal
from jaxtyping import PyTree

from jaxpg.core.precision import DOUBLE, default_float
from jaxpg.lanes import xla
from jaxpg.lanes.interpreter import Options, map_in_turn, map_program
from jaxpg.lanes.tracing import with_copied_constants

Shape = jax.ShapeDtypeStruct


class Layout(NamedTuple):
    """What a tile's machine code depends on, besides the function."""

    lanes: int
    varying: tuple[bool, ...]
    """For each of a point's input arrays, whether it differs between lanes."""
    platform: str


class Each(NamedTuple):
    """Marks an argument of which each run has its own."""

    value: PyTree


@dataclass(frozen=True)
class Routine:
    """A traced function of one run. Its first argument is the point's inputs."""

    name: str
    program: ClosedJaxpr
    dtype: np.dtype
    """JAX's default float while it was traced."""
    reads: tuple[int, ...]
    """Which of the point's input arrays it reads."""
    first_input: int
    arguments: tuple[PyTree, ...]
    """The shapes of the other arguments."""
    outputs: PyTree
    reuses: int | None
    """The argument whose memory it may overwrite, counted from 0."""
    runs_apart: bool = False
    """Whether a tile's runs go through it one after another."""

    @classmethod
    def trace(
        cls,
        function: Callable[..., PyTree],
        inputs: PyTree,
        *arguments: PyTree,
        dtype: np.dtype,
        first_input: int = 0,
        reuses: int | None = None,
    ) -> "Routine":
        """Trace `function` now. `inputs` are the point's arrays from `first_input` on."""
        plain = [each.value if isinstance(each, Each) else each for each in arguments]
        with default_float(dtype):
            program, outputs = jax.make_jaxpr(function, return_shape=True)(inputs, *plain)
        atoms = [atom for eqn in program.jaxpr.eqns for atom in eqn.invars] + program.jaxpr.outvars
        used = {atom for atom in atoms if not isinstance(atom, Literal)}
        own = program.jaxpr.invars[: len(jax.tree.leaves(inputs))]
        reads = tuple(first_input + place for place, var in enumerate(own) if var in used)
        program = with_copied_constants(program)
        return cls(
            function.__name__.lstrip("_"),
            program,
            dtype,
            reads,
            first_input,
            arguments,
            outputs,
            reuses,
        )

    def over_tile(self, layout: Layout) -> "TileRoutine":
        """The same function of a whole tile, whose runs lie along the last axis of each array."""
        lanes, variables = layout.lanes, self.program.jaxpr.invars
        shapes = [
            jax.tree.map(lambda shape: _with_lanes(shape, lanes), each.value)
            if isinstance(each, Each)
            else each
            for each in self.arguments
        ]
        own = [isinstance(each, Each) for each in self.arguments for _ in jax.tree.leaves(each)]
        count = len(variables) - len(own)
        mapped = [*layout.varying[self.first_input : self.first_input + count], *own]
        places = [place - self.first_input for place in self.reads]
        inputs = [_with_lanes(variables[i].aval, lanes if mapped[i] else None) for i in places]  # type: ignore[arg-type]

        def on_tile(read: Sequence[jax.Array], *arguments: PyTree) -> PyTree:
            given = dict(zip(places, read, strict=True))
            arrays = [given.get(place) for place in range(count)] + jax.tree.leaves(arguments)
            options = Options.for_platform(platform)
            mapper = map_in_turn if self.runs_apart else map_program
            results = mapper(self.program, arrays, mapped, lanes, options)
            return jax.tree.unflatten(jax.tree.structure(self.outputs), results)

        on_tile.__name__ = on_tile.__qualname__ = f"{self.name}_tile"
        # TPUs have no float64, so their hosts do that work.
        platform = "cpu" if layout.platform == "tpu" and self.dtype == DOUBLE else layout.platform
        return TileRoutine(
            on_tile, (inputs, *shapes), self.reads, self.dtype, platform, self.reuses
        )


@dataclass
class TileRoutine:
    """A function of a tile, compiled for each device on first use.

    It is pickled as an exported program, so a cluster's workers never run the user's Python.
    """

    function: Callable[..., PyTree]
    shapes: tuple[PyTree, ...]
    reads: tuple[int, ...]
    dtype: np.dtype
    platform: str
    reuses: int | None
    _compiled: dict[jax.Device, Callable[..., PyTree]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def on(self, device: jax.Device) -> Callable[..., PyTree]:
        """The machine code for a device."""
        with self._lock:  # so that two threads do not compile one program twice
            if device not in self._compiled:
                place = jax.sharding.SingleDeviceSharding(device)
                shapes = jax.tree.map(
                    lambda x: Shape(x.shape, x.dtype, sharding=place), self.shapes
                )
                with default_float(self.dtype):
                    self._compiled[device] = self.jitted(device.platform).lower(*shapes).compile()
        return self._compiled[device]

    def is_ready(self, device: jax.Device) -> bool:
        """Whether `on` has nothing left to compile."""
        return device in self._compiled

    def jitted(self, platform: str) -> jax.stages.Wrapped:
        """The function under `jax.jit`, with the compiler's options for a platform."""
        return jax.jit(
            self.function,
            donate_argnums=() if self.reuses is None else self.reuses,
            compiler_options=xla.compiler_options(platform),
        )

    @functools.cached_property
    def exported(self) -> export.Exported:
        """The function as StableHLO."""
        with default_float(self.dtype):
            return export.export(jax.jit(self.function), platforms=[self.platform])(*self.shapes)

    def __reduce__(self) -> tuple[Callable[..., "TileRoutine"], tuple[object, ...]]:
        program = bytes(self.exported.serialize())
        return _received, (program, self.reads, self.dtype, self.platform, self.reuses)


@functools.lru_cache(256)
def _received(
    program: bytes, reads: tuple[int, ...], dtype: np.dtype, platform: str, reuses: int | None
) -> TileRoutine:
    with default_float(dtype):
        exported = export.deserialize(bytearray(program))
    leaves = [_with_lanes(aval, None) for aval in exported.in_avals]
    shapes, _ = jax.tree.unflatten(exported.in_tree, leaves)
    return TileRoutine(exported.call, shapes, reads, dtype, platform, reuses)


def _with_lanes(shape: Shape | jax.core.ShapedArray, lanes: int | None) -> Shape:
    return Shape(shape.shape if lanes is None else (*shape.shape, lanes), shape.dtype)
