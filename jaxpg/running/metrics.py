"""The metrics that jaxpg has, each written for one run."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from jaxpg.agents.context import Context, Scalar, Vector
from jaxpg.core import regret, rollout
from jaxpg.core.gap import policy_gap
from jaxpg.core.names import stored_as
from jaxpg.core.policy import Logits
from jaxpg.core.rollout import Trajectory
from jaxpg.core.steps import Window
from jaxpg.core.sums import Count, Sum
from jaxpg.lanes import ops
from jaxpg.running.metric import Metric, Played, Reading, Variable

Readings = dict[str, Reading]
Wanted = str | Metric | Mapping[str, Callable[[Context], Array]]
"""A metric's name, a `Metric`, or a dict from names to functions."""

LOSS = Variable(units="reward", after_divergence=float("inf"))
POLICY = Variable(("state", "action"))
CHOICES: dict[str, type[Metric]] = {}
"""The metrics that `metrics=` can name."""


def _by_name(metric: type[Metric]) -> type[Metric]:
    assert metric._meaning
    CHOICES[metric._meaning.name] = metric
    return metric


class Status(Metric, stored_as="status"):
    """The steps and the policy, which every result has."""

    variables: ClassVar[Mapping[str, Variable]] = {
        "steps": Variable(units="time steps"),
        "policy": POLICY._replace(final=True, after_divergence=float("nan")),
    }

    tracks_policy: ClassVar[bool] = False

    def init(self, context: Context) -> Count:
        return Count.zero()

    def track(self, memory: Count, played: Played) -> Count:
        return memory.add(played.total(played.batch.trajectories.length.astype(jnp.uint32)))

    def read(self, memory: Count, context: Context) -> Readings:
        return {"steps": memory, "policy": context.recorded_policy, "diverged": context.diverged}


class Gap(Metric, stored_as="gap"):
    """F* - F."""

    variables: ClassVar[Mapping[str, Variable]] = {"gap": LOSS}

    def read(self, memory: tuple[()], context: Context) -> Readings:
        model, oracle = context.model, context.oracle
        policy = context.recorded_policy.probabilities(model.dtype)
        gap, _ = policy_gap(model, oracle, policy)
        return {"gap": gap * oracle.unit}


class PreciseGap(Gap, stored_as="precise_gap"):
    """The gap in float64: from a reference value, or where values span too much for float32."""

    in_float64: ClassVar[bool] = True


@stored_as(total="total", guess="guess")
class Losses(NamedTuple):
    """A running sum of losses, and the states' last losses, from which the next sweeps start."""

    total: Sum
    guess: Vector


class ExactRegret(Metric, stored_as="exact_regret"):
    """The sum of F* - F̂."""

    variables: ClassVar[Mapping[str, Variable]] = {"regret": LOSS}

    def init(self, context: Context) -> Losses:
        return Losses(_zero(context), jnp.zeros_like(context.oracle.optimal))

    def track(self, memory: Losses, played: Played) -> Losses:
        context, batch = played.context, played.batch

        def loss(horizon: Int[Array, ""]) -> tuple[Scalar, Vector]:
            model, oracle, exact = context.model, context.oracle, context.agent.learns_exactly
            return regret.episode_regret(model, oracle, batch.policy, horizon, memory.guess, exact)

        if batch.size == 1 or context.agent.shares_horizon:
            each, guess = loss(batch.windows.horizon.ravel()[0])
            total = each * played.episodes
        else:
            losses, guesses = batch.each(lambda _, window: loss(window.horizon))
            total, guess = played.total(losses), guesses[:, 0]
        return Losses(memory.total.add(total * context.oracle.unit), guess)

    def read(self, memory: Losses, context: Context) -> Readings:
        return dict.fromkeys(self.variables, memory.total)


class _Total(Metric):
    """The sum of one `term` a batch."""

    def term(self, played: Played) -> Scalar:
        raise NotImplementedError

    def init(self, context: Context) -> Sum:
        return _zero(context)

    def track(self, memory: Sum, played: Played) -> Sum:
        return memory.add(self.term(played))

    def read(self, memory: Sum, context: Context) -> Readings:
        return dict.fromkeys(self.variables, memory)


class SampledRegret(_Total, stored_as="sampled_regret"):
    """An unbiased estimate of the sum of F* - F̂."""

    variables: ClassVar[Mapping[str, Variable]] = {"regret": LOSS}
    tracks_policy: ClassVar[bool] = False

    def term(self, played: Played) -> Scalar:
        model, oracle = played.context.model, played.context.oracle

        def loss(trajectory: Trajectory, window: Window) -> Scalar:
            return regret.sampled_regret(model, oracle, trajectory, window.horizon)

        return played.total(played.batch.each(loss)) * oracle.unit


@_by_name
class RealisedReturn(_Total, stored_as="realised_return"):
    """The sum of the discounted returns really paid."""

    variables: ClassVar[Mapping[str, Variable]] = {"realised_return": Variable(units="reward")}
    tracks_policy: ClassVar[bool] = False

    def term(self, played: Played) -> Scalar:
        model = played.context.model

        def earned(trajectory: Trajectory, _: Window) -> Scalar:
            mapped = rollout.discounted_sum(
                model, trajectory, lambda slots, t: model.reward(slots, trajectory.stream, t)
            )
            shifts = model.reward_shift * model.geometric_sum(trajectory.length)
            return mapped / model.reward_scale + shifts

        return played.total(played.batch.each(earned))


@_by_name
class UntruncatedRegret(ExactRegret, stored_as="untruncated_regret"):
    """The sum of F* - F."""

    variables: ClassVar[Mapping[str, Variable]] = {"untruncated_regret": LOSS}

    def track(self, memory: Losses, played: Played) -> Losses:
        context = played.context
        gap, guess = policy_gap(context.model, context.oracle, context.policy, memory.guess)
        gap *= context.oracle.unit
        total = memory.total.add(gap * played.episodes)
        endless = jnp.isinf(gap + memory.total.high)  # compensating an infinite sum gives NaN
        return Losses(ops.choose(endless, Sum.of(gap + memory.total.high), total), guess)


@stored_as(gap="gap", policy="policy", guess="guess")
class Best(NamedTuple):
    gap: Scalar
    policy: Logits
    guess: Vector


@_by_name
class BestIterate(Metric, stored_as="best_iterate"):
    """The least gap among the iterates so far, the one about to play included."""

    variables: ClassVar[Mapping[str, Variable]] = {
        "best_gap": Variable(units="reward"),
        "best_policy": POLICY._replace(final=True),
    }

    def init(self, context: Context) -> Best:
        return Best(
            jnp.array(jnp.inf), context.recorded_policy, jnp.zeros_like(context.oracle.optimal)
        )

    def track(self, memory: Best, played: Played) -> Best:
        return self._with(memory, played.context)

    def read(self, memory: Best, context: Context) -> Readings:
        best = self._with(memory, context)
        return {"best_gap": best.gap * context.oracle.unit, "best_policy": best.policy}

    def _with(self, best: Best, context: Context) -> Best:
        gap, guess = policy_gap(context.model, context.oracle, context.policy, best.guess)
        policy = ops.choose(gap < best.gap, context.recorded_policy, best.policy)
        return Best(jnp.where(gap < best.gap, gap, best.gap), policy, guess)


@_by_name
class PolicySnapshots(Metric, stored_as="policy_snapshots"):
    """The policy at each record."""

    variables: ClassVar[Mapping[str, Variable]] = {"policy_snapshots": POLICY}

    def read(self, memory: tuple[()], context: Context) -> Readings:
        return {"policy_snapshots": context.recorded_policy}


@_by_name
class RegularizedGap(Metric, stored_as="regularized_gap"):
    """max L_λ - L_λ(θ), at the λ of the next update."""

    in_float64: ClassVar[bool] = True
    variables: ClassVar[Mapping[str, Variable]] = {"regularized_gap": LOSS}

    def read(self, memory: tuple[()], context: Context) -> Readings:
        context = context.of_gradient_method("regularized_gap")
        if context.agent.regularizer is None:
            raise ValueError("regularized_gap needs a regularizer. Without one it is `gap`.")
        return {"regularized_gap": context.agent.regularizer.gap(context)}


@_by_name
class GradientNorm(Metric, stored_as="gradient_norm"):
    """The exact ‖∇L_λ‖."""

    in_float64: ClassVar[bool] = True

    def read(self, memory: tuple[()], context: Context) -> Readings:
        # Advantages are differences of values, so they need every digit that the values have.
        finest = context.oracle.replace(tolerance=16 * float(jnp.finfo(jnp.float64).eps))
        exact = replace(context, oracle=finest).given(logits=context.logits, policy=context.policy)
        return {"gradient_norm": _gradient_norm(exact, "gradient_norm")}


@_by_name
class BadEpisodes(Metric, stored_as="bad_episodes"):
    """The size of I⁺ in section 4.1, over all phases."""

    def init(self, context: Context) -> Count:
        return Count.zero()

    def track(self, memory: Count, played: Played) -> Count:
        context = played.context.of_gradient_method("bad_episodes")
        threshold = context.stage.regularization / (2 * context.policy.size)
        return memory.add((_gradient_norm(context, "bad_episodes") >= threshold) * played.episodes)

    def read(self, memory: Count, context: Context) -> Readings:
        return {"bad_episodes": memory}


@_by_name
class GradientSum(_Total, stored_as="gradient_sum"):
    """The left side of (26), over the phase of the last update."""

    variables: ClassVar[Mapping[str, Variable]] = {"gradient_sum": Variable()}

    def track(self, memory: Sum, played: Played) -> Sum:
        context = played.context.of_gradient_method("gradient_sum")
        memory = ops.choose(context.stage.step == 0, _zero(context), memory)
        return memory.add(context.stage.step_size * _gradient_norm(context, "gradient_sum") ** 2)


class Custom(Metric, stored_as="custom"):
    """A user's function of the context."""

    name: str
    function: Callable[[Context], Array]

    def read(self, memory: tuple[()], context: Context) -> Readings:
        return {self.name: jnp.asarray(self.function(context), context.model.dtype)}


def choose_metrics(regret: str, wanted: Wanted | Iterable[Wanted] | None) -> dict[str, Metric]:
    """The metrics for `run`'s arguments `regret` and `metrics`, each under its stored name."""
    if regret not in ("exact", "sampled"):
        raise ValueError(f"regret must be 'exact' or 'sampled', not {regret!r}.")
    kind = ExactRegret if regret == "exact" else SampledRegret
    chosen: dict[str, Metric] = {"status": Status(), "gap": Gap(), "regret": kind()}
    items = [wanted] if isinstance(wanted, str | Metric | Mapping) else list(wanted or ())
    own = [item for item in items if isinstance(item, Metric)]
    chosen |= {f"metric {number}": metric for number, metric in enumerate(own, 1)}
    for item in items:
        if isinstance(item, Mapping) and all(map(callable, item.values())):
            chosen |= {f"own {name}": Custom(str(name), call) for name, call in item.items()}
        elif isinstance(item, str) and item in CHOICES:
            chosen[item] = CHOICES[item]()
        elif not isinstance(item, Metric):
            raise ValueError(
                f"Unknown metric {item!r}. Choose from {', '.join(CHOICES)}, or give an instance "
                "of a Metric, or a dict from names to functions."
            )
    declared = {name for metric in chosen.values() for name in metric.variables}
    for name in (name for name in declared if f"own {name}" in chosen):
        raise ValueError(f"A metric cannot be named {name!r}: the result has that already.")
    return dict(sorted(chosen.items()))


def _zero(context: Context) -> Sum:
    return Sum.of(jnp.zeros((), context.model.dtype))


def _gradient_norm(context: Context, metric: str) -> Float[Array, ""]:
    """It is scaled by the largest entry first, so that tiny squares do not underflow."""
    leaves: list[PyTree] = jax.tree.leaves(context.of_gradient_method(metric).exact_gradient)
    largest = jnp.stack([abs(leaf).max() for leaf in leaves]).max()
    scale = jnp.where(largest > 0, largest, 1)
    return scale * jnp.sqrt(sum(((leaf / scale) ** 2).sum() for leaf in leaves))
