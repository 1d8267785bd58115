"""Each type's expression, as a second view of cells: an embedding can pull a new type onto a known one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import softmax

from uqt._features.gene_space import GeneReader, GeneSpace, has_counts, product, type_moments
from uqt._features.matrix import Matrix
from uqt._part import learnt


@dataclass(frozen=True, eq=False, kw_only=True)
class Profiles(GeneSpace):
    """The types' means and spreads of all genes, since a new type's markers are quiet in the reference."""

    kind = "gene_profiles"
    stored_keys = (
        *GeneSpace.stored_keys,
        *("mean", "spread", "n", "overall", "weight", "typical_spread", "quiet_level", "quiet_cells", "angle_floor"),
        *("centre", "slopes", "power", "vote_share", "vote_floor", "sharpness"),
    )

    most_cells: int = 20_000
    #: The most types x genes. Beyond it, the genes that tell types apart the least are dropped.
    most_values: int = 2**23
    #: A type's variance of a gene is shrunk towards all types', which counts as this many cells.
    prior_cells: float = 10.0
    #: A gene that a type never showed is expected at this share of the median gene's level, plus this value in one
    #: cell.
    quiet_share: float = 0.02
    quiet_cells: float = 0.3
    angle_floor: float = 0.02
    #: Genes show a laboratory more than a mapping does, so their scale is this share of what held-out cells call for.
    leniency: float = 0.6
    #: The genes' share of a cell's log probabilities. The floor keeps them from overturning a sure label: they then
    #: speak against it as novelty.
    vote_share: float = 0.3
    vote_floor: float = 0.002

    mean: np.ndarray = learnt()  # types x genes, as is the spread
    spread: np.ndarray = learnt()
    n: np.ndarray = learnt()
    overall: np.ndarray = learnt()  # each gene's mean over all cells
    weight: np.ndarray = learnt()  # how much each gene tells types apart, for each unit of its value
    typical_spread: float = 1.0
    quiet_level: float = 0.0
    #: Log novelty and the two misfits have this `centre` in held-out cells, and add up with these `slopes`.
    centre: np.ndarray = learnt()
    slopes: np.ndarray = learnt()
    power: float = 1.0
    #: Turns a cell's cosines to the types into calibrated logits.
    sharpness: float = 0.0

    def fit(self, x: sparse.csr_array, y: np.ndarray, sizes: np.ndarray) -> Self:
        """Sum up a sample that `fit_genes` returned, from a reference whose types have these `sizes`."""
        counted = has_counts(x)
        moments = type_moments(x[counted], y[counted], len(sizes))
        shares = sizes * (moments.n > 0)
        overall = (shares / max(shares.sum(), 1)).astype(np.float32) @ moments.mean
        pooled, n = moments.pooled_variance, moments.n[:, None].astype(np.float32)
        scale = np.sqrt(pooled) + self.spread_floor * moments.typical_spread
        return replace(
            self,
            mean=moments.mean.astype(np.float16),
            spread=np.sqrt((n * moments.variance + self.prior_cells * pooled) / (n + self.prior_cells)).astype(
                np.float16
            ),
            n=moments.n,
            overall=overall,
            weight=np.abs(moments.differences(overall, scale, self.standard_errors)).max(0) / scale,
            typical_spread=moments.typical_spread,
            quiet_level=self.quiet_share * float(np.median(overall[overall > 0])) if overall.any() else 1.0,
        )

    def with_cells(
        self, x: sparse.csr_array | None, present: np.ndarray | None, y: np.ndarray, moved: np.ndarray, n_types: int
    ) -> Self:
        """Take in further cells, which have the `present` genes if any. The old types are `moved` among `n_types`."""
        pooled = (self.n / max(self.n.sum(), 1)) @ np.square(self.spread.astype(np.float32))
        mean, variance = np.tile(self.overall, (n_types, 1)), np.tile(pooled, (n_types, 1))
        n, weight = np.zeros(n_types, self.n.dtype), self.weight.copy()
        mean[moved], variance[moved], n[moved] = self.mean, np.square(self.spread.astype(np.float32)), self.n
        if x is not None and present is not None:
            added = type_moments(x, y, n_types)
            mean[:, present] += (added.n / (n + added.n).clip(1))[:, None] * (added.mean - mean[:, present])
            share = added.n / (np.maximum(n, self.prior_cells) + added.n)
            variance[:, present] += share[:, None] * (added.variance - variance[:, present])
            scale = np.sqrt(pooled[present]) + self.spread_floor * self.typical_spread
            differences = added.differences(self.overall[present], scale, 2 * self.standard_errors)[n == 0]
            weight[present] = np.maximum(weight[present], np.abs(differences).max(0, initial=0) / scale)
            n = n + added.n
        return replace(
            self, mean=mean.astype(np.float16), spread=np.sqrt(variance).astype(np.float16), n=n, weight=weight
        )

    def compact(self) -> Self:
        """Drop genes down to `most_values`."""
        if self.mean.size <= self.most_values:
            return self
        kept = np.sort(np.argsort(-self.weight, kind="stable")[: self.most_values // len(self.mean)])
        return replace(
            self,
            genes=[[naming[gene] for gene in kept] for naming in self.genes],
            depth=self.depth * float(self.shares[kept].sum()),
            **{name: getattr(self, name)[..., kept] for name in ("shares", "mean", "spread", "overall", "weight")},
        )

    def fit_scale(self, novelty: np.ndarray, misfits: np.ndarray) -> Self:
        """Weigh held-out cells' misfits together as much as their novelty, and keep the sum on novelty's scale."""
        scores = np.column_stack([np.log(novelty.clip(1e-9)), misfits])
        scores = scores[np.isfinite(scores).all(1)]
        if not len(scores):
            return replace(self, centre=np.zeros(3), slopes=np.array([1.0, 0, 0]))
        centre, high = np.quantile(scores, [0.5, 0.9], axis=0)
        spreads = (high - centre).clip(0.02)
        slopes = np.array([1, 0.5, 0.5]) * spreads[0] / spreads
        alone, together = np.quantile([scores[:, 0] - centre[0], (scores - centre) @ slopes], 0.95, axis=1)
        return replace(
            self, centre=centre, slopes=slopes, power=self.leniency * float(alone / max(together, alone, 1e-9))
        )


class GeneEvidence:
    """Profiles, cut to some of their genes."""

    def __init__(self, profiles: Profiles, present: np.ndarray) -> None:
        self.profiles, self.names = profiles, np.array(profiles.genes[0], object)[present]
        self.mean, self.spread = (values[:, present].astype(np.float32) for values in (profiles.mean, profiles.spread))
        self.overall, self.weight = profiles.overall[present], profiles.weight[present]
        #: The share of the types' differences that these genes show.
        self.completeness = float(np.square(self.weight).sum() / max(np.square(profiles.weight).sum(), 1e-30))

    def misfits(self, x: sparse.csr_array, label: np.ndarray) -> np.ndarray:
        """For each cell, its angle to its type on marker genes, and how much of it is in the type's quiet genes.

        They are NaN where the cell or its type has no counts.
        """
        shifted = x.indices + np.repeat(label.astype(x.indices.dtype) * x.shape[1], np.diff(x.indptr))
        by_type = sparse.csr_array((x.data, shifted, x.indptr), (x.shape[0], self.mean.size))
        along, surprise, total = product(by_type, self._table).T
        angle = 1 + self.profiles.angle_floor - along / self._lengths(x)
        misfits = np.column_stack([np.log(angle.clip(1e-9)), surprise / total.clip(1e-9)])
        return np.where(((total > 0) & (self.profiles.n[label] > 0))[:, None], misfits, np.nan)

    def novelty(self, novelty: np.ndarray, x: sparse.csr_array, label: np.ndarray) -> np.ndarray:
        """Raise the novelty of cells whose genes contradict their label, and lower that of the others."""
        centre, slopes = self.profiles.centre, self.profiles.slopes
        excess = (np.column_stack([np.log(novelty.clip(1e-9)), self.misfits(x, label)]) - centre) @ slopes
        combined = np.exp(centre[0] + self.profiles.power * excess.clip(max=50))
        return np.where(np.isnan(excess), novelty, combined).astype(np.float32)

    def cosines(self, x: sparse.csr_array) -> np.ndarray:
        """Cells x types, on marker genes."""
        return product(x, self._directions) / self._lengths(x)[:, None]

    def vote(self, proba: np.ndarray, x: sparse.csr_array) -> np.ndarray:
        """Weigh an embedding's probabilities by what the genes say."""
        if not (share := self.profiles.vote_share):
            return proba
        weighed = np.where(has_counts(x)[:, None], proba ** (1 - share) * self._votes(x), proba)
        return (weighed / weighed.sum(1, keepdims=True)).astype(np.float32)

    def label_before_vote(self, proba: np.ndarray, x: sparse.csr_array) -> np.ndarray:
        """The label to hold the genes against. One that they chose themselves would hide their misfit."""
        return (proba / self._votes(x) if self.profiles.vote_share else proba).argmax(1)

    def _votes(self, x: sparse.csr_array) -> np.ndarray:
        votes = softmax(self.profiles.sharpness * self.cosines(x), 1) + self.profiles.vote_floor
        votes[:, self.profiles.n == 0] = votes.max(1, keepdims=True)  # nothing speaks against a type without a profile
        return votes**self.profiles.vote_share

    def _lengths(self, x: sparse.csr_array) -> np.ndarray:
        squares = sparse.csr_array((np.square(x.data), x.indices, x.indptr), x.shape)
        return np.sqrt(squares @ np.square(self.weight)).clip(1e-9)

    @cached_property
    def _directions(self) -> np.ndarray:
        """Genes x types."""
        weighed = self.mean * self.weight
        return np.ascontiguousarray((weighed * self.weight / np.linalg.norm(weighed, axis=1)[:, None].clip(1e-9)).T)

    @cached_property
    def _table(self) -> np.ndarray:
        """For each type and gene, what a unit of expression adds to the three sums of `misfits`."""
        floor = self.profiles.quiet_level + self.profiles.quiet_cells / self.profiles.n[:, None].clip(1)
        surprise = -np.log(self.mean + floor)
        surprise -= (surprise * self.mean).sum(1, keepdims=True) / self.mean.sum(1, keepdims=True).clip(1e-9)
        return np.stack([self._directions.T, surprise, np.ones_like(surprise)], -1, dtype=np.float32).reshape(-1, 3)


class GeneView(GeneEvidence):
    """Profiles matched to one matrix's columns."""

    def __init__(self, profiles: Profiles, matrix: Matrix) -> None:
        self.read = GeneReader(profiles, matrix, strict=False)
        super().__init__(profiles, self.read.present)
