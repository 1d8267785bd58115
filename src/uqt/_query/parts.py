"""The runs for a query's cells: one for all, or one for each part of it that has other genes."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from uqt._query.gaps import by_genes
from uqt._query.model import QueryModel
from uqt._query.run import Run
from uqt._query.sampling import BatchSample, batch_samples, cell_keys, without_droplets
from uqt._schema import REFERENCE
from uqt._views.matrix import Matrix


class Part(NamedTuple):
    """Query cells that are scored together."""

    run: Run
    batches: np.ndarray  # `REFERENCE` for all other cells

    @property
    def cells(self) -> np.ndarray:
        """Their increasing positions."""
        return np.flatnonzero(self.batches != REFERENCE)


def query_parts(alone: Run, matrix: Matrix, batches: np.ndarray) -> list[Part]:
    """Split a query by the genes that its samples are noted to lack, and then by the gaps that adapting finds.

    The largest part comes first.
    """
    parts = []
    for run, measured, own in _by_noted_genes(alone, matrix, batches):
        whole = adapted(run, measured, own)
        gaps = {} if whole.query is None else whole.query.unmeasured
        if not any(map(np.any, gaps.values())):
            parts.append(Part(whole, own))
            continue
        for scorer, narrowed, members in by_genes(run.scorer, measured, gaps):
            of_members = np.where(np.isin(own, members), own, REFERENCE)
            parts.append(Part(adapted(Run(scorer, run.options), narrowed, of_members), of_members))
    return sorted(parts, key=lambda part: -len(part.cells))


def _by_noted_genes(alone: Run, matrix: Matrix, batches: np.ndarray) -> list[tuple[Run, Matrix, np.ndarray]]:
    genes, sets = alone.scorer.genes, (matrix.gene_view or matrix).gene_sets
    if genes is None or sets is None or (batches == REFERENCE).all():
        return [(alone, matrix, batches)]
    gaps = {each: ~genes.read.genes_in(sets.measured[each]) for each in np.unique(sets.of_cell[batches != REFERENCE])}
    return [
        (Run(scorer, alone.options), narrowed, np.where(np.isin(sets.of_cell, members), batches, REFERENCE))
        for scorer, narrowed, members in by_genes(alone.scorer, matrix, gaps)
    ]


def adapted(alone: Run, matrix: Matrix, batches: np.ndarray) -> Run:
    """The run for some cells: with a model of them if they are to adapt, and are enough."""
    scorer, options = alone.scorer, alone.options
    constants = scorer.model.adaptation
    adapts = scorer.model.adapts if options.adapt is None else options.adapt
    if not adapts or np.count_nonzero(batches != REFERENCE) < constants.min_cells:
        return alone
    keys = cell_keys(matrix)
    samples = batch_samples(batches, keys, constants)
    fetched = _with_samples(matrix, samples)
    if scorer.genes is not None:
        assert matrix.gene_view is not None
        assert fetched.gene_view is not None
        sampled = without_droplets(matrix.gene_view, fetched.gene_view, samples, batches, constants)
        if sampled is not batches:
            samples = batch_samples(sampled, keys, constants)
            fetched = _with_samples(matrix, samples)
    return Run(scorer, options, QueryModel.fit(scorer, partial(scorer.read, fetched), samples))


def _with_samples(matrix: Matrix, samples: Mapping[int, BatchSample]) -> Matrix:
    return matrix.fetched(np.sort(np.concatenate([sample.positions for sample in samples.values()])))
