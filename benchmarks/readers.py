"""`load_mdp` on each form of file, beside the library call that only parses it."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import timing
from scipy import io

import jaxpg as pg


class Form(NamedTuple):
    suffix: str
    write: Callable[[pg.MDP, Path], object]
    parse: Callable[[Path], object]
    large: tuple[int, int, int]
    """The large Garnet's states, actions and successors."""


def table(mdp: pg.MDP) -> pd.DataFrame:
    names = "state", "action", "next_state", "probability", "reward"
    return pd.DataFrame({name: getattr(mdp.outcomes, name) for name in names})


def arrays(mdp: pg.MDP) -> dict[str, np.ndarray]:
    return {"P": mdp.successors.toarray().reshape(*mdp.shape, -1), "R": mdp.mean_rewards}


def write_text(mdp: pg.MDP, path: Path) -> None:
    table(mdp).to_csv(path, index=False)


def write_named(mdp: pg.MDP, path: Path) -> None:
    rows = table(mdp)
    for column in ("state", "action", "next_state"):
        rows[column] = "état " + rows[column].astype(str)
    rows.to_csv(path, index=False, sep=";", decimal=",")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    return dict(np.load(path))


SMALL, SPARSE, DENSE = (13, 3, 4), (25_000, 8, 5), (700, 6, 200)
FORMS = {
    "text": Form(".csv", write_text, pd.read_csv, SPARSE),
    "text, compressed": Form(".csv.gz", write_text, pd.read_csv, (5000, 8, 5)),
    "text with names and decimal commas": Form(
        ".csv", write_named, lambda path: pd.read_csv(path, sep=";", decimal=","), SPARSE
    ),
    "JSON rows": Form(
        ".json",
        lambda mdp, path: path.write_text(json.dumps(table(mdp).to_dict("records"))),
        lambda path: json.loads(path.read_bytes()),
        (5000, 8, 5),
    ),
    "Excel": Form(
        ".xlsx",
        lambda mdp, path: table(mdp).to_excel(path, index=False),
        pd.read_excel,
        (500, 8, 5),
    ),
    "P and R in `.npz`": Form(
        ".npz", lambda mdp, path: np.savez(path, **arrays(mdp)), read_arrays, DENSE
    ),
    "P and R from MATLAB": Form(
        ".mat", lambda mdp, path: io.savemat(path, arrays(mdp)), io.loadmat, DENSE
    ),
    "a saved MDP": Form(".npz", pg.save_mdp, read_arrays, SPARSE),
}


def each_form() -> None:
    timing.header("form", "outcomes", "`load_mdp`, ms", "parsing alone, ms")
    for name, form in FORMS.items():
        for size in (SMALL, form.large):
            with tempfile.TemporaryDirectory() as folder:
                mdp, path = pg.envs.garnet(*size), Path(folder, f"model{form.suffix}")
                form.write(mdp, path)
                calls = (pg.load_mdp, path, mdp.discount), (form.parse, path)
                best = (min(timing.timed(*call)[0] for _ in range(2)) for call in calls)
                timing.row(name, f"{np.prod(size):,}", *(f"{1e3 * each:,.1f}" for each in best))
