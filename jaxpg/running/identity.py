"""Whether a request continues the study that a checkpoint holds."""

import json
from pathlib import Path
from typing import Any

from jaxpg.running import settings
from jaxpg.running.request import Request


def study_of(request: Request, earlier: dict[str, Any] | None = None) -> dict[str, Any]:
    """What identifies the study, in JSON: its options, and the settings at each grid point."""
    options = {
        "regret": request.regret,
        "the grid's keys": sorted(request.axes),
        "metrics": sorted(request.metrics.keys() - {"progress", "regret"}),
        **settings.describe({k: m for k, m in request.metrics.items() if k.startswith("own ")}),
    }
    points = {_place_key(point.place): point.settings for point in request.points}
    return {"options": options, "points": (earlier["points"] if earlier else {}) | points}


def require_same(stored: dict[str, Any] | None, request: Request, folder: Path) -> None:
    """Refuse, naming the differences, unless the request only repeats or extends the study."""
    if stored is None:
        return
    asked = study_of(request)
    differences = _differences(stored["options"], asked["options"])
    if not differences:
        points = asked["points"]
        if not points.keys() & stored["points"].keys():
            points = _rebuilt(next(iter(stored["points"])), request)
        differences = [] if points else ["none of its MDPs or grid values is in this call"]
        for place in points.keys() & stored["points"].keys():
            differences += _differences(stored["points"][place], points[place])
    if differences:
        raise ValueError(
            f"{folder} holds another study: {'; '.join(sorted(set(differences))[:6])}. "
            "Use another folder, or repeat the call that made it."
        )


def _place_key(place: dict[str, Any]) -> str:
    """The same for 1 and 1.0."""
    whole = {k: int(v) for k, v in place.items() if isinstance(v, float) and v.is_integer()}
    return json.dumps(place | whole, sort_keys=True)


def _rebuilt(key: str, request: Request) -> dict[str, Any]:
    """The settings that this request gives at a stored point, if its labels are its values."""
    place = json.loads(key)
    for name, label in place.items():
        if label not in request.axes[name] and (name == "mdp" or isinstance(label, str)):
            return {}
    return {key: request.point(place).settings}


def _differences(stored: dict[str, Any], asked: dict[str, Any]) -> list[str]:
    names = stored.keys() | asked.keys()
    changed = {
        name for name in names if json.dumps(stored.get(name)) != json.dumps(asked.get(name))
    }
    return [
        f"{'the MDP, by its hash,' if name == 'mdp' else name} was "
        f"{stored.get(name)!r} and is now {asked.get(name)!r}"
        for name in changed
        if name.rpartition(".")[0] not in changed  # a part that changed speaks for its settings
    ]
