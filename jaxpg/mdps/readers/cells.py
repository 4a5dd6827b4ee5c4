"""The cells of a transition table, as people and spreadsheets write them."""

import re
from collections.abc import Iterable
from fractions import Fraction

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

NUMERIC = ("probability", "reward", "cost", "reward_std")
_FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "t", "y"), True),
    **dict.fromkeys(("0", "false", "no", "f", "n", ""), False),
}
_AMBIGUOUS = "is ambiguous. Pass decimal='.' or ','"
_CURRENCIES = "$€£¥"
_AROUND_DIGITS = f"+-−–%() \u00a0\u202f{_CURRENCIES}"
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+(?:{1}\d*)?"


def tidy(frame: pd.DataFrame, typed: bool) -> pd.DataFrame:
    """Make each column either numbers or text without surrounding spaces.

    Args:
        frame: Columns under their own names.
        typed: Whether cells may be numbers already, as in a workbook or a DataFrame.

    Returns:
        The same columns.
    """
    if not typed:
        stripped = {name: list(map(str.strip, cells.to_numpy())) for name, cells in frame.items()}
        return pd.DataFrame(stripped, frame.index, dtype=object)
    tidied = {}
    for name, cells in frame.items():
        if name in NUMERIC and cells.dtype == object:
            cells = cells.mask(cells.eq("")).infer_objects()
            if cells.dtype == object:
                cells = cells.map(_unambiguous)
        tidied[name] = cells if cells.dtype.kind in "iufb" else text(cells)
    return pd.DataFrame(tidied)


def are_empty(cells: pd.Series) -> Bool[np.ndarray, "N"]:
    """Find the empty cells.

    Args:
        cells: A column from `tidy`.

    Returns:
        Whether each is empty.
    """
    return cells.to_numpy() == "" if cells.dtype == object else cells.isna().to_numpy()


def refuse(cells: pd.Series, bad: pd.Series | Bool[np.ndarray, "N"], fault: str) -> None:
    """Raise for the first bad cell, naming its line.

    Args:
        cells: A column.
        bad: Which of its cells are wrong.
        fault: What is wrong with them, and the remedy.
    """
    if bad.any():
        first = np.argmax(bad)
        cell = text(cells.iloc[[first]]).item()
        raise ValueError(f"{cells.index.name} {cells.index[first]}: {cells.name} {cell!r} {fault}.")


def decimal_mark(columns: Iterable[pd.Series], separator: str | None) -> str | None:
    """The mark that the numbers themselves prove, as "0,8" does and "1,000" does not.

    Args:
        columns: The columns of numbers.
        separator: Of the table's cells, if it was text.

    Returns:
        ".", "," or None if nothing proves it.
    """
    texts = [cells for cells in columns if cells.dtype.kind not in "iufb"]
    for mark, other in (",.", ".,"):
        for cells in texts:
            if mark in "".join(cells.to_numpy(object)):
                grouped = _GROUPED.format(re.escape(mark), re.escape(other))
                for cell in cells.to_numpy(object):
                    is_last = cell.rfind(mark) > cell.rfind(other)
                    if is_last and not re.fullmatch(grouped, cell.strip(_AROUND_DIGITS)):
                        return mark
    if separator == ";":  # such tables mostly come from places that write a thousand as 1.000
        for cells in texts:
            refuse(cells, cells.str.contains(".", regex=False), _AMBIGUOUS)
    return None


def numbers(cells: pd.Series, decimal: str | None) -> Float[np.ndarray, "N"]:
    """Parse a column, with group separators, percentages, fractions, a currency or brackets.

    Args:
        cells: A column.
        decimal: The decimal mark, if it is known.

    Returns:
        The numbers.
    """
    if cells.dtype.kind in "iufb":
        return cells.to_numpy(np.float64)
    codes, _ = pd.factorize(cells.to_numpy(object))
    _, firsts = np.unique(codes, return_index=True)
    return _distinct_numbers(cells.iloc[firsts], decimal)[codes]


def _distinct_numbers(cells: pd.Series, decimal: str | None) -> Float[np.ndarray, "N"]:
    """`numbers` for each cell's first occurrence. Most tables repeat a few numbers."""
    mark = decimal or "."
    group = "," if mark == "." else "."
    written, joined = cells, "".join(cells.to_numpy(object))
    currencies = [sign for sign in _CURRENCIES if sign in joined]
    if len(currencies) == 1:
        written = written.str.replace(rf"\s*[{currencies[0]}]\s*", "", regex=True)
    if "(" in joined:  # accountants write a loss in brackets
        written = written.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    if re.search(r"[\s'−–]", joined):
        written = written.str.replace(r"[\s'\u00a0\u202f](?=\d{3}|%)", "", regex=True)
        written = written.str.replace("[−–]", "-", regex=True)
    if group in joined:
        grouped = written.str.contains(group, regex=False)
        valid = written.str.fullmatch(_GROUPED.format(re.escape(group), re.escape(mark)))
        refuse(cells, grouped & ~valid, f"does not use the table's decimal mark, {mark!r}")
        refuse(cells, grouped & (decimal is None), _AMBIGUOUS)
        written = written.str.replace(group, "", regex=False)
    if mark == ",":
        written = pd.Series([cell.replace(",", ".") for cell in written], cells.index, object)
    scale: float | Float[np.ndarray, "N"] = 1.0
    if "%" in joined:
        scale, written = (
            np.where(written.str.endswith("%"), 100.0, 1.0),
            written.str.removesuffix("%"),
        )
    try:
        return written.to_numpy(object).astype(np.float64) / scale
    except ValueError:
        values = written.map({cell: _number(cell) for cell in written.unique()}).to_numpy(
            np.float64
        )
        refuse(cells, np.isnan(values), "is not a number. Write it as 0.25, 25% or 1/4")
        return values / scale


def flags(cells: pd.Series) -> Bool[np.ndarray, "N"]:
    """Parse a yes-or-no column.

    Args:
        cells: A column.

    Returns:
        Its flags. An empty cell is false.
    """
    values = _flags(cells)
    refuse(cells, values.isna(), "is neither true nor false. Write 1 or 0")
    return values.to_numpy(bool)


def are_flags(cells: pd.Series) -> bool:
    """Whether a column holds only yes and no.

    Args:
        cells: A column.

    Returns:
        True if so.
    """
    return bool(_flags(cells).notna().all())


def text(cells: pd.Series) -> pd.Series:
    """A column as text without surrounding spaces. A missing cell is empty.

    Args:
        cells: A column.

    Returns:
        The text of each cell.
    """
    stripped = [str(cell).strip() for cell in cells.to_numpy(object, na_value="")]
    return pd.Series(stripped, cells.index, object, cells.name)


def _flags(cells: pd.Series) -> pd.Series:
    """True, False, or a missing value where a cell is neither."""
    written = text(cells)
    words = {cell: re.sub(r"(?<=\d)[.,]0+(e\+00)?$", "", cell.lower()) for cell in written.unique()}
    return written.map({cell: _FLAGS.get(word) for cell, word in words.items()})


def _unambiguous(cell: object) -> object:
    """Write a number that stands among text so that its point is never taken for thousands."""
    if isinstance(cell, float) and re.search(r"\.\d{3}$", str(cell)):
        return f"{cell}0"
    return cell


def _number(cell: str) -> float:
    try:
        return float(Fraction(cell) if "/" in cell else cell)
    except (ValueError, ArithmeticError):
        return np.nan
