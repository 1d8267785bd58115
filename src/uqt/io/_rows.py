"""A text or Excel file as a stream of rows of text cells."""

import csv
import gzip
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from uqt._messages import listing, warn
from uqt.exceptions import InputWarning
from uqt.io._numbers import is_number

MAX_TEXT_BYTES = 4 * 2**30
MAX_EXCEL_BYTES = 2**30
MAX_LINE_LENGTH = 2**24
MAX_LINES = 2_000_000
HEAD_ROWS = 100
EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls")


class Row(NamedTuple):
    """The cells of one line, and its number in the file."""

    line: int
    cells: list[str]


def read_rows(
    path: Path, *, encoding: str, sep: str | None = None, sheet: str | None = None, numeric: bool = True
) -> Generator[Row, None, None]:
    """Yield the rows that are not empty. `numeric` says that most cells should be numbers."""
    rows = (
        _excel_rows(path, sheet) if path.suffix.lower() in EXCEL_SUFFIXES else _text_rows(path, encoding, sep, numeric)
    )
    yield from (row for row in rows if any(map(str.strip, row.cells)))


def is_comment(cells: list[str]) -> bool:
    """Whether the row starts as the comments of GDC, featureCounts, cBioPortal or GEO do."""
    return cells[0].lstrip().startswith(("#", "!"))


def filled_width(cells: list[str]) -> int:
    """Count the cells up to the last one that is not empty."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1].strip()), 0)


def _text_rows(path: Path, encoding: str, sep: str | None, numeric: bool) -> Iterator[Row]:
    lines = _lines(path, encoding)
    try:
        head = list(islice(lines, HEAD_ROWS))
        if head and (declared := re.fullmatch(r"sep=(.)\s*", head[0])):  # Excel's hint
            sep, head[0] = sep or declared[1], ""
        yield from _split(chain(head, lines), sep or _find_separator(head, numeric))
    except csv.Error as error:
        raise ValueError(f"It is not a table ({error}). Look for a quote that is never closed.") from error
    finally:
        lines.close()


def _lines(path: Path, encoding: str) -> Generator[str, None, None]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        if opener is gzip.open:
            with gzip.open(path) as compressed:
                _check_size(compressed.seek(MAX_TEXT_BYTES + 1), MAX_TEXT_BYTES)
        _check_size(path.stat().st_size, MAX_TEXT_BYTES)
        with opener(path, "rt", encoding=encoding) as text:
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH), ""), 1):
                if number > MAX_LINES or len(line) == MAX_LINE_LENGTH:
                    raise ValueError(
                        f"It is past the limit of {MAX_LINES:,} lines of {MAX_LINE_LENGTH:,} characters. Split it."
                    )
                yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        raise ValueError(
            f"It is not {encoding} text. Name its encoding, as in `encoding='cp1252'` or `encoding='utf-16'`."
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"It is not a whole gzip file ({error}). Fetch it again.") from error


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"Uncompressed, it is larger than the limit of {limit / 2**30:g} GiB. Split it by samples.")


def _split(lines: Iterable[str], sep: str) -> Iterator[Row]:
    if sep == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True)
    return (Row(reader.line_num, cells) for cells in reader)


def _find_separator(head: list[str], numeric: bool) -> str:
    """Choose the separator that gives most rows the same width, and then the one that gives most numbers."""
    lines = [line for line in head if line.strip() and not is_comment([line])]
    scores: dict[str, tuple[int, float]] = {}
    for sep in "\t,;| ":
        if sep == " " and sum(", " in line or "; " in line for line in lines) > len(lines) / 2 and scores:
            continue
        try:
            rows = [row.cells for row in _split(lines, sep) if len(row.cells) > 1]
        except csv.Error:  # with the wrong separator, a long line is one oversized cell
            continue
        if not rows or len(rows) < len(lines) / 2:
            continue
        if sep == "\t":
            return sep
        width, n_rows = Counter(map(len, reversed(rows))).most_common(1)[0]
        cells = [cell for row in rows[-10:] for cell in row[:50]]
        short_header = len(rows[0]) == width - 1
        scores[sep] = (n_rows + short_header, sum(map(is_number, cells)) / len(cells) if numeric else 0)
    best = [sep for sep, score in scores.items() if score == max(scores.values())]
    if not best:
        raise ValueError("It holds no table of two or more columns. If it has an unusual separator, pass `sep=`.")
    if len(best) > 1 and numeric:
        raise ValueError(f"Its separator could be any of {listing(best)}. Say which with `sep=`.")
    return best[0]


def _excel_rows(path: Path, sheet: str | None) -> Iterator[Row]:
    from python_calamine import CalamineError, CalamineWorkbook

    _check_size(path.stat().st_size, MAX_EXCEL_BYTES)
    try:
        if path.suffix.lower() != ".xls":
            with zipfile.ZipFile(path) as archive:
                _check_size(sum(member.file_size for member in archive.infolist()), MAX_EXCEL_BYTES)
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if sheet is None:
                filled = [name for name in names if book.get_sheet_by_name(name).start is not None] or names
                sheet = filled[0]
                if len(filled) > 1:
                    warn(
                        InputWarning,
                        f"{path} has the sheets {listing(filled)}. Reading the first; `sheet=` picks another.",
                    )
            elif sheet not in names:
                raise ValueError(f"It has no sheet {sheet!r}. Set `sheet=` to one of {listing(names)}.")
            cells = book.get_sheet_by_name(sheet).to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"It is not an Excel workbook ({error}). If it is text, rename it to .txt.") from error
    for line, row in enumerate(cells, 1):
        # Excel stores the id 7157 as 7157.0.
        yield Row(line, [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row])
