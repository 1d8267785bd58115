"""Notes in uns on where an object's features are from, and on which of its cells were picked."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from anndata import AnnData

_BULK, _MAPPED, _SUGGESTED = "uqt_bulk", "uqt_map_query", "uqt_suggest"


def mark_as_bulk(adata: AnnData, **source: str | int | bool) -> None:
    """Note that `X` is bulk expression, with plain values that say how it was read."""
    adata.uns[_BULK] = source


def is_bulk(adata: AnnData) -> bool:
    """Whether `X` is known to be bulk expression."""
    return _note(adata, _BULK) is not None


def mark_as_mapped(adata: AnnData, use_rep: str, **details: object) -> None:
    """Note the key of obsm that holds the cells' place in a reference's embedding."""
    earlier = [key for key in mapped_keys(adata) if key != use_rep]
    adata.uns[_MAPPED] = {"use_rep": use_rep, **details} | ({"earlier": earlier} if earlier else {})


def mapped_key(adata: AnnData) -> str | None:
    """That key, if it was noted and is still there."""
    key = (_note(adata, _MAPPED) or {}).get("use_rep")
    return key if key in adata.obsm else None


def mapped_keys(adata: AnnData) -> list[str]:
    """The keys of obsm that `map_query` wrote."""
    note = _note(adata, _MAPPED) or {}
    return [str(key) for key in [*note.get("earlier", ()), note.get("use_rep")] if key in adata.obsm]


def mark_as_chosen_for_learning(adata: AnnData, names: Iterable[str]) -> None:
    """Note cells that are no random sample. The note outlasts later runs."""
    adata.uns[_SUGGESTED] = {"learn": list(dict.fromkeys([*chosen_for_learning(adata), *names]))}


def chosen_for_learning(adata: AnnData) -> list[str]:
    """The names of those cells."""
    return [str(name) for name in (_note(adata, _SUGGESTED) or {}).get("learn", ())]


def carry_over(joined: AnnData, parts: Sequence[AnnData]) -> None:
    """Keep the notes that are true of every part."""
    if learnt := [name for part in parts for name in chosen_for_learning(part)]:
        mark_as_chosen_for_learning(joined, learnt)
    if all(map(is_bulk, parts)):
        mark_as_bulk(joined)
    if len(keys := {mapped_key(part) for part in parts}) == 1 and (key := keys.pop()):
        mark_as_mapped(joined, key)


def _note(adata: AnnData, name: str) -> Mapping[str, Any] | None:
    """Results stored under the same name are no note."""
    note = adata.uns.get(name)
    return note if isinstance(note, Mapping) and "schema_version" not in note else None


def unit_of(adata: AnnData, record: Mapping[str, Any]) -> str:
    """What users call one of the annotated rows."""
    return "sample" if is_bulk(adata) or "sample_genes" in record else "cell"
