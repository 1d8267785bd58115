"""Reading the obs columns that a user names."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from uqt._messages import listing

MISSING_GROUP = "(missing)"
_WHOLE_QUERY = "the query"


def obs_column(adata: AnnData, key: str, argument: str) -> pd.Series:
    """Return a column, or fail with the name of the `argument` that asked for it and the columns there are."""
    if not isinstance(key, str) or key not in adata.obs.columns:
        raise ValueError(f"{argument}={key!r} is not a column of obs. Choose from {listing(adata.obs.columns, 60)}.")
    return in_memory(adata.obs[[key]])[key]


def in_memory(frame: Any) -> pd.DataFrame:
    """Load obs or var, which `anndata.experimental.read_lazy` leaves on disk."""
    return frame if isinstance(frame, pd.DataFrame) else frame.to_memory()


def first_present(usual: Sequence[str], present: Iterable[str]) -> str | None:
    """The first of the usual names that is present, in any letter case."""
    present = [name for name in present if isinstance(name, str)]
    matches = (
        name for wanted in usual for name in sorted(present, key=wanted.__ne__) if name.lower() == wanted.lower()
    )
    return next(matches, None)


def read_groups(adata: AnnData, key: str, argument: str) -> pd.Categorical:
    """Read a grouping such as batches, without unused groups. Rows without a value form a group of their own."""
    groups = pd.Categorical(obs_column(adata, key, argument)).remove_unused_categories()
    if groups.isna().any():
        groups = groups.rename_categories(str).add_categories(MISSING_GROUP).fillna(MISSING_GROUP)
    return groups


def read_mask(adata: AnnData, mask: str | ArrayLike, argument: str) -> np.ndarray:
    """Read a choice of rows, given as booleans or as the name of a boolean column."""
    if (
        isinstance(mask, pd.Series)
        and not mask.index.equals(adata.obs_names)
        and mask.index.isin(adata.obs_names).all()
    ):
        mask = mask.reindex(adata.obs_names)
    values = np.asarray(obs_column(adata, mask, argument) if isinstance(mask, str) else mask)
    if values.shape != (adata.n_obs,) or pd.api.types.infer_dtype(values, skipna=False) != "boolean":
        raise ValueError(
            f"{argument} must be True or False for each of the {adata.n_obs} rows, but has shape {values.shape} and "
            f"type {values.dtype}. Pass a comparison, such as {argument}=adata.obs['study'] == 'atlas'."
        )
    return values.astype(bool)


def read_batches(adata: AnnData, batch_key: str | None) -> tuple[np.ndarray, list[str]]:
    """Each cell's batch, and the batches' names. Without `batch_key`, all are of one."""
    if batch_key is None:
        return np.zeros(adata.n_obs, np.int8), [_WHOLE_QUERY]
    groups = read_groups(adata, batch_key, "batch_key")
    return groups.codes, [str(name) for name in groups.categories]
