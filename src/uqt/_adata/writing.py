"""Writing results into an AnnData."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from uqt._adata.columns import in_memory
from uqt._adata.slots import (
    SCHEMA_VERSION,
    category_orders,
    is_record,
    level_results,
    result_names,
    slot,
)
from uqt._messages import logger
from uqt._schema import MATRICES, OBS_RESULTS, SPLITS, STATUSES

if TYPE_CHECKING:
    from uqt._annotator.annotator import Annotator
    from uqt._annotator.results import Results


def check_writable(adata: AnnData, key: str, *inputs: object) -> None:
    """Refuse, before any work, a run whose results could not be stored or would overwrite its `inputs`."""
    if not isinstance(adata, AnnData):
        raise TypeError(f"Expected an AnnData, not a {type(adata).__name__}. Read files with anndata.read_h5ad.")
    if not isinstance(key, str) or not key or "/" in key:
        raise ValueError(f"key_added={key!r} cannot name a slot. Use a word without '/', such as 'uqt'.")
    if key in adata.uns and not is_record(adata.uns[key]):
        raise ValueError(f"uns[{key!r}] holds something other than uqt's results. Choose another key_added.")
    if clash := [name for name in inputs if name in [slot(key, result) for result in (*OBS_RESULTS, *MATRICES)]]:
        raise ValueError(f"The results would overwrite {clash[0]!r}, which this call reads. Choose another key_added.")
    if adata.is_view and adata.isbacked:
        raise ValueError("Results cannot be stored in a view of a backed file. Call .to_memory() on it first.")


def write_annotation(adata: AnnData, key: str, model: Annotator, annotation: Results, **details: Any) -> None:
    """Replace the results under `key`."""
    results = annotation.columns | {"model": np.zeros(adata.n_obs, np.int8)}
    record = {
        "schema_version": SCHEMA_VERSION,
        "uqt_version": version("uqt"),
        "fingerprint": model.fingerprint,
        "classes": list(model.tree.paths[-1]),
        "levels": list(model.tree.levels),
        "ancestors": {level: list(path) for level, path in zip(model.tree.levels[:-1], model.tree.paths, strict=False)},
        "method": model.method,
        "params": {name: _plain(value) for name, value in model.classifier.get_params(deep=False).items()},
        "reference": dict(model.origin),
        **annotation.details,
        **{name: value for name, value in details.items() if value is not None},
    }
    categories = category_orders(record)
    columns = {
        name: pd.Categorical.from_codes(results[name], categories[name]) if name in categories else results[name]
        for name in (*OBS_RESULTS, *level_results(model.tree.levels))
        if name in results
    }
    replace_results(adata, key, columns, {name: results[name] for name in MATRICES if name in results}, record)
    _log_statuses(results, key, model.features.unit)


def _log_statuses(results: Mapping[str, np.ndarray], key: str, unit: str) -> None:
    """Sum up the query, or the reference if there is nothing else."""
    status = results["status"]
    if "split" in results and (in_query := results["split"] == SPLITS.index("unlabelled")).any():
        status, unit = status[in_query], f"unlabelled {unit}"
    shares = np.bincount(status, minlength=len(STATUSES)) / len(status)
    listed = ", ".join(f"{share:.1%} {name}" for name, share in zip(STATUSES, shares, strict=True))
    logger.info("Wrote obs[%r]. Of %s %ss: %s.", slot(key, "label"), f"{len(status):,}", unit, listed)


def replace_results(
    adata: AnnData, key: str, columns: Mapping[str, Any], matrices: Mapping[str, Any], record: Mapping[str, Any]
) -> None:
    """Remove what an earlier run left under `key`, and nothing else, then store the new results."""
    own_obs(adata)
    for name in result_names(adata, key):
        del adata.obs[slot(key, name)]
        adata.uns.pop(f"{slot(key, name)}_colors", None)
    for name, values in columns.items():
        adata.obs[slot(key, name)] = values
    for name in MATRICES:
        adata.obsm.pop(slot(key, name), None)
    for name, matrix in matrices.items():
        adata.obsm[slot(key, name)] = matrix
    if record:
        adata.uns[key] = dict(record)


def own_obs(adata: AnnData) -> None:
    """Make obs ready to be written: in memory, and not shared with the parent of a view."""
    if adata.is_view or not isinstance(adata.obs, pd.DataFrame):
        adata.obs = in_memory(adata.obs).copy()  # assigning makes a view an object of its own


def _plain(value: object) -> object:
    """A value that every AnnData writer and reader takes."""
    return value if isinstance(value, bool | int | float | str) else repr(value)
