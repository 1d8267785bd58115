"""What a group of cells that is unlike the reference is, by its mean genes."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from uqt._model.adaptation import Adaptation
from uqt._model.type_genes import TypeGenes
from uqt._query.populations import Findings
from uqt._schema import is_among
from uqt._uncertainty.geometry import members
from uqt._views.gene_space import type_moments
from uqt._views.matrix import spread_out

#: A group is a state of its type if the share of that type's markers that it has lost, plus its doubt, is below this.
_MAX_LOSS = 0.22
#: It has genes of its own if its few most raised are so many standard deviations beyond all its likely types.
_N_GENES, _MIN_OWN_GENES = 6, 1.0
#: Without any, it is doublets if this share of its cells score so.
_MIN_DOUBLETS = 0.3
_CELLS_PER_GROUP, _ORDINARY_CELLS = 200, 2000
#: Where genes cannot tell, a group is taken for a new type.
_WITHOUT_GENES = {"kind": "new type", "has_own_genes": True, "markers_kept": "", "markers_lost": "", "raised": ""}

#: From increasing positions to the genes of those cells and of the types, if there are any.
ReadTypes = Callable[[np.ndarray], TypeGenes | None]


def kinds_of(cells: Findings, positions: np.ndarray, groups: np.ndarray, read_types: ReadTypes) -> pd.DataFrame:
    """A row for each group from 0 up: its `kind`, the genes that show it, and the code of its commonest `label`."""
    label, runner_up = cells.label.codes, cells.runner_up.codes
    is_poor, is_doublet = is_among(cells.reason, ["low quality"]), is_among(cells.reason, ["doublet"])
    samples = [spread_out(own, _CELLS_PER_GROUP) for own in members(groups) if groups[own[0]] >= 0]
    ordinary = spread_out(np.flatnonzero((groups < 0) & ~is_poor & ~is_doublet), _ORDINARY_CELLS)

    types = read_types(positions[np.sort(np.concatenate([ordinary, *samples]))]) if samples else None
    kinds = None if types is None else Kinds.of(types, positions[ordinary], label[ordinary])
    rows = []
    for own in samples:
        row = _WITHOUT_GENES | {"label": np.bincount(label[own]).argmax()}
        if kinds is not None:
            mean = kinds.types.read(positions[own]).mean(0)
            group = Group(mean, label[own], runner_up[own], cells.confidence[own], is_doublet[own])
            row |= kinds.judge(group, kinds.types.of_cells)
        if is_poor[own].mean() > 0.5:
            row["kind"] = "low quality"
        rows.append(row)
    return pd.DataFrame(rows, columns=[*_WITHOUT_GENES, "label"]).astype({"has_own_genes": bool, "label": int})


class Group(NamedTuple):
    """A sample of a group's cells."""

    mean: np.ndarray  # of each gene
    label: np.ndarray
    runner_up: np.ndarray
    confidence: np.ndarray
    is_doublet: np.ndarray


class Kinds(NamedTuple):
    """The reference's types, and how the rest of a query differs from them."""

    types: TypeGenes
    shift: np.ndarray
    usual_loss: float  # another platform takes a little of every type's markers

    @classmethod
    def of(cls, types: TypeGenes, ordinary: np.ndarray, label: np.ndarray) -> Self:
        """Learn from the positions and labels of cells that are in no group."""
        if not len(ordinary):
            return cls(types, np.zeros(len(types.names), np.float32), 0.0)
        x = types.read(ordinary)
        moments = type_moments(x, label, len(types.mean))
        counted = np.flatnonzero(moments.n >= Adaptation.min_type_cells).tolist()
        losses = [types.losses(moments.mean[each], each).mean() for each in counted]
        return cls(types, types.shift(moments), float(np.median(losses)) if losses else 0.0)

    def judge(self, group: Group, of_cells: bool) -> dict[str, str | bool]:
        """Its kind, and the genes that show it. Tissue samples have no markers to lose, and are never doublets."""
        types, nearest = self.types, int(np.bincount(group.label).argmax())
        effect = types.against_nearest(group.mean, nearest, self.shift)
        raised = np.argsort(-effect, kind="stable")[: np.count_nonzero(effect > 0)]
        if not of_cells:
            return {"raised": self._named(raised)}

        markers, losses = types.markers(nearest), types.losses(group.mean, nearest)
        doubt = 1 - np.mean(group.confidence * (group.label == nearest))
        has_own_genes, kind = self._has_own_genes(group), "new type"
        if not has_own_genes and group.is_doublet.mean() >= _MIN_DOUBLETS:
            kind = "doublets"
        elif losses.mean() - self.usual_loss + doubt < _MAX_LOSS:
            kind = "new state"
        return {
            "kind": kind,
            "has_own_genes": has_own_genes,
            "markers_kept": self._named(markers[losses <= 0.5]),
            "markers_lost": self._named(markers[losses > 0.5]),
            "raised": self._named(raised),
        }

    def _has_own_genes(self, group: Group) -> bool:
        """A mixture has no gene that all its parts lack. Those are the types that a tenth of its calls name."""
        calls = np.bincount(np.concatenate([group.label, group.runner_up[group.runner_up >= 0]]))
        parts = np.flatnonzero(calls >= min(calls.sum() / 10, calls.max()))
        beyond = np.min([self.types.against_nearest(group.mean, part, self.shift) for part in parts.tolist()], 0)
        return bool(np.sort(beyond)[-_N_GENES:].mean() >= _MIN_OWN_GENES)

    def _named(self, genes: np.ndarray) -> str:
        return ", ".join(self.types.names[genes[:_N_GENES]])
