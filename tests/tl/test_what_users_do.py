"""Ordinary input that once gave a silent wrong result, and results after users have worked on them."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import torch
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer

import uqt
from synthetic import NAMES, QUICK, blobs, cells, in_liver, predicted, tumours
from uqt._adata.provenance import is_bulk, mark_as_bulk
from uqt.exceptions import EvaluationWarning, InputWarning
from uqt.tl._explain import explanation


def accuracy(query, model, **options):
    return uqt.tl.evaluate(predicted(query, model, **options))["accuracy"].item()


def with_pca(adata):
    sc.pp.log1p(adata)
    sc.pp.pca(adata, 5)
    return adata


def test_separate_pcas_are_refused_and_both_remedies_work():
    reference, query = with_pca(cells(300)), with_pca(cells(150, seed=1))
    with pytest.raises(ValueError, match=r"another PCA.*use_rep='X'"):
        uqt.tl.predict(query, uqt.tl.fit(reference, use_rep="X_pca", method="wknn"))
    assert accuracy(query, uqt.tl.fit(reference, use_rep="X", method="wknn")) > 0.95
    joint = with_pca(ad.concat([cells(300), cells(150, seed=1)]))
    assert accuracy(joint[300:], uqt.tl.fit(joint[:300].copy(), use_rep="X_pca", method="wknn")) > 0.95


def test_named_columns_are_matched_by_name():
    reference, query = blobs(), blobs(90, seed=1)
    for adata in (reference, query):
        adata.obsm["X_emb"] = pd.DataFrame(adata.obsm["X_emb"], adata.obs_names, [f"CD{i}" for i in range(6)])
    model = uqt.tl.fit(reference, method="wknn")
    query.obsm["X_emb"] = query.obsm["X_emb"].iloc[:, ::-1]
    assert accuracy(query, model) == 1
    query.obsm["X_emb"] = query.obsm["X_emb"].rename(columns={"CD0": "CD19"})
    with pytest.raises(ValueError, match="lacks the model's columns 'CD0'"):
        uqt.tl.predict(query, model)


def test_labels_lose_their_spaces_and_twins_are_pointed_out():
    reference = blobs(names=("T cells", "T cells ", "B cells", "B Cells", "N/A", "<NA>"))
    reference.obsm["X_emb"][1::6] = reference.obsm["X_emb"][::6]
    reference = reference[(np.arange(600) % 6 < 4) | (np.arange(600) < 30)].copy()
    with pytest.warns(InputWarning, match="'B Cells' and 'B cells'"):
        assert list(uqt.tl.fit(reference, method="wknn").classes_) == ["B Cells", "B cells", "T cells"]
    assert uqt.tl.evaluate(reference)["n_unseen"].item() == 0


@pytest.mark.parametrize("renamed", [{"B": "B lymphocyte"}, {"B": "b"}, dict(zip(NAMES, "xyz", strict=True))])
def test_true_labels_under_other_names(annotated, renamed):
    expected = uqt.tl.evaluate(annotated)
    annotated.obs["cell_type"] = annotated.obs["cell_type"].cat.rename_categories(renamed)
    with pytest.warns(EvaluationWarning, match="label_map="):
        uqt.tl.evaluate(annotated)
    pd.testing.assert_frame_equal(
        uqt.tl.evaluate(annotated, label_map={new: old for old, new in renamed.items()}), expected
    )


def test_the_papers_f1_auc_counts_unseen_types(model):
    outcomes = uqt.get.outcomes(query := predicted(blobs(400, names=(*NAMES, "new"), seed=1), model))
    scores = uqt.tl.evaluate(query).iloc[0]
    assert (
        scores["f1_auc_with_unseen"]
        == uqt.metrics.retention_auc(outcomes["predictive_uncertainty"], outcomes["correct"])
        < scores["f1_auc"]
    )


def test_a_batch_has_one_name_whatever_its_type(model):
    query = blobs(300, seed=1)
    query.obs["batch"] = pd.Series([1, "1", 2.0, "2 ", None] * 60, query.obs_names, object)
    assert uqt.get.mapping(predicted(query, model, batch_key="batch"))["n"].to_dict() == {
        "1": 120,
        "2": 120,
        "(missing)": 60,
    }


@pytest.mark.parametrize(
    ("path", "way"), [("a.loom", "read_loom"), ("a.h5mu", "read_h5mu"), ("a.rds", "zellkonverter")]
)
def test_a_path_is_told_its_way_to_anndata(path, way):
    with pytest.raises(TypeError, match=way):
        uqt.tl.fit(path)


def test_predicting_after_fitting_keeps_the_out_of_fold_results():
    adata = blobs(gap=3)
    model = uqt.tl.fit(
        adata,
        method="random_forest",
        method_params={"n_estimators": 20},
        reference=np.arange(600) < 500,
        error_rate=0.1,
    )
    before = uqt.tl.evaluate(adata).iloc[0]
    uqt.tl.predict(adata, model, error_rate=0.2)
    after = uqt.tl.evaluate(adata).iloc[0]
    assert (after["accuracy"], after["nll"]) == (before["accuracy"], before["nll"])
    assert after["accepted"] > before["accepted"]
    assert uqt.get.mapping(adata)["n"].tolist() == [100]


@pytest.mark.parametrize(
    "change", [lambda labels: labels.cat.rename_categories({"B": "B cell"}), lambda labels: labels.astype(str)]
)
def test_composition_counts_every_cell_after_relabelling(annotated, change):
    annotated.obs["uqt_label"] = change(annotated.obs["uqt_label"])
    assert uqt.get.composition(annotated, "batch").to_numpy().sum() == 300


def test_renamed_labels_are_not_scored_against_the_old_probabilities(annotated):
    annotated.obs["uqt_label"] = annotated.obs["uqt_label"].cat.rename_categories({"B": "B cell"})
    with pytest.raises(ValueError, match="were renamed"):
        uqt.tl.evaluate(annotated)


def test_only_uqts_own_slots_are_replaced(model):
    query = blobs(60, seed=1)
    query.obs["pred_split"], query.obs["mine_label"] = "test", "x"
    for _ in range(2):
        uqt.tl.predict(query, model, key_added="pred")
    assert set(query.obs["pred_split"]) == {"test"}
    assert uqt.tl.evaluate(query, key="pred")["n"].item() == 60
    with pytest.raises(ValueError, match="'mine_label', which uqt did not write"):
        uqt.tl.predict(query, model, key_added="mine")


def test_the_mark_of_bulk_data_is_neither_made_nor_lost(model):
    assert not is_bulk(predicted(blobs(9), model, key_added="uqt_bulk"))
    parts = [tumours(6, seed=seed) for seed in (0, 1)]
    for part in parts:
        mark_as_bulk(part, format="matrix")
    assert is_bulk(uqt.pp.concat(parts))


def test_splitting_and_joining(model, annotated):
    whole = predicted(annotated, model, batch_key=False)
    for adata, sizes in [(whole, [300]), (annotated, [97, 100, 103])]:
        assert uqt.get.mapping(uqt.pp.concat([adata[:100], adata[100:]]))["n"].tolist() == sizes
    slim = predicted(blobs(60, seed=2), model, keep_probabilities=False)
    assert uqt.tl.evaluate(uqt.pp.concat([annotated, slim]))["n"].item() == 360
    with pytest.raises(ValueError, match=r"uqt\.pp\.concat"):
        uqt.get.mapping(ad.concat([annotated, slim], uns_merge="same"))


def test_predicting_again_after_anndatas_own_concat(counts_model):
    joined = ad.concat([predicted(cells(60, seed=seed), counts_model) for seed in (1, 2)])
    assert "X_uqt_umap" in joined.obsm
    assert accuracy(joined, counts_model) > 0.95


def test_genes_and_the_references_umap_survive_files_and_joining(counts_model, biopsy_model, tmp_path):
    for query, model in [(cells(120, seed=1), counts_model), (in_liver(0.5), biopsy_model)]:
        uqt.tl.predict(query, model)
        with ad.settings.override(allow_write_nullable_strings=True):
            uqt.pp.concat([query[:30], query[30:]], merge="same").write_h5ad(tmp_path / "a.h5ad")
        again = ad.read_h5ad(tmp_path / "a.h5ad")
        assert set(again.obsm) == set(query.obsm)
        pd.testing.assert_frame_equal(
            explanation(again, None, "uqt_label", 10, "uqt", None).table, uqt.tl.explain(query, model)
        )


def test_a_replaced_file_keeps_its_mode_and_its_link(model, tmp_path):
    (target := tmp_path / "private.uqt").write_text("old")
    target.chmod(0o600)
    (link := tmp_path / "link.uqt").symlink_to(target)
    model.save(link)
    assert (link.is_symlink(), target.stat().st_mode & 0o777, uqt.load(target).fingerprint) == (
        True,
        0o600,
        model.fingerprint,
    )


def test_the_callers_torch_settings_change_nothing(counts_model):
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"), torch.inference_mode():
            fingerprint, proba = (
                uqt.tl.fit(blobs(), **QUICK).fingerprint,
                predicted(cells(60), counts_model).obsm["uqt_proba"],
            )
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert fingerprint == uqt.tl.fit(blobs(), **QUICK).fingerprint
    np.testing.assert_array_equal(proba, predicted(cells(60), counts_model).obsm["uqt_proba"])


def test_a_pipeline_sees_only_real_cells():
    reference = blobs(150)
    reference.obsm["X_emb"] += 10
    uqt.tl.fit(reference, method=make_pipeline(PowerTransformer("box-cox"), GaussianNB()))
    assert uqt.tl.evaluate(reference)["accuracy"].item() > 0.95


@pytest.mark.filterwarnings("ignore::uqt.exceptions.UqtWarning")
def test_many_classes_are_level_with_the_centroids_and_stored_sparsely():
    rng, y = np.random.default_rng(0), np.arange(1200 * 9) % 1200
    centres = rng.normal(0, 1.2, (1200, 16))
    x = (centres[y] + rng.normal(size=(len(y), 16))).astype(np.float32)
    classifier = uqt.models.RobustEnsemble(n_members=1, n_steps=20, width=16, random_state=0).fit(x[1200:], y[1200:])
    best = NearestCentroid().fit(x[1200:], y[1200:]).score(x[:1200], y[:1200])
    assert classifier.score(x[:1200], y[:1200]) > best - 0.01
    assert classifier.arrays_["counts"].size == 1200


def test_types_of_three_cells_are_predicted_among_many():
    rng, sizes = np.random.default_rng(0), np.where(np.arange(600) < 100, 3, 12)
    centres, y = rng.normal(0, 1.5, (600, 30)), np.repeat(np.arange(600), sizes)
    classifier = uqt.models.RobustEnsemble(n_members=1, n_steps=20, width=16, random_state=0)
    classifier.fit(centres[y] + rng.normal(size=(len(y), 30)), y)
    assert classifier.score(centres[:100] + rng.normal(size=(100, 30)), np.arange(100)) > 0.8


@pytest.mark.filterwarnings("ignore::uqt.exceptions.TrainingWarning")
def test_a_type_of_15_reference_cells_is_not_novel_for_being_small(real_data):
    adata = ad.read_h5ad(real_data / "tasks" / "pancreas_mapped.h5ad")
    gamma = (adata.obs["label"] == "gamma").to_numpy()
    reference = (adata.obs["role"] == "reference").to_numpy()
    uqt.tl.fit(adata, "label", reference=reference, batch_key="batch", method="wknn")
    assert (adata.obs["uqt_status"][gamma & ~reference] == "novel").mean() < 0.25
