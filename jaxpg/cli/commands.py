"""What each command does."""

import inspect
import itertools
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

import jaxpg as pg
from jaxpg.cli.arguments import ALGORITHMS


def run(arguments: Namespace) -> None:
    mdp, settings = _mdp(arguments), dict(arguments.settings)
    data, picture = _outputs(arguments, "result", ".nc", ".png")
    presets = {name: getattr(pg, ALGORITHMS[name]) for name in arguments.algorithm}
    grid: dict[str, Any] = {"algorithm": presets} if len(presets) > 1 else {}
    grid |= {name: value for name, value in settings.items() if isinstance(value, list)}
    known = {key for preset in presets.values() for key in inspect.signature(preset).parameters}

    def factory(algorithm: Any = presets[arguments.algorithm[0]], **point: Any) -> Any:
        """Where several algorithms run, each leaves out the keywords that only others have."""
        others = known - {*inspect.signature(algorithm).parameters}
        return algorithm(**{k: v for k, v in (settings | point).items() if k not in others})

    if "reinforce" in presets and "step_size" not in settings:
        raise ValueError("reinforce needs a step size, such as --set step_size=0.01.")
    names = " and ".join(preset.__name__ for preset in presets.values())
    title = f"{names} on {Path(arguments.mdp).name}"
    print(title, mdp, sep="\n")
    options = {k: getattr(arguments, k) for k in ("episodes", "seeds", "regret", "checkpoint")}
    started = time.perf_counter()
    result = pg.sweep(factory, mdp, grid=grid, **options)
    seconds = time.perf_counter() - started
    result.to_netcdf(data)
    first_gap = result.gap.isel(episode=0).mean().item()
    print(f"Optimal value {result.optimal_value.max():.6g}; first gap {first_gap:.4g}.")
    print(f"{int(result.steps.isel(episode=-1).sum()):,} steps in {seconds:.1f} s.")
    print(pg.stats.summary(result, digits=3).to_string(index=bool(grid)))
    _regret_and_gap(result, title).savefig(picture, dpi=150)
    print(f"Wrote {data} and {picture}.")


def solve(arguments: Namespace) -> None:
    mdp = _mdp(arguments)
    best = pg.solve(mdp)
    actions = pd.Series(mdp.action_names[best.policy.argmax(1)], dtype=str)
    columns = {"state": mdp.state_names, "value": best.values}
    table = pd.DataFrame(columns | {"action": actions.mask(mdp.terminal, "(terminal)")})
    print(mdp, f"Optimal value {best.value:.6f}", sep="\n")
    print(table.to_string(index=False, max_rows=None if arguments.all else 60))


def plot(arguments: Namespace) -> None:
    import xarray as xr

    source, chosen = arguments.result, arguments.output
    (picture,) = _outputs(arguments, arguments.kind, (chosen and chosen.suffix) or ".png")
    if not source.is_dir() and source.suffix != ".nc":
        raise ValueError(f"{source} is neither a .nc result nor a checkpoint folder.")
    result = pg.open_checkpoint(source) if source.is_dir() else xr.load_dataset(source)
    if not {"regret", "gap"} <= {*result.data_vars}:
        raise ValueError(f"{source} is not a jaxpg result: it has no regret and gap.")
    if arguments.kind == "sensitivity" and not arguments.by:
        raise ValueError("A sensitivity plot needs its setting, such as --by step_size.")
    draw = getattr(pg.plot, arguments.kind)
    if result.sizes.get("mdp", 1) > 1 and arguments.by != "mdp":
        ax = pg.plot.panels(draw, result, arguments.by)[0]
    else:
        ax = draw(result, arguments.by)
    figure: Any = ax.figure
    figure.savefig(picture, dpi=200)
    print(f"Wrote {picture}.")


def _regret_and_gap(result: Any, title: str) -> Any:
    from matplotlib.figure import Figure

    figure = Figure((8, 3.2), layout="constrained")
    figure.suptitle(title, parse_math=False)
    left, right = figure.subplots(1, 2)
    pg.plot.regret(result, ax=left)
    pg.plot.gap(result, ax=right)
    return figure


def _mdp(arguments: Namespace) -> "pg.MDP":
    name, options = arguments.mdp, dict(arguments.options)
    if arguments.discount is not None:
        options["discount"] = arguments.discount
    if name.replace("-", "_") in pg.envs.__all__:
        return getattr(pg.envs, name.replace("-", "_"))(**options)
    if Path(name).is_file() or Path(name).suffix:
        if not isinstance(options.get("terminal", []), list):
            options["terminal"] = [options["terminal"]]
        return pg.load_mdp(name, **options)
    if "-v" not in name:
        raise ValueError(
            f"{name!r} is not a file, a Gymnasium id such as FrozenLake-v1, or one of "
            f"{', '.join(pg.envs.__all__)}."
        )
    if "discount" not in options:
        raise ValueError(
            "A Gymnasium environment has no discount: give one, as in --discount 0.99."
        )
    return pg.from_gymnasium(name, **options)


def _outputs(arguments: Namespace, stem: str, *suffixes: str) -> list[Path]:
    """Paths to write, settled before the work starts. No file is replaced without --force."""
    if arguments.output is None:
        stems = (f"{stem}-{n}" if n > 1 else stem for n in itertools.count(1))
        choices = ([Path(name + suffix) for suffix in suffixes] for name in stems)
        return next(paths for paths in choices if not any(map(Path.exists, paths)))
    if arguments.output.suffix in {".png", ".pdf", ".svg"} - {suffixes[0]}:
        raise ValueError("--output names the .nc result. Use jaxpg plot for other pictures.")
    base = str(arguments.output).removesuffix(suffixes[0])
    paths = [Path(base + suffix) for suffix in suffixes]
    for path in paths:
        if path.exists() and not arguments.force:
            raise ValueError(f"{path} exists. Choose another --output, or add --force.")
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    return paths
