"""Reading the names of an object's genes."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from uqt._adata.columns import in_memory
from uqt._views.gene_names import (
    ENSEMBL_GENE,
    are_entrez_ids,
    are_numbers,
    are_symbols,
    counts_up,
    may_be_row_numbers,
    share,
    without_splicing_states,
)

_NAME_COLUMN = re.compile(
    r"symbol|ensembl|ensgene|entrez|ncbi.?(gene|id)|hugo|hgnc|accession|^_?index$"
    r"|^(external|original|var)?[ _.]?(gene|feature)?[ _.]?(short)?[ _.]?(id|name)?s?$",
    re.IGNORECASE,
)
_TYPE_COLUMN = re.compile(r"(feature[ _.]?types?|modality)$", re.IGNORECASE)
_GENE_TYPES = ("gene expression", "gex", "rna")
_OTHER_TYPE = re.compile(r"antibod(y|ies)|.* capture|custom|peaks?|adt|hto|atac|prot|proteins?")
_MOST_TYPES = 10


def read_gene_names(var: Any, numbers_are_names: bool = False) -> list[list[str]] | None:
    """Each naming of the columns: `var_names`, and the id and symbol columns of var.

    Antibodies, guides and peaks beside genes get empty names, and so match nothing. The columns of a gene's splicing
    states share its name.
    """
    namings = [without_splicing_states(naming) for naming in _namings(var, numbers_are_names)]
    for name, column in in_memory(var).items():
        if (is_other := _marked_as_no_genes(str(name), column)) is not None:
            namings = [np.where(is_other, "", naming).tolist() for naming in namings]
    return namings or None


def _namings(var: Any, numbers_are_names: bool) -> list[list[str]]:
    """Numbers count only if they are titled as Entrez ids, or if nothing else names the genes."""
    index = [str(name) for name in var.index]
    titled = [(str(title), texts_of(var, title)) for title in var.columns if _NAME_COLUMN.search(str(title))]
    if numbers_are_names or not counts_up(index):
        titled.insert(0, (str(var.index.name), index))
    namings = [names for _, names in titled if any(names)]
    for is_of_kind in (_are_symbols, _are_ensembl_ids):
        if not any(map(is_of_kind, namings)):
            namings += _only_column(var, is_of_kind)
    entrez = [names for title, names in titled if are_entrez_ids(title, names)]
    trusted = [names for names in namings if not are_numbers(names) or names in entrez]
    # Small numbers in the first place would be taken for an older model's row numbers.
    return sorted(trusted, key=may_be_row_numbers) or namings


def _only_column(var: Any, is_of_kind: Callable[[list[str]], bool]) -> list[list[str]]:
    """The names in the one column that holds them under an unusual title. Of several, some would be other genes'."""
    texts = in_memory(var).select_dtypes(exclude=["number", "bool"])
    found = [title for title in texts if is_of_kind(texts_of(texts, title))]
    return [texts_of(texts, found[0])] if len(found) == 1 else []


def _are_symbols(names: list[str]) -> bool:
    return are_symbols(names) and not _are_ensembl_ids(names)


def _are_ensembl_ids(names: list[str]) -> bool:
    return share(ENSEMBL_GENE, names) > 0.5


def _marked_as_no_genes(name: str, column: pd.Series) -> np.ndarray | None:
    """Which features are not genes, if the column's name or its values show that it tells."""
    if pd.api.types.is_numeric_dtype(column):
        return None
    codes, values = pd.factorize(column.astype(object))
    is_named = _TYPE_COLUMN.match(name)
    if len(values) > _MOST_TYPES and not is_named:
        return None
    types = [str(value).lower().replace("_", " ") for value in values]
    if not (is_gene := np.isin(codes, np.flatnonzero(np.isin(types, _GENE_TYPES)))).any():
        return None
    if is_named:
        return ~is_gene
    # After an outer join, such a column is empty for the other object's genes.
    is_other = ~is_gene & (codes >= 0)
    are_biotypes = "protein" in types and is_other.sum() > is_gene.sum()
    return is_other if any(map(_OTHER_TYPE.fullmatch, types)) and not are_biotypes else None


def texts_of(var: Any, name: str) -> list[str]:
    """A column of var as text, empty where it has no name."""
    column = in_memory(var[[name]])[name]
    if pd.api.types.is_bool_dtype(column):
        return [""] * len(column)
    return list(map(_name_as_text, column))


def _name_as_text(value: object) -> str:
    if pd.isna(value):
        return ""
    # Entrez ids become floats where one is missing.
    return f"{value:.0f}" if isinstance(value, float) else str(value)
