"""Choosing the column of a query's batches."""

from typing import Literal

import numpy as np
from anndata import AnnData

from uqt._adata.columns import first_present, read_groups
from uqt._messages import logger

#: The titles that mean a sample, a patient and a study, in obs and in any table.
SAMPLE_KEYS = ("sample", "sample_id", "sample_name", "orig.ident", "library_id")
PATIENT_KEYS = ("patient", "patient_id", "case_id", "donor", "donor_id")
STUDY_KEYS = ("study", "dataset", "dataset_id")
USUAL_BATCH_KEYS = ("batch", *SAMPLE_KEYS, *PATIENT_KEYS, *STUDY_KEYS)
#: Smaller batches are not judged well alone, and would hide a failure that shows in all of them together.
_MIN_BATCH_SIZE = {"cell": 50, "sample": 10}

BatchKey = str | Literal[False] | None


def find_batch_key(
    adata: AnnData, batch_key: BatchKey, remembered: str | None, unit: str, in_query: np.ndarray | None = None
) -> str | None:
    """The column that was asked for, else the one that the model `remembered`, else a usual one. `None` is one batch.

    A column that was not asked for must put most of the rows `in_query` into batches that can be judged.
    """
    if batch_key is not None:
        return None if batch_key is False else batch_key
    for name in filter(None, [remembered, *USUAL_BATCH_KEYS]):
        if (key := first_present([name], adata.obs.columns)) is None:
            continue
        codes = read_groups(adata, key, "batch_key").codes
        sizes = np.bincount(codes if in_query is None else codes[in_query])
        is_judged = sizes >= _MIN_BATCH_SIZE[unit]
        is_split = np.count_nonzero(sizes) > 1
        if is_split and sizes[is_judged].sum() > sizes[~is_judged].sum():
            logger.info("Using the query's batches from obs[%r]. batch_key=False takes it as one batch.", key)
            return key
    return None
