"""A table of text: a sample sheet, labels, coordinates, or the names of a matrix's cells and genes."""

from collections.abc import Callable, Collection
from contextlib import closing
from io import StringIO
from pathlib import Path

import pandas as pd

from uqt.io._header import geo_notes
from uqt.io._text import filled_width, is_comment, read_head, read_lines
from uqt.io._vocabulary import SAMPLE_COLUMNS, plain


def read_text_table(
    path: Path,
    encoding: str = "utf-8",
    is_header: Callable[[list[str]], bool] | None = None,
    wanted: Collection[str] | None = None,
) -> pd.DataFrame:
    """Return the rows below the header, with only the first column and those `wanted`.

    With `is_header` it is a program's list, which may have any length, a single column and no header.
    """
    is_list = is_header is not None
    with closing(read_lines(path, encoding, is_bounded=not is_list)) as lines:
        head = read_head(lines, numeric=False, is_list=is_list)
        if notes := geo_notes(head.rows):
            return pd.DataFrame(notes, dtype=object)[1:]
        rows = {i: row for i, row in enumerate(head.rows) if not is_comment(row[0])}
        if not rows:
            raise ValueError("It is empty.")
        width = max(map(filled_width, rows.values()))
        header = min(rows) if is_list else _header_row(rows, width)
        titles: list = list(range(width))
        has_header = is_header is None or is_header(rows[header])
        if has_header:
            titles = ([""] * (width - len(rows[header])) + rows[header])[:width]  # R's is one cell short
        text = "".join(line for _, line in head.below(header + has_header) if not is_comment(line))
    used = [i for i, title in enumerate(titles) if i == 0 or wanted is None or not has_header or title in wanted]
    table = pd.read_csv(
        StringIO(text),
        sep=r"\s+" if head.sep == " " else head.sep,
        names=range(max(map(len, rows.values()))),
        usecols=None if wanted is None else used,
        dtype=object,
        keep_default_na=False,
        skipinitialspace=True,
    )
    table = pd.DataFrame({i: table[i].fillna("").str.strip() for i in used}, dtype=object)
    is_row = (table.iloc[:, 0 if is_list else 1 :] != "").any(axis=1)  # a note below a table has one cell
    return table[is_row].reset_index(drop=True).set_axis([titles[i] for i in used], axis=1)


def _header_row(rows: dict[int, list[str]], width: int) -> int:
    """Titles are narrower than the header."""
    if width < 2:
        raise ValueError("It holds no table of two or more columns.")
    first, *below = (i for i, row in rows.items() if filled_width(row) >= max(2, width - 1))
    if len(rows[first]) < width and any(1 < len(row) < width for i, row in rows.items() if i > first):
        raise ValueError("Some of its rows have more cells than its header. Quote cells with separators.")
    has_headings = len(below) > 1 and "" in rows[first][1:] and all(rows[below[0]])  # of groups of columns
    return below[0] if has_headings and SAMPLE_COLUMNS & set(map(plain, rows[below[0]])) else first
