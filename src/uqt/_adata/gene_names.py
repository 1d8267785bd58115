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


def read_gene_names(var: Any, numbers_are_names: bool = False) -> list[list[str]] | None:
    """Each naming of the columns: `var_names`, unless they only number them, and the id and symbol columns of var.

    Antibodies, guides and peaks beside genes get empty names, and so match nothing.
    """
    names = [str(name) for name in var.index]
    numbered = not numbers_are_names and any(names == [str(i + first) for i in range(len(names))] for first in (0, 1))
    namings = [] if numbered else [names]
    namings += [texts for name in var.columns if _NAME_COLUMN.search(str(name)) and any(texts := texts_of(var, name))]
    for name in filter(_TYPE_COLUMN.match, map(str, var.columns)):
        if (is_gene := np.isin([text.lower() for text in texts_of(var, name)], _GENE_TYPES)).any():
            namings = [np.where(is_gene, naming, "").tolist() for naming in namings]
    return namings or None


def texts_of(var: Any, name: str) -> list[str]:
    """A column of var as text, empty where it has no name."""
    column = in_memory(var[[name]])[name]
    if pd.api.types.is_bool_dtype(column):
        return [""] * len(column)
    # Entrez ids become floats where one is missing.
    return ["" if pd.isna(value) else f"{value:.0f}" if isinstance(value, float) else str(value) for value in column]
