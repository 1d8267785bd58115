"""Cells as a model reads them, and what it finds of each."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import sparse

from uqt._model.risk import without_context
from uqt._schema import NO_REASON, LabelTree, Top, with_reason
from uqt._uncertainty.voting import top_labels
from uqt._views.gene_table import Entries

_MIN_LEFT = 0.1


class Labelled(NamedTuple):
    """Some cells of a matrix, and their classes."""

    positions: np.ndarray
    y: np.ndarray

    def take(self, which: np.ndarray) -> "Labelled":
        """Keep some, in the matrix's order."""
        return Labelled(self.positions[np.sort(which)], self.y[np.sort(which)])


class Cells(NamedTuple):
    """Some cells, as the model reads them."""

    x: np.ndarray  # features
    empty: np.ndarray  # whether a cell has no counts in the model's genes, and so no features
    #: The rest are there only if there are profiles to hold the genes against.
    genes: Any = None  # log-normalised, and sparse
    mitochondrial: Any = None  # the share of their counts
    n_genes: Any = None  # how many they show, of the matrix's and not only of the model's
    entries: Any = None  # the genes again, on the device
    markers: Any = None  # as many of those as hold the count model's markers
    sums: Any = None  # the count model's, also there

    def take(self, which: np.ndarray) -> "Cells":
        """Keep some."""
        if self.genes is None:
            return Cells(self.x[which], self.empty[which])
        genes, sums = self.genes[which], self.sums[which]
        entries = Entries.of(genes, sums.device)
        return Cells(
            self.x[which],
            self.empty[which],
            genes,
            self.mitochondrial[which],
            self.n_genes[which],
            entries,
            entries,
            sums,
        )

    @classmethod
    def joined(cls, parts: Sequence["Cells"]) -> "Cells":
        """Put the cells of several parts one after the other."""
        x, empty, genes, mitochondrial, n_genes, _, _, sums = zip(*parts, strict=True)
        if genes[0] is None:
            return cls(np.vstack(x), np.concatenate(empty))
        stacked = sparse.vstack(genes, "csr")
        entries = Entries.of(stacked, sums[0].device)
        quality = np.concatenate(mitochondrial), np.concatenate(n_genes)
        return cls(np.vstack(x), np.concatenate(empty), stacked, *quality, entries, entries, torch.cat(sums))


class Evidence(NamedTuple):
    """All that the policy is told, with one entry a cell."""

    proba: torch.Tensor  # cells x classes, on the device
    disagreement: np.ndarray  # the share of the draws' entropy that lies between them; NaN with one draw
    conflict: np.ndarray  # the Bhattacharyya distance between the voters
    novelty: np.ndarray
    genes_disagree: np.ndarray  # whether the genes raised the novelty more than the features did
    context: np.ndarray  # cells x the fields of `Context`
    reason: np.ndarray  # a position in `REASONS` that keeps the cell from being confident, or `NO_REASON`
    doublet_score: np.ndarray  # 0 where it is not known
    partner: np.ndarray  # the second type, if it is a doublet
    agreement: torch.Tensor | None = None  # the probabilities by the query's own structure

    @classmethod
    def of(cls, proba: torch.Tensor, novelty: np.ndarray, disagreement: np.ndarray | None = None) -> Self:
        """That of one voter, with nothing held against any cell."""
        zeros = np.zeros(len(proba), np.float32)
        reason = np.full(len(proba), NO_REASON, np.int8)
        return cls(
            proba=proba,
            disagreement=zeros if disagreement is None else disagreement,
            conflict=zeros,
            novelty=novelty,
            genes_disagree=np.zeros(len(proba), bool),
            context=without_context(len(proba)),
            reason=reason,
            doublet_score=zeros,
            partner=np.zeros(len(proba), np.int16),
        )

    @property
    def label(self) -> np.ndarray:
        """The most probable class."""
        return self.proba.max(1).indices.cpu().numpy()

    @property
    def confidence(self) -> np.ndarray:
        """Its probability."""
        return self.proba.amax(1).cpu().numpy()

    def top(self, tree: LabelTree) -> Top:
        """The two most probable labels at each level."""
        return top_labels(self.proba, self.agreement, tree)

    def rejected(self, which: np.ndarray | bool, reason: str) -> Self:
        """Keep some cells from being confident."""
        return self._replace(reason=with_reason(self.reason, which, reason))

    def without(self, excluded: np.ndarray) -> Self:
        """Rule out cells x classes. A cell that loses nearly all its probability says little about what is left."""
        mask = torch.tensor(excluded, device=self.proba.device)
        kept = self.proba.clamp_min(1e-30).masked_fill_(mask, 0)
        left = kept.sum(1, keepdim=True)
        proba = torch.where(mask.any(1, keepdim=True), kept / left, self.proba)
        return self._replace(proba=proba).rejected(left[:, 0].cpu().numpy() < _MIN_LEFT, "like an excluded type")

    def rescaled(self, temperature: float) -> Self:
        """Apply a temperature to finished probabilities."""
        if temperature == 1:
            return self
        return self._replace(proba=self.proba.clamp_min(1e-30).log_().div_(temperature).softmax(1))

    def take(self, which: np.ndarray) -> Self:
        """Keep some cells."""
        kept: list[Any] = [None if values is None else values[which] for values in self]
        return type(self)(*kept)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Put the cells of several parts one after the other."""
        proba, *others, agreement = zip(*parts, strict=True)
        arrays: list[Any] = [np.concatenate(values) for values in others]
        joined = cls(torch.cat(proba), *arrays)
        if all(each is None for each in agreement):
            return joined
        opinions = [own if each is None else each for own, each in zip(proba, agreement, strict=True)]
        return joined._replace(agreement=torch.cat(opinions))
