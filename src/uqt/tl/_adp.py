from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from uqt import metrics
from uqt._adata.deployment import read_stages
from uqt.metrics._adp import area_between
from uqt.metrics._checks import check_count


def adp(
    development: AnnData,
    production: AnnData,
    truth_key: str | None = None,
    *,
    key: str | Sequence[str] = "uqt",
    uncertainty: str = "predictive",
    targets: ArrayLike | None = None,
    min_accepted: int = 50,
    group_key: str | None = None,
    n_bootstrap: int = 1000,
    rng: int | np.random.Generator | None = 0,
) -> pd.DataFrame:
    """Measure the accuracy lost when thresholds set in development meet production (ADP; MacDonald et al. 2023).

    Parameters
    ----------
    development
        Usually the reference after :func:`uqt.tl.fit`. If it has held-out cells, only those count.
    production
        A labelled query, annotated by the same model. Unseen types count as errors. Held-out cells are left out if it
        has others, so one object that holds a reference and a query can be passed twice.
    truth_key
        The column of `obs` with the true labels, in both. By default the one that the model was fitted on.
    key
        The `key_added` of the results. Several share one range of targets.
    uncertainty
        What is thresholded: `"predictive"`, `"model"`, `"data"`, `"confidence"` (as 1 - confidence) or `"novelty"`.
    targets
        The accuracies to average over. By default :func:`uqt.metrics.adp_targets`.
    min_accepted
        The fewest development cells that a threshold must accept.
    group_key
        The column of `obs` with patients or donors, in both. The bootstrap then resamples those instead of cells.
    n_bootstrap
        Number of resamples; 0 for no interval.
    rng
        A seed or generator.

    Returns
    -------
    A row a key: `adp` in percentage points, its 95% interval `adp_low` to `adp_high`, the range `target_low` to
    `target_high`, and the mean share of production `accepted`. Rejecting nearly everything flatters ADP, so read the
    two together. Nothing is written.

    Examples
    --------
    >>> model = uqt.tl.fit(reference, "cell_type")
    >>> uqt.tl.predict(query, model)
    >>> uqt.tl.adp(reference, query, "cell_type", group_key="donor")
    """
    check_count(n_bootstrap, "n_bootstrap", least=0)
    keys = [key] if isinstance(key, str) else list(key)
    if not keys:
        raise ValueError("key is empty. Give at least one name.")
    stages = {name: read_stages(development, production, truth_key, name, uncertainty, group_key) for name in keys}
    if targets is None:
        developments = [(dev.uncertainty, dev.correct) for dev, _ in stages.values()]
        targets = metrics.adp_targets(developments, min_accepted=min_accepted)

    table = {}
    for name, (dev, prod) in stages.items():
        arrays = dev.uncertainty, dev.correct, prod.uncertainty, prod.correct
        curve = metrics.adp_curve(*arrays, targets=targets, min_accepted=min_accepted)
        area, low, high = area_between(curve["target"], curve["accuracy"]), np.nan, np.nan
        if n_bootstrap and np.isfinite(area):
            low, high = metrics.adp_interval(
                *arrays,
                targets=targets,
                min_accepted=min_accepted,
                dev_groups=dev.groups,
                prod_groups=prod.groups,
                n_bootstrap=n_bootstrap,
                rng=rng,
            )
        table[name] = {
            "adp": area,
            "adp_low": low,
            "adp_high": high,
            "target_low": curve["target"].min(),
            "target_high": curve["target"].max(),
            "accepted": curve["accepted"].mean(skipna=False),
        }
    return pd.DataFrame.from_dict(table, orient="index").rename_axis("key")
