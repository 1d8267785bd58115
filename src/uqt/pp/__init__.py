"""Preparing and joining objects."""

from uqt.pp._add_gene_names import add_gene_names
from uqt.pp._concat import concat

__all__ = ["add_gene_names", "concat"]
