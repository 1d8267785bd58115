"""Add the fixtures of the current formats that are missing. Existing ones are released and stay as they are."""

import sys
import warnings
from pathlib import Path

import anndata as ad
import numpy as np

import uqt
from uqt._annotator.file import FORMAT_VERSION

sys.path.insert(0, str(Path(__file__).parents[1]))
from synthetic import QUICK, QUICK_PARAMS, SCALES, blobs, tumours, with_values

FOLDER = Path(__file__).parent / f"format_{FORMAT_VERSION}"


def write(name, model, query):
    if (FOLDER / f"{name}.uqt").exists():
        return
    model.save(FOLDER / f"{name}.uqt")
    uqt.tl.predict(query, model)
    rows = query.X if query.X is not None else query.obsm["X_emb"]
    results = {name: uqt.get.result(query, name).to_numpy(np.float32) for name in ("novelty", "model_uncertainty")}
    texts = {"status": query.obs["uqt_status"], "genes": query.var_names, "classes": model.classes_}
    texts = {name: np.array(list(values), str) for name, values in texts.items()}
    np.savez_compressed(FOLDER / f"{name}.npz", rows=rows, proba=query.obsm["uqt_proba"], **results, **texts)
    if name == "tree":
        write_results("annotated", query)


def write_results(name, adata):
    if not (FOLDER / f"{name}.h5ad").exists():
        with ad.settings.override(allow_write_nullable_strings=True):
            adata.write_h5ad(FOLDER / f"{name}.h5ad")


def cells():
    return blobs(24, gap=4, seed=1)


def samples():
    """Nine tumours, and three halfway between two types, so that more than one status occurs."""
    query = tumours(12, seed=1)
    query.X[9:] = np.sqrt(query.X[9:] * query.X[1:4]).round()
    return query


def write_embedding_models():
    for method, params in QUICK_PARAMS.items():
        write(method, uqt.tl.fit(blobs(450), method=method, method_params=params), cells())
    reference = blobs(450)
    reference.obs["lineage"] = np.where(reference.obs["cell_type"] == "B", "B", "T or NK")
    write("tree", uqt.tl.fit(reference, ["lineage", "cell_type"], **QUICK), cells())
    write("uncalibrated", uqt.tl.fit(reference, calibration=None, **QUICK), cells())
    model = uqt.tl.fit(reference, **QUICK)
    write("recalibrated", uqt.tl.calibrate(blobs(450, gap=4, seed=2), model, "cell_type"), cells())

    query = blobs(180, seed=1, batches=2)
    query.obsm["X_emb"][:30, 4] += 20
    uqt.tl.predict(query, model, batch_key="batch", adapt=True)
    uqt.tl.novel_populations(query)
    write_results("adapted", query)


def write_expression_models():
    def fit(reference, n_top_genes=30):
        return uqt.tl.fit(reference, use_rep="X", features="expression", n_top_genes=n_top_genes, **QUICK)

    write("expression", fit(tumours()), tumours(12, seed=1))
    for scale, convert in SCALES.items():
        write(f"expression_{scale}", fit(with_values(tumours(), convert)), with_values(samples(), convert))
    write("expression_converted", fit(tumours()), with_values(samples(), SCALES["log"]))
    write("expression_missing_genes", fit(tumours()), samples()[:, np.arange(200) % 4 > 0].copy())
    write("expression_few_genes", fit(tumours(), 12), samples())


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    warnings.simplefilter("ignore", UserWarning)
    write_embedding_models()
    write_expression_models()
