"""What the page says, as plain values and tables."""

from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from platform import python_version
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from uqt import get, tl
from uqt._adata.columns import in_memory
from uqt._adata.populations import in_failed_batch
from uqt._adata.provenance import is_bulk
from uqt._adata.slots import kept_probabilities, read_record, result_names
from uqt._report.figures import calibration_image, embedding_images
from uqt.pl._colors import STATUS_COLORS

_MOST_ROWS_LISTED, _CANDIDATES, _LEAST_PROBABILITY = 100, 3, 0.001
_LEAST_ROWS_FOR_POPULATIONS = 5
_SETTINGS = ("method", "fingerprint", "level", "adapt", "use_rep", "layer", "batch_key", "temperature", "n_genes")
_LIBRARIES = ("uqt", "anndata", "numpy", "pandas", "scikit-learn", "torch")


def gather(
    adata: AnnData, key: str, truth_key: str | None, sample_key: str | None, basis: str | None
) -> dict[str, Any]:
    """Collect the template's variables."""
    record = read_record(adata, key)
    adata = _shallow_copy(adata, record)
    if sample_key is None and record.get("batch_key") in adata.obs:
        sample_key = record["batch_key"]
    if basis is None and {"X_umap", "umap"} & set(adata.obsm):
        basis = "umap"
    labels = get.result(adata, "label", key)
    annotated, in_reference = labels.notna().to_numpy(), np.zeros(adata.n_obs, bool)
    if not annotated.any():
        raise ValueError(f"No row here has a result under key={key!r}. Annotate them with uqt.tl.predict.")
    if "split" in result_names(adata, key):
        in_reference = get.result(adata, "split", key).isin(["train", "held out"]).to_numpy()
    in_query = annotated & ~in_reference
    shown = adata[in_query if in_query.any() else annotated]
    return {
        "unit": "samples" if is_bulk(adata) else "cells",
        "n": shown.n_obs,
        "n_query": in_query.sum(),
        "n_reference": in_reference.sum(),
        "statuses": get.result(shown, "status", key).value_counts().to_dict(),
        "colors": STATUS_COLORS,
        "rates": record["rates"],
        "batches": get.mapping(adata, key),
        "n_failed": in_failed_batch(shown, key).sum(),
        "rows": _rows(shown, key) if is_bulk(adata) or shown.n_obs <= _MOST_ROWS_LISTED else [],
        "types": get.summary(shown, labels.name, key).sort_values("n", ascending=False, kind="stable"),
        "coarse_level": record.get("level") if record.get("level") != record["levels"][-1] else None,
        "n_classes": len(record["classes"]),
        "samples": None if sample_key is None else get.summary(shown, sample_key, key),
        "truth": _truth(adata, in_query, truth_key, key),
        "basis": basis,
        "embeddings": {} if basis is None else embedding_images(adata, key, basis),
        "populations": _populations(adata, key, sample_key) if in_query.sum() >= _LEAST_ROWS_FOR_POPULATIONS else None,
        "missing_genes": list(record.get("missing_genes", [])),
        "converted_from": record.get("converted_from"),
        "settings": _settings(record),
    }


def _shallow_copy(adata: AnnData, record: Mapping[str, Any]) -> AnnData:
    """An object that can be sliced and written to, and that shares the matrices that were annotated."""
    layer = record.get("layer")
    return AnnData(
        X=adata.X if record.get("use_rep") == "X" else None,
        obs=in_memory(adata.obs).copy(),
        var=in_memory(adata.var).copy(),
        obsm=dict(adata.obsm),
        layers={layer: adata.layers[layer]} if layer is not None and layer in adata.layers else None,
        uns=dict(adata.uns),
    )


def _rows(adata: AnnData, key: str) -> list[dict[str, Any]]:
    """Each row's results, with its top candidates as pairs of a label and its probability, and its set."""
    names = ["status", "label", "confidence", "runner_up", "predictive_uncertainty", "novelty_pvalue"]
    results = pd.DataFrame({name: get.result(adata, name, key).array for name in names} | {"name": adata.obs_names})
    rows = results.to_dict("records")
    if not kept_probabilities(adata, key):
        return [row | {"candidates": [(row["label"], row["confidence"])], "set": None} for row in rows]
    level = read_record(adata, key).get("level")
    proba, sets = get.probabilities(adata, key, level=level), get.prediction_sets(adata, key, level=level)
    for row, p, members in zip(rows, proba.to_numpy(), sets.to_numpy(), strict=True):
        order = np.argsort(-p, kind="stable")
        row["candidates"] = [(proba.columns[i], p[i]) for i in order[:_CANDIDATES] if p[i] >= _LEAST_PROBABILITY]
        row["set"] = [sets.columns[i] for i in order if members[i]]
    return rows


def _truth(adata: AnnData, in_query: np.ndarray, truth_key: str | None, key: str) -> dict[str, Any] | None:
    """Score the query if it has true labels, and otherwise the reference's held-out rows."""
    try:
        outcomes = get.outcomes(adata, truth_key, key)
    except ValueError:
        if truth_key is None:
            return None
        raise
    of_query = in_query[outcomes["row"].to_numpy()].any()
    scored = adata[in_query] if of_query else adata
    scores = tl.evaluate(scored, truth_key, key=key).to_dict("records")[0]
    return {
        "column": truth_key or get.labels_key(adata, key),
        "of_query": of_query,
        "scores": {name: value for name, value in scores.items() if pd.notna(value)},
        "image": calibration_image(scored, truth_key, key) if scores["n"] > scores["n_unseen"] else None,
    }


def _populations(adata: AnnData, key: str, sample_key: str | None) -> pd.DataFrame | str:
    """The stored populations, or else new ones, or else the reason why there are none."""
    with suppress(ValueError):
        return get.populations(adata, key)
    try:
        return tl.novel_populations(adata, sample_key=sample_key, key=key)
    except ValueError as error:
        return str(error)


def _settings(record: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    run = {name: record[name] for name in (*_SETTINGS, "uqt_version") if name in record}
    return {
        "Annotation": run | dict(record["rates"]),
        "Reference": record["reference"],
        "Method parameters": record["params"],
        "This page was made with": {"Python": python_version()} | {name: version(name) for name in _LIBRARIES},
    }
