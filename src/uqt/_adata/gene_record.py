"""The parts of a model that its results keep, for the tools that take no model."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from uqt._adata.record import Record
from uqt._model.adaptation import Adaptation
from uqt._model.profiles import Profiles
from uqt._model.risk import RiskModel
from uqt._part import restore_part
from uqt._storage.entry import Entry
from uqt._storage.records import read_entry
from uqt._storage.versions import upgraded
from uqt._views import KINDS
from uqt._views.preprocessor import Preprocessor

if TYPE_CHECKING:
    from uqt import Annotator


def gene_record(model: Annotator) -> dict[str, Any]:
    """The entries for uns."""
    if model.features.unit == "sample":
        return {"sample_genes": model.features.entry()._asdict() | {"centres": np.nan_to_num(model.novelty.centres)}}
    return {} if model.profiles is None else {"profiles": model.profiles.entry()._asdict()}


def graph_record(model: Annotator, with_genes: bool) -> str:
    """The constants of the query's graph, as JSON: their names are no keys that every store takes."""
    baseline = model.reference_cells(True, with_genes).baseline.tolist()
    return json.dumps({"adaptation": model.adaptation.entry(), "risk": model.risk.entry(), "baseline": baseline})


def read_graph_constants(record: Record) -> tuple[Adaptation, RiskModel, np.ndarray]:
    """Those constants, and the types' usual pooled evidence. Earlier releases kept none, and get today's."""
    if record.graph is None:
        return Adaptation(), RiskModel(), np.empty(0)
    stored = json.loads(record.graph)
    adaptation = restore_part("adaptation", upgraded(Entry(*stored["adaptation"])), {Adaptation.kind: Adaptation})
    risk = restore_part("risk", upgraded(Entry(*stored["risk"])), {RiskModel.kind: RiskModel})
    return adaptation, risk, np.array(stored["baseline"], np.float32)


def read_profiles(record: Record) -> Profiles | None:
    """The types' gene profiles, if the record has them."""
    if record.profiles is None:
        return None
    return restore_part("profiles", read_entry(record.profiles), {Profiles.kind: Profiles})


def read_sample_genes(record: Record) -> tuple[Preprocessor, np.ndarray] | None:
    """The features of tissue samples and the types' centres in them, if the record has them."""
    if (entry := record.sample_genes) is None:
        return None
    return restore_part("features", read_entry(entry), KINDS), np.asarray(entry["centres"])
