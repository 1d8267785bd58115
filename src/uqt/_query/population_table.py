"""Describing groups of query cells."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from uqt._query.populations import Findings
from uqt._uncertainty.geometry import cross_counts

#: A population is confined to a sample that has this share of it.
CONFINED = 0.9


def describe(
    cells: Findings,
    groups: np.ndarray,
    displaced: np.ndarray,
    sources: Mapping[str, pd.Categorical],
    kinds: pd.DataFrame,
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """Return a row for each of the `kinds`, and the groups' counts by each source."""
    inside = groups >= 0
    numbered = pd.Categorical.from_codes(groups[inside], kinds.index)
    counts = {by: cross_counts(numbered, source[inside]) for by, source in sources.items()}
    labels, seconds = (cross_counts(numbered, each[inside]) for each in (cells.label, cells.runner_up))
    table = pd.DataFrame({"n": labels.sum(axis=1)})
    table["nearest"] = _largest_shares(labels.add(seconds.mul(kinds["kind"] == "doublets", axis=0), fill_value=0))
    share_displaced = np.bincount(groups[inside], displaced[inside], len(kinds)) / table["n"].to_numpy().clip(1)
    table["pattern"] = _patterns(counts.get("sample"), sources.get("sample"), share_displaced)
    table["n_samples"] = (counts["sample"] > 0).sum(axis=1) if "sample" in counts else np.nan
    for by in ("sample", "condition"):
        table[f"{by}s"] = _largest_shares(counts[by]) if by in counts else ""
    return table, counts


def group_shares(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The mean of each group from 0 up."""
    return np.bincount(group, values) / np.bincount(group).clip(1)


def _patterns(counts: pd.DataFrame | None, samples: pd.Categorical | None, displaced: np.ndarray) -> np.ndarray:
    """Say how each group is spread over the samples."""
    spread = np.full(len(displaced), "unknown")
    if counts is not None and samples is not None and counts.shape[1] > 1:
        top, n = counts.to_numpy().max(1), counts.to_numpy().sum(1)
        size = np.bincount(samples.codes)[counts.to_numpy().argmax(1)]
        # A sample that holds most of the query also holds most of any shared population.
        rarer_elsewhere = (n - top) / (len(samples) - size) <= (1 - CONFINED) * top / size
        spread = np.where((top >= CONFINED * n) & rarer_elsewhere, "one sample", "shared")
    return np.where(displaced >= CONFINED, "whole sample", spread)


def _largest_shares(amounts: pd.DataFrame) -> list[str]:
    """Describe each row by its three largest columns, as in `NK (70%), T (25%)`."""
    shares = amounts.to_numpy() / amounts.to_numpy().sum(1, keepdims=True).clip(1)
    return [
        ", ".join(f"{amounts.columns[i]} ({row[i]:.0%})" for i in np.argsort(-row, kind="stable")[:3] if row[i] > 0.005)
        for row in shares
    ]
