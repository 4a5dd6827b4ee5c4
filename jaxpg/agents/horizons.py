"""Rules for the horizon H. A trajectory has the H + 1 steps 0 to H."""

import functools
import math
from fractions import Fraction
from typing import TYPE_CHECKING, ClassVar, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from jaxpg.core import bits, converters
from jaxpg.core.component import Component, Number, Whole, field
from jaxpg.lanes.ops import lookup

if TYPE_CHECKING:
    from jaxpg.agents.probing import Calls, Samples

Steps = TypeVar("Steps", int, Int[Array, "..."])
MAX_HORIZON = 2**21 - 1
LAST_STEP = 2**31 - 1


def as_fraction(truncation: float) -> Fraction:
    """β as the fraction that was meant, so that 0.7 × 90 is 63."""
    return Fraction(truncation).limit_denominator(40_000)


def scored_steps(horizon: Steps, numerator: Steps | int, denominator: Steps | int) -> Steps:
    """⌊βH⌋ in exact 32-bit arithmetic."""
    return horizon // denominator * numerator + horizon % denominator * numerator // denominator


def theorem_horizon(
    step: ArrayLike, discount: float, truncation: float = 0.5
) -> Int[np.ndarray, "..."]:
    """Equation (10), rounded up, on the host.

    Args:
        step: k, counted from the start of a phase: a number or an array.
        discount: γ.
        truncation: β.

    Returns:
        H for each k.

    >>> theorem_horizon([0, 999], 0.9).tolist()
    [114, 202]
    """
    remedy = "State a horizon instead, such as horizon=200."
    if not 0 <= discount < 1:
        raise ValueError(f"The default horizon, equation (10), needs a discount below 1. {remedy}")
    if not 0 < as_fraction(truncation) < 1:
        raise ValueError(f"Equation (10) needs 0 < truncation < 1, not {truncation}. {remedy}")
    step = np.asarray(step)
    if discount == 0:
        return np.zeros_like(step, np.int64)[()]
    value = _slope(discount, truncation) * np.log(8 * (step + 1.0) / (1 - discount) ** 3)
    nearest = np.round(value).astype(np.int64)
    return nearest + (step >= _steps_covered(nearest, discount, truncation))


def _slope(discount: float, truncation: float) -> float:
    return 2 / (3 * min(truncation, 1 - truncation) * -math.log(discount))


def _steps_covered(
    horizon: Int[np.ndarray, "..."], discount: float, truncation: float
) -> Float[np.ndarray, "..."]:
    """How many steps of a phase `horizon` is enough for: (10) solved for k + 1."""
    share, gamma = as_fraction(min(truncation, 1 - truncation)), np.longdouble(discount)
    exponent = np.longdouble(-3 * share.numerator) * horizon / (2 * share.denominator)
    return np.floor((1 - gamma) ** 3 / 8 * gamma**exponent)


class Horizon(Component):
    """A rule for H. Subclass it with `draw` and `longest`."""

    @property
    def stated(self) -> bool:
        """Whether the user chose it, in place of the default."""
        return True

    @property
    def follows_theorem(self) -> bool:
        """Whether it is never below equation (10)."""
        return False

    is_random: ClassVar[bool] = False
    """Whether runs draw different horizons. It affects only speed."""

    def prepare(self, discount: float, truncation: float) -> "Horizon":
        """Return the rule for this discount, on the host."""
        return self

    def longest(self) -> int:
        """The greatest H that the prepared rule can draw."""
        raise NotImplementedError(f"{type(self).__name__} must define longest().")

    def draw(self, step: Int[Array, ""], word: bits.Bits) -> Int[Array, ""]:
        """H at step k of a phase, given 32 random bits of this run and update."""
        raise NotImplementedError(f"{type(self).__name__} must define draw(step, word).")

    def _probe(self, samples: "Samples") -> "Calls":
        return {"draw": lambda: self.draw(samples.whole("step"), samples.word("word"))}


def horizon_rule(name: str, horizon: object) -> Horizon:
    """The rule that a `horizon=` argument stands for."""
    if isinstance(horizon, Horizon):
        return horizon
    return TheoremHorizon() if horizon is None else FixedHorizon(horizon)  # type: ignore[arg-type]


class FixedHorizon(Horizon, stored_as="fixed_horizon"):
    """The same H always. An integer `horizon=` means this."""

    horizon: Whole = field(convert=converters.whole(0, MAX_HORIZON))

    def longest(self) -> int:
        return int(self.horizon)

    def draw(self, step: Int[Array, ""], word: bits.Bits) -> Int[Array, ""]:
        return jnp.asarray(self.horizon, jnp.int32)


class TheoremHorizon(Horizon, stored_as="theorem_horizon"):
    """Equation (10), rounded up. `horizon=None` means this."""

    @property
    def stated(self) -> bool:
        return False

    @property
    def follows_theorem(self) -> bool:
        return type(self) is TheoremHorizon

    def prepare(self, discount: float, truncation: float) -> Horizon:
        return _tabulate(discount, truncation)


@functools.lru_cache(64)
def _tabulate(discount: float, truncation: float) -> Horizon:
    first, last = (int(h) for h in theorem_horizon([0, LAST_STEP], discount, truncation))
    check_length(last, f"At a discount of {discount:.10g}, equation (10)")
    covered = np.full(max(4096, 1 << (last - first + 2).bit_length()), LAST_STEP)
    if discount:
        covered[: last - first] = _steps_covered(np.arange(first, last), discount, truncation)
    slope = _slope(discount, truncation) if discount else 0.0
    return _TabulatedHorizon(first, slope, covered.astype(np.int32))  # type: ignore[arg-type]


class _TabulatedHorizon(Horizon, stored_as="tabulated_horizon"):
    """Float32 finds H to within one, and a table of where it grows settles it."""

    first: Int[Array, ""] = field(derived=True)
    slope: Float[Array, ""] = field(derived=True)
    covered: Int[Array, "n"] = field(derived=True)

    def longest(self) -> int:
        return int(self.first + (self.covered < LAST_STEP).sum())

    def draw(self, step: Int[Array, ""], word: bits.Bits) -> Int[Array, ""]:
        estimate = self.slope * jnp.log(step.astype(jnp.float32) + 1)
        grown = jnp.maximum(estimate - 0.5, 0).astype(jnp.int32)
        horizon = self.first + grown + (step >= lookup(self.covered, grown))
        return horizon + (step >= lookup(self.covered, grown + 1))


class GeometricHorizon(Horizon, stored_as="geometric_horizon"):
    """`base` plus a geometric extra with the given mean, drawn for each run and update.

    The default base is equation (10), which keeps the paper's guarantee.
    """

    mean: Number = field(convert=converters.real(1e-9))
    base: Horizon = field(default=None, convert=horizon_rule)
    is_random: ClassVar[bool] = True

    @property
    def follows_theorem(self) -> bool:
        return type(self) is GeometricHorizon and self.base.follows_theorem

    def prepare(self, discount: float, truncation: float) -> Horizon:
        return self.replace(base=self.base.prepare(discount, truncation))

    def longest(self) -> int:
        return self.base.longest() + bits.longest_geometric(-math.log1p(1 / self.mean))

    def draw(self, step: Int[Array, ""], word: bits.Bits) -> Int[Array, ""]:
        return self.base.draw(step, word) + bits.geometric(word, -jnp.log1p(1 / self.mean))


def check_length(horizon: int, cause: str) -> None:
    """Refuse horizons that could not be stored whole."""
    if horizon > MAX_HORIZON:
        raise ValueError(
            f"{cause} can give trajectories of {horizon:,} steps, past the limit of "
            f"{MAX_HORIZON:,}. Lower the discount, or state a horizon, such as horizon=10_000."
        )
