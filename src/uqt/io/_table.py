"""Reading one file into samples x genes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from logging import DEBUG, INFO

import numpy as np
import pandas as pd

from uqt._messages import listing, logger, warn
from uqt.exceptions import InputWarning
from uqt.io._header import Header, find_header
from uqt.io._numbers import NumberParser, narrowed
from uqt.io._rows import HEAD_ROWS, Row, filled_width, is_comment
from uqt.io._vocabulary import GENE, GENE_COLUMNS, SAMPLE, SAMPLE_COLUMNS, SUMMARY_ROW, plain, share

MAX_VALUES = 500_000_000
BLOCK_CELLS = 200_000


@dataclass
class Table:
    """Expression as a file has it: names are not yet tidied and may repeat."""

    values: np.ndarray  # samples x genes
    samples: pd.DataFrame
    genes: pd.DataFrame
    format: str
    value: str
    orientation: str


def read_table(
    rows: Iterator[Row], sample: str, *, value: str | None, orientation: str | None, decimal: str | None
) -> Table:
    """Read a file's rows. `sample` names the sample if the file does not."""
    head = list(islice(rows, HEAD_ROWS))
    header = find_header(head, value)
    body = chain(head[header.n_rows :], rows)
    values, down = _read_body(body, header, NumberParser(decimal))
    if header.format == "GCT" and (declared := head[1].cells[0].strip()) != str(len(down)):
        warn(
            InputWarning,
            f"The GCT file announces {declared} rows but has {len(down)} genes. Check that it is complete.",
        )
    names = [sample] if header.one_sample else [header.columns[i] for i in header.values]
    across = pd.DataFrame(index=names)

    if header.format != "matrix" or header.one_sample:
        if orientation == "genes_as_columns":
            raise ValueError("This layout always has genes as rows. Leave out `orientation=`.")
        orientation = "genes_as_rows"
    orientation = orientation or _find_orientation(header.columns[header.annotations[0]], list(down.index), names)
    if orientation == "genes_as_rows":
        values, samples, genes = values.T, across, down
        if len(down.columns):
            logger.log(DEBUG if header.one_sample else INFO, "Took %s for annotations.", listing(down.columns))
    else:
        samples, genes = down, across
    is_gene = np.array([not SUMMARY_ROW.fullmatch(name) for name in across.index])
    if not is_gene.all() and not header.one_sample:
        logger.info("Left out the summary columns %s.", listing(across.index[~is_gene]))
        if genes is across:
            values, genes = values[:, is_gene], genes[is_gene]
        else:
            values, samples = values[is_gene], samples[is_gene]
    return Table(values, samples, genes, header.format, header.value, orientation)


def check_count(n_values: int) -> None:
    """Refuse more values than fit in an ordinary machine's memory."""
    if n_values > MAX_VALUES:
        raise ValueError(f"There are more than the limit of {MAX_VALUES:,} values. Read fewer samples at a time.")


def _read_body(rows: Iterable[Row], header: Header, parser: NumberParser) -> tuple[np.ndarray, pd.DataFrame]:
    """Parse a block at a time, so that only one block's values are ever held as text."""
    width = len(header.columns)
    rows = _full_rows(rows, header)
    blocks, annotations, n_values = [], [], 0
    while block := list(islice(rows, max(1, BLOCK_CELLS // width))):
        n_values += len(block) * len(header.values)
        check_count(n_values)
        cells = np.array([row.cells for row in block], dtype=object)

        def locate(position: int, block: list[Row] = block) -> str:
            row, column = divmod(position, len(header.values))
            return f"line {block[row].line}, column {header.columns[header.values[column]]!r}"

        values = parser.parse(cells.take(header.values, axis=1).ravel().tolist(), locate)
        blocks.append(narrowed(values.reshape(len(block), -1), n_values))
        annotations.append(cells.take(header.annotations, axis=1))
    if not blocks:
        raise ValueError("It has no rows of expression values.")
    names, *others = ([cell.strip() for cell in column] for column in np.concatenate(annotations).T)
    titles = [header.columns[i] or f"column_{i + 1}" for i in header.annotations]
    frame = pd.DataFrame(dict(zip(titles[1:], others, strict=True)), index=pd.Index(names, name=titles[0]))
    return np.concatenate([narrowed(block, n_values) for block in blocks]), frame


def _full_rows(rows: Iterable[Row], header: Header) -> Iterator[Row]:
    """Drop summaries, comments and repeats of the header, and insist on the header's width."""
    width, position = len(header.columns), header.annotations[0]
    for row in rows:
        cells = row.cells
        name = cells[position].strip() if position < len(cells) else ""
        if SUMMARY_ROW.fullmatch(name) or (is_comment(cells) and not name.startswith(("#N", "#REF", "#VALUE"))):
            continue
        if len(cells) != width:
            if len(cells) < width or filled_width(cells) > width:
                raise ValueError(
                    f"Line {row.line} ({name[:40]!r}) has {len(cells)} cells where the table has {width}. "
                    "Complete or delete the line, or pass `sep=` if the separator was mistaken."
                )
            del cells[width:]
        if name != header.columns[position] or [cell.strip() for cell in cells] != header.columns:
            yield row


def _find_orientation(corner: str, down: list[str], across: list[str]) -> str:
    genes_down, genes_across = share(GENE, down), share(GENE, across)
    as_rows = genes_down > max(0.02, genes_across / 5) or share(SAMPLE, across) > 0.5
    as_columns = genes_across > max(0.02, genes_down / 5) or share(SAMPLE, down) > 0.5
    if plain(corner) in GENE_COLUMNS and (as_rows or not as_columns):
        return "genes_as_rows"
    if as_rows != as_columns:
        return "genes_as_rows" if as_rows else "genes_as_columns"
    # Xena writes "sample" above its genes, so that word settles nothing.
    if as_rows or plain(corner) in {"sample", "samples"}:
        raise ValueError(
            f"The names do not show whether the genes are its rows ({listing(down, 3)}) or its columns "
            f"({listing(across, 3)}). Pass `orientation='genes_as_rows'` or `orientation='genes_as_columns'`."
        )
    return "genes_as_columns" if plain(corner) in SAMPLE_COLUMNS else "genes_as_rows"
