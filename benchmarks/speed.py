"""Print the tables of docs/performance.md: all, or those named. Run nothing beside it."""

import argparse
import os
import platform

import methods
import overheads
import planning
import readers
import real_mdps
import rivals
import timing
import workloads

SECTIONS = {
    "table": lambda: workloads.against_numba(workloads.TABLE),
    "real": real_mdps.against_numba,
    "sizes": lambda: workloads.against_numba(workloads.OTHER_SIZES),
    "everyday": lambda: timing.isolated(workloads.against_everyday_jax),
    "parts": lambda: timing.isolated(methods.each_part),
    "rivals": lambda: timing.isolated(rivals.against_numba),
    "agents": lambda: timing.isolated(methods.each_agent),
    "float64": lambda: timing.isolated(methods.in_float64),
    "growth": lambda: timing.isolated(real_mdps.growth),
    "uneven": lambda: timing.isolated(methods.uneven_episodes),
    "mixing": lambda: timing.isolated(methods.slow_mixing),
    "orchestration": lambda: timing.isolated(overheads.orchestration),
    "latency": lambda: timing.isolated(overheads.latency),
    "scale": overheads.scale,
    "solve": lambda: timing.isolated(planning.against_quantecon),
    "models": planning.large_model,
    "readers": lambda: timing.isolated(readers.each_form),
}


def machine() -> str:
    import jax

    devices = jax.local_devices()
    return (
        f"JAX {jax.__version__} on {len(devices)} × {devices[0].device_kind}; "
        f"{os.cpu_count()} {platform.machine()} cores. Rates are millions of steps a second."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}")
    names = parser.parse_args().sections or SECTIONS
    if unknown := {*names} - {*SECTIONS}:
        parser.error(f"there is no section {min(unknown)!r}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # processes share a GPU
    print(timing.isolated(machine))
    for name in names:
        SECTIONS[name]()
