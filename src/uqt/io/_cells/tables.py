"""The tables of CosMx, MERSCOPE and Rhapsody, which have a row for each cell."""

from contextlib import closing
from itertools import takewhile
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

from uqt._messages import listing, logger
from uqt.io._body import read_blocks
from uqt.io._header import Header, column_names, holds_text
from uqt.io._joining import UNTITLED
from uqt.io._text import read_head, read_lines
from uqt.io._vocabulary import CELL_COLUMNS, SUMMARY_ROW, plain

_SLIDE = ("slide", "slideid")


def read_cell_table(file: Path) -> ad.AnnData:
    """Read it in parts, since all at once would be dense."""
    counts, tables = [], []
    with closing(read_lines(file, "utf-8", is_bounded=False)) as lines:
        head = read_head(lines)
        header = _header(head.rows)
        genes = [header.columns[i] for i in header.values]
        for values, names in read_blocks(head, header, decimal=None):
            is_cell = ~names.map(SUMMARY_ROW.fullmatch).any(axis=1).to_numpy()
            if len(missing := np.argwhere(np.isnan(values) & is_cell[:, None])):
                row, column = missing[0]
                raise ValueError(f"Line {names.index[row]} has no value for {genes[column]!r}. It may be cut short.")
            counts.append(sparse.csr_matrix(values[is_cell], dtype=np.float32))
            tables.append(names[is_cell].replace(r"^(\d+)[.,]0+$", r"\1", regex=True))  # ids that were taken for values
    cells = pd.concat(tables).set_axis([plain(header.columns[i]) for i in header.annotations], axis=1)
    for title in cells.columns.intersection(["fov", "cellid", "cellindex"]):
        is_name = cells[title].str.fullmatch("[0-9]+" if title == "fov" else ".+")
        if not is_name.all():
            line = is_name.idxmin()
            raise ValueError(f"Line {line} has {cells[title][line]!r} for {title!r}, which names no cell. Correct it.")
    adata = ad.AnnData(sparse.vstack(counts, "csr"), var=pd.DataFrame(index=genes))
    if (names := cosmx_names(cells)) is None:
        if "exprmat" in file.name.lower():
            raise ValueError(f"Its header starts with {listing(header.columns[:3])}. CosMx's has 'fov' and 'cell_ID'.")
        titled = [title for title in cells if title in CELL_COLUMNS]
        adata.obs_names = (cells[titled[0]] if titled else cells.iloc[:, _n_untitled(header.columns) - 1]).to_numpy()
        return adata
    adata.obs_names = names
    adata.obs["barcode"] = cells.get("cell", cells["cellid"]).to_numpy()
    adata.obs["part"] = names.str.replace(r"(\d+)_[^_]+$", r"fov\1", regex=True)
    if (is_cell := (cells["cellid"] != "0").to_numpy()).all():
        return adata
    logger.info("Left out cell 0 of each field in %s, which has the molecules outside all cells.", file.name)
    return adata[is_cell].copy()


def cosmx_names(table: pd.DataFrame) -> pd.Index | None:
    """CosMx numbers its cells anew in each field, and its fields on each slide. `None` for another table."""
    columns = {plain(str(title)): column for title, column in table.items()}
    if not {"fov", "cellid"} <= columns.keys():
        return None
    slides = [columns[title] for title in _SLIDE if title in columns and columns[title].nunique() > 1]
    names = columns["fov"] + "_" + columns["cellid"]
    return pd.Index((slides[0] + "_" + names if slides else names).to_numpy())


def _header(rows: list[list[str]]) -> Header:
    """The genes are the columns of numbers that neither name a cell nor sum it up."""
    format, columns, n_rows = column_names(rows)
    body = [row for row in rows[n_rows:] if len(row) >= len(columns)][:10]
    n_untitled = _n_untitled(columns[:5])
    others = [
        i
        for i, title in enumerate(columns)
        if i < n_untitled
        or plain(title) in {*CELL_COLUMNS, *_SLIDE, "fov"}
        or SUMMARY_ROW.fullmatch(title)
        or holds_text(body, i)
    ]
    return Header(format, columns, n_rows, others, sorted(set(range(len(columns))).difference(others)))


def _n_untitled(columns: list[str]) -> int:
    """The first column is no gene. Each saving by R or pandas puts one more before it."""
    return max(1, len(list(takewhile(UNTITLED.fullmatch, columns))))
