"""Cells that cannot be judged: near-empty droplets, cells far shallower than their like, and dying ones."""

from typing import NamedTuple, Self

import numpy as np

from uqt._model.adaptation import Adaptation
from uqt._model.evidence import Cells
from uqt._model.scorer import Scorer
from uqt._uncertainty.geometry import members


class Usual(NamedTuple):
    """What the sound cells like each cell show."""

    n_genes: np.ndarray  # unlike a total, that outlasts normalising
    mitochondrial: np.ndarray  # their share of such counts
    is_ambient: np.ndarray  # whether the cell looks more like ambient RNA than like them

    def take(self, which: np.ndarray) -> "Usual":
        """Keep or repeat some entries."""
        return Usual(*(values[which] for values in self))

    def depth(self, cells: Cells) -> np.ndarray:
        """Each cell's number of genes, over the usual."""
        return cells.n_genes / self.n_genes.clip(1e-9)

    def is_poor(self, cells: Cells, constants: Adaptation) -> np.ndarray:
        """Whether each cell has far fewer genes, or far more mitochondrial counts."""
        min_depth = np.where(self.is_ambient, constants.min_ambient_depth, constants.min_depth)
        raised = constants.max_mitochondrial_odds * self.mitochondrial
        max_mitochondrial = np.maximum(raised / (raised + 1 - self.mitochondrial), constants.min_mitochondrial)
        return (self.depth(cells) < min_depth) | (cells.mitochondrial > max_mitochondrial)


class Quality(NamedTuple):
    """What is usual for each type. Each array has a row a batch."""

    depth: np.ndarray  # relative to the reference's
    mitochondrial: np.ndarray  # each class's share of such counts

    @classmethod
    def of(cls, scorer: Scorer, cells: Cells) -> Self:
        """Learn from a sample of one batch."""
        usual = cls.none(len(scorer.model.classes_))
        if scorer.genes is None:
            return usual
        label, is_ambient = scorer.voter.likeliest(cells.sums)
        depth = cells.n_genes / scorer.genes.n_detected[label]
        weights = depth if is_ambient.all() else depth * ~is_ambient
        usual.depth[:] = weighted_median(depth, weights)
        usual.mitochondrial[:] = weighted_median(cells.mitochondrial, weights)
        for own in members(label):
            if np.count_nonzero(weights[own]) >= scorer.model.adaptation.min_type_cells:
                usual.mitochondrial[0, label[own[0]]] = weighted_median(cells.mitochondrial[own], weights[own])
        # A type that is rich in mitochondria by nature may have too few cells here to show it.
        return usual._replace(mitochondrial=np.maximum(usual.mitochondrial, scorer.genes.mitochondrial))

    @classmethod
    def none(cls, n_classes: int) -> Self:
        """That of one batch in which no cell is poor."""
        return cls(np.zeros(1, np.float32), np.ones((1, n_classes), np.float32))

    def by_type(self, scorer: Scorer, cells: Cells, batch: np.ndarray) -> Usual:
        """Take cells of these batches for the type that the count model gives them: its label ignores depth."""
        assert scorer.genes is not None
        label, is_ambient = scorer.voter.likeliest(cells.sums)
        return Usual(self.depth[batch] * scorer.genes.n_detected[label], self.mitochondrial[batch, label], is_ambient)


def by_neighbours(anchors: Cells, neighbours: np.ndarray) -> Usual:
    """The medians of anchors x their neighbours."""
    n_genes, mitochondrial = (np.median(values[neighbours], 1) for values in (anchors.n_genes, anchors.mitochondrial))
    return Usual(n_genes, mitochondrial, np.zeros(len(neighbours), bool))


def weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    """Where cells weigh as their depth, any number of empty droplets leaves it as it is."""
    order = np.argsort(values, kind="stable")
    return float(values[order[np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)]])
