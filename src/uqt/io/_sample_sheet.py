"""The small tables that accompany expression: the sample sheet and the map of transcripts."""

import re
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from uqt._adata.columns import plain_name
from uqt._messages import listing, logger, warn
from uqt.exceptions import InputWarning
from uqt.io._header import geo_notes
from uqt.io._numbers import MISSING
from uqt.io._text import filled_width, find_separator, is_comment, read_lines, split
from uqt.io._vocabulary import SAMPLE_COLUMNS, plain

# No leading zeros and no more digits than a float holds, so that ids stay text. So does the unclear 1,234.
_QUANTITY = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+|,(?!\d{3}$)\d+|(?<=^0),\d+)?([eE][-+]\d+)?")
_ABSENT = MISSING - {"None", "-"}  # these two are answers in a clinical table


def _as_in_r(*sides: pd.Index) -> list[pd.Index]:
    return [side.str.replace(r"^X(?=\d)", "", regex=True).str.replace(r"[\W_]", "-", regex=True) for side in sides]


def _by_accession(*sides: pd.Index) -> list[pd.Index]:
    """GEO starts a file's name with its sample's id, and TCGA a sample's barcode with its patient's."""
    sides = tuple(side.str.replace(r"^(GSM\d+|[SED]R[RX]\d+)-.*", r"\1", regex=True) for side in _as_in_r(*sides))
    length = min((len(name) for side in sides for name in side if re.match(r"TCGA-..-....", name)), default=0)
    return [side.where(~side.str.startswith("TCGA-"), side.str[: length or None]) for side in sides]


_SPELLINGS: list[Callable[..., Sequence[pd.Index]]] = [lambda *sides: sides, _as_in_r, _by_accession]


def read_transcript_map(
    source: str | PathLike[str] | Mapping[str, str] | pd.Series | pd.DataFrame, encoding: str
) -> dict[str, str]:
    """Return each transcript's gene. A table has them as its first two columns."""
    if isinstance(source, str | PathLike):
        pairs = [row for row in _read_cells(source, encoding) if len(row) > 1 and not is_comment(row[0])]
    else:
        pairs = source.to_numpy().tolist() if isinstance(source, pd.DataFrame) else list(map(list, source.items()))
    if not pairs or len(pairs[0]) < 2:
        raise ValueError("`transcript_map` needs two columns: transcripts, then genes.")
    return {_text(transcript): _text(gene) for transcript, gene, *_ in pairs if _text(gene)}


def read_sample_sheet(source: str | PathLike[str] | pd.DataFrame, encoding: str) -> pd.DataFrame:
    """Return the sheet with every candidate for the id as a column. A file's cells are all text."""
    if isinstance(source, pd.DataFrame):
        unlabelled = isinstance(source.index, pd.RangeIndex) and source.index.name is None
        sheet = source.reset_index(drop=unlabelled or source.index.name in source.columns)
        return sheet.set_axis([str(column) for column in sheet.columns], axis=1)
    if notes := geo_notes(rows := _read_cells(source, encoding)):
        return pd.DataFrame(notes, dtype=object)[1:]
    rows = [row for row in rows if filled_width(row) > 1 and not is_comment(row[0])]
    width = max(map(filled_width, rows), default=0)
    # Titles are narrower than the header, and R's header is one cell short.
    rows = rows[next((i for i, row in enumerate(rows) if filled_width(row) >= width - 1), 0) :]
    if len(rows) > 2 and rows[0].count("") > 1 and all(rows[1]) and SAMPLE_COLUMNS & set(map(plain, rows[1])):
        del rows[0]  # headings of groups of columns
    if len(rows) < 2:
        raise ValueError(f"The sample sheet {source} needs a header and a row for each sample.")
    header, *body = rows
    if len(header) < width and any(len(row) < width for row in body):
        raise ValueError(f"Some rows of {source} have more cells than its header. Quote cells with separators.")
    header = [""] * (width - len(header)) + header
    header, *body = ((row + [""] * width)[:width] for row in [header, *body])
    return pd.DataFrame(body, columns=[title or f"column_{i + 1}" for i, title in enumerate(header)], dtype=object)


def join_sample_sheet(obs: pd.DataFrame, files: list[str], sheet: pd.DataFrame, sample_key: str | None) -> pd.DataFrame:
    """Add the sheet's columns to `obs`, matching by the samples' names or else their files' names."""
    if not sheet.columns.is_unique:
        raise ValueError(f"The sample sheet repeats the columns {listing(sheet.columns[sheet.columns.duplicated()])}.")
    if sample_key is not None and sample_key not in sheet:
        raise ValueError(f"The sample sheet has no column {sample_key!r}. Set `sample_key=` to one: {listing(sheet)}.")
    ids = {column: pd.Index([_text(cell) for cell in sheet[column]]) for column in sheet}
    columns = [sample_key] if sample_key else sorted(sheet, key=lambda column: plain(column) not in SAMPLE_COLUMNS)
    namings = [obs.index, pd.Index(files)] if len(set(files)) == len(obs) else [obs.index]
    # The first of the best: an exact match wins over a guess that finds no more.
    key, written, spell = max(
        ((column, names, spell) for spell in _SPELLINGS for column in columns for names in namings),
        key=lambda way: pd.Index.isin(*way[2](way[1], ids[way[0]])).sum(),
    )
    names, spelt = spell(written, ids[key])
    if not (found := names.isin(spelt)).any():
        raise ValueError(
            f"The sample sheet names none of the samples ({listing(obs.index, 3)}): its column {key!r} has "
            f"{listing(ids[key], 3)}. Use the same ids in both, and name their column with `sample_key=`."
        )
    if len(twice := written[found & names.duplicated(keep=False)]):
        raise ValueError(f"{listing(twice, 4)} all fit one row of the sample sheet. Give each a row of its own.")
    example = ids[key][spelt == names[found][0]][0], written[found][0]
    logger.info("Joining the sample sheet by its column %r, taking %r for %r.", key, *example)
    if not found.all():
        warn(InputWarning, f"{(~found).sum()} samples are not in the sample sheet: {listing(written[~found])}.")
    if extra := [name for name in spelt.unique() if name and name not in names]:
        warn(InputWarning, f"{len(extra)} samples of the sample sheet have no expression values: {listing(extra)}.")

    sheet = sheet.set_axis(spelt)[spelt.isin(names)]
    sheet = sheet[~sheet.astype(str).duplicated().to_numpy()]
    if len(repeated := sheet.index[sheet.index.duplicated()].unique()):
        raise ValueError(f"The sample sheet has differing rows for {listing(repeated)}. Keep one row for each sample.")
    sheet = sheet.astype(dict.fromkeys(sheet.select_dtypes(bool), "boolean")) if not found.all() else sheet
    sheet = sheet.drop(columns=key).reindex(names).set_axis(obs.index)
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
    return "" if pd.isna(cell) is True else str(plain_name(cell)).replace("\xa0", " ")


def _read_cells(path: str | PathLike[str], encoding: str) -> list[list[str]]:
    try:
        lines = list(read_lines(Path(path).expanduser(), encoding))
        return split(lines, "\t" if "".join(lines[:1]).startswith("!Series") else find_separator(lines[:100], False))
    except ValueError as error:
        raise ValueError(f"Cannot read {path}. {error} It can also be passed as a DataFrame.") from error
