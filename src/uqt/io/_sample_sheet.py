"""The small tables that accompany expression: the sample sheet and the map of transcripts."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import pandas as pd

from uqt._messages import listing, logger, warn
from uqt.exceptions import InputWarning
from uqt.io._numbers import MISSING
from uqt.io._rows import filled_width, is_comment, read_rows
from uqt.io._vocabulary import SAMPLE_COLUMNS, plain

# No leading zeros and no more digits than a float holds, so that ids stay text. So does the unclear 1,234.
_QUANTITY = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+|,(?!\d{3}$)\d+|(?<=^0),\d+)?([eE][-+]\d+)?")
_ABSENT = set(MISSING) - {"None", "-"}  # these two are answers in a clinical table


def read_transcript_map(
    source: str | PathLike[str] | Mapping[str, str] | pd.Series | pd.DataFrame, encoding: str
) -> dict[str, str]:
    """Return each transcript's gene. A table has them as its first two columns."""
    if isinstance(source, str | PathLike):
        pairs = [row[:2] for row in _read_cells(source, encoding) if len(row) > 1]
    elif isinstance(source, pd.DataFrame):
        if source.shape[1] < 2:
            raise ValueError("`transcript_map` needs two columns: transcripts, then genes.")
        pairs = source.iloc[:, :2].to_numpy().tolist()
    else:
        pairs = [list(pair) for pair in source.items()]
    return {_text(transcript): _text(gene) for transcript, gene in pairs if _text(gene)}


def read_sample_sheet(source: str | PathLike[str] | pd.DataFrame, encoding: str) -> pd.DataFrame:
    """Return the sheet with every candidate for the id as a column. A file's cells are all text."""
    if isinstance(source, pd.DataFrame):
        unlabelled = isinstance(source.index, pd.RangeIndex) and source.index.name is None
        sheet = source.reset_index(drop=unlabelled or source.index.name in source.columns)
        return sheet.set_axis([str(column) for column in sheet.columns], axis=1)
    rows = [row for row in _read_cells(source, encoding) if filled_width(row) > 1]
    width = max(map(filled_width, rows), default=0)
    # Titles are narrower than the header, and R's header is one cell short.
    rows = rows[next((i for i, row in enumerate(rows) if filled_width(row) >= width - 1), 0) :]
    if len(rows) > 2 and rows[0].count("") > 1 and all(rows[1]) and SAMPLE_COLUMNS & set(map(plain, rows[1])):
        del rows[0]  # headings of groups of columns
    if len(rows) < 2:
        raise ValueError(f"The sample sheet {source} needs a header and a row for each sample.")
    header, *body = rows
    if len(header) == width - 1:
        if any(len(row) < width for row in body):
            raise ValueError(f"Some rows of {source} have more cells than its header. Quote cells with separators.")
        header = ["", *header]
    header, *body = ((row + [""] * width)[:width] for row in [header, *body])
    return pd.DataFrame(body, columns=[title or f"column_{i + 1}" for i, title in enumerate(header)], dtype=object)


def join_sample_sheet(obs: pd.DataFrame, files: list[str], sheet: pd.DataFrame, sample_key: str | None) -> pd.DataFrame:
    """Add the sheet's columns to `obs`, matching by the samples' names or else their files' names."""
    if not sheet.columns.is_unique:
        raise ValueError(f"The sample sheet repeats the columns {listing(sheet.columns[sheet.columns.duplicated()])}.")
    if sample_key is not None and sample_key not in sheet:
        raise ValueError(
            f"The sample sheet has no column {sample_key!r}. Set `sample_key=` to one of {listing(sheet)}."
        )
    ids = {column: pd.Index([_text(cell) for cell in sheet[column]]) for column in sheet}
    columns = [sample_key] if sample_key else sorted(sheet, key=lambda column: plain(column) not in SAMPLE_COLUMNS)
    namings = [obs.index, pd.Index(files)] if len(set(files)) == len(obs) else [obs.index]
    key, names = max(
        ((column, names) for column in columns for names in namings), key=lambda pair: pair[1].isin(ids[pair[0]]).sum()
    )
    found = names.isin(ids[key])
    if not found.any():
        raise ValueError(
            f"The sample sheet names none of the samples ({listing(obs.index, 3)}): its column {key!r} has "
            f"{listing(ids[key], 3)}. Use the same ids in both, and name their column with `sample_key=`."
        )
    logger.info("Joining the sample sheet by its column %r.", key)
    if not found.all():
        warn(
            InputWarning,
            f"{(~found).sum()} samples are not in the sample sheet and get missing values: {listing(names[~found])}.",
        )
    if extra := [name for name in ids[key].unique() if name and name not in names]:
        warn(InputWarning, f"{len(extra)} samples of the sample sheet have no expression values: {listing(extra)}.")

    sheet = sheet.set_axis(ids[key])[ids[key].isin(names)]
    sheet = sheet[~sheet.astype(str).duplicated().to_numpy()]
    if not sheet.index.is_unique:
        repeated = sheet.index[sheet.index.duplicated()].unique()
        raise ValueError(f"The sample sheet has differing rows for {listing(repeated)}. Keep one row for each sample.")
    sheet = sheet.drop(columns=key)
    sheet = sheet.astype(dict.fromkeys(sheet.select_dtypes(bool), "boolean")) if not found.all() else sheet
    sheet = sheet.reindex(names).set_axis(obs.index)
    return pd.concat([obs.drop(columns=sheet.columns, errors="ignore"), sheet], axis=1)


def storable(obs: pd.DataFrame) -> pd.DataFrame:
    """Give the columns names and types that h5ad can hold: numbers where all cells are, and otherwise categories."""
    columns = {}
    for title, column in obs.items():
        name = "index" if title == "_index" else title.replace("/", "_")
        while name in columns:
            name += "_"
        if column.dtype.kind in "biuf" or isinstance(column.dtype, pd.CategoricalDtype):
            columns[name] = column.array
            continue
        cells = [None if text in _ABSENT else text for text in map(_text, column)]
        is_id = plain(name) in SAMPLE_COLUMNS or re.search(r"(^|[\W_])id$", name, re.IGNORECASE)
        if not any(cells) or (not is_id and all(cell is None or _QUANTITY.fullmatch(cell) for cell in cells)):
            columns[name] = pd.to_numeric([cell.replace(",", ".") if cell else float("nan") for cell in cells])
        else:
            columns[name] = pd.Categorical(cells)
    return pd.DataFrame(columns, index=list(obs.index))


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if pd.isna(cell) is True else str(cell).replace("\xa0", " ").strip()


def _read_cells(path: str | PathLike[str], encoding: str) -> list[list[str]]:
    try:
        rows = read_rows(Path(path).expanduser(), encoding=encoding, numeric=False)
        return [[cell.strip() for cell in row.cells] for row in rows if not is_comment(row.cells)]
    except ValueError as error:
        raise ValueError(f"Cannot read {path}. {error} It can also be passed as a DataFrame.") from error
