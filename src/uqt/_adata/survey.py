"""The query's anchors: those that the run kept, or else new ones, made in the same way."""

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from uqt._adata.columns import read_batches
from uqt._adata.features import find_query_features, with_query_genes
from uqt._adata.gene_record import read_profiles
from uqt._adata.labels import class_positions
from uqt._adata.matrices import layer_names
from uqt._adata.slots import read_record, read_result, slot
from uqt._model.adaptation import Adaptation
from uqt._model.gene_evidence import GeneView
from uqt._model.held_out import NoveltyScale
from uqt._query import neighbourhoods
from uqt._query.neighbourhoods import Anchors
from uqt._query.pooling import Pooled
from uqt._query.populations import Survey, Surveyed, as_novelty
from uqt._query.shift import gene_shift, is_mixed
from uqt._schema import ANCHOR
from uqt._threads import in_threads
from uqt._uncertainty.geometry import members
from uqt._uncertainty.neighbours import Index
from uqt._views.expression import Expression
from uqt._views.gene_table import Entries
from uqt._views.matrix import Matrix, spread_out


def surveyed(
    query: AnnData, key: str, cells: np.ndarray, use_rep: str | None = None, layer: str | None = None
) -> Surveyed:
    """A run keeps no anchors unless it adapts, and joining drops them. `use_rep` and `layer` ask for new ones."""
    stored = read_record(query, key).anchors
    is_kept = stored is not None and slot(key, ANCHOR) in query.obsm and slot(key, "population_novelty") in query.obs
    if stored is None or not is_kept or use_rep is not None or layer is not None:
        return _survey_anew(query, key, cells, use_rep, layer)
    survey = Survey(**{name: np.asarray(stored[name]) for name in Survey._fields})
    anchor = np.asarray(query.obsm[slot(key, ANCHOR)])[cells, 0].astype(np.int32)
    return Surveyed(survey, anchor, read_result(query, key, "population_novelty").to_numpy(np.float32)[cells])


def _survey_anew(query: AnnData, key: str, cells: np.ndarray, use_rep: str | None, layer: str | None) -> Surveyed:
    record, constants = read_record(query, key), Adaptation()
    novelty, pvalue = (read_result(query, key, name).to_numpy(float)[cells] for name in ("novelty", "novelty_pvalue"))
    stored = record.novelty_scale
    scale = NoveltyScale.of_pvalues(novelty, pvalue) if stored is None else NoveltyScale(*stored)
    sample = spread_out(np.arange(len(cells)), constants.n_anchors)
    standardised = scale.standardised(novelty[sample])

    is_named = use_rep is not None or layer is not None
    if not is_named:
        use_rep, layer = record.use_rep, record.layer
    features = find_query_features(query, use_rep, layer, record.reference)
    profiles, view = read_profiles(record), None
    if profiles is not None and record.genes is not None and not (is_named and features.genes is None):
        # The object may have lost its genes since, or have them elsewhere.
        source = record.genes if record.genes in layer_names(query) else None
        view = with_query_genes(query, features, profiles, source).gene_view
    if profiles is None or view is None:
        are_genes = record.reference["features"] != "embedding"
        anchors, coordinates = _in_features(features.fetched(cells), cells, sample, standardised, are_genes)
    else:
        genes = GeneView(profiles, view)
        anchors, coordinates = _in_genes(query, key, genes, view.fetched(cells), cells, sample, standardised)
    pooled = Pooled.of(anchors, ["the query"] * (anchors.batch.max() + 1), np.empty(0), constants)
    anchor = Index.of(anchors.coordinates).search(coordinates)
    pooled_novelty = as_novelty(pooled.total, view is not None, scale, constants)
    return Surveyed(Survey.of(anchors, pooled), anchor, pooled_novelty[anchor])


def _in_genes(
    query: AnnData, key: str, genes: GeneView, view: Matrix, cells: np.ndarray, sample: np.ndarray, novelty: np.ndarray
) -> tuple[Anchors, torch.Tensor]:
    record, constants = read_record(query, key), Adaptation()
    batches, names = read_batches(query, record.batch_key if record.batch_key in query.obs.columns else None)
    labels = class_positions(pd.Categorical(read_result(query, key, "label")), record.classes)
    if (labels[cells] < 0).any():
        raise ValueError(f"The labels under key={key!r} were renamed. Run uqt.tl.predict again.")
    x, batch, label = genes.read.all(view, cells[sample]), batches[cells[sample]], labels[cells[sample]]
    shifts = [np.zeros(x.shape[1], np.float32)] * len(names)
    for own in members(batch):
        if is_mixed(label[own], len(record.classes), constants):
            shifts[batch[own[0]]] = gene_shift(genes, x[own], label[own], constants)
    anchors = neighbourhoods.in_genes(x, genes, shifts, batch, label, novelty, constants)

    def place(chunk: np.ndarray) -> torch.Tensor:
        return anchors.space.place(Entries.of(genes.read.all(view, chunk)), batches[chunk])

    return anchors, torch.cat(list(in_threads(place, view.chunks(cells, stays_sparse=True))))


def _in_features(
    features: Matrix, cells: np.ndarray, sample: np.ndarray, novelty: np.ndarray, are_genes: bool
) -> tuple[Anchors, torch.Tensor]:
    if are_genes and features.genes is not None and len(cells) > 1:
        x = np.nan_to_num(Expression(n_top_genes=Adaptation.n_genes).fit(features, cells, np.zeros(len(cells), int))[1])
    else:
        x = np.vstack([features.read(chunk) for chunk in features.chunks(cells)])
    batch, identity = np.zeros(len(x), int), np.eye(x.shape[1], dtype=np.float32)
    anchors = neighbourhoods.in_features(
        x[sample], identity, 0 * x[:1], batch[sample], batch[sample], novelty, Adaptation()
    )
    return anchors, anchors.space.place(x, batch)
