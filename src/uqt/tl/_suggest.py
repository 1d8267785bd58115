from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from uqt import get
from uqt._adata.labels import no_label_words, read_labels
from uqt._adata.populations import query_cells
from uqt._adata.provenance import learnt_in_updates, mark_as_chosen_for_learning
from uqt._adata.slots import find_record
from uqt._adata.writing import check_writable, own_obs
from uqt._messages import logger
from uqt._uncertainty.neighbours import nearest
from uqt._uncertainty.populations import SEARCH
from uqt.metrics._checks import check_count
from uqt.tl._populations.evidence import gather

_MOST_CANDIDATES = 20_000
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
    check_writable(query, key)
    check_count(n, "n")
    if purpose not in ("learn", "calibrate"):
        raise ValueError(f"purpose={purpose!r} is not known. Use 'learn' or 'calibrate'.")
    if not query.obs_names.is_unique:
        raise ValueError("Some cells share a name, so names cannot pick them out. Call .obs_names_make_unique() first.")
    cells, generator = query_cells(query, key), np.random.default_rng(rng)
    origin = (record := find_record(query, key)).get("reference", {})
    is_open = ~learnt_in_updates(query, origin)[cells]
    if labels_key is not None:
        no_label = no_label_words(record.get("classes", ()), origin.get("unlabeled"), record.get("unlabeled"))
        is_open &= read_labels(query, labels_key, no_label).isna()[cells]
    if n >= is_open.sum():
        logger.info("There are only %d cells to pick from, so these are all.", is_open.sum())
        return query.obs_names[cells[is_open]]
    if purpose == "calibrate":
        return query.obs_names[generator.choice(cells[is_open], n, replace=False)]

    evidence = gather(query, key, cells, None, None, SEARCH.n_neighbours)
    worth = get.result(query, "predictive_uncertainty", key).to_numpy(float)[cells]
    worth = (worth + _NOVEL_WORTH * evidence.strength.clip(0, 2) + _LEAST_WORTH)[is_open]
    names = query.obs_names[cells[is_open][_cover(evidence.places[is_open], worth, n, generator)]]
    own_obs(query)
    mark_as_chosen_for_learning(query, names)
    return names


def _cover(places: np.ndarray, worth: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """The cell nearest to each centre of a weighted k-means, the weightiest first."""
    from sklearn.cluster import MiniBatchKMeans

    pool = np.arange(len(places))
    if len(pool) > (most := max(_MOST_CANDIDATES, n)):
        pool = rng.choice(pool, most, replace=False, p=worth / worth.sum())
        worth = np.ones(len(places))  # the draw has done the weighing
    means = MiniBatchKMeans(n, n_init=1, batch_size=4096, reassignment_ratio=0, random_state=int(rng.integers(2**31)))
    weights = np.bincount(means.fit_predict(places[pool], sample_weight=worth[pool]), worth[pool], n)
    central = pool[nearest(means.cluster_centers_[np.argsort(-weights)], 1, among=places[pool]).indices]
    # Two centres may share their nearest cell.
    return pd.unique(np.concatenate([central, pool[np.argsort(-worth[pool], kind="stable")]]))[:n]
