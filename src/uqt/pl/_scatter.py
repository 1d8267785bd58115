"""Drawing cells on an embedding, by category or by number, with legends that stay legible."""

from __future__ import annotations

from math import ceil
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from uqt.pl._colors import MISSING_COLOR
from uqt.pl._figure import dot, inches, legend, line
from uqt.pl._points import anchors, spread_apart

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap, Normalize
    from numpy.typing import NDArray

    Entries = list[tuple[Artist, str]]

MOST_WITHOUT_NUMBERS = 12  # more labels cannot be told apart by colour alone
LEGEND_ROWS, OUTLINE_COLOR = 31, "#999999"


class Canvas(NamedTuple):
    """The cells to draw, in their order."""

    rows: np.ndarray
    points: np.ndarray
    adrift: np.ndarray  # whether a cell has no true place here
    size: float
    outline: Mapping[str, Any] | None

    def draw(self, ax: Axes, rgba: NDArray, missing: NDArray[np.bool_]) -> None:
        """Draw those without a value first, and in grey."""
        style: dict = {"s": self.size, "linewidths": 0, "rasterized": True}
        if self.outline is not None:
            density, extent = np.asarray(self.outline["density"]).T, tuple(self.outline["extent"])
            ax.contour(density, [1], extent=extent, origin="lower", colors=OUTLINE_COLOR, linewidths=0.7, zorder=0)
        if missing.any():
            ax.scatter(*self.points[missing].T, color=MISSING_COLOR, **style)
        if (placed := ~missing & ~self.adrift).any():
            ax.scatter(*self.points[placed].T, facecolors=rgba[placed], **style)
        if (adrift := ~missing & self.adrift).any():
            style |= {"s": max(self.size, 6), "linewidths": 0.6}
            ax.scatter(*self.points[adrift].T, marker="x", color=rgba[adrift], **style)

    def marks(self) -> Entries:
        """Legend entries for the outline and the crosses."""
        from matplotlib.lines import Line2D

        cross = Line2D([], [], linestyle="", marker="x", color="black", markersize=5)
        marks = [(line(OUTLINE_COLOR), "the reference")] if self.outline is not None else []
        return marks + [(cross, "novel: no true place")] * bool(self.adrift.any())


def draw_categories(
    column: NDArray,
    canvases: Sequence[Canvas],
    results: Sequence[pd.Series],
    colors: Mapping[str, str],
    most: int,
    absent: str,
) -> Entries:
    """Draw a panel for each result, giving colours to the `most` frequent categories. Return the legend's entries."""
    from matplotlib.colors import to_rgba_array

    texts = [values.astype("category").cat.rename_categories(str) for values in results]
    sizes = pd.concat(texts).value_counts().loc[lambda sizes: sizes > 0]
    colors = {name: color for name, color in colors.items() if name in sizes.index[:most]}
    numbered = len(colors) > MOST_WITHOUT_NUMBERS
    for ax, canvas, values in zip(column, canvases, texts, strict=True):
        codes = values.cat.set_categories(list(colors)).cat.codes.to_numpy()[canvas.rows]
        canvas.draw(ax, to_rgba_array([*colors.values(), MISSING_COLOR])[codes], codes < 0)
        if numbered and (codes >= 0).any():
            _number_groups(ax, canvas, codes)
    entries = [(dot(color), f"{i}: {name}" if numbered else name) for i, (name, color) in enumerate(colors.items(), 1)]
    if len(sizes) > most:
        entries.append((dot(MISSING_COLOR), f"{len(sizes) - most:,} smaller ones"))
    elif any(values.isna().any() for values in results):
        entries.append((dot(MISSING_COLOR), absent))
    return entries


def _number_groups(ax: Axes, canvas: Canvas, codes: NDArray[np.integer]) -> None:
    """Write each group's number on it, or where there is room with a line to it."""
    from matplotlib.patheffects import withStroke

    marked, view = anchors(canvas.points, codes), ax.viewLim
    lift = 0.025 if canvas.size > 10 else 0  # a number would hide a lone sample's colour
    wanted = (np.array(list(marked.values())) - view.p0) / view.size + (0, lift)
    halo = [withStroke(linewidth=2, foreground="w")]
    style: dict = {"fontsize": 7, "ha": "center", "va": "center", "color": "black", "path_effects": halo}
    leader = {"arrowstyle": "-", "color": "black", "linewidth": 0.4, "shrinkA": 4, "shrinkB": 0, "patchA": None}
    for (code, anchor), first, place in zip(marked.items(), wanted, spread_apart(wanted), strict=True):
        arrow = leader if (place != first).any() else None
        ax.annotate(str(code + 1), tuple(anchor), tuple(view.p0 + place * view.size), arrowprops=arrow, **style)


def legend_below(legends: Sequence[tuple[Axes, Entries]], *, resize: bool) -> None:
    """Put each legend under its panel, in as many columns as fit, and grow our own figure to hold the tallest."""
    heights = []
    for ax, entries in legends:
        columns = int(np.clip(3.4 / (0.35 + 0.065 * max(len(name) for _, name in entries)), 1, 4))
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": columns, "handlelength": 1}
        heights.append(inches(legend(ax, entries, **place))[1])
    if resize and heights:
        figure = legends[0][0].figure.figure
        figure.set_figheight(figure.get_figheight() + max(0, max(heights) - 0.4))


def legend_outside(axes: NDArray, entries: Entries, *, resize: bool) -> None:
    """Put the legend beside a lone panel or under a row of them, and grow our own figure to hold it."""
    figure, columns = axes[0, 0].figure, ceil(len(entries) / LEGEND_ROWS)
    fontsize = 9 if len(entries) <= 25 else 8
    if not resize:
        if (earlier := axes[0, 0].get_legend()) is not None:
            axes[0, 0].add_artist(earlier).set_clip_on(False)
        legend(axes[0, 0], entries, loc="center left", bbox_to_anchor=(1, 0.5), ncols=columns, fontsize=fontsize)
        return
    width, height = figure.get_size_inches()
    if axes.shape[1] == 1:
        drawn = legend(figure, entries, loc="outside right center", ncols=columns, fontsize=fontsize)
        figure.set_size_inches(width + inches(drawn)[0], height)
        return
    single_column = legend(figure, entries, loc="center", fontsize=fontsize)
    columns = max(1, int(width / (inches(single_column)[0] + 0.1)))
    single_column.remove()
    drawn = legend(figure, entries, loc="outside lower left", ncols=columns, fontsize=fontsize)
    figure.set_size_inches(max(width, inches(drawn)[0] + 0.2), height + inches(drawn)[1])


def number_scale(results: Sequence[pd.Series], vmax: float | None, from_zero: bool) -> Normalize:
    """Return one scale for all keys, which a few extreme cells cannot flatten."""
    from matplotlib.colors import Normalize

    values = pd.concat(results).to_numpy(dtype=float, na_value=np.nan)
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    low = 0 if from_zero else np.quantile(values, 0.01, method="lower")
    high = np.quantile(values, 0.99, method="higher") if vmax is None else vmax
    return Normalize(low, high if high > low else low + 1)


def draw_numbers(
    column: NDArray, canvases: Sequence[Canvas], results: Sequence[pd.Series], scale: Normalize, cmap: Colormap
) -> None:
    """Draw a panel for each result, with its colour bar below."""
    from matplotlib.cm import ScalarMappable

    for ax, canvas, series in zip(column, canvases, results, strict=True):
        values = series.to_numpy(dtype=float, na_value=np.nan)[canvas.rows]
        canvas.draw(ax, cmap(scale(values)), np.isnan(values))
        if np.isnan(values).all():
            cause = ": a method with one\ndraw cannot split its uncertainty" * str(series.name).endswith("uncertainty")
            ax.text(0.5, 0.5, f"Not available{cause}", transform=ax.transAxes, ha="center", va="center", fontsize=9)
        else:
            extend = "max" if np.nanmax(values) > scale.vmax else "neither"
            bar = ax.inset_axes((0.1, -0.06, 0.8, 0.03))
            ax.figure.colorbar(ScalarMappable(scale, cmap), cax=bar, orientation="horizontal", extend=extend)
            bar.tick_params(labelsize=9)
            bar.locator_params(nbins=5)
