"""A panel for each MDP, or for each value of another dimension."""

from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import xarray as xr
from matplotlib.axes import Axes

from jaxpg.plot.canvas import literal
from jaxpg.stats.runs import label

_PANEL = 2.3, 2.6
"""Inches. Three fill a page's width."""


def panels(
    draw: Callable[..., Axes], result: xr.Dataset, *args: Any, over: str = "mdp", **options: Any
) -> list[Axes]:
    """Call a plot, such as `gap`, once for each value of `over`, each on its own scale."""
    if over not in result.dims:
        raise ValueError(f"The result has no dimension {over!r} to make panels of.")
    count = result.sizes[over]
    with plt.rc_context({"font.size": 8, "axes.spines.top": False, "axes.spines.right": False}):
        size = _PANEL[0] * count, _PANEL[1]
        _, (axes,) = plt.subplots(1, count, figsize=size, layout="constrained", squeeze=False)
        for i, ax in enumerate(axes):
            draw(result.isel({over: i}), *args, ax=ax, **options)
            literal(ax.set_title(label(result[over].to_numpy()[i])))
    legends = [ax.get_legend() for ax in axes]
    texts = {tuple(x.get_text() for x in (each.get_title(), *each.texts)) for each in legends}
    for i, legend in enumerate(legends):
        if len(texts) == 1 and i != (count - 1) // 2:
            legend.remove()
        else:
            legend.set(loc="upper center", bbox_to_anchor=(0.5, -0.3), frame_on=False)
            plt.setp((legend.get_title(), *legend.texts), fontsize=7)
    return list(axes)
