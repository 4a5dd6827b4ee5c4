"""Requests to XLA, mostly to its CPU back end, about where it fuses and where it rounds."""

import functools
import warnings
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxpg.lanes import trial

T = TypeVar("T")

TESTED = jax.__version_info__ < (0, 13)
"""XLA answers a kernel that it cannot emit by aborting, so later versions are put on trial."""
CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": 2}
"""At level 3, LLVM unrolls the loop over 16 or 32 lanes instead of vectorising it."""
GPU_OPTIONS: dict[str, int] = {"xla_gpu_exclude_nondeterministic_ops": True}
"""It covers what `accelerator` has no rule for, such as a very large scatter in a user's code."""


@functools.cache
def has_kernels() -> bool:
    """Whether this version of JAX compiles kernels, and gives the right results with them."""
    if TESTED or trial.passed():
        return True
    warnings.warn(
        f"jaxpg's fast CPU kernels do not work with JAX {jax.__version__}, so runs will be several "
        "times slower. Upgrade jaxpg, or install 'jax<0.13'.",
        RuntimeWarning,
        stacklevel=2,
    )
    return False


@functools.cache
def compiler_options(platform: str) -> dict[str, int] | None:
    """The options of `jax.jit` for a platform, less any that this version of XLA has dropped."""
    if platform in ("gpu", "cuda", "rocm"):
        return GPU_OPTIONS
    if platform != "cpu" or jax.config.values.get("jax_disable_most_optimizations"):
        return None
    return {name: value for name, value in CPU_OPTIONS.items() if TESTED or _accepts(name, value)}


def _accepts(option: str, value: int) -> bool:
    place = jax.sharding.SingleDeviceSharding(jax.local_devices(backend="cpu")[0])
    lowered = jax.jit(lax.neg).lower(jax.ShapeDtypeStruct((), np.float32, sharding=place))
    try:
        lowered.compile({option: value})  # type: ignore[dict-item]
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _marked(value: T, **attributes: str) -> T:
    from jax.experimental.xla_metadata import set_xla_metadata  # only kernels may depend on it

    return set_xla_metadata(value, **attributes)


def as_one_function(
    function: Callable[[list[Array]], list[Array]], arrays: list[Array], used: list[bool]
) -> list[Array]:
    """Emit a call as one function, with no dispatch between its operations.

    No argument may be optimised away. So all pass a barrier, which hides constants, and
    those not known to be `used` are returned as well.
    """

    def whole(arrays: list[Array]) -> tuple[list[Array], list[Array]]:
        idle = [array for array, flag in zip(arrays, used, strict=True) if not flag]
        return function(arrays), lax.optimization_barrier(idle)

    outputs = jax.jit(whole)(lax.optimization_barrier(arrays))
    outputs = _marked(outputs, xla_cpu_small_call="true", inlineable="false")
    return lax.optimization_barrier(outputs)[0]


def stored(array: Array) -> Array:
    """Stop fusion here. A barrier alone does not: XLA drops barriers before it fuses."""
    return _marked(_identity(array), inlineable="false")


def stored_words(first: Array, second: Array) -> list[Array]:
    """`stored` for two arrays of 32-bit words. A loop has one output, so they become complex."""
    both = stored(lax.complex(*(lax.bitcast_convert_type(x, np.float32) for x in (first, second))))
    # Taken apart in one flat loop each, since the last entries of such a loop are not vectorised.
    parts = lax.real(both.ravel()), lax.imag(both.ravel())
    return [stored(lax.bitcast_convert_type(x, first.dtype)).reshape(first.shape) for x in parts]


def rounded(array: Array) -> Array:
    """Keep XLA from merging the operation that gave `array` with the next one.

    It merges in some tile widths and not in others, which would make a run's last bits depend
    on its neighbours. A subnormal number is not 0 to the compiler, but is to the running code.
    """
    if array.dtype not in (np.float32, np.float64):
        return array
    return lax.add(array, np.finfo(array.dtype).smallest_subnormal)


@jax.jit
def _identity(array: Array) -> Array:
    return lax.optimization_barrier(array)
