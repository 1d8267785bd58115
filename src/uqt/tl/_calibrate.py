from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from anndata import AnnData

from uqt._adata.columns import check_anndata, read_batches
from uqt._adata.earlier import earlier_results
from uqt._adata.features import Genes, read_query
from uqt._adata.labels import UNLABELED, Unlabeled, class_positions, warn_unless_random
from uqt._adata.provenance import learnt_in_updates
from uqt._adata.trees import read_query_levels
from uqt._load import as_annotator
from uqt._messages import listing, logger, progress_bar, warn
from uqt._schema import REFERENCE
from uqt.exceptions import CalibrationWarning

if TYPE_CHECKING:
    from uqt import Annotator

_LEAST_CELLS = 30


def calibrate(
    labelled_query: AnnData,
    model: Annotator | str | os.PathLike[str],
    labels_key: str | Sequence[str],
    *,
    use_rep: str | None = None,
    layer: str | None = None,
    genes: Genes = None,
    batch_key: str | None = None,
    adapt: bool = False,
    per_label: bool | None = None,
    error_rate: float | None = None,
    coverage: float | None = None,
    novelty_rate: float | None = None,
    unlabeled: Unlabeled = UNLABELED,
    rng: int | np.random.Generator | None = 0,
    device: str | None = None,
) -> Annotator:
    """Turn a model's rates into a guarantee, with a few hundred labelled query cells.

    The guarantee is for cells that are like these, so label a random sample of the query, as :func:`uqt.tl.suggest`
    draws it: not the easy cells, and none that the model was trained on. No label changes, and no batch's verdict.

    Parameters
    ----------
    labelled_query
        The query, in which most labels may be missing. Cells of types that the model lacks are named and left out,
        and so are those that :func:`uqt.tl.fit` or :func:`uqt.tl.update` trained it on in this object. It is not
        changed.
    model
        What :func:`uqt.tl.fit` returned, or the path of a saved model. It is not changed.
    labels_key
        The column of `obs` with the true labels, named as the model's classes are; or a label tree's columns.
    use_rep, layer, genes, device
        As in :func:`uqt.tl.predict`.
    batch_key, adapt
        With `adapt=True` the guarantee covers the adapted result. Pass the whole query, and then predict it with the
        same two arguments.
    per_label
        As in :func:`uqt.tl.fit`. By default the model's.
    error_rate, coverage, novelty_rate
        The rates for the new model to store. By default the old one's.
    unlabeled
        As in :func:`uqt.tl.update`.
    rng
        A seed or generator, for splitting the cells between the temperature and the thresholds.

    Returns
    -------
    A new model.

    Examples
    --------
    >>> model = uqt.tl.calibrate(query, model, "checked_label", batch_key="donor", adapt=True)
    >>> uqt.tl.predict(query, model, batch_key="donor", adapt=True)
    """
    from uqt._annotator.guarantee import with_guarantee
    from uqt._annotator.run import Options

    check_anndata(query := labelled_query)
    model = as_annotator(model)
    rates = model.rates.overridden(error_rate=error_rate, coverage=coverage, novelty_rate=novelty_rate)
    labels = list(read_query_levels(query, model, labels_key, unlabeled).values())[-1]
    batches, earlier = read_batches(query, batch_key)[0], earlier_results(query, model, keep=False)
    in_reference = np.zeros(query.n_obs, bool) if earlier is None else earlier.in_reference
    y, trained = class_positions(labels, model.classes_), in_reference | learnt_in_updates(query, model.origin)
    n_trained = (trained & labels.notna()).sum()
    if only_trained := n_trained > 0 and (y[~trained] >= 0).sum() < _LEAST_CELLS:
        warn(
            CalibrationWarning,
            f"The model was trained on {n_trained} of the labelled cells, and too few others are left, so this "
            "calibration guarantees nothing. Label other cells, from uqt.tl.suggest(..., purpose='calibrate').",
        )
    else:
        labels[trained], y[trained], batches = np.nan, -1, np.where(in_reference, REFERENCE, batches)
    if (n_usable := (y >= 0).sum()) < _LEAST_CELLS:
        raise ValueError(
            f"Only {n_usable} cells have one of the model's classes as their label; calibration needs {_LEAST_CELLS}, "
            f"and a few hundred to be useful. The labels are {listing(labels.categories, 8)}, and the model's classes "
            f"{listing(model.classes_, 8)}. Label more cells, or rename the labels."
        )
    if not only_trained:
        warn_unless_random(query, labels.notna(), "the guarantee", model.origin)
        if n_trained:
            logger.warning("%d labelled cells are left out, because the model was trained on them.", n_trained)
    logger.info("Calibrating on %d labelled %ss.", n_usable, model.features.unit)
    if (unknown := labels.notna() & (y < 0)).any():
        logger.warning(
            "%d labelled cells are of types that the model lacks, and the guarantee says nothing of such cells: %s "
            "(%s). uqt.tl.update can teach it those types.",
            unknown.sum(),
            ", ".join(f"{n} {name!r}" for name, n in labels[unknown].remove_unused_categories().value_counts().items()),
            listing(query.obs_names[unknown], 5),
        )
    matrix = read_query(query, model, use_rep, layer, genes)
    options = Options(rates, bool(adapt), None, False, device)
    per_label = (model.guarantee or model.calibration).per_label if per_label is None else bool(per_label)
    with progress_bar("Calibrating", None):
        return with_guarantee(model, matrix, y, batches, options, per_label, np.random.default_rng(rng))
