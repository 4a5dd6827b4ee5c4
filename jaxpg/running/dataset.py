"""The result: an xarray Dataset, put together from an outline and the ledgers."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Bool, Int, Shaped

from jaxpg.agents.algorithm import BOUND_DELTA
from jaxpg.running import grid
from jaxpg.running.grid import Label
from jaxpg.running.ledger import Ledger, Rows, run_keys
from jaxpg.running.outline import LABELLED, Outline, VariableOutline

Places = Int[np.ndarray, "n"]


class _Block(NamedTuple):
    """Runs in one ledger, on MDPs with the same states and actions."""

    ledger: Ledger
    rows: Rows
    runs: Places
    """Their places in the result, with the grid and the seeds flattened."""
    labels: dict[str, Places]
    """The places of the MDP's states and actions among those of all MDPs."""
    end: int


def assemble(outline: Outline, ledgers: dict[str, Ledger], devices: set[str]) -> xr.Dataset:
    """The dataset. What has not been computed yet is NaN."""
    axes, record = dict(outline["axes"]), np.array(outline["record"])
    seeds = np.array(outline["seeds"], np.uint64)
    unions = {
        name: _union([each[i] for each in outline["names"]]) for i, name in enumerate(LABELLED)
    }
    blocks = list(_blocks(outline, ledgers, {name: union[1] for name, union in unions.items()}))
    outer = [*axes, "seed"], (*map(len, axes.values()), len(seeds))
    runs = len(outline["points"]) * len(seeds)

    filled, finished = np.zeros((runs, len(record)), bool), np.zeros(runs, bool)
    for ledger in {block.ledger for block in blocks}:
        ledger.reserve(ledger.keys[:0], record)
    for block in blocks:
        filled[block.runs] = ~block.ledger.missing(block.rows, record)
        finished[block.runs] = block.ledger.columns["ended_at"][block.rows] == block.end
    sizes = {name: len(union[0]) for name, union in unions.items()}
    arrays = {
        name: _gather(name, variable, blocks, runs, record, sizes)
        for name, variable in outline["variables"].items()
    }
    overflowed = arrays.pop("diverged", np.zeros_like(filled)) | ~np.isfinite(arrays["regret"])
    lost = np.logical_or.accumulate(filled & overflowed, 1)

    variables: dict[str, xr.Variable] = {}
    for name, values in arrays.items():
        variable = outline["variables"][name]
        known, gone = (finished, lost[:, -1]) if variable["final"] else (filled, lost)
        values = _overwritten(values, gone, variable["after_divergence"])
        values = _overwritten(values, ~known, np.nan)
        dims = [*outer[0], *([] if variable["final"] else ["episode"]), *variable["dims"]]
        units = {"units": variable["units"]} if variable["units"] else {}
        variables[name] = xr.Variable(dims, values.reshape(*outer[1], *values.shape[1:]), units)
    variables["diverged"] = xr.Variable(outer[0], lost[:, -1].reshape(outer[1]))
    coordinates = {
        **{name: grid.coordinate(labels) for name, labels in axes.items()},
        "seed": seeds if seeds.max() >= 2**63 else seeds.astype(np.int64),
        "episode": record,
        **{name: union[0] for name, union in unions.items()},
    }
    status = {
        "device": ", ".join(sorted(devices)),
        "diverged_runs": int(lost[:, -1].sum()),
        "complete": int(filled.all() and finished.all()),
    }
    result = xr.Dataset(
        variables | _of_points(outline), coordinates, outline["attributes"] | status
    )
    if "streams" in result.attrs:  # so that a variable taken out of the result still tells it
        result["mdp"].attrs["streams"] = result.attrs["streams"]
    return result


def _blocks(
    outline: Outline, ledgers: dict[str, Ledger], labels: dict[str, list[Places]]
) -> Iterator[_Block]:
    seeds, points = np.array(outline["seeds"], np.uint64), outline["points"]
    firsts: dict[str, int] = {}
    alike = [firsts.setdefault(repr(names), mdp) for mdp, names in enumerate(outline["names"])]
    by_ledger: dict[str, list[int]] = defaultdict(list)
    for place, point in enumerate(points):
        by_ledger[point["ledger"]].append(place)
    for name in by_ledger.keys() & ledgers.keys():
        places, ledger = np.array(by_ledger[name]), ledgers[name]
        rows = ledger.find(run_keys([points[place]["identity"] for place in places], seeds))
        runs = (places[:, None] * len(seeds) + np.arange(len(seeds))).ravel()
        mdps = np.repeat([alike[points[place]["names"]] for place in places], len(seeds))
        for mdp in np.unique(mdps[rows >= 0]):
            chosen = (mdps == mdp) & (rows >= 0)
            own = {kind: each[mdp] for kind, each in labels.items()}
            yield _Block(ledger, rows[chosen], runs[chosen], own, points[places[0]]["end"])


def _gather(
    name: str,
    variable: VariableOutline,
    blocks: list[_Block],
    runs: int,
    record: Int[np.ndarray, "E"],
    sizes: dict[str, int],
) -> Shaped[np.ndarray, "runs ..."]:
    """One variable for all runs. It is NaN where an MDP is smaller than the others."""
    final, dims = variable["final"], variable["dims"]
    inner = tuple(sizes.get(dim, size) for dim, size in zip(dims, variable["shape"], strict=True))
    key, shape = (f"final.{name}", inner) if final else (f"record.{name}", (len(record), *inner))
    gathered = np.zeros((runs, *shape), variable["dtype"])
    for ledger, rows, places, labels, _ in blocks:
        if key not in ledger.columns:
            continue
        values = ledger.columns[key][rows if final else ledger.cells(rows, record)]
        index = [*map(np.arange, values.shape[1:])]
        for axis, dim in enumerate(dims, len(index) - len(dims)):
            index[axis] = labels.get(dim, index[axis])
        if values.shape[1:] == shape and all((np.diff(each) > 0).all() for each in index):
            gathered[places] = values
        else:
            gathered = gathered if gathered.dtype.kind == "f" else gathered.astype(np.float64)
            gathered[places] = np.nan
            gathered[np.ix_(places, *index)] = values
    return gathered


def _overwritten(
    values: np.ndarray, where: Bool[np.ndarray, "..."], by: float | None
) -> np.ndarray:
    if by is not None and where.any():
        values = values.astype(np.float64, copy=False)
        values[where] = by
    return values


def _of_points(outline: Outline) -> dict[str, xr.Variable]:
    """The variables that do not depend on the seed."""
    points, dims = outline["points"], [name for name, _ in outline["axes"]]
    shape = tuple(len(labels) for _, labels in outline["axes"])
    variables: dict[str, xr.Variable] = {
        name: xr.Variable(dims, np.reshape([point[name] for point in points], shape))  # type: ignore[literal-required]
        for name in ("optimal_value", "reference_value")
        if name in points[0]
    }
    bounds = [point.get("bound") for point in points]
    if any("bound" in point for point in points):
        variables["covered"] = xr.Variable(dims, np.reshape([*map(bool, bounds)], shape))
    if any(bounds):
        table = np.reshape(
            [each or [np.nan] * len(outline["record"]) for each in bounds], (*shape, -1)
        )
        variables["regret_bound"] = xr.Variable([*dims, "episode"], table, {"delta": BOUND_DELTA})
    return variables


def _union(name_lists: list[list[Label]]) -> tuple[np.ndarray, list[Places]]:
    """All MDPs' labels, as text unless all are numbers, and each MDP's places among them."""
    if any(isinstance(names[0], str) for names in name_lists):
        name_lists = [list(map(str, names)) for names in name_lists]
    places, labels = pd.factorize(np.concatenate([np.array(names) for names in name_lists]))
    return np.array(labels.tolist()), np.split(places, np.cumsum([*map(len, name_lists)])[:-1])
