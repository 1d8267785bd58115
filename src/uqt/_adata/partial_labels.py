"""A coarse label among fine ones, as where one study of an atlas says only "T cell"."""

import re

import numpy as np
import pandas as pd

from uqt._messages import listing, logger, warn
from uqt._model.ontology import Ontology
from uqt.exceptions import InputWarning


def partial_labels(labels: pd.Categorical, batches: np.ndarray, ontology: Ontology | None) -> list[object]:
    """The labels that stand for any of several finer ones. As types, they would compete with their own children.

    Only terms can tell. Where they are missing and the names suggest it, a warning says so.
    """
    counts, partial = pd.crosstab(batches, labels), []
    words = {label: set(re.findall(r"[^\s,_]+", str(label).casefold())) for label in counts}
    for label in counts:
        has_term = ontology is not None and str(label) in ontology.lineages
        if ontology is not None and has_term:
            finer = [other for other in counts if ontology.is_beneath(str(other), str(label))]
        else:
            finer = [other for other in counts if words[label] < words[other]]
        if len(finer) < 2 or _means_the_rest(counts[label], counts[finer].sum(axis=1)):
            continue
        if has_term:
            partial.append(label)
            logger.info("%r is a parent of %s, so its cells do not train, and get a name.", label, listing(finer))
        else:
            warn(
                InputWarning,
                f"{label!r} looks like a parent of {listing(finer)}. If it is, few of those cells can be confident. "
                "Give the labels their terms with uqt.pp.add_ontology_ids, or add it to `unlabeled`.",
            )
    return partial


def _means_the_rest(coarse: pd.Series, finer: pd.Series) -> bool:
    """Whether most of a label's cells are in batches that use its finer labels too, for fewer cells.

    It is then a type: the macrophages that are neither alveolar nor interstitial.
    """
    is_beside = (finer > 0) & (finer < coarse)
    return coarse[is_beside].sum() > coarse.sum() / 2
