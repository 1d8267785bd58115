"""The genes that describe a group of cells that is unlike the reference."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from uqt._model.adaptation import Adaptation
from uqt._model.type_genes import TypeGenes
from uqt._query.populations import Findings
from uqt._schema import ARTEFACTS, is_among
from uqt._uncertainty.geometry import members
from uqt._views.gene_space import type_moments
from uqt._views.matrix import spread_out

_N_GENES = 6
_CELLS_PER_GROUP, _ORDINARY_CELLS = 200, 2000

#: From increasing positions to the genes of those cells and of the types, if there are any.
ReadTypes = Callable[[np.ndarray], TypeGenes | None]


def describe_genes(
    cells: Findings, positions: np.ndarray, groups: np.ndarray, read_types: ReadTypes, constants: Adaptation
) -> pd.DataFrame:
    """A row for each group from 0 up: the code of its commonest `label`, and how its genes differ from that type's."""
    label = cells.label.codes

    def sample(group: np.ndarray, n: int) -> np.ndarray:
        return np.sort(spread_out(group[np.argsort(cells.novelty[group])], n))  # whatever the cells' order

    grouped = [own for own in members(groups) if groups[own[0]] >= 0]
    table = pd.DataFrame({"label": np.array([np.bincount(label[own]).argmax() for own in grouped], int)})
    table = table.assign(markers_kept="", markers_lost="", raised="")
    samples = [sample(own, _CELLS_PER_GROUP) for own in grouped]
    ordinary = sample(np.flatnonzero((groups < 0) & ~is_among(cells.reason, ARTEFACTS)), _ORDINARY_CELLS)
    types = read_types(positions[np.sort(np.concatenate([ordinary, *samples]))]) if samples else None
    if types is None:
        return table

    shift = np.zeros(len(types.names), np.float32)
    if len(ordinary):
        shift = types.shift(type_moments(types.read(positions[ordinary]), label[ordinary], len(types.mean)), constants)
    for row, own in enumerate(samples):
        described = _against_type(types, types.read(positions[own]).mean(0), table["label"][row], shift)
        table.loc[row, list(described)] = list(described.values())
    return table


def _against_type(types: TypeGenes, mean: np.ndarray, label: int, shift: np.ndarray) -> dict[str, str]:
    def named(genes: np.ndarray) -> str:
        return ", ".join(types.names[genes[:_N_GENES]])

    effect = types.against_nearest(mean, label, shift)
    raised = named(np.argsort(-effect, kind="stable")[: np.count_nonzero(effect > 0)])
    if not types.of_cells:
        return {"raised": raised}
    markers, losses = types.markers(label), types.losses(mean, label)
    return {
        "markers_kept": named(markers[losses <= 0.5]),
        "markers_lost": named(markers[losses > 0.5]),
        "raised": raised,
    }
