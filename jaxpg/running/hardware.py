"""What the machines that compute have."""

import os
from typing import NamedTuple

import jax
import psutil
from jax import export


class Hardware(NamedTuple):
    """One machine, or one worker of a cluster."""

    platform: str
    """One of cpu, cuda, rocm and tpu."""
    slots: int
    """How many tiles it advances at once: one on each core or device."""
    memory: int
    """The bytes that each of those has."""


def default_platform() -> str:
    """That of the accelerator, if JAX sees one."""
    return export.default_export_platform()


def devices_of(platform: str) -> list[jax.Device]:
    """This process's devices of one platform."""
    return jax.local_devices(backend=platform)


def platform_of(device: str | None) -> str:
    """The platform that a call's `device` names, or the default one for None."""
    if device not in (None, "cpu", "gpu", "tpu"):
        raise ValueError(f"device must be 'cpu', 'gpu', 'tpu' or None, not {device!r}.")
    if device == "cpu":
        return "cpu"
    found = default_platform()
    if device not in (None, "gpu" if found in ("cuda", "rocm") else found):
        raise ValueError(
            f"device={device!r} was asked for, but JAX's default device here is {found!r}. Check "
            "that JAX is installed with its plugin for that device, or leave `device` out."
        )
    return found


def cores() -> int:
    """How many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def measure(platform: str, threads: int | None = None, memory_limit: int | None = None) -> Hardware:
    """This process's hardware of one platform, within the limits that a cluster has set for it."""
    devices = devices_of(platform)
    free = min(psutil.virtual_memory().available, memory_limit or 2**63)
    if platform == "cpu":
        slots = threads or max(len(devices), cores())
        return Hardware("cpu", slots, free // slots)
    memory = (devices[0].memory_stats() or {}).get("bytes_limit", free)
    return Hardware(platform, min(len(devices), threads or len(devices)), memory)
