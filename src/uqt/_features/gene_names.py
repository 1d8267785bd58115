"""Matching a query's genes to the reference's by name."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

#: Several namings of the same genes, such as symbols and Ensembl ids; "" where a gene has no such name.
Namings = Sequence[Sequence[str]]

_ENSEMBL_VERSION = re.compile(r"(?<=^ENS)([A-Z]*\d{6,})\.\d+")


def match_genes(wanted: Namings, offered: Namings) -> sparse.csr_array:
    """Return wanted x offered weights that pick out each wanted gene, averaging columns that share its name.

    An exact name wins over one that differs in letter case or Ensembl version, and earlier namings over later ones.
    """
    found: list[list[int]] = [[] for _ in wanted[0]]
    spellings: list[Callable[[str], str]] = [str, _canonical]
    for theirs in offered:
        for spell in spellings:
            columns = defaultdict(list)
            for column, name in enumerate(theirs):
                columns[spell(name)].append(column)
            columns.pop("", None)
            for ours in wanted:
                found = [earlier or columns.get(spell(name), []) for earlier, name in zip(found, ours, strict=True)]
    sizes = np.array([len(columns) for columns in found])
    indices = np.array([column for columns in found for column in columns], np.intp)
    return sparse.csr_array((1 / np.repeat(sizes, sizes), indices, [0, *sizes.cumsum()]), (len(found), len(offered[0])))


def _canonical(name: str) -> str:
    return _ENSEMBL_VERSION.sub(r"\1", name.strip().upper())
