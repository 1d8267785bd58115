from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from uqt._adata.features import find_query_features
from uqt._adata.labels import UNLABELED, Unlabeled
from uqt._adata.trees import read_levels
from uqt._load import as_annotator
from uqt._messages import listing, logger

if TYPE_CHECKING:
    from uqt import Annotator

_LEAST_ROWS = 30


def calibrate(
    labelled_query: AnnData,
    model: Annotator | str | os.PathLike[str],
    labels_key: str | Sequence[str],
    *,
    use_rep: str | None = None,
    layer: str | None = None,
    error_rate: float | None = None,
    coverage: float | None = None,
    novelty_rate: float | None = None,
    unlabeled: Unlabeled = UNLABELED,
    rng: int | np.random.Generator | None = 0,
    device: str | None = None,
) -> Annotator:
    """Set a model's temperature, sets and thresholds on a few hundred labelled query rows.

    The rates are then guaranteed for rows that are exchangeable with these, so label a random sample: not the easy
    cells, and none that the model was trained on. The classifier is not retrained, and no label changes by more than
    a temperature can change it.

    Parameters
    ----------
    labelled_query
        A mapped query. Rows without a label, or of a type that the model lacks, are left out. It is not changed.
    model
        What :func:`uqt.tl.fit` returned, or the path of a saved model. It is not changed.
    labels_key
        The column of `obs` with the true labels, named as the model's classes are; or a label tree's columns.
    use_rep, layer, device
        As in :func:`uqt.tl.predict`.
    error_rate, coverage, novelty_rate
        The rates for the new model to store. By default the old one's.
    unlabeled
        As in :func:`uqt.tl.fit`.
    rng
        A seed or generator, for splitting the rows between the temperature and the thresholds.

    Returns
    -------
    A new model.

    Examples
    --------
    >>> shipped = uqt.tl.calibrate(mapped_study, model, "cell_type")
    >>> shipped.save("atlas.uqt")
    """
    from uqt._annotator.fit import recalibrate

    model = as_annotator(model)
    rates = model.rates.overridden(error_rate=error_rate, coverage=coverage, novelty_rate=novelty_rate)
    labels = list(read_levels(labelled_query, labels_key, unlabeled).values())[-1]
    y = np.append(pd.Index(model.classes_).astype(str).get_indexer(labels.categories.astype(str)), -1)[labels.codes]
    if (n_usable := (y >= 0).sum()) < _LEAST_ROWS:
        raise ValueError(
            f"Only {n_usable} rows have one of the model's classes as their label; calibration needs {_LEAST_ROWS}, "
            f"and a few hundred to be useful. The labels are {listing(labels.categories, 8)}, and the model's classes "
            f"{listing(model.classes_, 8)}. Label more rows, or rename the labels."
        )
    logger.info(
        "Calibrating on %d rows; %d are of types that the model lacks.", n_usable, labels.notna().sum() - n_usable
    )
    features = find_query_features(labelled_query, use_rep, layer, model.origin)
    return recalibrate(model, features, y, rates, np.random.default_rng(rng), device)
