"""The experiments of docs/study.md: notebook 2 at full size, and the paper's open question.

Figures go to a folder, and tables to the terminal.
"""

import argparse
import base64
import os
from pathlib import Path

import nbclient
import nbformat
import xarray as xr

import jaxpg as pg

NOTEBOOK = Path(__file__).parent.parent / "notebooks" / "2_the_paper_tried.ipynb"
FIGURES = ("steps", "bound", "bad_episodes", "batches", "bias", "baselines")
TUNED = {"step_constant": [0.3, 1, 3, 10, 30, 100], "regularization": [0.0005, 0.005, 0.05, 0.5]}


def the_paper_tried(folder: Path, scale: float) -> None:
    notebook, names = nbformat.read(NOTEBOOK, 4), iter(FIGURES)
    notebook.cells.insert(
        0, nbformat.v4.new_code_cell("%config InlineBackend.figure_format = 'retina'")
    )
    nbclient.NotebookClient(notebook).execute(env=os.environ | {"JAXPG_SCALE": str(8 * scale)})
    for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
        data = output.get("data", {})
        if "image/png" in data:
            (folder / f"{next(names)}.png").write_bytes(base64.b64decode(data["image/png"]))
        elif output.get("name") != "stderr":
            print(data.get("text/plain") or output["text"], end="\n\n", flush=True)


def entropy_or_barrier(folder: Path, scale: float) -> None:
    """The theorem's schedule with either regularizer, with and without post-processing."""
    mdps = {
        "Garnet": pg.envs.garnet(),
        "RiverSwim": pg.envs.river_swim(discount=0.9).replace(initial=None),
        "FrozenLake": pg.from_gymnasium("FrozenLake-v1", 0.95, initial=None),
    }
    parts = {
        "regularizer": {"log-barrier": pg.LogBarrier(), "entropy": pg.Entropy()},
        "post_process": {"mix": pg.Mix(), "none": None},
    }
    size = {"episodes": round(2**14 * scale) - 2, "seeds": 256}  # just before a phase ends
    runs = pg.sweep(pg.phased_reinforce, mdps, grid=parts | TUNED, **size)
    best = pg.stats.best(runs.regret.isel(episode=-1, drop=True), list(TUNED))
    scored = runs.sel({name: best[name] for name in TUNED}).isel(seed=slice(1, None, 2))
    final = scored.isel(episode=-1).reset_coords(drop=True)
    entropy, barrier = (
        final.regret.sel(regularizer=x, drop=True) for x in ("entropy", "log-barrier")
    )
    tables: dict[str, xr.Dataset] = {
        "Regret at the best settings": best,
        "Entropy's regret less the barrier's": pg.stats.compare(entropy, barrier),
        "Runs that end with over half their first gap": pg.stats.failure_rate(
            final.gap / scored.gap.isel(episode=0).reset_coords(drop=True), above=0.5
        ),
    }
    for title, statistic in tables.items():
        print(title, pg.stats.table(statistic, digits=3).to_string(), "", sep="\n")
    ax = pg.plot.average_regret(scored.sel(mdp="Garnet").drop_vars(list(TUNED)))
    ax.figure.savefig(folder / "entropy.png", dpi=200)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the episodes")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    the_paper_tried(arguments.folder, arguments.scale)
    entropy_or_barrier(arguments.folder, arguments.scale)
