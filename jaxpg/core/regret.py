"""An episode's regret, exact or sampled, in units of the value range."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxpg.core import refinement, rollout, survival, sweeps
from jaxpg.core.chain import Chain, Scalar, Vector
from jaxpg.core.gap import Found, direct_loss
from jaxpg.core.model import Model
from jaxpg.core.oracle import Oracle
from jaxpg.core.policy import Table
from jaxpg.lanes import ops
from jaxpg.lanes.ops import lookup

TAIL_SHARE = 1 / 8
"""The rewards past the horizon are neglected if they are below this share of the tolerance."""


class _Cut(NamedTuple):
    """What the horizon means for an episode's regret."""

    short: Bool[Array, ""]
    """Whether the rewards past it matter."""
    tail: Scalar
    """γ^{H+1}, or 0 if episodes end before then."""
    neglected: Scalar
    """If it is not short, a bound on the error in treating it as infinite."""


def episode_regret(
    model: Model,
    oracle: Oracle,
    policy: Table,
    horizon: Int[Array, ""],
    guess: Vector,
    all_digits: bool = False,
) -> Found:
    """F* - F̂ of equation (6), and the next call's `guess`.

    F* - F̂ = E[Σ_{t≤H} γᵗ Δ_t + γ^{H+1} V*(s_{H+1})], which is H + 1 backups of V*. When γ^{H+1}
    is negligible it does not matter what is backed up, and a guess at the states' losses saves most
    sweeps. If the tolerance asks for `all_digits` of float64, that guess is refined first.
    """
    chain, steps = Chain.of(model, oracle, policy), horizon + 1
    costs = chain.mean(oracle.shortfall)
    tail = jnp.where(steps < oracle.max_steps, model.power(steps), 0)
    short = tail > TAIL_SHARE * oracle.regret_tolerance
    cut = _Cut(short, tail, jnp.where(short, 0, tail))
    if oracle.solves_directly:
        regret, guess = _regret_directly(chain, costs, steps, cut, guess)
    else:
        regret, guess = _regret_by_sweeps(chain, costs, steps, cut, guess, all_digits)
    return regret - oracle.reference, guess


def _regret_by_sweeps(
    chain: Chain, costs: Vector, steps: Int[Array, ""], cut: _Cut, guess: Vector, all_digits: bool
) -> Found:
    oracle = chain.oracle
    if all_digits and refinement.helps(oracle):
        accuracy = oracle.evaluation, _allowed_in_loss(oracle, cut)
        guess = refinement.start_for_values(chain, costs, guess, *accuracy, ~cut.short)

    def attempt(from_zero: Array, wanted: Array, _: Found) -> tuple[Found, Bool[Array, ""]]:
        regret, losses, tiny = _swept(chain, costs, steps, cut, guess, from_zero, wanted)
        return (regret, jnp.where(from_zero, guess, losses)), tiny

    return ops.retry(attempt, (jnp.zeros_like(cut.tail), guess))


def _regret_directly(
    chain: Chain, costs: Vector, steps: Int[Array, ""], cut: _Cut, witness: Vector
) -> Found:
    """The loss needs no guess here. So the guess helps to prove that episodes end in time."""
    oracle = chain.oracle
    if not chain.model.unrolled:
        at_least = (oracle.evaluation * costs).sum()
        negligible = _allowed_in_regret(oracle, at_least) / 4
        wanted = cut.short & oracle.episodic
        in_time, witness = survival.ends_in_time(chain, steps, negligible, witness, wanted)
        cut = ops.choose(in_time, _Cut(~cut.short, 0 * cut.tail, negligible), cut)
    direct = _with_tail(oracle, cut, direct_loss(chain, costs, wanted=~cut.short))
    tiny = cut.neglected > _allowed_in_regret(oracle, direct) / 4

    def attempt(again: Array, wanted: Array, _: Scalar) -> tuple[Scalar, Bool[Array, ""]]:
        regret, _, blurred = _swept(chain, costs, steps, cut, oracle.optimal, again | tiny, wanted)
        return regret, blurred & ~tiny

    return ops.retry(attempt, direct, wanted=cut.short | tiny), witness


def _swept(
    chain: Chain,
    costs: Vector,
    steps: Int[Array, ""],
    cut: _Cut,
    guess: Vector,
    from_zero: Bool[Array, ""],
    wanted: Bool[Array, ""],
) -> tuple[Scalar, Vector, Bool[Array, ""]]:
    """The regret, the states' losses, and whether the regret is tiny beside its errors.

    It should then be found again `from_zero`, as two terms of one sign each.
    """
    oracle, counted = chain.oracle, from_zero | cut.short
    start = jnp.where(from_zero, 0, jnp.where(cut.short, oracle.optimal, guess))
    losses = sweeps.back_up(
        chain,
        costs,
        start,
        jnp.where(counted, steps, oracle.max_steps),
        oracle.evaluation,
        _allowed_in_loss(oracle, cut),
        wanted=wanted,
        among=oracle.reachable,
    ).values

    def with_cut_off(played: Scalar) -> Scalar:
        allowed = _allowed_in_regret(oracle, played) / 8
        cut_off = sweeps.after_steps(chain, oracle.optimal, (from_zero & wanted) * steps, allowed)
        return played + (oracle.evaluation * cut_off).sum()

    loss = (oracle.evaluation * losses).sum()
    regret = jnp.where(counted, loss + cut.tail * oracle.level, _with_tail(oracle, cut, loss))
    regret = ops.when(from_zero & wanted, with_cut_off, regret)
    error = sweeps.cancellation(start, losses) + cut.neglected
    return regret, losses, error > _allowed_in_regret(oracle, regret) / 4


def _with_tail(oracle: Oracle, cut: _Cut, loss: Scalar) -> Scalar:
    """The regret, given F* - F and a horizon that is not short."""
    return (1 - cut.tail) * jnp.maximum(loss, 0) + cut.tail * oracle.level


def _allowed_in_regret(oracle: Oracle, regret: Scalar) -> Scalar:
    share = oracle.allowed_error(regret, oracle.regret_share)
    return jnp.minimum(share, oracle.regret_tolerance)


def _allowed_in_loss(oracle: Oracle, cut: _Cut) -> Callable[[Scalar], Scalar]:
    return lambda loss: _allowed_in_regret(oracle, loss + cut.tail * oracle.level)


def sampled_regret(
    model: Model, oracle: Oracle, trajectory: rollout.Trajectory, horizon: Int[Array, ""]
) -> Scalar:
    """The same bracket on one trajectory: an unbiased estimate of F* - F̂."""
    shortfall = oracle.shortfall.ravel()
    total = rollout.discounted_sum(
        model, trajectory, lambda slots, _: lookup(shortfall, model.outcomes.row(slots))
    )
    last = lookup(model.next_state, ops.read(trajectory.slots, horizon))
    going = (trajectory.length > horizon) & (last < model.num_states)
    tail = jnp.where(going, lookup(oracle.optimal, last) + oracle.level, 0)
    bracket = total + model.power(horizon + 1) * tail
    return lookup(oracle.importance, trajectory.start) * bracket - oracle.reference
