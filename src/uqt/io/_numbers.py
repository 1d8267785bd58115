"""Cells as numbers, whichever decimal mark and thousands separator they were saved with."""

import re
from collections.abc import Sequence

import numpy as np

MISSING = {"", "[Not Available]", *"NA na N/A n/a #N/A <NA> NaN nan NULL null None - . '--".split()}  # noqa: SIM905
EXACT_VALUES, MAX_VALUES = 10_000_000, 500_000_000

_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d(?:[\d.,'\u2019\xa0\u202f]| \d{3})*(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:[,' \u2019\xa0\u202f]\d{3})+(?![\d,])")
_SWAP_MARKS = str.maketrans(",.", ".,")
# Uses of a point that cannot be a thousands separator, and commas that can be nothing else.
_DECIMAL_POINT = re.compile(r"\.(?:(?!\d{3}(?![\deE]))|(?<=\d{4}\.)|(?<=\D0\.)|(?<=\D\.)|(?<=,\d{3}\.))|,\d{3},")


def is_number(cell: str) -> bool:
    """Whether the cell is a number in some locale."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def parse_untidy(cell: str, decimal: str | None) -> float:
    """Allow for stray spaces and thousands separators; infinity marks a cell that is no number."""
    if (cell := cell.strip().replace("\u2212", "-")) in MISSING:
        return np.nan
    cell = cell.translate(_SWAP_MARKS) if decimal == "," else cell
    try:
        return float(_GROUPED.sub(lambda match: re.sub(r"\D", "", match[0]), cell))
    except ValueError:
        return np.inf


def find_decimal_mark(cells: Sequence[str], insist: bool = True) -> str | None:
    """The mark, if the cells show it. Unless told not to `insist`, refuse marks that could be either."""
    numbers = [cell.strip() for cell in cells if ("," in cell or "." in cell) and cell != "."][:10_000]
    text = "\n".join(["", *numbers])
    points, commas = (len(_DECIMAL_POINT.findall(view)) for view in [text, text.translate(_SWAP_MARKS)])
    if points or commas:
        return "." if points >= commas else ","
    if not (numbers and insist):
        return None
    # Only the likes of 1.234 are left. A fixed format gives every value decimals; grouping leaves 234 bare.
    if "," not in text and not any(cell.strip().isdigit() and int(cell) for cell in cells):
        return "."
    raise ValueError(
        f"In {numbers[0]!r}, the mark could separate decimals or thousands. "
        "Save it without the latter, or in bulk tables name the decimal mark with `decimal='.'` or `decimal=','`."
    )


def narrowed(values: np.ndarray, n_values: int) -> np.ndarray:
    """Round part of a table of `n_values` to float32, unless that changes a count or a small table's totals."""
    if n_values > MAX_VALUES:
        raise ValueError(f"There are more than the limit of {MAX_VALUES:,} values. Read fewer samples at a time.")
    if values.dtype == np.float32 or np.fmax.reduce(values, None, initial=0) > 2**24:
        return values
    single = values.astype(np.float32)
    return single if n_values > EXACT_VALUES or np.nansum(np.abs(values - single)) < 0.001 else values
