"""Genes that an outer join has filled with zeros in some batch of a query."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from uqt._messages import listing, logger, warn
from uqt._model.scorer import Scorer
from uqt._views.gene_names import TooFewGenesError
from uqt._views.matrix import Matrix
from uqt._views.unmeasured import unmeasured_in_query
from uqt.exceptions import GeneWarning

#: Samples are scored together, on the genes that they share, if each keeps this share of its genes' evidence.
_MIN_SHARED = 0.95


def by_genes(scorer: Scorer, matrix: Matrix, gaps: Mapping[int, np.ndarray]) -> list[tuple[Scorer, Matrix, list[int]]]:
    """Group samples that have about the same `gaps` among the scorer's genes, and match each group's genes alone."""
    assert scorer.genes is not None
    evidence = np.square(scorer.genes.weight)
    groups: list[list[int]] = []
    for sample in gaps:
        for group in groups:
            present = ~np.array([gaps[each] for each in (*group, sample)])
            if present.all(0) @ evidence >= _MIN_SHARED * (present @ evidence).max():
                group.append(sample)
                break
        else:
            groups.append([sample])
    return [(*_without(scorer, matrix, np.any([gaps[each] for each in group], 0)), group) for group in groups]


def _without(scorer: Scorer, matrix: Matrix, gaps: np.ndarray) -> tuple[Scorer, Matrix]:
    """Take these genes for missing, if enough are left."""
    genes, view = scorer.genes, matrix.gene_view
    if genes is None or view is None or not gaps.any():
        return scorer, matrix
    measured = view.without(genes.read.columns_of(gaps))
    features = replace(matrix, genes=measured.genes) if view.values is matrix.values else matrix
    narrowed, lack = replace(features, gene_view=measured), f"{gaps.sum()} genes ({listing(genes.names[gaps], 5)})"
    with suppress(TooFewGenesError):
        on_measured = Scorer.of(scorer.model, narrowed, scorer.device)
        if on_measured.genes is not None and on_measured.genes.completeness >= genes.profiles.least_evidence:
            logger.info("Leaving out %s for the samples that did not measure them.", lack)
            return on_measured, narrowed
    warn(
        GeneWarning, f"Some samples did not measure {lack}, and have too few of the others: do not trust their labels."
    )
    return scorer, matrix


def warn_of_gaps(scorer: Scorer, matrix: Matrix) -> None:
    """Point them out, by the matrix's examples. Leaving them out would make a cell's result depend on others."""
    if (genes := scorer.genes) is None or matrix.gene_view is None:
        return
    x = genes.read.examples(matrix.gene_view)
    if (unmeasured := unmeasured_in_query(x, genes.cosines(x).argmax(1), genes)).any():
        warn(
            GeneWarning,
            f"{unmeasured.sum()} genes that the reference's types show have no count in {x.shape[0]} sampled query "
            f"cells ({listing(genes.names[unmeasured], 5)}). Genes that were not measured but filled with zeros, as "
            "by anndata.concat(join='outer'), make cells look novel. Join with join='inner', or drop them with "
            "scanpy.pp.filter_genes(query, min_cells=1).",
        )
