"""Matching what results recorded of the types' genes with the query's own."""

import numpy as np
from anndata import AnnData

from uqt._adata.features import find_query_features, with_query_genes
from uqt._adata.gene_record import read_profiles, read_sample_genes
from uqt._adata.gene_sources import Genes
from uqt._adata.matrices import layer_names
from uqt._adata.record import Record
from uqt._model.gene_evidence import GeneView
from uqt._model.type_genes import TypeGenes
from uqt._views.matrix import Matrix


def read_type_genes(query: AnnData, record: Record, genes: Genes, cells: np.ndarray) -> TypeGenes:
    """Only the cells at these increasing positions can then be read."""
    profiles, of_samples = read_profiles(record), read_sample_genes(record)
    if profiles is None and of_samples is None:
        raise ValueError(
            "The model knows no genes, only an embedding. Fit it on a reference with its genes in X, raw or a layer."
        )
    matrix = find_query_features(query, record.use_rep, record.layer, record.reference)
    if of_samples is not None:
        return TypeGenes.from_features(*of_samples, matrix.fetched(cells))
    if profiles is None or (view := with_query_genes(query, matrix, profiles, genes).gene_view) is None:
        raise ValueError(
            "The query lacks the model's genes. Put its counts in X or a layer, and name that with genes=."
        )
    return TypeGenes.from_profiles(GeneView(profiles, view), view.fetched(cells))


def find_genes(query: AnnData, record: Record, features: Matrix) -> tuple[GeneView, Matrix] | None:
    """The genes that a run used, matched to the profiles. `None` if it used none, or the object has lost them."""
    if record.genes is None or (profiles := read_profiles(record)) is None:
        return None
    source = record.genes if record.genes in layer_names(query) else None
    view = with_query_genes(query, features, profiles, source).gene_view
    return None if view is None else (GeneView(profiles, view), view)


def find_type_genes(query: AnnData, record: Record, cells: np.ndarray) -> TypeGenes | None:
    """The same for cells or tissue samples, of which those at these increasing positions can be read."""
    if record.sample_genes is not None:
        return read_type_genes(query, record, None, cells)
    if record.genes is None:
        return None
    found = find_genes(query, record, find_query_features(query, record.use_rep, record.layer, record.reference))
    return None if found is None else TypeGenes.from_profiles(found[0], found[1].fetched(cells))
