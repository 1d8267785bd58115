"""Reading one file into samples x genes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, compress
from logging import DEBUG, INFO

import numpy as np
import pandas as pd

from uqt._messages import listing, logger, warn
from uqt.exceptions import InputWarning
from uqt.io._body import read_body
from uqt.io._header import find_header
from uqt.io._numbers import find_decimal_mark
from uqt.io._text import find_separator, is_comment, split
from uqt.io._vocabulary import GENE, GENE_COLUMNS, SAMPLE, SAMPLE_COLUMNS, SUMMARY_ROW, plain, share

HEAD_LINES, HEAD_CHARACTERS = 100, 500_000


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
    lines: Iterator[str], sample: str, sep: str | None, value: str | None, orientation: str | None, decimal: str | None
) -> Table:
    """Read a file's lines. `sample` names the sample if the file does not."""
    numbered, head, sizes = enumerate(lines, 1), [], []
    for number, line in numbered:
        head += [(number, line)] * bool(line.strip(',;|" \t\n'))
        sizes += [len(line)] * (bool(line.strip()) and not is_comment(line))
        if len(sizes) >= HEAD_LINES or (len(sizes) > 8 and sum(sizes) > HEAD_CHARACTERS):
            break
    sep = sep or find_separator([line for _, line in head])
    header = find_header(rows := [split([line], sep)[0] for _, line in head], value)
    cells = [row[i] for row in rows[header.n_rows :] if len(row) > header.values[-1] for i in header.values[:200]]
    decimal = decimal or find_decimal_mark(cells, insist=False)
    values, down = read_body(chain(head[header.n_rows :], numbered), header, sep, decimal)
    if header.format == "GCT" and rows[1][0] != str(len(down)):
        warn(InputWarning, f"The GCT file announces {rows[1][0]} genes but has {len(down)}. Check that it is complete.")
    names = [sample] if header.one_sample else [header.columns[i] for i in header.values]
    across = pd.DataFrame({title: [row[i] for i in header.values] for title, row in header.notes.items()}, index=names)
    table = Table(values.T, across, down, header.format, header.value, "genes_as_rows")
    if header.format == "matrix" and len(names) == 1 and (long := _from_long(table)):
        return long
    if header.format != "matrix" or header.one_sample:
        if orientation == "genes_as_columns":
            raise ValueError("This layout always has genes as rows. Leave out `orientation=`.")
        orientation = "genes_as_rows"
    if not header.one_sample and not all(kept := [not SUMMARY_ROW.fullmatch(name) for name in names]):
        logger.info("Left out the summary columns %s.", listing(set(names) - set(compress(names, kept))))
        table.values, table.samples = table.values[kept], across[kept]
    if (orientation or _find_orientation(down.index.name, list(down.index), names)) == "genes_as_columns":
        return replace(table, values=table.values.T, samples=down, genes=table.samples, orientation="genes_as_columns")
    if len(down.columns):
        logger.log(DEBUG if header.one_sample else INFO, "Took %s for annotations.", listing(down.columns))
    return table


def _from_long(table: Table) -> Table | None:
    """Spread a table with a row for each sample and gene, if it is one."""
    rows = table.genes.assign(**{table.genes.index.name: table.genes.index}).reset_index(drop=True)
    gene = max(rows, key=lambda title: (plain(title) in GENE_COLUMNS, share(GENE, list(rows[title]))))
    for sample in sorted(rows.columns.drop(gene), key=lambda title: plain(title) not in SAMPLE_COLUMNS):
        n_genes, n_pairs = rows[gene].nunique(), len(rows[[gene, sample]].drop_duplicates())
        is_grid = n_pairs >= max(0.6 * n_genes * rows[sample].nunique(), 1.5 * n_genes, 0.9 * len(rows))
        if is_grid or plain(sample) in SAMPLE_COLUMNS:
            samples, genes = (_described(rows, key) for key in (sample, gene))
            row, names = samples.index.get_indexer(rows[sample]), [rows[gene], rows.groupby([gene, sample]).cumcount()]
            column, repeats = pd.MultiIndex.from_arrays(names).factorize()
            values = np.full((len(samples), len(repeats)), np.nan, table.values.dtype)
            values[row, column] = table.values[0]
            genes = genes.loc[repeats.get_level_values(0)].drop(columns=[sample, *samples], errors="ignore")
            return replace(table, values=values, samples=samples, genes=genes, format="long table")
    return None


def _described(rows: pd.DataFrame, key: str) -> pd.DataFrame:
    return (groups := rows.groupby(key, sort=False)).first().loc[:, groups.nunique().max() == 1]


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
