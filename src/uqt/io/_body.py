"""The lines below a table's header, cleaned and handed to pandas."""

from collections.abc import Iterable, Iterator
from functools import partial
from io import BytesIO
from itertools import islice

import numpy as np
import pandas as pd

from uqt.io._header import Header
from uqt.io._numbers import MISSING, find_decimal_mark, narrowed, parse_untidy
from uqt.io._text import Head, filled_width, is_comment, join, split
from uqt.io._vocabulary import SUMMARY_ROW

BLOCK_CELLS, LEAST_LINES = 1_000_000, 1000


def read_body(head: Head, header: Header, decimal: str | None) -> tuple[np.ndarray, pd.DataFrame]:
    """Return all the values, and the other columns as text with the names as the index."""
    blocks, annotations, n_values = [], [], 0
    for values, texts in read_blocks(head, header, decimal):
        blocks.append(narrowed(values, n_values := n_values + values.size))
        annotations.append(texts)
    if not blocks:
        raise ValueError("It has no rows of expression values.")
    names, *others = pd.concat(annotations).to_numpy(object).T.tolist()
    titles = [header.columns[i] or f"column_{i + 1}" for i in header.annotations]
    frame = pd.DataFrame(dict(zip(titles[1:], others, strict=True)), index=pd.Index(names, name=titles[0]))
    return np.concatenate([narrowed(block, n_values) for block in blocks]), frame


def read_blocks(head: Head, header: Header, decimal: str | None) -> Iterator[tuple[np.ndarray, pd.DataFrame]]:
    """Yield the values of some lines at a time, and their other columns by the lines' numbers."""
    sep, rows = head.sep, [row for row in head.rows[header.n_rows :] if len(row) > header.values[-1]]
    decimal = decimal or find_decimal_mark([row[i] for row in rows for i in header.values[:200]], insist=False)
    lines = _clean(head.below(header.n_rows), header, sep)
    while block := list(islice(lines, max(LEAST_LINES, BLOCK_CELLS // len(header.columns)))):
        text, options = "".join(line for _, line in block).encode(), {"skipinitialspace": True, "low_memory": False}
        read = partial(pd.read_csv, sep=sep, header=None, keep_default_na=False, **options)
        as_text = dict.fromkeys(header.annotations, str.strip)
        table = read(
            BytesIO(text), decimal=decimal or ".", na_values=dict.fromkeys(header.values, MISSING), converters=as_text
        )
        # Until the decimal mark is known, only whole numbers can be taken as pandas reads them.
        dtypes, plain = table.dtypes.to_dict(), "iuf" if decimal else "iu"
        if untidy := [i for i in header.values if dtypes[i].kind not in plain]:
            cells = read(BytesIO(text), dtype=object, usecols=untidy)
            decimal = decimal or find_decimal_mark(cells.to_numpy().ravel())
            table[untidy] = cells.map(partial(parse_untidy, decimal=decimal))
        values = table[header.values].to_numpy(np.float64)
        for row, column in np.argwhere(np.isinf(values))[:1]:
            (number, line), position = block[row], header.values[column]
            raise ValueError(
                f"{split([line], sep)[0][position]!r} (line {number}, column {header.columns[position]!r}) is not a "
                f"finite number with the decimal mark {decimal or '.'!r}. Correct it, write NA, or pass `decimal=`."
            )
        yield values, table[header.annotations].set_axis([number for number, _ in block])


def _clean(lines: Iterable[tuple[int, str]], header: Header, sep: str) -> Iterator[tuple[int, str]]:
    """Drop empty lines, summaries, comments and repeats of the header, and insist on the header's width."""
    width, position, blank = len(header.columns), header.annotations[0], f'{sep}" \t\n'
    for number, line in lines:
        if is_comment(line) or not line.lstrip(blank):
            continue
        if ('"' in line and line.count('"') % 2) or line.count(sep) != width - 1 or (sep == " " and "  " in f" {line}"):
            (cells,) = split([line], sep)
            if (len(cells) < width or filled_width(cells) > width) and not SUMMARY_ROW.fullmatch(cells[0]):
                raise ValueError(
                    f"Line {number} ({cells[0][:40]!r}) has {len(cells)} cells where the table has {width}. "
                    "It may be cut short. Complete or delete it, or pass `sep=` if the separator was mistaken."
                )
            line = join((cells + [""] * width)[:width], sep)
        name = line.split(sep, position + 1)[position].strip(blank)
        is_header = name == header.columns[position] and split([line], sep)[0] == header.columns
        if not (is_header or SUMMARY_ROW.fullmatch(name)):
            yield number, line
