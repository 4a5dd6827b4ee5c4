"""A fold over a block of turns, as an accelerator needs it.

Many folds carry a few numbers, and write to tables that they never read. The numbers are then
found by a `chain`, and each table gets all its writes in one operation. Others change one row of
their tables at each turn. Any other fold takes its turns one after another.
"""

from collections import Counter
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn
from jaxtyping import Array, Bool, Int

from jaxpg.lanes import decompositions, masking, ops, programs, unrolling
from jaxpg.lanes.decompositions import Writes
from jaxpg.lanes.unrolling import Place

T = TypeVar("T")
MOST_CARRIED = 4
"""The numbers that a chain may carry."""


def fold(
    function: Callable[[T, Place], T],
    active: Callable[[Place], Bool[Array, ""]],
    state: T,
    places: Int[np.ndarray, "n"],
) -> T:
    """Apply `state = function(state, place)` at each of the places that is `active`, in order."""
    program, leaves = jax.make_jaxpr(function)(state, places[0]), jax.tree.leaves(state)
    tables = _only_written(programs.body_of(program))
    carried = {i: leaf for i, leaf in enumerate(leaves) if i not in tables}
    if sum(leaf.size for leaf in carried.values()) > MOST_CARRIED:

        def turn(state: T, place: Place) -> tuple[T, None]:
            return masking.update_if(active(place), lambda old: function(old, place), state), None

        return lax.scan(turn, state, jnp.asarray(places), unroll=unrolling.TURNS_A_TEST)[0]

    postponed = {id(eqn): i for i, chain in tables.items() for eqn in chain}

    def take(place: Place, old: dict[int, Array]) -> tuple[dict[int, Array], list[Writes]]:
        writes = []

        def apply(eqn: JaxprEqn, operands: list[Array]) -> list[Array]:
            if id(eqn) not in postponed:
                return programs.bind(eqn, *operands)
            found = decompositions.writes_of(eqn, *map(jnp.asarray, operands))
            writes.append(found._replace(active=found.active & active(place)))
            return operands[:1]

        arguments = [old.get(i, leaf) for i, leaf in enumerate(leaves)]
        new = programs.interpret(program, [*arguments, place], apply, jnp.asarray)
        return ops.choose(active(place), {i: new[i] for i in old}, old), writes

    before, last = unrolling.chain(lambda place, old: take(place, old)[0], carried, places)
    writes = jax.vmap(lambda place, old: take(place, old)[1])(places, before)
    results = [last.get(i, leaf) for i, leaf in enumerate(leaves)]
    equations = [eqn for eqn in programs.live_equations(program) if id(eqn) in postponed]
    for eqn, entries in zip(equations, writes, strict=True):
        leaf = postponed[id(eqn)]
        results[leaf] = decompositions.written(eqn, results[leaf], entries)
    return jax.tree.unflatten(jax.tree.structure(state), results)


def fold_rows(
    function: Callable[[T, Place], T], rows: Int[Array, "n"], active: Bool[Array, "n"], tables: T
) -> T:
    """At each active place in turn, replace row `rows[place]` of the tables by `function` of it.

    Only turns on one row need wait for each other. So all turns are taken at once, each from the
    result of the last one on its row, as often as the commonest row occurs.
    """
    places = jnp.arange(len(rows), dtype=jnp.int32)
    meets = (rows[:, None] == rows) & active
    earlier, later = meets & (places < places[:, None]), meets & (places > places[:, None])
    previous = jnp.where(earlier, places, -1).max(1)
    rounds = jnp.where(active, earlier.sum(1, dtype=jnp.int32) + 1, 0).max()
    first = jax.tree.map(lambda table: table[rows], tables)

    def take(place: Place, first: T, results: T) -> T:
        before = previous[place]
        after_before = jax.tree.map(lambda stack: stack[jnp.maximum(before, 0)], results)
        return function(ops.choose(before < 0, first, after_before), place)

    def next_round(carry: tuple[Int[Array, ""], T]) -> tuple[Int[Array, ""], T]:
        return carry[0] + 1, jax.vmap(take, (0, 0, None))(places, first, carry[1])

    _, results = lax.while_loop(
        lambda carry: ops.max_over_lanes(carry[0] < rounds), next_round, (jnp.int32(0), first)
    )

    def write(table: Array, stack: Array) -> Array:
        last_of_row = jnp.where(active & ~later.any(1), rows, len(table))
        return table.at[last_of_row].set(stack, mode="drop")

    return jax.tree.map(write, tables, results)


def _only_written(jaxpr: Jaxpr) -> dict[int, list[JaxprEqn]]:
    """The writes to each leaf that nothing reads, if it cannot matter that they come in bulk."""
    uses = Counter(id(atom) for eqn in jaxpr.eqns for atom in eqn.invars)
    uses.update(map(id, jaxpr.outvars))
    found = {}
    for leaf, (old, new) in enumerate(zip(jaxpr.invars, jaxpr.outvars, strict=False)):
        chain = masking.writes_between(jaxpr, old, new)
        if chain is None or any(uses[id(eqn.invars[0])] > 1 for eqn in chain) or uses[id(new)] > 1:
            continue
        if len(chain) <= 1 or all(eqn.primitive.name == "scatter-add" for eqn in chain):
            found[leaf] = chain
    return found
