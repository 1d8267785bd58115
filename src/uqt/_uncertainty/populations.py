"""Groups of query cells that are unlike the reference together."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from uqt._uncertainty.geometry import members


@dataclass(frozen=True)
class Search:
    """The constants of the search for novel populations. Evidence is on a scale where 1 withholds a label."""

    n_neighbours: int = 15
    #: Values are averaged over neighbours this many times.
    rounds: int = 4
    #: More dimensions than this are mostly noise, and are cut to as many principal components.
    most_dimensions: int = 50
    #: The most cells whose genes are pooled. The others take the evidence of the nearest of them.
    sample_size: int = 10_000
    #: Without genes, a neighbourhood's evidence is 1 where its typical p-value is this many times the novelty rate.
    rate_factor: float = 2.0
    #: Clusters are sought among cells with the first evidence, and a cell counts as novel with the second.
    suspect: float = 1.2
    novel: float = 1.5
    #: Leiden's. It is low, so that only a clear gap splits a group.
    resolution: float = 0.1
    #: The fringe of a known type is novel too, but more than this share of its neighbours lie outside it.
    most_leak: float = 0.25
    #: Assumed, since one sample cannot estimate it. A sample then weighs as much as five independent cells at most.
    correlation_within_sample: float = 0.2
    #: A population is confined to a sample with this share of it, and a sample is displaced if this share is novel.
    confined: float = 0.9
    displaced: float = 0.5
    most_candidates: int = 3

    def smooth(self, graph: sparse.csr_array, values: np.ndarray) -> np.ndarray:
        """Average over neighbours, a few times over."""
        for _ in range(self.rounds):
            values = graph @ values
        return values

    def leaks(self, graph: sparse.csr_array, groups: np.ndarray) -> np.ndarray:
        """For each group from 0 up, the share of its cells' neighbours that are not in it."""
        links = graph.tocoo()
        inside = groups[links.row] >= 0
        own = groups[links.row[inside]]
        return np.bincount(own, own != groups[links.col[inside]]) / np.bincount(own).clip(1)

    def excess_pvalues(self, group: np.ndarray, sample: np.ndarray, novel: np.ndarray, rate: float) -> np.ndarray:
        """Test whether each group has a greater share of novel cells than `rate`.

        This is a binomial tail, in which a group's cells from one sample are weighed down by their design effect.
        """
        weights = np.empty(len(group))
        for cells in members(group * (int(sample.max(initial=0)) + 1) + sample):
            weights[cells] = 1 / (1 + (len(cells) - 1) * self.correlation_within_sample)
        n, hits = np.bincount(group, weights), np.bincount(group, weights * novel)
        return np.where(hits > 0, special.betainc(hits.clip(1e-9), n - hits + 1, rate), 1.0)


SEARCH = Search()
