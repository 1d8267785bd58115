"""The small tables that accompany expression: the sample sheet and the map of transcripts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from os import PathLike
from pathlib import Path

import pandas as pd

from uqt._adata.columns import plain_name
from uqt._messages import listing, logger, warn
from uqt.exceptions import InputWarning, SpareRowsWarning
from uqt.io._header import geo_notes
from uqt.io._numbers import MISSING
from uqt.io._text import filled_width, find_separator, is_comment, read_lines, split
from uqt.io._vocabulary import SAMPLE_COLUMNS, plain, share, words

# No leading zeros and no more digits than a float holds, so that ids stay text. So does the unclear 1,234.
_QUANTITY = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+|,(?!\d{3}$)\d+|(?<=^0),\d+)?([eE][-+]\d+)?")
_ABSENT = MISSING - {"None", "-"}  # these two are answers in a clinical table
_SMALL_NUMBER, _SAMPLE_BARCODE = re.compile(r"\d{1,3}"), re.compile(r"TCGA.\w\w.\w{4}.\d\d.*")
_PATIENT_LENGTH = len("TCGA-AA-0001")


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
    if len(rows) > 2 and "" in rows[0][1:] and all(rows[1]) and SAMPLE_COLUMNS & set(map(plain, rows[1])):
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
    namings = [obs.index, pd.Index(files)] if len(set(files)) == len(obs) else [obs.index]
    key, written, names, spelt = _best_join(namings, {sample_key: ids[sample_key]} if sample_key else ids, sample_key)
    if not (found := names.isin(spelt)).any():
        raise ValueError(
            f"The sample sheet names none of the samples ({listing(obs.index, 3)}): its column {key!r} has "
            f"{listing(ids[key], 3)}. Name the column of ids with `sample_key=`, or use the same ids in both."
        )
    if len(twice := written[found & names.duplicated(keep=False)]):
        raise ValueError(f"{listing(twice, 4)} all fit one row of the sample sheet. Give each a row of its own.")
    example = ids[key][spelt == names[found][0]][0], written[found][0]
    logger.info("Joining the sample sheet by its column %r, taking %r for %r.", key, *example)
    is_normal = written.str.match(r"TCGA.\w\w.\w{4}.1\d")
    if len(normal := written[found & is_normal & (names.str.len() == _PATIENT_LENGTH)]):
        warn(
            InputWarning,
            f"{listing(normal, 4)} are normal tissue, but take their patients' rows of the sample sheet, which may "
            "describe tumours. Give them rows of their own, by their barcodes.",
        )
    if not found.all():
        warn(InputWarning, f"{(~found).sum()} samples are not in the sample sheet: {listing(written[~found])}.")
    if extra := [name for name in spelt.unique() if name and name not in names]:
        warn(SpareRowsWarning, f"{len(extra)} samples of the sample sheet have no expression values: {listing(extra)}.")

    sheet = sheet.set_axis(spelt)[spelt.isin(names)]
    sheet = sheet[~sheet.astype(str).duplicated().to_numpy()]
    if len(repeated := sheet.index[sheet.index.duplicated()].unique()):
        raise ValueError(f"The sample sheet has differing rows for {listing(repeated)}. Keep one row for each sample.")
    sheet = sheet.astype(dict.fromkeys(sheet.select_dtypes(bool), "boolean")) if not found.all() else sheet
    sheet = sheet.drop(columns=key).reindex(names).set_axis(obs.index)
    return pd.concat([obs.drop(columns=sheet.columns, errors="ignore"), sheet], axis=1)


def _best_join(
    namings: list[pd.Index], ids: dict[str, pd.Index], sample_key: str | None
) -> tuple[str, pd.Index, pd.Index, pd.Index]:
    """Return the column that names most samples, their names, and the names and its ids spelt alike."""
    numbers = {key for key in ids if share(_SMALL_NUMBER, ids[key]) > 0.5}
    # Any grade or row number fits R's X1, and a patient's id would give one of their samples the row of another.
    guessable = [key for key in ids if share(_SAMPLE_BARCODE, ids[key]) > 0.5]
    guessable = guessable or [key for key in ids if key not in numbers or _is_id(key) or key == sample_key]
    ways = []
    for key, written in product(ids, namings):
        is_row_names = key in {"index", "column_1"} and key not in numbers
        is_titled = plain(key) in SAMPLE_COLUMNS | {"id"} or is_row_names
        for liberty, (names, spelt) in enumerate(_spellings(written, ids[key])):
            n_found = len(set(names) & set(spelt))
            ways.append(((n_found, -liberty, is_titled), (key, written, names, spelt)))
            if key not in guessable:
                break
    best = max(score for score, _ in ways)
    tied = [way for score, way in ways if score == best]
    pairings = {tuple(map({name: i for i, name in enumerate(names)}.get, spelt)): key for key, _, names, spelt in tied}
    if len(rivals := dict.fromkeys(pairings.values())) > 1:
        raise ValueError(
            f"The sample sheet's columns {listing(rivals)} fit the samples equally well, but give them different rows. "
            "Name the column of ids with `sample_key=`."
        )
    return tied[0]


def _spellings(*sides: pd.Index) -> Iterator[Sequence[pd.Index]]:
    """Yield the samples' names and the sheet's ids as written, then as R spells them, then by their accessions."""
    yield sides
    as_in_r = [side.str.replace(r"^X(?=\d)", "", regex=True).str.replace(r"[\W_]", "-", regex=True) for side in sides]
    yield as_in_r
    names, ids = (side.str.replace(r"^(GSM\d+|[SED]R[RX]\d+)-.*", r"\1", regex=True) for side in as_in_r)
    ids = _cut_barcodes(ids, set(names))
    yield _cut_barcodes(names, set(ids)), ids


def _cut_barcodes(names: pd.Index, known: set[str]) -> pd.Index:
    """Cut each TCGA barcode to the longest known one that starts it."""

    def cut(barcode: re.Match[str]) -> str:
        starts = (barcode[0][:length] for length in range(len(barcode[0]), _PATIENT_LENGTH - 1, -1))
        return next((start for start in starts if start in known), barcode[0])

    return names.str.replace(r"^TCGA-.*", cut, regex=True)


def _is_id(title: str) -> bool:
    return plain(title) in SAMPLE_COLUMNS or words(title).split()[-1:] == ["id"]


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
        if not any(cells) or (not _is_id(name) and all(cell is None or _QUANTITY.fullmatch(cell) for cell in cells)):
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
