"""Notes in uns that tell `fit` and `predict` where an object's features are."""

from anndata import AnnData

_BULK, _MAPPED = "uqt_bulk", "uqt_map_query"


def mark_as_bulk(adata: AnnData, **source: str | int | bool) -> None:
    """Note that `X` is bulk expression, with plain values that say how it was read."""
    adata.uns[_BULK] = source


def is_bulk(adata: AnnData) -> bool:
    """Whether `X` is known to be bulk expression."""
    return _BULK in adata.uns


def mark_as_mapped(adata: AnnData, use_rep: str, **details: object) -> None:
    """Note the key of obsm that holds the rows' place in a reference's embedding."""
    adata.uns[_MAPPED] = {"use_rep": use_rep, **details}


def mapped_key(adata: AnnData) -> str | None:
    """That key, if it was noted and is still there."""
    key = adata.uns.get(_MAPPED, {}).get("use_rep")
    return key if key in adata.obsm else None
