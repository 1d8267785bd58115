"""Plots as images inside the page."""

from base64 import b64encode
from collections.abc import Callable
from io import BytesIO
from typing import Any

import numpy as np
from anndata import AnnData

from uqt import get, pl
from uqt._adata.slots import result_names
from uqt.pl._colors import MISSING_COLOR, category_colors
from uqt.pl._figure import dot, legend

_PANELS = ("label", "status", "population", "model_uncertainty", "data_uncertainty")
_MOST_TYPES, _MOST_SAMPLES = 18, 80


def maps(adata: AnnData, key: str, basis: str) -> dict[str, str]:
    """An image of the embedding for each result that there is."""
    return {
        panel: _image(pl.umap, (5.5, 5.5) if panel == "label" else (4, 4), adata, key=key, color=panel, basis=basis)
        for panel in _PANELS
        if panel in result_names(adata, key) and get.result(adata, panel, key).notna().any()
    }


def errors(adata: AnnData, truth_key: str | None, key: str) -> dict[str, str]:
    """Images of accuracy against confidence, and of the labels that each true type got."""
    side = float(np.clip(0.42 * get.outcomes(adata, truth_key, key)["truth"].nunique(), 3.5, 9))
    return {
        "calibration": _image(pl.calibration, (4.6, 5.2), adata, truth_key=truth_key, key=key),
        "confusion": _image(pl.confusion, (1.3 * side, side), adata, truth_key=truth_key, key=key, by_status=True),
    }


def composition(adata: AnnData, sample_key: str, key: str) -> str:
    """An image of the largest samples' shares of the largest types."""
    counts = get.composition(adata, sample_key, key)
    counts = counts[counts.index.isin(counts.sum(axis=1).nlargest(_MOST_SAMPLES).index)].rename(columns=str)
    shares = 100 * counts.div(counts.sum(axis=1), axis=0)
    types = shares.iloc[:, :-1].mean().loc[lambda mean: mean > 0].sort_values(ascending=False).index
    colors = category_colors(adata, [get.result(adata, "label", key)], [key], None)
    bars = [(name, shares[name], colors[name]) for name in types[:_MOST_TYPES]]
    if len(rest := types[_MOST_TYPES:]):
        bars.append((f"{len(rest)} smaller types", shares[rest].sum(axis=1), MISSING_COLOR))
    bars.append(("novel", shares.iloc[:, -1], "black"))

    def draw(_: AnnData, ax: Any, show: bool) -> None:
        left = np.zeros(len(shares))
        for _name, share, color in bars:
            ax.barh(range(len(shares)), share, left=left, color=color, edgecolor="white", linewidth=0.3)
            left = left + share.to_numpy()
        ax.set_yticks(range(len(shares)), map(str, shares.index), parse_math=False, fontsize=9)
        ax.set(xlim=(0, 100), ylim=(len(shares) - 0.5, -0.5), xlabel="Share of the sample (%)")
        entries = [(dot(color), name) for name, _, color in bars]
        legend(
            ax,
            entries,
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=3 if max(len(name) for _, name in entries) > 14 else 5,
        )

    return _image(draw, (9, 0.5 + 0.3 * len(shares)), adata)


def _image(plot: Callable[..., object], inches: tuple[float, float], adata: AnnData, **options: Any) -> str:
    """Draw outside pyplot, so that no window opens and no backend is chosen, and return a data URL."""
    from matplotlib.figure import Figure

    figure, png = Figure(inches), BytesIO()
    plot(adata, ax=figure.subplots(), show=False, **options)
    figure.savefig(png, format="png", dpi=150, bbox_inches="tight")
    return f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"
