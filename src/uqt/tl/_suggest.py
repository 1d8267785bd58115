from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from uqt import get
from uqt._adata.labels import no_label_words, read_labels
from uqt._adata.populations import is_artefact, query_cells
from uqt._adata.provenance import learnt_in_updates, mark_as_chosen_for_learning
from uqt._adata.record import find_record
from uqt._adata.writing import check_writable, own_obs
from uqt._messages import logger
from uqt._schema import NO_ANCHOR
from uqt.metrics._checks import check_count

#: A cell is worth its predictive uncertainty, plus this much of the evidence for a new type, plus this much anyway.
_NOVEL_WORTH, _LEAST_WORTH = 0.3, 0.02


def suggest(
    query: AnnData,
    n: int,
    *,
    purpose: Literal["learn", "calibrate"] = "learn",
    labels_key: str | None = None,
    key: str = "uqt",
    rng: int | np.random.Generator | None = 0,
) -> pd.Index:
    """Pick the cells that are worth an expert's time.

    Parameters
    ----------
    query
        Annotated by :func:`uqt.tl.predict`, or by :func:`uqt.tl.fit`, whose reference cells are left out.
    n
        How many cells.
    purpose
        `"learn"`, for :func:`uqt.tl.update`, spreads them over the uncertain and novel regions, one typical cell of
        each. `"calibrate"`, for :func:`uqt.tl.calibrate` and :func:`uqt.tl.proportions`, draws them at random, since
        only that keeps a guarantee.
    labels_key
        A column of `obs` with the labels given so far. Those cells are not picked again, and neither are those that
        the model was updated on.
    key
        The `key_added` of the results.
    rng
        A seed or generator.

    Returns
    -------
    Their `obs_names`; for learning, those that stand for the most uncertainty come first. Cells picked for learning are
    noted in `uns["uqt_suggest"]`, so that they are not mistaken for a random sample.

    Examples
    --------
    >>> cells = uqt.tl.suggest(query, 100)
    >>> query.obs.loc[cells, ["uqt_label", "uqt_runner_up"]]
    """
    from uqt._adata.survey import surveyed

    check_writable(query, key)
    check_count(n, "n")
    if purpose not in ("learn", "calibrate"):
        raise ValueError(f"purpose={purpose!r} is not known. Use 'learn' or 'calibrate'.")
    if not query.obs_names.is_unique:
        raise ValueError("Some cells share a name, so names cannot pick them out. Call .obs_names_make_unique() first.")
    cells, generator = query_cells(query, key), np.random.default_rng(rng)
    record = find_record(query, key)
    origin = record.reference
    is_open = ~learnt_in_updates(query, origin)[cells]
    if labels_key is not None:
        no_label = no_label_words(record.classes, origin.get("unlabeled"), record.unlabeled)
        is_open &= read_labels(query, labels_key, no_label).isna()[cells]
    if n >= is_open.sum():
        logger.info("There are only %d cells to pick from, so these are all.", is_open.sum())
        return query.obs_names[cells[is_open]]
    if purpose == "calibrate":
        return query.obs_names[generator.choice(cells[is_open], n, replace=False)]

    survey, anchor, _ = surveyed(query, key, cells)
    is_open &= (anchor != NO_ANCHOR) & ~is_artefact(query, key)[cells]
    worth = get.result(query, "predictive_uncertainty", key).to_numpy(float)[cells]
    worth = (worth + _NOVEL_WORTH * survey.pooled[anchor].clip(0, 2) + _LEAST_WORTH)[is_open]
    names = query.obs_names[cells[is_open][_cover(survey.coordinates, anchor[is_open], worth, n, generator)]]
    own_obs(query)
    mark_as_chosen_for_learning(query, names)
    return names


def _cover(
    coordinates: np.ndarray, anchor: np.ndarray, worth: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """A cell of the anchor nearest to each centre of a weighted k-means, the weightiest first."""
    from sklearn.cluster import MiniBatchKMeans

    from uqt._uncertainty.neighbours import nearest

    by_worth = np.argsort(-worth, kind="stable")
    used, first = np.unique(anchor[by_worth], return_index=True)
    if len(used) <= n:
        return pd.unique(np.concatenate([by_worth[np.sort(first)], by_worth]))[:n]
    points, weights = coordinates[used], np.bincount(anchor, worth)[used]
    means = MiniBatchKMeans(n, n_init=1, batch_size=4096, reassignment_ratio=0, random_state=int(rng.integers(2**31)))
    totals = np.bincount(means.fit_predict(points, sample_weight=weights), weights, n)
    central = nearest(means.cluster_centers_[np.argsort(-totals)], 1, among=points).indices
    # Two centres may share their nearest anchor.
    return pd.unique(np.concatenate([by_worth[first[central]], by_worth]))[:n]
