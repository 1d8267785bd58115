from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from uqt._adata.columns import check_anndata
from uqt._adata.features import Genes, read_query
from uqt._adata.labels import UNLABELED, Unlabeled, class_positions, renamed, warn_of_twins
from uqt._adata.trees import build_tree, read_levels
from uqt._load import as_annotator
from uqt._messages import listing, logger, progress_bar, warn
from uqt._schema import LabelTree
from uqt.exceptions import InputWarning

if TYPE_CHECKING:
    from uqt import Annotator


def update(
    query: AnnData,
    model: Annotator | str | os.PathLike[str],
    labels_key: str | Sequence[str],
    *,
    label_map: Mapping[Any, Any] | None = None,
    use_rep: str | None = None,
    layer: str | None = None,
    genes: Genes = None,
    unlabeled: Unlabeled = UNLABELED,
    rng: int | np.random.Generator | None = 0,
    device: str | None = None,
    progress: bool | None = None,
) -> Annotator:
    """Teach a model from some labelled query cells, new types included. The reference is not needed.

    The thresholds and the temperature still rest on the reference's held-out cells, which had none of the new types.
    For a guarantee, follow with :func:`uqt.tl.calibrate` on other, randomly chosen cells.

    Parameters
    ----------
    query
        The query, in which most labels may be missing. It is not changed.
    model
        A model of the default method, or the path of its file. It is not changed.
    labels_key
        The column of `obs` with the labels. With a label tree, a column for each level, from coarse to fine, also says
        where new types go; otherwise each is a branch of its own.
    label_map
        Names for whole clusters, as in `{"novel 1": "NK"}` for `labels_key="uqt_population"`. Other cells then count as
        unlabelled.
    use_rep, layer, genes, device, progress
        As in :func:`uqt.tl.predict`.
    unlabeled, rng
        As in :func:`uqt.tl.fit`.

    Returns
    -------
    A new model, whose `origin` names the one that it was `updated_from`.

    Examples
    --------
    >>> model = uqt.tl.update(query, model, "checked_label")
    >>> uqt.tl.predict(query, model)
    """
    from uqt._annotator.scores import Labelled
    from uqt._annotator.update import UPDATER

    check_anndata(query)
    model = as_annotator(model)
    if model.method != "robust_ensemble":
        raise ValueError(
            f"Only the default method can be updated, and this model is a {model.method}. Add the labelled cells to "
            "the reference, and run uqt.tl.fit again."
        )
    levels = read_levels(query, labels_key, unlabeled)
    finest = list(levels)[-1]
    levels[finest] = labels = _without_parents(renamed(levels[finest], label_map, keep_others=False), model.tree)
    if labels.isna().all():
        raise ValueError(f"No cell has a label in obs[{finest!r}]. Label some: uqt.tl.suggest says which.")
    tree = model.tree.with_paths(added := _new_paths(levels, model.tree))
    if added:
        warn_of_twins(tree.paths[-1], finest)
    y, matrix = class_positions(labels, tree.paths[-1]), read_query(query, model, use_rep, layer, genes)
    with progress_bar("Updating", progress):
        labelled = Labelled(np.flatnonzero(y >= 0), y[y >= 0])
        updated = UPDATER.update(model, matrix, labelled, tree, device, np.random.default_rng(rng))
    logger.info(
        "Learnt from %d labelled %ss; new types: %s. The error rate, coverage and novelty rate still rest on the "
        "reference's calibration%s. uqt.tl.calibrate sets them anew from a random sample.",
        len(labelled.y),
        model.features.unit,
        listing(" > ".join(dict.fromkeys(map(str, path))) for path in added),
        "" if model.guarantee is None else ", and the earlier guarantee has lapsed",
    )
    return updated


def _without_parents(labels: pd.Categorical, tree: LabelTree) -> pd.Categorical:
    """Drop labels that name a whole branch."""
    branches = set(tree.all_nodes()) - set(map(str, tree.paths[-1]))
    if coarse := [name for name in labels.categories if str(name) in branches]:
        warn(
            InputWarning,
            f"{listing(coarse)} name whole branches of the label tree, so those cells are left out. Give each its "
            "type.",
        )
    return labels.remove_categories(coarse)


def _new_paths(levels: Mapping[str, pd.Categorical], tree: LabelTree) -> list[list[Any]]:
    """The labels, from coarse to fine, of each type that the tree lacks."""
    if len(levels) not in (1, len(tree.levels)):
        raise ValueError(
            f"labels_key names {len(levels)} columns, and the model's labels have the levels {listing(tree.levels)}. "
            "Give a column for each, or only the finest."
        )
    labels = list(levels.values())[-1]
    is_new = labels.notna() & (class_positions(labels, tree.paths[-1]) < 0)
    paths = [
        list(path) * (len(tree.levels) // len(levels)) for path in zip(*build_tree(levels, is_new).paths, strict=True)
    ]
    grown = tree.with_paths(paths)
    build_tree(
        dict(zip(grown.levels, map(pd.Categorical, grown.paths), strict=True)), np.ones(len(grown.paths[0]), bool)
    )
    return paths
