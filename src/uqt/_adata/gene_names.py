"""Reading the names of an object's genes."""

import re
from typing import Any

import numpy as np
import pandas as pd

from uqt._adata.columns import in_memory

_NAME_COLUMN = re.compile(
    r"symbol|ensembl|ensgene|entrez|hugo|hgnc|accession|^_?index$"
    r"|^(external|original|var)?[ _.]?(gene|feature)?[ _.]?(short)?[ _.]?(id|name)?s?$",
    re.IGNORECASE,
)
_TYPE_COLUMN = re.compile(r"(feature[ _.]?types?|modality)$", re.IGNORECASE)
_GENE_TYPES = ("gene expression", "gex", "rna")
_OTHER_TYPE = re.compile(r"antibod(y|ies)|.* capture|custom|peaks?|adt|hto|atac|prot|proteins?")
_MOST_TYPES = 10


def read_gene_names(var: Any, numbers_are_names: bool = False) -> list[list[str]] | None:
    """Each naming of the columns: `var_names`, unless they only number them, and the id and symbol columns of var.

    Antibodies, guides and peaks beside genes get empty names, and so match nothing.
    """
    names = [str(name) for name in var.index]
    numbered = not numbers_are_names and any(names == [str(i + first) for i in range(len(names))] for first in (0, 1))
    namings = [] if numbered else [names]
    namings += [texts for name in var.columns if _NAME_COLUMN.search(str(name)) and any(texts := texts_of(var, name))]
    for name, column in in_memory(var).items():
        if (is_other := _marked_as_no_genes(str(name), column)) is not None:
            namings = [np.where(is_other, "", naming).tolist() for naming in namings]
    return namings or None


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
    # Entrez ids become floats where one is missing.
    return ["" if pd.isna(value) else f"{value:.0f}" if isinstance(value, float) else str(value) for value in column]
