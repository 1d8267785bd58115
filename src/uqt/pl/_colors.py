"""Colours for labels and statuses, the same in every plot."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING

import pandas as pd

from uqt import get
from uqt._adata.record import find_record
from uqt._adata.slots import slot
from uqt._words import name_before

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

    from anndata import AnnData
    from matplotlib.typing import ColorType

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
STATUS_COLORS = {"confident": "#56b4e9", "ambiguous": "#e69f00", "novel": "#000000"}
_VERDICT_COLORS = {"ok": "#56b4e9", "shifted": "#e69f00", "failed": "#d55e00", "too few cells": "#a6a6a6"}
MISSING_COLOR = "#d9d9d9"
POOLED_PAIRS = "one of two types"
_WORD_COLORS = {
    "novel": STATUS_COLORS["novel"],
    "ambiguous": "#a6a6a6",
    "doublet": "#595959",
    "low quality": "#cfc8bc",
    POOLED_PAIRS: "#c8b08c",
}


def category_colors(
    adata: AnnData, columns: Sequence[pd.Series], keys: Sequence[str], palette: Mapping[str, ColorType] | None
) -> dict[str, str]:
    """Colour each category by `palette`, else as its type or as scanpy has coloured it, else with a new colour."""
    from matplotlib.colors import to_hex

    names = list(dict.fromkeys(str(name) for column in columns for name in column.astype("category").cat.categories))
    known: dict[str, ColorType] = dict(_WORD_COLORS)
    if str(columns[0].name).endswith("_status"):
        known |= STATUS_COLORS
    if str(columns[0].name).endswith("_mapping"):
        known |= _VERDICT_COLORS
    for column in columns:
        known |= stored_colors(adata, column.name)
    types = type_colors(adata, keys) | {str(name): to_hex(color) for name, color in (palette or {}).items()}
    if any(str(column.name).startswith(f"{key}_") for column in columns for key in keys):
        known |= types
    else:  # the user's own column keeps its own colours
        known = types | known | {str(name): color for name, color in (palette or {}).items()}
    for name in names:
        if name not in known and (label := name_before(name, "state", types)) is not None:
            known[name] = _darker(types[label])
    chosen = {name: to_hex(known[name]) for name in names if name in known}
    taken = {*chosen.values(), *(types.values() if types.keys() & set(names) else ())}
    spare = _spare_colors(taken)
    return {name: chosen.get(name) or next(spare) for name in names}


def type_colors(adata: AnnData, keys: Sequence[str]) -> dict[str, str]:
    """A colour for each type of the models and for each of their parents, whichever of them the cells have."""
    from matplotlib.colors import to_hex

    types, parents = [], []
    stored: dict[str, ColorType] = {}
    for key in keys:
        record = find_record(adata, key)
        types += record.classes or list(get.result(adata, "label", key).astype("category").cat.categories)
        parents += record.tree.all_nodes() if record else []
        stored |= stored_colors(adata, slot(key, "label")) | stored_colors(adata, get.labels_key(adata, key))
    names = list(dict.fromkeys(map(str, [*types, *parents])))
    colors = {name: to_hex(stored[name]) for name in names if name in stored}
    spare = _spare_colors(set(colors.values()))
    return {name: colors.get(name) or next(spare) for name in names}


def _spare_colors(taken: set[str]) -> Iterator[str]:
    """Scanpy's, without the greys and blacks that the words for unnamed cells have."""
    from matplotlib.colors import to_hex, to_rgb
    from scanpy.plotting import palettes

    listed = [*palettes.default_20, *palettes.default_28, *palettes.default_102]
    colors = [color for color in dict.fromkeys(map(to_hex, listed)) if _is_vivid(to_rgb(color))]
    return cycle([color for color in colors if color not in taken] or colors)


def _is_vivid(rgb: Sequence[float]) -> bool:
    return max(rgb) - min(rgb) > 0.15 and 0.15 < sum(rgb) / 3 < 0.82


def _darker(color: str) -> tuple[float, float, float]:
    from matplotlib.colors import to_rgb

    red, green, blue = to_rgb(color)
    return 0.6 * red, 0.6 * green, 0.6 * blue


def stored_colors(adata: AnnData, column: str | None) -> dict[str, ColorType]:
    """The colours that `uns` holds for a column's categories."""
    if column not in adata.obs or not isinstance(adata.obs[column].dtype, pd.CategoricalDtype):
        return {}
    names, colors = adata.obs[column].cat.categories, adata.uns.get(f"{column}_colors", ())
    # Colours are stored by position, so a list of another length belongs to other categories.
    return dict(zip(map(str, names), colors, strict=True)) if len(colors) == len(names) else {}


def default_palette(n_colors: int) -> Sequence[str]:
    """Scanpy's colours for so many categories."""
    from scanpy.plotting import palettes

    return palettes.default_20 if n_colors <= 20 else palettes.default_102
