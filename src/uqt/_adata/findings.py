"""Reading back what a run found of each cell, for a later search for populations."""

import numpy as np
import pandas as pd
from anndata import AnnData

from uqt._adata.labels import class_positions
from uqt._adata.populations import in_failed_batch
from uqt._adata.slots import annotation_name, read_record, read_result, result_names
from uqt._query.populations import Findings
from uqt._schema import NO_REASON, REASONS
from uqt._words import is_own_word, type_of_state


def read_findings(adata: AnnData, key: str) -> Findings:
    """Leave out what earlier populations made of the cells."""
    record, names = read_record(adata, key), result_names(adata, key)
    status = read_result(adata, key, "status")
    label = _among(pd.Categorical(read_result(adata, key, "label")), record.classes)
    runner_up = pd.Categorical(read_result(adata, key, "runner_up"))
    reason = np.full(adata.n_obs, NO_REASON, np.int8)
    if "reason" in names:
        reason = pd.Categorical(read_result(adata, key, "reason")).set_categories(REASONS).codes.copy()
    if "doublet_score" in names:
        is_doublet = read_result(adata, key, "doublet_score").to_numpy(float) > record.thresholds["doublet"]
        is_judged = reason >= REASONS.index("doublet")
        reason[reason == REASONS.index("doublet")] = REASONS.index("unusual neighbours")
        reason[is_judged & is_doublet] = REASONS.index("doublet")
    is_unlike = (status == "novel").to_numpy()
    if "novelty" in record.thresholds:
        is_unlike = read_result(adata, key, "novelty").to_numpy(float) > record.thresholds["novelty"]

    trusted = pd.Categorical(read_result(adata, key, annotation_name(adata, key)))
    nodes = record.tree.all_nodes()
    words = [name for name in trusted.categories if name not in nodes and _is_no_label(name, nodes)]
    return Findings(
        label=label,
        runner_up=pd.Categorical.from_codes(class_positions(runner_up, label.categories), label.categories),
        confidence=read_result(adata, key, "confidence").to_numpy(),
        trusted=trusted.remove_categories(words),
        is_confident=(status == "confident").to_numpy(),
        is_unlike=is_unlike,
        reason=reason,
        has_failed=in_failed_batch(adata, key),
    )


def _is_no_label(name: object, nodes: list[str]) -> bool:
    return is_own_word(str(name)) or str(name).startswith("novel ") or type_of_state(name, nodes) is not None


def _among(labels: pd.Categorical, classes: list) -> pd.Categorical:
    """With the classes as its categories, unless the user has renamed some."""
    codes = class_positions(labels, classes)
    return pd.Categorical.from_codes(codes, classes) if (codes[labels.notna()] >= 0).all() else labels
