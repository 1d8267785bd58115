"""Several files: finding them, naming their samples and joining them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from uqt._messages import listing, logger
from uqt.io._cells.names import TABLE, is_matrix
from uqt.io._listing import list_files, matches_of
from uqt.io._numbers import narrowed
from uqt.io._table import Table

_TABLE = re.compile(
    r".+\.(csv|tsv|txt|tab|gct|xls[xm]?|sf|results|normalized_results|counts?|htseq|fpkm_tracking)(\.gz)?", re.I
)
_SIDE_FILE = re.compile(r"(manifest|annotations|readme|md5sums?|gdc_(manifest|sample_sheet).*)\.\w+|~\$.*", re.I)
# What tools put beside their main output, most wanted first.
_MAIN_OUTPUTS = [
    "quant.sf",
    "abundance.tsv",
    ".genes.results",
    "ReadsPerGene.out.tab",
    "star_gene_counts.tsv",
    "genes.fpkm_tracking",
]
_ENDING = re.compile(
    r"([._](csv|tsv|txt|tab|gz|xls[xm]?|sf|out|results|normalized_results|genes|isoforms|fpkm_tracking|rsem|htseq|counts?|quant"
    r"|abundance|FPKM(-UQ)?|rna_seq|augmented_star_gene_counts)|[._]?ReadsPerGene"
    r"|[._]?Aligned(\.sortedByCoord)?|\.(bam|sam|cram|sorted))+$",
    re.I,
)


def find_files(source: str | PathLike[str] | Iterable[str | PathLike[str]], skip: list[Path]) -> list[Path]:
    """Expand files, folders and patterns. The last two never give the files in `skip`."""
    files, skipped = [], {path.resolve() for path in skip}
    for item in [source] if isinstance(source, str | PathLike) else source:
        if (path := Path(item).expanduser()).is_file():
            files.append(path)
            continue
        found = [file for match in matches_of(path) for file in (_tables_in(match) if match.is_dir() else [match])]
        if not (found := [file for file in dict.fromkeys(found) if file.resolve() not in skipped]):
            raise FileNotFoundError(f"Found no expression file at {path}. Give a file, a folder or a pattern.")
        files += found
    if not files:
        raise ValueError("The list of files is empty.")
    if of_cells := [file for file in files if TABLE.search(file.name)]:
        raise ValueError(f"{of_cells[0]} has the cells of CosMx, MERSCOPE or Rhapsody. Read it with uqt.io.read_cells.")
    return files


def _tables_in(folder: Path) -> list[Path]:
    visible = list_files(folder)
    if matrix := next(filter(is_matrix, visible), None):
        raise ValueError(f"{folder} holds the count matrix {matrix.name}. Read it with uqt.io.read_cells.")
    files = [path for path in visible if _TABLE.fullmatch(path.name) and not _SIDE_FILE.fullmatch(path.name)]
    for ending in _MAIN_OUTPUTS:
        if main := [path for path in files if path.name.removesuffix(".gz").endswith(ending)]:
            logger.info("Reading the %d files of %s that end in %s, of %d.", len(main), folder, ending, len(files))
            return main
    return files


def sample_names(files: list[Path]) -> list[str]:
    """Name samples after their files, or after their folders where files have a tool's fixed name."""
    stems = [_ENDING.sub("", f".{file.name}")[1:] for file in files]
    if all(stems) and len(set(stems)) == len(files):
        return stems
    for folders in zip(*(file.absolute().parents for file in files), strict=False):
        if len(set(names := [folder.name for folder in folders])) == len(files) and all(names):
            return names
    return [stem or file.absolute().parent.name for stem, file in zip(stems, files, strict=True)]


def join_tables(tables: Iterator[tuple[Path, Table]], join: str) -> Table:
    """Stack the samples of files of one format, matching genes by name."""
    first_file, first = next(tables)
    blocks, samples, shared, n_values = [], [], np.ones(len(first.genes), dtype=bool), 0
    for file, table in chain([(first_file, first)], tables):
        if (table.format, table.value) != (first.format, first.value):
            raise ValueError(
                f"{first_file} ({first.format}) and {file} ({table.format}) differ in format or quantity, so their "
                "values may not be comparable. Select files of one kind with a pattern or a list."
            )
        if not table.genes.index.equals(first.genes.index):
            ours, theirs = _numbered(first.genes.index), _numbered(table.genes.index)
            if join == "exact" and len(odd := ours.symmetric_difference(theirs)):
                raise ValueError(
                    f"{first_file} and {file} differ in {len(odd)} genes: {listing(odd.get_level_values(0), 5)}. "
                    "Check that they are complete and share an annotation, or pass `join='inner'` for the shared genes."
                )
            shared &= (positions := theirs.get_indexer(ours)) >= 0
            table.values = table.values[:, positions]
        blocks.append(narrowed(table.values, n_values := n_values + table.values.size))
        samples.append(table.samples)
    if not shared.any():
        raise ValueError("The files have no gene in common. Check that they name genes in the same way.")
    values = np.concatenate([narrowed(block if shared.all() else block[:, shared], n_values) for block in blocks])
    return replace(first, values=values, samples=pd.concat(samples), genes=first.genes[shared])


def _numbered(names: pd.Index) -> pd.MultiIndex:
    """Tell repeats of a name apart by their order."""
    return pd.MultiIndex.from_arrays([list(names), pd.Series(0, index=names).groupby(level=0).cumcount().to_numpy()])
