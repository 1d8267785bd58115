from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from uqt import get
from uqt._adata.scores import read_score
from uqt.metrics import unseen_scores
from uqt.pl._figure import Save, as_list, finish, fit_name, legend, note_one_draw, panel_grid, score_title
from uqt.pl._uncertainty import SEEN_COLORS

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_STEPS, _SMOOTHING = 200, 4


def density(
    adata: AnnData,
    truth_key: str | None = None,
    *,
    key: str | Sequence[str] = "uqt",
    uncertainty: str | Sequence[str] = ("predictive", "model", "data"),
    ax: Axes | None = None,
    show: bool | None = None,
    save: Save = None,
) -> Figure | Axes | None:
    """Plot the density of each uncertainty in seen and unseen types, with the Wasserstein distance between them.

    Parameters
    ----------
    adata, truth_key, key, uncertainty, ax, show, save
        As in :func:`uqt.pl.uncertainty`. Some true types must be unseen.

    Returns
    -------
    Nothing if shown, else `ax` if given, else the new figure.

    Examples
    --------
    >>> uqt.pl.density(query, "cell_type")
    """
    from scipy.ndimage import gaussian_filter1d

    outcomes, scores = (
        {name: get.outcomes(adata, truth_key, name) for name in as_list(key, "key")},
        as_list(uncertainty, "uncertainty"),
    )
    if any(cells["seen"].nunique() < 2 for cells in outcomes.values()):
        raise ValueError(
            "The plot compares seen with unseen types, and one is missing. Use uqt.pl.uncertainty instead."
        )
    values = {name: [read_score(cells, score) for score in scores] for name, cells in outcomes.items()}

    axes = panel_grid(ax, len(outcomes), len(scores), (3.6, 2.9))
    for panels, (name, cells) in zip(axes, outcomes.items(), strict=True):
        for panel, score, own in zip(panels, scores, values[name], strict=True):
            if np.isnan(own).any():
                note_one_draw(panel)
                panel.set_xlabel(score_title(score))
                continue
            edges, entries = np.linspace(0, max(own.max(), 1e-6), _STEPS + 1), []
            for seen, color in SEEN_COLORS.items():
                # The smoothing reflects at the ends, where most confident cells lie.
                heights = gaussian_filter1d(
                    np.histogram(part := own[cells["seen"] == seen], edges, density=True)[0], _SMOOTHING
                )
                panel.fill_between(
                    middles := (edges[1:] + edges[:-1]) / 2, heights, color=color, alpha=0.25, linewidth=0
                )
                entries.append(
                    (panel.plot(middles, heights, color=color)[0], f"{'Seen' if seen else 'Unseen'}, n = {len(part):,}")
                )
            distance = unseen_scores(own, ~cells["seen"])["wasserstein"]
            fit = f"{fit_name(adata, name, outcomes)}\n" if len(outcomes) > 1 else ""
            panel.set_title(f"{fit}Wasserstein distance {distance:.3f}", fontsize=10, parse_math=False)
            panel.set(xlabel=score_title(score), ylabel="Density", xlim=(0, edges[-1]), ylim=(0, None))
            legend(panel, entries, loc="best")
    return finish(axes, ax, show, save)
