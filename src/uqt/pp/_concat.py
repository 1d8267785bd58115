from collections.abc import Iterable, Mapping
from typing import Any

import anndata as ad
from anndata import AnnData

from uqt._adata.joining import join_results, joinable_keys
from uqt._adata.provenance import carry_over


def concat(adatas: Iterable[AnnData] | Mapping[str, AnnData], **kwargs: Any) -> AnnData:
    """Join objects along their cells like :func:`anndata.concat`, and keep uqt's results.

    :func:`anndata.concat` drops `uns`, where the class names are. Here the results under each key are carried over,
    and cells that were never annotated get missing values. Results of different models under one key are refused.

    Parameters
    ----------
    adatas
        The objects, or a mapping from names to objects.
    **kwargs
        Passed to :func:`anndata.concat`.

    Returns
    -------
    A new object.

    Examples
    --------
    >>> both = uqt.pp.concat({"reference": reference, "query": query}, label="role")
    """
    if kwargs.get("axis", 0) not in (0, "obs"):
        raise ValueError("uqt.pp.concat joins cells. Use anndata.concat to join along another axis.")
    parts = list(adatas.values() if isinstance(adatas, Mapping) else adatas)
    keys = joinable_keys(parts)
    joined = ad.concat(adatas if isinstance(adatas, Mapping) else parts, **kwargs)
    for key in keys:
        join_results(joined, parts, key)
    carry_over(joined, parts)
    return joined
