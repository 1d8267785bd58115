"""What the page says, as plain values and tables."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from platform import python_version
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from uqt import get, tl
from uqt._adata.columns import in_memory, obs_column, read_batches
from uqt._adata.matrices import layer_names
from uqt._adata.populations import has_reason, in_failed_batch, in_reference, is_artefact, read_states
from uqt._adata.provenance import unit_of
from uqt._adata.record import Record
from uqt._adata.slots import kept_probabilities, read_record, result_names, slot
from uqt._report import figures
from uqt._report.advice import REASONS, next_steps
from uqt._report.map import map_of
from uqt._report.methods import methods
from uqt._schema import POOR
from uqt._settings import quiet
from uqt._storage.format_3 import without_marks
from uqt._words import is_own_word
from uqt.exceptions import EvaluationWarning
from uqt.pl._colors import STATUS_COLORS, type_colors
from uqt.pl._layout import places
from uqt.tl._explain import explanation

_MOST_LISTED, _CANDIDATES, _LEAST_PROBABILITY, _GENES = 100, 3, 0.001, 6
_LEAST_FOR_POPULATIONS = 5
_SETTINGS = ("method", "fingerprint", "level", "adapt", "use_rep", "layer", "genes", "batch_key", "temperature")
_LIBRARIES = ("uqt", "anndata", "numpy", "pandas", "scikit-learn", "torch")


def gather(
    adata: AnnData, key: str, truth_key: str | None, sample_key: str | None, basis: str | None
) -> dict[str, Any]:
    """Collect the template's variables."""
    record = read_record(adata, key)
    whole, unit = _shallow_copy(adata, record), unit_of(adata, record)
    batch_key = record.batch_key if record.batch_key in whole.obs else None
    if (sample_key := sample_key or batch_key) is not None:
        obs_column(whole, sample_key, "sample_key")
    elif "sample" in whole.obs:
        sample_key = "sample"
    annotated, trained = get.result(whole, "label", key).notna().to_numpy(), in_reference(whole, key)
    if not annotated.any():
        raise ValueError(f"No cell here has a result under key={key!r}. Annotate them with uqt.tl.predict.")
    in_query, failed = annotated & ~trained, in_failed_batch(whole, key)
    described = in_query if in_query.any() else annotated
    new = _populations(whole, key) if (in_query & ~failed).sum() >= _LEAST_FOR_POPULATIONS else {}
    results = AnnData(obs=whole.obs, obsm=dict(whole.obsm), uns=whole.uns)
    pooled, located = results[described & ~failed], places(whole, basis or "umap", key)
    colors = type_colors(whole, [key])  # a subset would lose the stored colours of the types that it lacks
    contents = {
        "unit": unit,
        "n": pooled.n_obs,
        "n_query": in_query.sum(),
        "n_reference": trained.sum(),
        "n_failed": (described & failed).sum(),
        "n_classes": len(record.classes),
        "colors": STATUS_COLORS,
        "type_colors": colors,
        "rates": record.rates,
        "batches": _batches(results[described], key, batch_key),
        "listed": _one_by_one(whole, described, key) if unit == "sample" or described.sum() <= _MOST_LISTED else [],
        "new": new,
        "record": record,
        "settings": _settings(record),
        "truth": _truth(results, in_query, failed, truth_key, key),
        "pooled": _pooled(pooled, key, sample_key, colors) if pooled.n_obs else None,
        "map": map_of(whole, key, located, described, sample_key),
        "still_map": figures.still_map(results[described], key, located.points[described], colors),
        "markers": figures.markers(whole, key),
        "artefacts": _artefacts(pooled, key, sample_key),
        "methods": methods(record, unit, result_names(whole, key), has_query=in_query.any()),
    }
    return contents | {"steps": next_steps(contents)}


def _shallow_copy(adata: AnnData, record: Record) -> AnnData:
    """An object that can be written to, and that shares the matrices that were annotated."""
    used = [record.use_rep, record.layer, record.genes]
    return AnnData(
        X=adata.X if "X" in used else None,
        obs=in_memory(adata.obs).copy(),
        var=in_memory(adata.var).copy(),
        obsm=dict(adata.obsm),
        layers={name: adata.layers[name] for name in layer_names(adata) if name in used},
        raw={"X": adata.raw.X, "var": adata.raw.var} if "raw" in used and adata.raw is not None else None,
        uns=dict(adata.uns),
    )


def _batches(adata: AnnData, key: str, batch_key: str | None) -> list[dict[str, Any]]:
    """Each batch's verdict, with the statuses of its cells."""
    if "mapping" not in result_names(adata, key):
        return []
    verdicts = get.result(adata, "mapping", key).astype(str).to_numpy()
    batches, names = read_batches(adata, batch_key)
    statuses = pd.get_dummies(get.result(adata, "status", key)).reindex(columns=list(STATUS_COLORS), fill_value=False)
    groups = statuses.astype(float).groupby([np.array(names)[batches], verdicts])
    return groups.mean().assign(n=groups.size()).rename_axis(["name", "verdict"]).reset_index().to_dict("records")


def _pooled(adata: AnnData, key: str, sample_key: str | None, colors: Mapping[str, str]) -> dict[str, Any]:
    status, names = get.result(adata, "status", key), result_names(adata, key)
    reason = get.result(adata, "reason", key) if "reason" in names else pd.Series(None, status.index, object)
    may_be_normal = reason.isin(["normal tissue", "normal tissue or unseen cancer"]).to_numpy()
    reasons, typed = reason.value_counts(), adata[~may_be_normal & ~is_artefact(adata, key)]
    by = sample_key or "_all"
    grouped = adata if sample_key else AnnData(obs=adata.obs.assign(_all="all"), uns=adata.uns)
    is_ambiguous = (status == "ambiguous").to_numpy()
    is_in_state = is_ambiguous & read_states(adata, key).notna()
    has_parent = np.zeros(adata.n_obs, bool)
    if "annotation" in names:
        annotation = get.result(adata, "annotation", key)
        is_named = annotation.map(lambda name: not is_own_word(name)).to_numpy(bool)
        has_parent = is_named & is_ambiguous & ~is_in_state
    return {
        "statuses": status.value_counts().to_dict(),
        "n_in_groups": int(has_parent.sum()),
        "n_in_states": is_in_state.sum(),
        "n_doublets": has_reason(adata, key, "doublet").sum(),
        "n_poor": has_reason(adata, key, *POOR).sum(),
        "types": get.summary(typed, slot(key, "label"), key).sort_values("n", ascending=False, kind="stable"),
        "samples": None if sample_key is None else get.summary(adata, sample_key, key),
        "composition": figures.composition(grouped, by, key, colors),
        "reasons": [(reason, n, REASONS.get(reason, "")) for reason, n in reasons.items() if n],
    }


def _artefacts(adata: AnnData, key: str, sample_key: str | None) -> list[dict[str, Any]]:
    """Each sample's shares of doublets and poor cells, if the run looked for them."""
    if "doublet_score" not in result_names(adata, key) or not adata.n_obs:
        return []
    codes, names = read_batches(adata, sample_key)
    flags = {"doublets": has_reason(adata, key, "doublet"), "poor": has_reason(adata, key, *POOR)}
    groups = pd.DataFrame(flags).groupby(codes)
    table = groups.mean().assign(n=groups.size())
    return table.assign(name=np.array(names)[table.index]).to_dict("records")


def _one_by_one(adata: AnnData, shown: np.ndarray, key: str) -> list[dict[str, Any]]:
    """Each one's results, with its top candidates as pairs of a label and its probability, and its genes."""
    names = {"status", "label", "confidence", "reason", "purity", "host"} & set(result_names(adata, key))
    results = pd.DataFrame({name: get.result(adata, name, key).array for name in names} | {"name": adata.obs_names})
    adata.obs["_one"] = pd.Categorical.from_codes(np.where(shown, shown.cumsum() - 1, -1), np.flatnonzero(shown))
    genes, listed = _genes(adata, "_one", key), []
    level = read_record(adata, key).level
    proba = get.probabilities(adata, key, level=level) if kept_probabilities(adata, key) else None
    for i, row in results[shown].iterrows():
        candidates = [(row["label"], row["confidence"])]
        if proba is not None:
            candidates = list(proba.iloc[i].nlargest(_CANDIDATES).loc[lambda p: p >= _LEAST_PROBABILITY].items())
        listed.append(row.dropna().to_dict() | {"candidates": candidates, "genes": genes.get(str(i))})
    return listed


def _genes(adata: AnnData, groupby: str, key: str) -> dict[str, tuple[list[str], str]]:
    """Each group's genes and the type that they set it against, where the results can tell."""
    with suppress(ValueError), quiet():
        table = explanation(adata, None, groupby, _GENES, key, None).table
        return {name: (list(rows["gene"]), rows["against"].iloc[0]) for name, rows in table.groupby("group")}
    return {}


def _truth(
    adata: AnnData, in_query: np.ndarray, failed: np.ndarray, truth_key: str | None, key: str
) -> dict[str, Any] | None:
    """Score the query if it has true labels, and otherwise the reference's held-out cells."""
    try:
        rows = get.outcomes(adata, truth_key, key)["row"].to_numpy()
    except ValueError:
        if truth_key is None:
            return None
        raise
    of_query = in_query[rows].any()
    if not len(rows := rows[(in_query[rows] == of_query) & ~failed[rows]]):
        return None
    with warnings.catch_warnings(action="ignore", category=EvaluationWarning):  # the page says so itself
        scores = tl.evaluate(adata[rows], truth_key, key=key).to_dict("records")[0]
    has_known = scores["n"] > scores["n_unseen"]
    if truth_key is None and not has_known:  # most likely other names for the same types
        scores = {name: scores[name] for name in ("n", "n_unseen")}
    return {
        "column": truth_key or get.labels_key(adata, key),
        "of_query": of_query,
        "scores": {name: value for name, value in scores.items() if pd.notna(value)},
        "images": figures.errors(adata[rows], truth_key, key) if has_known else {},
    }


def _populations(adata: AnnData, key: str) -> dict[str, Any]:
    """The stored populations and candidates, and the names of those in failed batches."""
    try:
        found = {"population": get.populations(adata, key)}
    except ValueError:
        return {"population": None}
    with suppress(ValueError):  # an early release stored no candidates
        found["candidate"] = get.populations(adata, key, candidates=True)
    described: dict[str, Any] = {}
    for kind, table in found.items():
        of_failed = pd.Series(in_failed_batch(adata, key)).groupby(get.result(adata, kind, key).to_numpy()).mean()
        is_failed = of_failed.reindex(table.index).to_numpy() >= 0.5
        if len(table) and not any(table["raised"]):  # an earlier release stored no genes
            genes = _genes(adata, slot(key, kind), key)
            table = table.assign(raised=[", ".join(genes.get(name, ([], ""))[0]) for name in table.index])
        described[kind] = table[~is_failed].rename_axis("name").reset_index().to_dict("records")
        described[f"failed_{kind}"] = list(table.index[is_failed])
    return described


def _settings(record: Record) -> dict[str, Mapping[str, Any]]:
    run = {name: value for name, value in record.stored().items() if name in (*_SETTINGS, "uqt_version")}
    return {
        "Annotation": run | dict(record.rates),
        "Reference": without_marks(record.reference),
        "Method parameters": record.params,
        "This page was made with": {"Python": python_version()} | {name: version(name) for name in _LIBRARIES},
    }
