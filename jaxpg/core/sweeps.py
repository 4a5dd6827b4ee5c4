"""Linear equations of the chain that a policy induces, solved by sweeps over the model."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxpg.core.chain import Chain, Scalar, Vector
from jaxpg.core.sums import Sum
from jaxpg.lanes import ops

Pair = tuple[Vector, Vector]
"""A sum of changes, and the last of them."""

ROUND = 256
"""Changes are summed at most this many at a time, so that none is lost beside a large total."""
UNROLLED_ROUND = 16
"""The sweeps that an accelerator makes for each test of the error, which makes it wait."""
PLAIN_SWEEPS = 16
"""So few sweeps add too little rounding error to need `Chain.drift`, which is slower."""
JACOBI_SWEEPS = 24
"""Those of `cold_start`. They affect only speed."""


class Backups(NamedTuple):
    """The result of `back_up`."""

    values: Vector
    change: Vector
    """What the last backup added."""


class _Sweeps(NamedTuple):
    done: Int[Array, ""]
    """The backups made so far."""
    total: Vector
    change: Vector
    rest: Scalar
    """An estimate of what the backups that are left would add, in every state."""
    going: Bool[Array, ""]
    """Whether that estimate is still too rough."""


def back_up(
    chain: Chain,
    costs: Vector,
    start: Vector,
    backups: Int[Array, ""],
    weights: Vector,
    allowed_error: Callable[[Scalar], Scalar],
    longest_reach: Scalar | float = jnp.inf,
    wanted: Bool[Array, ""] | bool = True,
    among: Bool[Array, "S"] | bool = True,
) -> Backups:
    """Apply W ↦ costs + γ P_π W to `start`, `backups` times, or only once if not `wanted`.

    Each backup changes W by γP_π times the last change, so the changes keep their relative
    accuracy. The sweeps stop early once MacQueen's bound confines the sum of all later changes
    to within `allowed_error(weights · W)`, in the states `among`, which nothing may leave.
    """
    model, oracle, drift = chain.model, chain.oracle, chain.drift
    each = 2 if chain.merged else 1  # sweeps a turn: a pair of cheap ones saves a copy

    def assess(done: Int[Array, ""], total: Vector, change: Vector) -> _Sweeps:
        low, high = map(ops.materialize, _range(change, among))
        middle = jnp.where(oracle.episodic, 0, (low + high) / 2)
        left = jnp.maximum(backups - done, 0)
        reach = jnp.minimum(model.discount * model.geometric_sum(left), longest_reach)
        rest, error = reach * middle, reach * jnp.maximum(high - middle, middle - low)
        mean = ops.materialize((weights * total).sum())
        return _Sweeps(done, total, change, rest, error > allowed_error(mean + rest))

    def after_round(last: _Sweeps, length: ops.Index, total: Vector, change: Vector) -> _Sweeps:
        now = assess(last.done + length, total, change)
        rest = jnp.where(last.going, now.rest, last.rest)
        return now._replace(rest=rest, going=last.going & now.going)

    def sweeps_after(last: _Sweeps, turns: ops.Index, plain: bool, carry: Pair) -> Pair:
        """Add the next changes to a sum."""

        def turn(number: Int[Array, ""], carry: Pair) -> Pair:
            added, change = carry
            for place in range(each):
                change = chain.step(change) if plain else ops.materialize(change + drift(change))
                counts = last.going & (last.done + each * number + place < backups)
                added += jnp.where(counts, change, 0)
            return ops.materialize(added), change

        return ops.loop(0, lax.div(turns + (each - 1), jnp.int32(each)), turn, carry)

    def one_round(last: _Sweeps) -> _Sweeps:
        """Rounds grow with the sweeps made, so that assessing costs little and wastes few."""
        length = jnp.minimum(each * (1 + (last.done >> 3)), ROUND)
        turns = jnp.minimum(length, ops.max_over_lanes(backups) - last.done)
        carry, early = (jnp.zeros_like(start), last.change), last.done < PLAIN_SWEEPS
        if not chain.merged:
            carry, turns = sweeps_after(last, turns * early, True, carry), turns * ~early
        added, change = sweeps_after(last, turns, False, carry)
        return after_round(last, length, ops.materialize(last.total + added), change)

    def unrolled_round(carry: tuple[_Sweeps, Vector]) -> tuple[_Sweeps, Vector]:
        """An accelerator's rounds have one length. What rounding leaves out goes into the next."""
        last, remainder = carry

        def sweep(sums: Pair, done: Array) -> tuple[Pair, None]:
            added, change = sums
            change += drift(change)
            return (added + jnp.where(last.going & (done < backups), change, 0), change), None

        counts = last.done + jnp.arange(UNROLLED_ROUND, dtype=jnp.int32)
        (added, change), _ = lax.scan(sweep, (remainder, last.change), counts, unroll=True)
        total = Sum.of(last.total).add(jnp.where(last.going, added, 0))
        return after_round(last, UNROLLED_ROUND, total.high, change), total.low

    def iterate() -> Backups:
        change = ops.materialize(costs + drift(start))
        first = assess(jnp.int32(1), ops.materialize(start + change), change)
        first = first._replace(going=first.going & wanted)
        if model.unrolled:
            carry = first, jnp.zeros_like(start)
            last, _ = lax.while_loop(
                lambda x: ops.max_over_lanes(x[0].going), unrolled_round, carry
            )
        else:
            last = lax.while_loop(lambda x: ops.max_over_lanes(x.going), one_round, first)
        return Backups(last.total + last.rest, last.change)

    return ops.kernel(iterate)


def cold_start(chain: Chain, costs: Vector, reach: Scalar) -> Vector:
    """A start for `back_up`, where there is no guess and the costs are not negative.

    In an episodic MDP, the sweeps must follow the episodes' slow decay to its end. Where states
    have many neighbours, that is dear. There, Jacobi's sweeps skip the steps that stay in a state,
    and what is left of the sum is extrapolated from the rate at which their changes shrink.
    """
    merged = chain.merged
    if merged is None or len(merged.columns) == 1:
        return jnp.zeros_like(costs)
    moving = jnp.maximum(chain.leaving + merged.times(jnp.ones_like(costs)), 1 / (1 + reach))
    stays = ops.materialize(1 / moving)

    def sweep(_: Int[Array, ""], carry: tuple[Vector, Vector, Scalar]) -> tuple[Array, ...]:
        total, change, _ = carry
        return total + change, ops.materialize(stays * merged.times(change)), change.sum()

    first = jnp.zeros_like(costs), stays * costs, jnp.zeros_like(reach)
    total, change, before = ops.kernel(
        lambda: ops.loop(0, JACOBI_SWEEPS * chain.oracle.episodic, sweep, first)  # type: ignore[arg-type]
    )
    decay = jnp.where(change.sum() < before, change.sum() / before, 0)
    return total + change * jnp.minimum(1 / (1 - decay), 1 + reach)


def cancellation(start: Vector, result: Vector) -> Scalar:
    """The rounding error that `back_up` leaves in a result much smaller than its start."""
    return 4 * jnp.finfo(start.dtype).eps * (abs(start) - abs(result)).max()


def after_steps(
    chain: Chain, values: Vector, steps: Int[Array, ""], allowed_error: Scalar
) -> Vector:
    """(γP_π)^steps values, in the reachable states. Nothing cancels, so it keeps its digits."""
    model, oracle = chain.model, chain.oracle

    def unfinished(left: Int[Array, ""], values: Vector) -> Bool[Array, ""]:
        low, high = _range(values, oracle.reachable)
        spread = jnp.where(oracle.episodic, jnp.maximum(high, -low), high - low)
        return (left > 0) & (model.power(left) * spread > allowed_error)

    def sweep(carry: tuple[Int[Array, ""], Vector]) -> tuple[Int[Array, ""], Vector]:
        left, values = carry
        return ops.choose(unfinished(left, values), (left - 1, chain.step(values)), carry)

    left, values = ops.kernel(
        lambda: lax.while_loop(lambda x: ops.max_over_lanes(unfinished(*x)), sweep, (steps, values))
    )
    return model.power(left) * values


def _range(values: Vector, among: Bool[Array, "S"] | bool) -> tuple[Scalar, Scalar]:
    return jnp.where(among, values, jnp.inf).min(), jnp.where(among, values, -jnp.inf).max()
