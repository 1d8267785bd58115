"""From a query's anchors, or its own clusters, to a table of populations."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from uqt._model.thresholds import Limits
from uqt._query.kinds import ReadTypes, kinds_of
from uqt._query.population_table import CONFINED, describe, group_shares
from uqt._query.populations import MAX_LEAK, Findings, Populations, Surveyed, excess_pvalues
from uqt._schema import KINDS, NO_ANCHOR, is_among

_SMALLEST_SCALED_SIZE, _MAX_CANDIDATES = 5, 3


@dataclass
class Search:
    """See :func:`uqt.tl.novel_populations`. Arrays have an entry for each of `positions`, and a group of -1 is none."""

    findings: Findings  # of all cells
    positions: np.ndarray  # of those that are searched
    surveyed: Surveyed
    read_types: ReadTypes
    novelty_rate: float
    adapted: bool
    #: Each cell's `sample` and `condition`, as far as they are known.
    sources: dict[str, pd.Categorical] = field(default_factory=dict)
    clusters: pd.Categorical | None = None
    min_size: int = 15
    min_share_novel: float = 0.75
    fdr: float = 0.05

    def __post_init__(self) -> None:
        self.cells = self.findings.take(self.positions)
        self.min_size = min(self.min_size, max(len(self.positions) // 5, _SMALLEST_SCALED_SIZE))
        self.is_poor = is_among(self.cells.reason, ["low quality"])
        self.is_doublet = is_among(self.cells.reason, ["doublet"])
        self.is_novel_alone = self.cells.is_unlike
        self.anchor = np.where(self.is_poor, NO_ANCHOR, self.surveyed.anchor)
        self.pooled = np.where(self.anchor == NO_ANCHOR, 0, self.surveyed.survey.pooled[self.anchor])
        self.is_novel = self.is_novel_alone | (self.pooled > Limits.max_pooled)

    def run(self) -> Populations:
        """Return the populations, and the best of the groups that fell short."""
        groups = self._groups()
        tested = self._test(groups)
        table = pd.concat([tested[tested["passes"]], _best_short(tested)])
        groups = table.index.get_indexer(groups)
        table = table.reset_index(names="group")
        table = table.join(kinds_of(self.cells, self.positions, groups, self.read_types))
        if self.clusters is None:
            # A known type often fits a little worse in a new laboratory. A new one has genes of its own.
            is_weak = ~table["has_own_genes"] & (table["pooled"] < 2 * Limits.max_pooled)
            table["passes"] &= ~(is_weak & (table["kind"] == "new type"))
            groups = self._trimmed(groups, table)
        described, counts = describe(self.cells, groups, self._is_displaced, self.sources, table)
        table = self._ranked(table.drop(columns="n").join(described))

        codes = np.full(len(self.findings.label), -1)
        codes[self.positions] = table.index.get_indexer(groups)
        counts = {by: frame.loc[table.index] for by, frame in counts.items()}
        return Populations(table.set_axis(self._names(table)), counts, codes)

    @cached_property
    def _is_displaced(self) -> np.ndarray:
        """Whether each cell's whole sample is unlike the reference."""
        has_failed = self.cells.has_failed
        if "sample" not in self.sources:
            return has_failed
        sample, is_sound = self.sources["sample"].codes, ~self.is_poor
        n_novel, n_sound = np.bincount(sample, self.is_novel_alone & is_sound), np.bincount(sample, is_sound)
        return has_failed | (n_novel > n_sound / 2)[sample]

    def _groups(self) -> np.ndarray:
        if self.clusters is not None:
            return self.clusters.codes.astype(int)
        groups = np.where(self.anchor == NO_ANCHOR, -1, self.surveyed.survey.cluster[self.anchor]).astype(int)
        # Each type of a displaced sample would be a finding, so together they make one.
        is_displaced = group_shares(groups + 1, self._is_displaced) >= CONFINED
        is_merged = is_displaced & (group_shares(groups + 1, self.is_novel) >= self.min_share_novel)
        groups[is_merged[groups + 1] & (groups >= 0)] = groups.max() + 1
        groups[self.is_poor] = groups.max() + 1
        return groups

    def _test(self, groups: np.ndarray) -> pd.DataFrame:
        """A row for each group that is large enough."""
        inside = groups >= 0
        numbers, group = np.unique(groups[inside], return_inverse=True)
        units = self.sources["sample"].codes[inside] if "sample" in self.sources else np.arange(len(group))
        table = pd.DataFrame({"n": np.bincount(group)}, numbers)
        table["share_novel"] = group_shares(group, self.is_novel[inside])
        table["novelty"] = group_shares(group, self.surveyed.novelty[inside])
        table["pvalue"] = excess_pvalues(group, units, self.is_novel[inside], self.novelty_rate)
        table["qvalue"] = false_discovery_control(table["pvalue"].to_numpy())
        passes = (table["share_novel"] >= self.min_share_novel) & (table["qvalue"] <= self.fdr)
        if self.clusters is None:
            passes &= group_shares(group, self.surveyed.survey.leak[self.anchor[inside]]) <= MAX_LEAK
        table["passes"] = passes | (group_shares(group, self.is_poor[inside]) > 0.5)
        table["pooled"] = group_shares(group, self.pooled[inside])
        return table[table["n"] >= self.min_size]

    def _trimmed(self, groups: np.ndarray, table: pd.DataFrame) -> np.ndarray:
        """Keep the cells that are of their group's kind. One that adapting left confident is in no population."""
        labels = self.cells.label.codes
        is_state, are_doublets = (np.append(table["kind"] == kind, False)[groups] for kind in ("new state", "doublets"))
        leaves = is_state & (self.is_doublet | (labels != np.append(table["label"], -1)[groups]))
        leaves |= are_doublets & ~self.is_doublet
        if self.adapted:
            leaves |= self.cells.is_confident & np.append(table["passes"], False)[groups]
        return np.where(leaves, -1, groups)

    def _ranked(self, table: pd.DataFrame) -> pd.DataFrame:
        table = table[table["n"] > 0]
        table = pd.concat([table[table["passes"]], _best_short(table)])
        kind = pd.Categorical(table["kind"], list(KINDS)).codes * table["passes"]
        return table.iloc[np.lexsort([-table["novelty"], kind, table["pattern"] == "whole sample", ~table["passes"]])]

    def _names(self, table: pd.DataFrame) -> list[str]:
        if self.clusters is not None:
            return list(self.clusters.categories[table["group"]].astype(str))
        words = table["kind"].map(KINDS).where(table["passes"], "candidate")
        ranks = words.groupby(words).cumcount() + 1
        return [word if word == "low quality" else f"{word} {rank}" for word, rank in zip(words, ranks, strict=True)]


def _best_short(table: pd.DataFrame) -> pd.DataFrame:
    """The candidates: the most novel of the groups that did not pass."""
    return table[~table["passes"] & (table["pooled"] > Limits.max_pooled / 2)].nlargest(_MAX_CANDIDATES, "novelty")
