"""Means, quantiles and shares across seeds, with their intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy import special, stats

from jaxpg.stats.runs import checked


def mean(values: xr.DataArray, *, confidence: float = 0.95) -> xr.Dataset:
    """The mean, with Student's interval. One diverged run makes it inf."""
    values = checked(values)
    estimate, error, runs = moments(values, values.notnull())
    return statistic(values, estimate, *student(estimate, error, runs - 1, confidence))


def quantile(
    values: xr.DataArray, q: float | Sequence[float] = 0.5, *, confidence: float = 0.95
) -> xr.Dataset:
    """A quantile, with an interval between two runs that holds for any distribution.

    Several values of `q` make a dimension, `quantile`.
    """
    levels = np.asarray(q, float)
    if levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(f"q must be between 0 and 1, or a list of such numbers, not {q!r}.")
    level = xr.DataArray(levels, {"quantile": levels}, ["quantile"] * levels.ndim)
    values, tail = checked(values), _tail(confidence)
    ranked, runs = _ranked(values), values.count("seed")
    place = (runs - 1) * level
    below, above = _at(ranked, np.floor(place)), _at(ranked, np.ceil(place))
    estimate = (below + (place % 1) * (above - below)).where(np.isfinite(above), above)
    first = xr.apply_ufunc(stats.binom.ppf, tail, runs, level) - 1
    last = xr.apply_ufunc(stats.binom.isf, tail, runs, level)
    low = _at(ranked, first).where(first >= 0, -np.inf)
    return statistic(values, estimate, low, _at(ranked, last).where(last < runs, np.inf))


def interquartile_mean(values: xr.DataArray, *, confidence: float = 0.95) -> xr.Dataset:
    """The mean of the middle half of the runs, with the interval of Tukey and McLaughlin.

    It is finite unless more than a quarter of the runs diverged.
    """
    values = checked(values)
    ranked, runs = _ranked(values), values.count("seed")
    cut, rank = runs // 4, xr.DataArray(np.arange(values.sizes["seed"]), dims="seed")
    estimate, _, kept = moments(ranked, (rank >= cut) & (rank < runs - cut))
    winsorized = ranked.clip(_at(ranked, cut), _at(ranked, runs - cut - 1))
    _, error, _ = moments(winsorized, rank < runs)
    error = error * np.sqrt(runs * (runs - 1) / (kept * (kept - 1)))
    return statistic(values, estimate, *student(estimate, error, kept - 1, confidence))


def failure_rate(
    values: xr.DataArray, above: float | xr.DataArray = np.inf, *, confidence: float = 0.95
) -> xr.Dataset:
    """The share of runs that diverged or are `above` a limit, with Clopper and Pearson's interval.

    The limit may differ between MDPs, as `0.1 * result.optimal_value` does.
    """
    values, tail = checked(values), _tail(confidence)
    if np.isnan(above).any():
        raise ValueError("above must be a number, not NaN.")
    failed, runs = ((values > above) | np.isinf(values)).sum("seed"), values.count("seed")
    low = special.betaincinv(failed, runs - failed + 1, tail).where(failed > 0, 0.0)
    high = special.betaincinv(failed + 1, runs - failed, 1 - tail).where(failed < runs, 1.0)
    return statistic(values, failed / runs, low, high)


def statistic(values: xr.DataArray, estimate: Any, low: Any, high: Any) -> xr.Dataset:
    """What every statistic returns. `values` has an entry for each run that it rests on."""
    known = estimate.notnull()
    fields = {
        "estimate": estimate,
        "low": low.where(known),
        "high": high.where(known),
        "runs": values.count("seed"),
        "diverged": xr.apply_ufunc(np.isinf, values).sum("seed"),
    }
    for name in fields.keys() & {*estimate.coords, *estimate.dims}:
        raise ValueError(f"Statistics use the name {name!r}. Use result.rename({name}=...) first.")
    return xr.Dataset(fields).transpose(*estimate.dims).drop_attrs()


def moments(values: xr.DataArray, used: xr.DataArray) -> tuple[xr.DataArray, ...]:
    """The mean of the values that are `used`, its standard error, and their number."""
    runs = used.sum("seed")
    with np.errstate(all="ignore"):
        centre = values.where(used, 0).sum("seed", skipna=False) / runs
        squares = ((values - centre) ** 2).where(used, 0).sum("seed", skipna=False)
        return centre, (squares / (runs * (runs - 1))) ** 0.5, runs


def student(
    estimate: xr.DataArray, error: xr.DataArray, freedom: xr.DataArray, confidence: float
) -> tuple[xr.DataArray, xr.DataArray]:
    """The ends of Student's interval. An infinite estimate is its own interval."""
    reach = (error * special.stdtrit(freedom, 1 - _tail(confidence))).where(freedom > 0, np.inf)
    reach = reach.where(np.isfinite(estimate), 0)
    return estimate - reach, estimate + reach


def _tail(confidence: float) -> float:
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, such as 0.95, not {confidence!r}.")
    return (1 - confidence) / 2


def _ranked(values: xr.DataArray) -> xr.DataArray:
    """The runs in rising order, NaN last."""
    values = values.drop_vars([name for name, c in values.coords.items() if "seed" in c.dims])
    return values.copy(data=np.sort(values.to_numpy(), values.get_axis_num("seed")))


def _at(ranked: xr.DataArray, rank: Any) -> xr.DataArray:
    return ranked.isel(seed=rank.fillna(0).clip(0, ranked.sizes["seed"] - 1).astype(int))
