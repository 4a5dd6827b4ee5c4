"""Bounds on how long a policy's episodes go on mattering."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxpg.core.chain import Chain, Scalar, Vector
from jaxpg.lanes import ops

LONGEST_EPISODE = 100_000
"""At γ = 1, a policy whose episodes can mostly outlast this is judged on this many steps."""
LARGEST_WITNESS = 1024.0
MOST_WITNESS_SWEEPS = 16


class Lifetime(NamedTuple):
    """How long a policy's episodes go on mattering."""

    steps: Int[Array, ""]
    """Nothing after this many steps counts."""
    reach: Scalar
    """A bound on Σ_{t≥1} (γP_π)ᵗ 1."""
    endless: Bool[Array, ""] | bool
    """Whether `steps` is `LONGEST_EPISODE`, and cuts episodes short."""


def lifetime(chain: Chain) -> Lifetime:
    """It follows from γ or the MDP's horizon; failing those, from the episodes' half-life."""
    model, oracle = chain.model, chain.oracle
    if not oracle.open_ended:
        reach = model.discount * model.geometric_sum(oracle.max_steps)
        return Lifetime(oracle.max_steps, reach, False)

    def lasting(carry: tuple[Int[Array, ""], Vector]) -> Bool[Array, ""]:
        steps, survival = carry
        return (steps < LONGEST_EPISODE) & (survival.max() > 0.5)

    def step(carry: tuple[Int[Array, ""], Vector]) -> tuple[Int[Array, ""], Vector]:
        steps, survival = carry
        later = ops.materialize(survival + chain.drift(survival))
        trapped = (later >= survival).all()
        return jnp.where(trapped, LONGEST_EPISODE, steps + 1), jnp.minimum(later, survival)

    first = jnp.int32(0), jnp.ones_like(oracle.optimal)
    half_life, _ = ops.kernel(lambda: lax.while_loop(lasting, step, first))
    endless = half_life >= LONGEST_EPISODE
    steps = jnp.where(endless, LONGEST_EPISODE, 200 * half_life)
    return Lifetime(steps, 2 * half_life.astype(model.dtype), endless)


class _Search(NamedTuple):
    sweeps: Int[Array, ""]
    witness: Vector
    proved: Bool[Array, ""]
    going: Bool[Array, ""]


def ends_in_time(
    chain: Chain, steps: Int[Array, ""], negligible: Scalar, guess: Vector, wanted: Bool[Array, ""]
) -> tuple[Bool[Array, ""], Vector]:
    """Try to prove that the rewards after `steps` steps are worth no more than `negligible`.

    A witness is a vector u ≥ 1 with z γP_π u ≤ u. It shows that (γP_π)ᵗ 1 ≤ u / zᵗ. It is sought
    by sweeps of u ↦ 1 + z γP_π u, from the last policy's witness, which mostly serves as it is.

    Returns:
        Whether the proof was found, and the next call's `guess`.
    """
    model, oracle = chain.model, chain.oracle
    # At γ = 1 the value range does not bound the values. They are below u·steps times a reward.
    undiscounted = steps * abs(oracle.rewards).max()
    largest_value = jnp.where(model.one_minus_discount > 0, 1 + abs(oracle.level), undiscounted)
    decay = jnp.maximum(jnp.log(LARGEST_WITNESS * largest_value / negligible), 2)
    growth = ops.materialize(jnp.exp(decay / steps))

    def sweep(last: _Search) -> _Search:
        pushed = ops.materialize(growth * (last.witness + chain.drift(last.witness)))
        proved = (~oracle.reachable | (pushed <= last.witness)).all()
        hopeless = (oracle.reachable & ~(1 + pushed < LARGEST_WITNESS)).any()
        witness = jnp.where(pushed < LARGEST_WITNESS - 1, 1 + jnp.abs(pushed), LARGEST_WITNESS)
        return _Search(
            last.sweeps + 1,
            jnp.where(last.going, witness, last.witness),
            last.proved | (last.going & proved),
            last.going & ~proved & ~hopeless & (last.sweeps + 1 < MOST_WITNESS_SWEEPS),
        )

    first = _Search(jnp.int32(0), jnp.clip(guess, 1, LARGEST_WITNESS), jnp.bool_(False), wanted)
    found = ops.kernel(lambda: lax.while_loop(lambda x: ops.max_over_lanes(x.going), sweep, first))
    return found.proved, found.witness
