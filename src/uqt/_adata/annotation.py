"""The one column to use: as much of a label as can be trusted."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from uqt._schema import STATUSES, LabelTree


def status_word(word: str, labels: Collection[object]) -> str:
    """A word such as `novel`, kept apart from a type of that name."""
    return f"{word} (status)" if word in labels else word


def annotate(results: Mapping[str, np.ndarray], tree: LabelTree) -> pd.Categorical:
    """The confident label, else a confident parent, else `A|B` for a set of two, else `ambiguous` or `novel`."""
    nodes, classes, other = tree.all_nodes(), tree.paths[-1], results["other_of_two"]
    torn = (results["resolved_label"] < 0) & (other >= 0)
    pairs, pair = np.unique(np.sort([results["label"][torn], other[torn]], 0), axis=1, return_inverse=True)
    names = [*nodes, *(f"{classes[a]}|{classes[b]}" for a, b in pairs.T)]
    codes = np.where(results["status"] == STATUSES.index("novel"), len(names) + 1, len(names))
    codes = np.where(results["resolved_label"] >= 0, results["resolved_label"], codes)
    codes[torn] = len(nodes) + pair.ravel()
    merged, categories = pd.factorize(pd.Index([*names, status_word("ambiguous", nodes), status_word("novel", nodes)]))
    return pd.Categorical.from_codes(merged[codes], categories).remove_unused_categories()


def with_populations(
    annotation: ArrayLike, status: ArrayLike, earlier: ArrayLike, populations: ArrayLike, labels: Collection[object]
) -> pd.Categorical:
    """Call cells that have no better name by their population, in place of any `earlier` one."""
    names, status, earlier, populations = (
        np.array(each, object) for each in (annotation, status, earlier, populations)
    )
    plain = np.where(status == "novel", status_word("novel", labels), status_word("ambiguous", labels)).astype(object)
    was_named = pd.notna(earlier) & pd.Series(names, dtype=object).str.startswith("novel", na=False).to_numpy(bool)
    is_nameless = (status == "novel") | ((status == "ambiguous") & ((names == plain) | was_named))
    return pd.Categorical(np.where(is_nameless, np.where(pd.isna(populations), plain, populations), names))
