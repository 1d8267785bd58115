"""What the search for novel populations reads from an AnnData, and what it stores there."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from uqt._adata.features import find_query_features
from uqt._adata.slots import read_record, read_result, result_names, slot
from uqt._adata.writing import own_obs
from uqt._features import scales
from uqt._features.matrix import spread_out

TEXT_COLUMNS = ("nearest", "pattern", "samples", "conditions")
COLUMNS = (
    "n",
    "share_novel",
    "novelty",
    "nearest",
    "pattern",
    "n_samples",
    "samples",
    "conditions",
    "pvalue",
    "qvalue",
)

_MOST_GENES, _ROWS_FOR_GENES = 1000, 1000


def query_rows(adata: AnnData, key: str) -> np.ndarray:
    """The positions of the annotated rows that are not part of the reference."""
    chosen = read_result(adata, key, "novelty").notna()
    if "split" in result_names(adata, key):
        chosen &= ~read_result(adata, key, "split").isin(["train", "held out"])
    if not chosen.any():
        raise ValueError(
            f"All rows with results under key={key!r} belong to the reference. Annotate a query with uqt.tl.predict, "
            "or mark the reference's rows with reference= in uqt.tl.fit."
        )
    return np.flatnonzero(chosen.to_numpy())


def in_failed_batch(adata: AnnData, key: str) -> np.ndarray:
    """Whether the mapping of each row's batch was judged to have failed."""
    if "mapping" not in result_names(adata, key):
        return np.zeros(adata.n_obs, bool)
    return read_result(adata, key, "mapping").isin(["failed"]).to_numpy()


def read_space(adata: AnnData, key: str, rows: np.ndarray, use_rep: str | None, layer: str | None) -> np.ndarray:
    """The rows as points among which to find neighbours: an embedding as it is, or variable genes normalised."""
    record = read_record(adata, key)
    if use_rep is None and layer is None:
        use_rep, layer = record.get("use_rep"), record.get("layer")
    features = find_query_features(adata, use_rep, layer, record["reference"])
    pieces = features.chunks(rows)
    if record["reference"]["features"] == "embedding" or features.use_rep != "X":
        return np.vstack([features.read(piece) for piece in pieces])

    examples = features.read(spread_out(rows, _ROWS_FOR_GENES))
    scale = scales.reference_scale(examples)
    level = float(np.log2(1 + examples.clip(0)).mean())
    normalises = scale != scales.CENTRED and features.shape[1] >= 20

    def logged(x: np.ndarray) -> np.ndarray:
        x = x if scale == scales.CENTRED else x.clip(0)
        if scales.is_linear(scale):
            x = scales.log_at_level(x, level) if normalises else np.log2(1 + x)
        return scales.standardise_rows(x) if normalises else x

    spread = logged(examples).std(0)
    genes = np.argsort(-spread, kind="stable")[:_MOST_GENES]
    x = np.vstack([logged(features.read(piece))[:, genes] for piece in pieces])
    return x / (spread[genes] + 0.1 * np.median(spread[genes]) + 1e-9)


def write_populations(
    adata: AnnData,
    key: str,
    table: pd.DataFrame,
    sources: Mapping[str, pd.DataFrame],
    codes: np.ndarray,
    novelty: np.ndarray,
) -> None:
    """Store the table, its counts by sample and condition, and each row's position in it. Names are never keys."""
    stored = {
        "names": _texts(table.index),
        "table": {name: _texts(table[name]) if name in TEXT_COLUMNS else table[name].to_numpy() for name in COLUMNS},
        **{by: {"names": _texts(counts.columns), "counts": counts.to_numpy()} for by, counts in sources.items()},
    }
    own_obs(adata)
    adata.obs[slot(key, "population_novelty")] = novelty.astype(np.float32)
    adata.obs[slot(key, "population")] = pd.Categorical.from_codes(codes, list(table.index))
    adata.uns.pop(f"{slot(key, 'population')}_colors", None)
    adata.uns[key] = {**adata.uns[key], "populations": stored}


def read_populations(adata: AnnData, key: str, by: str | None) -> pd.DataFrame:
    """The stored table, or its counts by sample or condition, checked to describe the object's rows."""
    if by not in (None, "sample", "condition"):
        raise ValueError(f"by={by!r} is not known. Use 'sample', 'condition' or None.")
    stored = read_record(adata, key).get("populations")
    if stored is None or "population" not in result_names(adata, key):
        raise ValueError(f"There are no populations under key={key!r}. Run uqt.tl.novel_populations first.")
    names = pd.Index(_texts(stored.get("names", [])), name="population")
    columns, sizes = stored["table"], read_result(adata, key, "population").dropna().astype(str).value_counts()
    if set(COLUMNS) - set(columns) or sizes.to_dict() != dict(zip(names, columns["n"], strict=False)):
        raise ValueError(
            f"Rows were removed or joined after the populations under key={key!r} were found. "
            "Run uqt.tl.novel_populations again."
        )
    if by is None:
        values = {name: _texts(columns[name]) if name in TEXT_COLUMNS else columns[name] for name in COLUMNS}
        return pd.DataFrame(values, index=names)
    if {"names", "counts"} - set(stored.get(by, ())):
        raise ValueError(f"The populations were not counted by {by}. Pass {by}_key to uqt.tl.novel_populations.")
    return pd.DataFrame(stored[by]["counts"], names, pd.Index(_texts(stored[by]["names"]), name=by), copy=True)


def _texts(values: Any) -> list[str]:
    return [str(value) for value in values]
