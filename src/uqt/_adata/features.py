"""Finding the matrix of features in an AnnData."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from uqt._adata.columns import first_present, in_memory
from uqt._adata.provenance import is_bulk, mapped_key
from uqt._features import FEATURES
from uqt._features.matrix import Matrix, place_name
from uqt._messages import listing, logger

USUAL_EMBEDDINGS = (
    "X_scanvi_emb",
    "scanvi_latent_qzm",
    "X_scANVI",
    "X_scVI",
    "scvi_latent_qzm",
    "X_emb",
    "X_pca_harmony",
    "X_harmony",
    "X_pca",
    "pca",
)
_GENE_NAME_COLUMN = re.compile(r"symbol|ensembl|entrez|hugo|hgnc|^(gene|feature)[ _.]?(id|name)?s?$", re.IGNORECASE)


def find_features(adata: AnnData, use_rep: str | None, layer: str | None, preferred: str | None = None) -> Matrix:
    """Resolve `use_rep` and `layer`. With neither, take the model's `preferred` key or a usual embedding."""
    if layer is not None:
        if use_rep not in (None, "X"):
            raise ValueError(f"use_rep={use_rep!r} and layer={layer!r} name two matrices. Pass only one of them.")
        if layer not in adata.layers:
            raise ValueError(
                f"layer={layer!r} is not in the object. Its layers are {listing(filter(None, adata.layers))}."
            )
        return _checked(adata, adata.layers[layer], "X", layer)
    use_rep = use_rep or _infer_use_rep(adata, preferred)
    if use_rep == "X":
        return _checked(adata, None if adata.isbacked and "X" not in adata.file else adata.X, "X")
    if use_rep not in adata.obsm:
        raise ValueError(f"use_rep={use_rep!r} is not in obsm. {_choices(adata)}")
    return _checked(adata, adata.obsm[use_rep], use_rep)


def find_query_features(adata: AnnData, use_rep: str | None, layer: str | None, origin: Mapping[str, Any]) -> Matrix:
    """Resolve a query's matrix. By default it is where the reference's was, or else where `map_query` wrote."""
    if use_rep is None and layer is None:
        if origin["features"] == "embedding" and origin["use_rep"] not in adata.obsm and mapped_key(adata):
            use_rep = mapped_key(adata)
            logger.info("Using features from obsm[%r], which map_query wrote.", use_rep)
        elif origin.get("layer") in filter(None, adata.layers):
            layer = origin["layer"]
    return find_features(adata, use_rep, layer, preferred=origin["use_rep"])


def feature_kind(features: Matrix, asked: str | None) -> str:
    """Decide whether the columns are an embedding's dimensions or genes."""
    if asked is not None and asked not in FEATURES:
        raise ValueError(f"features={asked!r} is not known. Use one of {listing(FEATURES)}, or None.")
    if asked == "expression" and features.genes is None:
        raise ValueError(
            f"features='expression' needs gene names, and the columns of {features.place} have none. "
            "Use X or a layer, and set var_names."
        )
    kind = asked or ("embedding" if features.genes is None else "expression")
    if asked is None and features.use_rep == "X":
        logger.info("Treating %s as features=%r.", features.place, kind)
    return kind


def _infer_use_rep(adata: AnnData, preferred: str | None) -> str:
    if preferred == "X" or (preferred is None and is_bulk(adata)):
        return "X"
    key = first_present([preferred] if preferred else USUAL_EMBEDDINGS, adata.obsm)
    if key is None and preferred:
        raise ValueError(
            f"The model was fitted on obsm[{preferred!r}], which the query lacks. Map the query into that embedding, "
            f"and pass use_rep if it has another name there. {_choices(adata)}"
        )
    if key is None:
        raise ValueError(
            f"No usable features found: obsm has none of the usual embeddings ({', '.join(USUAL_EMBEDDINGS)}). "
            f"Pass use_rep, after computing an embedding if need be (scanpy.pp.pca). {_choices(adata)}"
        )
    logger.info("Using features from obsm[%r].", key)
    return key


def _choices(adata: AnnData) -> str:
    return f"obsm holds {listing(adata.obsm)}; use_rep='X' takes the main matrix."


def _checked(adata: AnnData, matrix: Any, use_rep: str, layer: str | None = None) -> Matrix:
    place = place_name(use_rep, layer)
    if adata.n_obs == 0:
        raise ValueError("The object has no rows. Check the filter or the file that it came from.")
    if matrix is None or len(matrix.shape) != 2 or matrix.shape[1] == 0:
        raise ValueError(f"{place} is not a matrix of rows x features. Pass another use_rep. {_choices(adata)}")
    if hasattr(matrix, "columns"):
        matrix = in_memory(matrix)
        if len(text := matrix.select_dtypes(exclude=["number", "bool"]).columns):
            raise ValueError(f"{place} has columns that are not numbers: {listing(text)}. Drop them.")
        matrix = matrix.to_numpy(np.float64, na_value=np.nan)
    elif sparse.issparse(matrix):
        matrix = matrix.tocsr()
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"{place} holds {matrix.dtype} values, not real numbers. Convert it with .astype(float).")
    return Matrix(matrix, use_rep, layer, adata.obs_names, _gene_namings(adata) if use_rep == "X" else None)


def _gene_namings(adata: AnnData) -> list[list[str]] | None:
    """The names in `var_names`, unless they only number the columns, and those in the id and symbol columns of var."""
    columns = [in_memory(adata.var[[name]])[name] for name in adata.var.columns if _GENE_NAME_COLUMN.search(str(name))]
    namings = [["" if pd.isna(name) else str(name) for name in column] for column in columns]
    names = [str(name) for name in adata.var_names]
    numbered = any(names == [str(i + first) for i in range(len(names))] for first in (0, 1))
    return (namings if numbered and not is_bulk(adata) else [names, *namings]) or None
