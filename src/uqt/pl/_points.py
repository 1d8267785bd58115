"""Where the points of an embedding plot go, and where their groups are marked."""

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from uqt._messages import listing

CROWDED = 100_000
GRID = 600  # squares along an axis, each smaller than a point


def coordinates(adata: AnnData, basis: str) -> NDArray[np.float64]:
    """Return the first two columns of the embedding `basis`."""
    name = next((name for name in (f"X_{basis}", basis) if name in adata.obsm), None)
    if name is None:
        raise ValueError(
            f"There is no {basis!r} in adata.obsm, which holds {listing(adata.obsm)}. Make a UMAP with "
            "`sc.pp.neighbors(adata, use_rep=...)` and `sc.tl.umap(adata)`, or pass one of those as basis."
        )
    embedding = adata.obsm[name]
    if embedding.ndim != 2 or embedding.shape[1] < 2:
        raise ValueError(f"adata.obsm[{name!r}] has shape {embedding.shape}. Choose a basis with two columns or more.")
    points = np.asarray(getattr(embedding, "iloc", embedding)[:, :2], dtype=float)
    if not np.isfinite(points).all(axis=1).any():
        raise ValueError(f"No cell has finite coordinates in adata.obsm[{name!r}]. Compute it again.")
    return points


def drawing_order(points: NDArray[np.float64]) -> NDArray[np.intp]:
    """Choose the cells to draw, shuffled so that no batch or type covers the others.

    In a crowded plot, points that would be hidden are left out: one stays in each square of a fine grid.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(points).all(axis=1)))
    if len(rows) <= CROWDED:
        return rows
    squares = (_unit_square(points[rows]) * (GRID - 1)).astype(int) @ [GRID, 1]
    return rows[np.sort(np.unique(squares, return_index=True)[1])]


def anchors(points: NDArray[np.float64], groups: NDArray[np.integer], gap: float = 0.045) -> dict[int, NDArray]:
    """Pick a central point of each group, if possible `gap` of the plot's width from those of other groups."""
    scaled = _unit_square(points)
    crowded = np.zeros(len(points), dtype=bool)
    codes, sizes = np.unique(groups[groups >= 0], return_counts=True)
    chosen = {}
    for code in codes[np.argsort(sizes)]:  # small groups have the least choice
        members = np.flatnonzero(groups == code)
        off_centre = np.linalg.norm(scaled[members] - np.median(scaled[members], axis=0), axis=1)
        stray = off_centre > np.quantile(off_centre, 0.9, method="higher")
        row = members[np.lexsort([off_centre, crowded[members], stray])[0]]
        crowded |= np.linalg.norm(scaled - scaled[row], axis=1) < gap
        chosen[int(code)] = points[row]
    return chosen


def spread_apart(wanted: NDArray[np.float64], gap: float = 0.045) -> NDArray[np.float64]:
    """Move each of some places in the unit square to the nearest one that is `gap` clear of those before it."""
    steps = np.linspace(gap / 2, 1 - gap / 2, 100)
    free, places = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2), wanted.copy()
    for number, place in enumerate(wanted):
        if len(free) and (abs(places[:number] - place).max(axis=1) < gap).any():
            places[number] = free[np.linalg.norm(free - place, axis=1).argmin()]
        free = free[abs(free - places[number]).max(axis=1) >= gap]
    return places


def _unit_square(points: NDArray[np.float64]) -> NDArray[np.float64]:
    extent = np.ptp(points, axis=0)
    return (points - points.min(axis=0)) / np.where(extent > 0, extent, 1)
