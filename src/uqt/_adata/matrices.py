"""Taking a named matrix from an AnnData."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from uqt._adata.columns import check_anndata, first_present, in_memory
from uqt._adata.gene_names import read_gene_names
from uqt._adata.provenance import gene_sets, is_bulk
from uqt._adata.splicing import with_all_molecules
from uqt._messages import listing, logger
from uqt._views.matrix import Matrix, place_name

_COMPARED_COMPONENTS = 3


def find_features(adata: AnnData, use_rep: str | None, layer: str | None, preferred: str | None = None) -> Matrix:
    """Resolve `use_rep` and `layer`. With neither, take the model's `preferred` key, or else `X`."""
    check_anndata(adata)
    if layer is not None:
        if use_rep not in (None, "X"):
            raise ValueError(f"use_rep={use_rep!r} and layer={layer!r} name two matrices. Pass only one of them.")
        if layer not in layer_names(adata):
            raise ValueError(f"layer={layer!r} is not in the object. Its layers are {listing(layer_names(adata))}.")
        return _checked(adata, adata.layers[layer], "X", layer)
    use_rep = use_rep or _infer_use_rep(adata, preferred)
    if use_rep == "X":
        values = None if adata.isbacked and "X" not in adata.file else adata.X
        return with_all_molecules(adata, _checked(adata, values, "X"))
    if use_rep in adata.obsm:
        return _checked(adata, adata.obsm[use_rep], use_rep)
    if use_rep == "raw" and adata.raw is not None:
        return _checked(adata, adata.raw.X, "raw")
    raise ValueError(f"use_rep={use_rep!r} is not in obsm. {choices(adata)}")


def layer_names(adata: AnnData) -> list[str]:
    """The layers, without the one that stands for `X`."""
    return list(filter(None, adata.layers))


def choices(adata: AnnData) -> str:
    """What `use_rep` could be, for a message."""
    return f"obsm holds {listing(adata.obsm)}; use_rep='X' takes the main matrix."


def _infer_use_rep(adata: AnnData, preferred: str | None) -> str:
    if preferred in (None, "X", "raw"):
        return preferred or "X"
    if (key := first_present([preferred], adata.obsm)) is None:
        raise ValueError(
            f"The model was fitted on obsm[{preferred!r}], which the query lacks. Map the query into that embedding, "
            f"and pass use_rep if it has another name there. {choices(adata)} With no shared embedding, fit with "
            "use_rep='X' to work from the genes."
        )
    logger.info("Using features from obsm[%r].", key)
    return key


def _checked(adata: AnnData, values: Any, use_rep: str, layer: str | None = None) -> Matrix:
    place, names = place_name(use_rep, layer), None
    if adata.n_obs == 0:
        raise ValueError("The object has no cells. Check the filter or the file that it came from.")
    if values is None or len(values.shape or ()) != 2 or values.shape[1] == 0:
        raise ValueError(f"{place} is not a matrix of cells x features. Pass another use_rep. {choices(adata)}")
    if hasattr(values, "columns"):
        values = in_memory(values)
        if len(text := values.select_dtypes(exclude=["number", "bool"]).columns):
            raise ValueError(f"{place} has columns that are not numbers: {listing(text)}. Drop them.")
        names, values = [str(name) for name in values.columns], values.to_numpy(np.float64, na_value=np.nan)
    elif getattr(values, "format", None) == "csc" and hasattr(values, "to_memory"):
        values = values.to_memory().tocsr()  # on disk by genes, every chunk of cells would read the whole file
    elif sparse.issparse(values):
        values = values.tocsr()
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{place} holds {values.dtype} values, not real numbers. Convert it with .astype(float).")
    if use_rep in adata.obsm and use_rep != "X":
        return Matrix(
            values, use_rep, layer, adata.obs_names, None, loadings=_loadings(adata, use_rep), column_names=names
        )
    var = adata.var if use_rep == "X" else adata.raw.var
    matrix = Matrix(values, use_rep, layer, adata.obs_names, read_gene_names(var, numbers_are_names=is_bulk(adata)))
    matrix = replace(matrix, gene_sets=gene_sets(adata) if use_rep == "X" else None)
    filtered = filtered_genes(var)
    # The mark is of X. A layer or raw may have kept the counts.
    if matrix.genes is not None and filtered.any() and abs(matrix.examples(np.flatnonzero(filtered))).sum() == 0:
        return matrix.without(filtered)
    return matrix


def filtered_genes(var: Any) -> np.ndarray:
    """Whether CELLxGENE has marked each gene as set to zero in `X`."""
    if "feature_is_filtered" not in var.columns:
        return np.zeros(var.shape[0], bool)
    marks = in_memory(var[["feature_is_filtered"]])["feature_is_filtered"]
    return marks.astype(str).str.lower().isin(["true", "1"]).to_numpy()


def _loadings(adata: AnnData, use_rep: str) -> pd.DataFrame | None:
    """The first principal components behind an embedding, where scanpy has kept them."""
    is_from_pca = use_rep.lower() in ("x_pca", "pca") or "harmony" in use_rep.lower()
    key = "PCs" if is_from_pca and use_rep not in adata.varm else use_rep
    if key not in adata.varm:
        return None
    loadings = pd.DataFrame(np.asarray(adata.varm[key])[:, :_COMPARED_COMPONENTS], adata.var_names.astype(str))
    return loadings[~loadings.index.duplicated()].fillna(0)
