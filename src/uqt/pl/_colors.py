"""Colours for labels and statuses, the same in every plot."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING

import pandas as pd

from uqt import get

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from anndata import AnnData
    from matplotlib.typing import ColorType

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
STATUS_COLORS = {"confident": "#56b4e9", "ambiguous": "#e69f00", "novel": "#000000"}
MISSING_COLOR = "#d9d9d9"
POOLED_PAIRS = "one of two types"


def category_colors(
    adata: AnnData, columns: Sequence[pd.Series], keys: Sequence[str], palette: Mapping[str, ColorType] | None
) -> dict[str, str]:
    """Colour each category by `palette`, else as scanpy has coloured that name, else with a colour not yet taken."""
    from matplotlib.colors import to_hex

    names = list(dict.fromkeys(str(name) for column in columns for name in column.astype("category").cat.categories))
    known: dict[str, ColorType] = {"novel": STATUS_COLORS["novel"], "ambiguous": "#8c8c8c", POOLED_PAIRS: "#c8b08c"}
    if str(columns[0].name).endswith("_status"):
        known |= STATUS_COLORS
    for column in [*(column.name for column in columns), *(get.labels_key(adata, key) for key in keys)]:
        known |= stored_colors(adata, column)
    known |= {str(name): color for name, color in (palette or {}).items()}
    chosen = {name: to_hex(known[name]) for name in names if name in known}
    defaults = [to_hex(color) for color in default_palette(len(names))]
    spare = cycle([color for color in defaults if color not in chosen.values()] or defaults)
    return {name: chosen.get(name) or next(spare) for name in names}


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
