"""Two requests to XLA's CPU back end. They change the speed of a program, not its results."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

TESTED = jax.__version_info__ < (0, 13)
"""XLA answers a call that it cannot emit by aborting, so later versions go without these."""


def as_one_function(
    function: Callable[[list[Any]], list[Any]], arrays: list[Any], used: list[bool]
) -> list[Any]:
    """Emit a call as one function, with no dispatch between its operations.

    No argument may be optimised away. So all pass a barrier, which hides constants, and
    those not known to be `used` are returned as well.
    """

    def whole(arrays: list[Any]) -> tuple[list[Any], list[Any]]:
        idle = [array for array, flag in zip(arrays, used, strict=True) if not flag]
        return function(arrays), lax.optimization_barrier(idle)

    outputs = jax.jit(whole)(lax.optimization_barrier(arrays))
    outputs = set_xla_metadata(outputs, xla_cpu_small_call="true", inlineable="false")
    return lax.optimization_barrier(outputs)[0]


def stored(array: Any) -> Any:
    """Stop fusion here. A barrier alone does not: XLA drops barriers before it fuses."""
    return set_xla_metadata(_identity(array), inlineable="false")


@jax.jit
def _identity(array: Any) -> Any:
    return lax.optimization_barrier(array)
