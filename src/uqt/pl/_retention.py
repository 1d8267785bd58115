from __future__ import annotations

from typing import TYPE_CHECKING

from uqt._adata.scores import require_score
from uqt.metrics import retention_auc, retention_curve
from uqt.pl._figure import Save, as_list, finish, fit_name, legend, line, named, panel_grid, score_title
from uqt.pl._scored import scored_rows

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def retention(
    adata: AnnData,
    truth_key: str | None = None,
    *,
    key: str | Sequence[str] = "uqt",
    uncertainty: str = "predictive",
    include_unseen: bool = False,
    ax: Axes | None = None,
    show: bool | None = None,
    save: Save = None,
) -> Figure | Axes | None:
    """Plot micro F1 as the most uncertain predictions are replaced by the truth, with the area under it.

    The further a curve lies above its dotted line, which is a random order, the better uncertainty finds errors.

    Parameters
    ----------
    adata
        Annotated by :func:`uqt.tl.fit` or :func:`uqt.tl.predict`.
    truth_key
        Column of `obs` with the true labels. By default, the one that the model was fitted on.
    key
        The `key_added` of the results. Several give a curve each.
    uncertainty
        What ranks the cells: `"predictive"`, `"model"`, `"data"`, `"confidence"` or `"novelty"`.
    include_unseen
        Count cells of a type that the model lacks as errors, instead of leaving them out.
    ax
        Axes to draw on, for one panel.
    show
        Whether to show the figure. By default a new figure follows `scanpy.settings.autoshow`.
    save
        A file to write it to, such as `"figure.pdf"`.

    Returns
    -------
    Nothing if shown, else `ax` if given, else the new figure.

    Examples
    --------
    >>> uqt.pl.retention(query, "cell_type", key=["uqt", "wknn"])
    """
    scored, note = scored_rows(adata, truth_key, as_list(key, "key"), include_unseen)
    ranked = {name: (require_score(rows, uncertainty, name), rows["correct"]) for name, rows in scored.items()}

    axes = panel_grid(ax, 1, 1, (5.4, 4.6))
    panel, entries = axes[0, 0], []
    for number, (name, arrays) in enumerate(ranked.items()):
        curve = retention_curve(*arrays)
        drawn = panel.plot(curve["retained"], curve["f1"], color=f"C{number}")[0]
        panel.plot([0, 1], [1, curve["f1"].iloc[-1]], color=f"C{number}", linestyle=":", linewidth=1)
        result = f"F1-AUC {retention_auc(*arrays):.4f}, n = {len(arrays[0]):,}"
        entries.append((drawn, named(fit_name(adata, name, ranked), ranked, result)))
    legend(panel, [*entries, (line("grey", ":"), "In random order")], loc="lower left")
    xlabel = f"Share retained, lowest {score_title(uncertainty).lower()} first"
    panel.set(xlim=(0, 1), xlabel=xlabel, ylabel="Micro F1", title=f"Retention{note}")
    return finish(axes, ax, show, save)
