"""A vmap that keeps the mapped axis last.

`jax.vmap` moves the mapped axis to the front at the first broadcast or loop, which leaves
axes of length 2 or 4 innermost and wastes the vector units. `lanewise` traces the one-run
function and maps it a primitive at a time, so the runs stay innermost throughout.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal
from jaxtyping import Array, Int, PyTree

from jaxpg.lanes import (
    accelerator,
    analysis,
    ballast,
    decompositions,
    ops,
    primitives,
    programs,
    rules,
    unrolling,
    xla,
)
from jaxpg.lanes.analysis import Analysis, Flags
from jaxpg.lanes.carries import Flat
from jaxpg.lanes.programs import Program
from jaxpg.lanes.rules import RULES, Value

T = TypeVar("T")

LARGEST_SCATTER = 8192
"""Up to here, updating entries one by one beats leaving the kernel for XLA's own scatter."""
_MERGEABLE = {"mul", "div", "sqrt", "square", "integer_pow", "pow", "exp", "log"}
"""XLA may merge one of these with the next operation, and then rounds once for both."""


class Options(NamedTuple):
    """How a program is mapped."""

    outermost: bool = False
    """Whether the result goes straight to the compiler, to be neither mapped nor derived."""
    fuse_loops: bool = False
    """For CPUs: compile each `ops.kernel` whole, and round the same way in every tile."""
    max_scatter: int = LARGEST_SCATTER
    """The most entries, over all lanes, that a kernel may update at once."""
    accelerator: bool = False
    """For GPUs and TPUs: leave fusion to XLA, and write no entry twice in one operation."""

    @classmethod
    def for_platform(cls, platform: str) -> "Options":
        """The options for a program that is about to be compiled."""
        fuse_loops = platform == "cpu" and xla.has_kernels()
        return cls(True, fuse_loops, accelerator=platform != "cpu")


def lanewise(function: Callable[..., T], *args: PyTree, lanes: int, mapped: PyTree = True) -> T:
    """What `jax.vmap(function, in_axes=-1, out_axes=-1)` gives, with that axis last throughout.

    Args:
        function: A function of one lane.
        *args: Its arguments, with a last axis of `lanes` entries.
        lanes: How many lanes there are.
        mapped: A pytree prefix of `args`, with False where all lanes share an argument.

    Returns:
        The function's outputs, each with a last axis of `lanes` entries.

    >>> lanewise(jnp.dot, jnp.ones((3, 2)), jnp.arange(3.0), lanes=2, mapped=(True, False)).tolist()
    [3.0, 3.0]
    """
    flags = jax.tree.broadcast(mapped, args)

    def one_lane(leaf: Array, flag: bool) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(np.shape(leaf)[: -1 if flag else None], jax.typeof(leaf).dtype)

    program, shapes = jax.make_jaxpr(function, return_shape=True)(
        *jax.tree.map(one_lane, args, flags)
    )
    results = map_program(program, jax.tree.leaves(args), jax.tree.leaves(flags), lanes, Options())
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def map_program(
    program: Program, arrays: Sequence[Array | None], mapped: Flags, lanes: int, options: Options
) -> list[Array]:
    """`lanewise` for a traced program. An argument that it does not read may be None."""
    values = [Value(array, flag) for array, flag in zip(arrays, mapped, strict=True)]  # type: ignore[arg-type]
    if lanes == 1:
        values = [_without_lane_axis(value) for value in values]
    mapper = _Mapper(lanes, options, Analysis(lanes))
    return [result.spread(lanes) for result in mapper.run(program, values)]


def map_in_turn(
    program: Program, arrays: Sequence[Array | None], mapped: Flags, lanes: int, options: Options
) -> list[Array]:
    """`map_program`, for one lane after another. Each has the cache to itself, and never waits."""
    pairs = zip(arrays, mapped, strict=True)
    own = {i: jnp.moveaxis(x, -1, 0) for i, (x, flag) in enumerate(pairs) if flag and x is not None}

    def one_lane(own: dict[int, Array]) -> list[Array]:
        given = [own.get(place, array) for place, array in enumerate(arrays)]
        return [x[..., 0] for x in map_program(program, given, [False] * len(given), 1, options)]

    return [jnp.moveaxis(result, 0, -1) for result in lax.map(one_lane, own)]


@dataclass(frozen=True)
class _Mapper:
    lanes: int
    options: Options
    analysis: Analysis
    zero: Int[Array, ""] | None = None
    """In a kernel, the zero that `ballast` needs."""

    @property
    def inside_kernel(self) -> bool:
        return self.zero is not None

    def run(self, program: Program, arguments: Sequence[Value]) -> list[Value]:
        """Map each equation in turn."""
        return programs.interpret(program, arguments, self.apply, lambda x: Value(x, False))

    def apply(self, eqn: JaxprEqn, operands: list[Value]) -> list[Value]:
        name, callee = eqn.primitive.name, programs.callee(eqn)
        if name in ("while", "scan", "cond"):
            return getattr(self, f"{name}_rule")(eqn, operands)
        if callee is not None:
            return self.call(eqn, callee, operands)
        if eqn.primitive is primitives.kernel_p:
            return operands
        if eqn.primitive is primitives.max_over_lanes_p:
            return [Value(ops.max_over_lanes(jnp.max(operands[0].array)), False)]
        if eqn.primitive is primitives.materialize_p:
            ((array, mapped, work),) = operands
            return [Value(self.materialize(array, work), mapped)]
        if eqn.primitive is primitives.materialize_words_p:
            mapped = any(_flags(operands))
            words = self.arrays(operands, [mapped, mapped])
            store = xla.stored_words if self.options.fuse_loops else ops.materialize_words
            return [Value(array, mapped) for array in store(*words)]
        if not rules.moves_alike(eqn, operands) and (
            function := decompositions.decomposition_of(eqn)
        ):
            results = self.run(decompositions.traced(eqn, function), operands)
            return self.as_flagged(results, self.analysis.results(eqn, _flags(operands)))
        return self.operation(eqn, operands)

    def operation(self, eqn: JaxprEqn, operands: list[Value]) -> list[Value]:
        """An equation with no program inside it."""
        name, lanes = eqn.primitive.name, self.lanes
        mapped = self.analysis.results(eqn, _flags(operands))[0] if eqn.outvars else False
        if self.options.fuse_loops and name == "div" and not isinstance(eqn.invars[1], Literal):
            operands = [operands[0], self.stored_divisor(eqn, operands[1], mapped)]
        if name == "dynamic_update_slice":
            new = operands[1]._replace(
                array=self.vectorised(operands[1].array, operands[1].work or 1)
            )
            operands = [operands[0], new, *operands[2:]]
        if self.options.accelerator and name in accelerator.RULES:
            found = accelerator.RULES[name](eqn, lanes if mapped else 1, *operands)
            results = [found if mapped else found[..., 0]]
        elif name in analysis.UPDATES and self.inside_kernel:
            updated = rules.update_singly(eqn, lanes, *operands)
            results = [updated if mapped else updated[..., 0]]
        elif (
            name in rules.REDUCTIONS
            and operands[0].array.size
            and (mapped or self.options.fuse_loops)
        ):
            results = [rules.reduce(eqn, operands[0].array, self.materialize)]
        elif mapped and eqn.primitive is primitives.lookup_p:
            results = [rules.lookup(lanes, operands[0], operands[1], self.materialize)]
        elif mapped and name in RULES:
            results = [RULES[name](eqn, lanes, *operands)]
        elif mapped or any(_flags(operands)):
            results = rules.by_vmap(eqn, lanes, *operands)
        else:
            results = programs.bind(eqn, *(operand.array for operand in operands))
        if self.options.fuse_loops and name in _MERGEABLE:
            results = [*map(xla.rounded, results)]
        work = ballast.work(eqn, operands)
        return [Value(result, mapped, work) for result in results]

    def stored_divisor(self, eqn: JaxprEqn, divisor: Value, mapped: bool) -> Value:
        """XLA would multiply by the reciprocal of a divisor that it sees to be broadcast."""
        shape = rules.result_shape(eqn)
        whole = (
            divisor.spread(self.lanes, shape) if mapped else jnp.broadcast_to(divisor.array, shape)
        )
        return Value(self.materialize(whole, divisor.work), mapped)

    def materialize(self, array: Array, work: int) -> Array:
        if self.options.accelerator:
            return array
        if self.options.fuse_loops:
            return xla.stored(self.vectorised(array, work))
        return ops.materialize(array)

    def vectorised(self, array: Array, work: int) -> Array:
        """An array that is about to be stored, with the ballast that its loop needs."""
        return array if self.zero is None else ballast.added(array, work, self.zero)

    def call(self, eqn: JaxprEqn, program: Program, operands: list[Value]) -> list[Value]:
        if eqn.primitive.name in programs.DERIVATIVE_CALLS and not self.options.outermost:
            flags = self.analysis.outputs(program, _flags(operands))
            if not any(_flags(operands)):
                results = programs.bind(eqn, *(operand.array for operand in operands))
                return self.as_flagged([Value(result, False) for result in results], flags)
            results = rules.by_vmap(eqn, self.lanes, *operands)
            return [
                Value(x if flag else x[..., 0], flag)
                for x, flag in zip(results, flags, strict=True)
            ]
        if programs.is_kernel(program) and not self.inside_kernel:
            return self.kernel(program, operands)
        return self.run(program, operands)

    def kernel(self, program: Program, operands: list[Value]) -> list[Value]:
        flags, options = _flags(operands), self.options
        whole = options.fuse_loops and analysis.fits_kernel(
            program, options.max_scatter // self.lanes
        )
        if options.outermost and not whole:
            return self.run(program, operands)

        def call(mapper: _Mapper, arrays: list[Array]) -> list[Array]:
            return [result.array for result in mapper.run(program, [*map(Value, arrays, flags)])]

        def call_whole(arrays: list[Array]) -> list[Array]:
            *own, zeros = arrays
            return call(replace(self, zero=zeros[0]), own)

        arrays = [operand.array for operand in operands]
        if whole:
            used = [*analysis.updated_in_place(program), False]
            results = xla.as_one_function(call_whole, [*arrays, ballast.hidden_zeros()], used)
        else:
            results = ops.kernel(lambda: call(self, arrays))  # an enclosing map may compile it
        return list(map(Value, results, self.analysis.outputs(program, flags)))

    def while_rule(self, eqn: JaxprEqn, operands: list[Value]) -> list[Value]:
        for_test, for_body, first = programs.while_parts(eqn, operands)
        flags, ragged = self.analysis.while_carry(eqn, _flags(operands))

        def going(carry: list[Array]) -> Array:
            values = [*for_test, *map(Value, carry, flags)]
            return self.run(eqn.params["cond_jaxpr"], values)[0].array

        def body(carry: list[Array]) -> list[Array]:
            after = self.run(eqn.params["body_jaxpr"], [*for_body, *map(Value, carry, flags)])
            arrays = self.carried(after, flags)
            return ops.choose(going(carry), arrays, carry) if ragged else arrays

        start = self.carried(first, flags)
        written = self.analysis.written_by_index(eqn.params["body_jaxpr"], _flags(for_body) + flags)
        layout = Flat.of(start, written)

        def test(carry: list[Array]) -> Array:
            unfinished = going(layout.restore(carry))
            return unfinished.any() if ragged else unfinished

        def turn(carry: list[Array]) -> list[Array]:
            return layout.flatten(body(layout.restore(carry)))

        unroll = self.options.accelerator and accelerator.takes_several_turns(eqn, ragged)
        turns = functools.partial(unrolling.several_turns, turn) if unroll else turn
        last = lax.while_loop(test, turns, layout.flatten(start))
        return list(map(Value, layout.restore(last), flags))

    def scan_rule(self, eqn: JaxprEqn, operands: list[Value]) -> list[Value]:
        constants, first, sequences = programs.scan_parts(eqn, operands)
        flags = self.analysis.scan_results(eqn, _flags(operands))

        def body(carry: list[Array], entries: list[Array]) -> tuple[list[Array], list[Array]]:
            values = [
                *constants,
                *map(Value, layout.restore(carry), flags),
                *map(Value, entries, _flags(sequences)),
            ]
            after = self.arrays(self.run(eqn.params["jaxpr"], values), flags)
            return layout.flatten(after[: len(first)]), after[len(first) :]

        options = {name: eqn.params[name] for name in ("length", "reverse", "unroll")}
        start = self.arrays(first, flags[: len(first)])
        # For one lane alone, the loop's own overhead may outweigh its work.
        unrolls = self.lanes == 1 and self.inside_kernel and unrolling.is_short(eqn)
        scan = unrolling.scan_without_loop if unrolls else lax.scan
        inputs = self.analysis.scan_inputs(eqn, _flags(operands))
        layout = Flat.of(start, self.analysis.written_by_index(eqn.params["jaxpr"], inputs))
        last, stacked = scan(
            body, layout.flatten(start), [each.array for each in sequences], **options
        )
        return list(map(Value, [*layout.restore(last), *stacked], flags))

    def cond_rule(self, eqn: JaxprEqn, operands: list[Value]) -> list[Value]:
        (index, *arguments), branches = operands, eqn.params["branches"]
        flags = self.analysis.results(eqn, _flags(operands))

        def take(branch: Program) -> list[Array]:
            return self.arrays(self.run(branch, arguments), flags)

        if index.mapped and not self.options.outermost:
            results = rules.by_vmap(eqn, self.lanes, *operands)  # it guards the derivatives
        elif index.mapped or self.inside_kernel:
            shapes = map(programs.shape_of, eqn.outvars)
            results = self.arrays(
                [Value(jnp.zeros(x.shape, x.dtype), False) for x in shapes], flags
            )
            for number, branch in enumerate(branches):
                results = _where_needed(
                    index.array == number, functools.partial(take, branch), results
                )
        else:
            results = lax.switch(index.array, [functools.partial(take, each) for each in branches])
        return list(map(Value, results, flags))

    def as_flagged(self, values: list[Value], flags: Flags) -> list[Value]:
        """The values, with a lane axis added wherever the flags ask for one."""
        return list(map(Value, self.arrays(values, flags), flags))

    def carried(self, values: list[Value], flags: Flags) -> list[Array]:
        """`arrays`, for a loop to store."""
        pairs = zip(self.arrays(values, flags), values, strict=True)
        return [self.vectorised(array, value.work) for array, value in pairs]

    def arrays(self, values: list[Value], flags: Flags) -> list[Array]:
        pairs = zip(values, flags, strict=True)
        return [value.spread(self.lanes) if flag else value.array for value, flag in pairs]


def _without_lane_axis(value: Value) -> Value:
    """A lane that is alone shares all its arrays, and so slices them as plain code does."""
    if value.mapped and value.array is not None:
        return Value(value.array[..., 0], False)
    return Value(value.array, False)


def _flags(values: list[Value]) -> Flags:
    return [value.mapped for value in values]


def _where_needed(
    chosen: Array, branch: Callable[[], list[Array]], old: list[Array]
) -> list[Array]:
    """A branch's results in the chosen lanes. It does not run if no lane is chosen."""
    turns = jnp.any(chosen).astype(jnp.int32)
    return ops.loop(0, turns, lambda _, others: ops.choose(chosen, branch(), others), old)
