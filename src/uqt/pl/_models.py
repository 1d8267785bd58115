"""Models side by side, as in MacDonald et al. (2023)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from uqt import metrics
from uqt.pl._figure import Save, as_list, finish, fit_name, legend, panel_grid, upright
from uqt.pl._scored import scored_rows

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def adp_comparison(
    table: pd.DataFrame, *, ax: Axes | None = None, show: bool | None = None, save: Save = None
) -> Figure | Axes | None:
    """Plot each model's ADP with its interval, and the share that it accepts. Lower is better.

    Parameters
    ----------
    table
        What :func:`uqt.tl.adp` returned.
    ax, show, save
        As in :func:`uqt.pl.umap`.

    Returns
    -------
    Nothing if shown, else `ax` if given, else the new figure.

    Examples
    --------
    >>> uqt.pl.adp_comparison(uqt.tl.adp(reference, query, "cell_type", n_bootstrap=100))
    """
    if not isinstance(table, pd.DataFrame) or {"adp", "adp_low", "adp_high", "accepted"} - set(table.columns):
        raise ValueError("table has no columns 'adp', 'adp_low' and 'adp_high'. Pass what uqt.tl.adp returned.")
    axes, places = panel_grid(ax, 1, 1, (6.4, 1.7 + 0.4 * len(table))), np.arange(len(table))
    panel = axes[0, 0]
    interval = panel.hlines(places, table["adp_low"], table["adp_high"], color="C0")
    point = panel.plot(table["adp"], places, "o", color="C0")[0]
    zero = panel.axvline(0, color="grey", linestyle="--", linewidth=1)
    notes = ["undefined" if np.isnan(share) else f"{share:.0%} accepted" for share in table["accepted"]]
    panel.set_yticks(places, table.index, parse_math=False)
    panel.secondary_yaxis("right").set_yticks(places, notes)
    panel.set(ylim=(len(table) - 0.5, -0.5), xlabel="Accuracy lost in production (percentage points)")
    entries = [(point, "ADP"), (interval, "95% interval"), (zero, "No loss")]
    legend(panel, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return finish(axes, ax, show, save)


def overconfidence(
    adata: AnnData,
    truth_key: str | None = None,
    *,
    key: str | Sequence[str] = "uqt",
    ax: Axes | None = None,
    show: bool | None = None,
    save: Save = None,
) -> Figure | Axes | None:
    """Plot how far each model's confidence is from its accuracy, with rank tests against the first model.

    Boxes span the quartiles of :func:`uqt.metrics.overconfidence` in seen types, and whiskers the 5th to 95th
    percentile. The p-values are of one-sided Wilcoxon rank-sum tests that a model is less overconfident than the first.

    Parameters
    ----------
    adata, truth_key, key, ax, show, save
        As in :func:`uqt.pl.calibration`.

    Returns
    -------
    Nothing if shown, else `ax` if given, else the new figure.

    Examples
    --------
    >>> uqt.pl.overconfidence(query, "cell_type")
    """
    from scipy.stats import ranksums

    scored = scored_rows(adata, truth_key, as_list(key, "key"), include_unseen=False)[0]
    gaps = [metrics.overconfidence(cells["confidence"], cells["correct"]) for cells in scored.values()]
    axes = panel_grid(ax, 1, 1, (2.7 + 0.9 * len(gaps), 4.2))
    panel, places = axes[0, 0], np.arange(len(gaps))
    style = {"patch_artist": True, "boxprops": {"facecolor": "#56b4e9"}, "medianprops": {"color": "black"}}
    drawn = panel.boxplot(gaps, positions=places, whis=(5, 95), showfliers=False, showmeans=True, widths=0.6, **style)
    tests = [f"p = {ranksums(own, gaps[0], alternative='less').pvalue:.1g}" for own in gaps[1:]]
    panel.secondary_xaxis("top").set_xticks(places, ["baseline" if tests else "", *tests], fontsize=9)
    names = [fit_name(adata, name, scored) for name in scored]
    panel.set_xticks(places, names if tests else [""], rotation=30, ha="right", parse_math=False)
    panel.set_ylabel("Gap between confidence and accuracy")
    entries = [(drawn["medians"][0], "Median"), (drawn["means"][0], "Mean")]
    entries += [(drawn["boxes"][0], "Quartiles"), (upright("black"), "5th to 95th\npercentile")]
    legend(panel, entries, loc="upper left", bbox_to_anchor=(1, 1))
    return finish(axes, ax, show, save)
