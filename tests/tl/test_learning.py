"""Choosing cells to label, and teaching a saved model from them."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import uqt
from synthetic import NAMES, QUICK, blobs, cells, markers, predicted, snapshot
from uqt.exceptions import CalibrationWarning, InputWarning


def with_labels(query, names):
    query.obs["given"] = query.obs["cell_type"].astype(object).where(query.obs_names.isin(names))
    return query


@pytest.fixture
def query(model):
    """A tenth of the cells are of a new type."""
    both = blobs(1200, names=(*NAMES, "A new"), seed=1)
    return predicted(both[(both.obs["cell_type"] != "A new") | (np.arange(1200) < 400)], model)


def test_cells_for_learning_favour_the_unknown_but_cover_everything(query):
    chosen = uqt.tl.suggest(query, 40)
    types = query.obs["cell_type"][chosen].value_counts()
    assert chosen.is_unique
    assert (types.sum(), types.idxmax()) == (40, "A new")
    assert types.min() >= 2
    assert chosen.equals(uqt.tl.suggest(query, 40))
    assert not len(chosen.intersection(uqt.tl.suggest(with_labels(query, chosen), 40, labels_key="given")))
    assert len(uqt.tl.suggest(query[:5].copy(), 40)) == 5


def test_cells_for_calibrating_are_a_fair_sample(query):
    drawn = np.concatenate([uqt.tl.suggest(query, 100, purpose="calibrate", rng=seed) for seed in range(30)])
    assert (query.obs["cell_type"][drawn] == "A new").mean() == pytest.approx(0.1, abs=0.015)


def test_cells_chosen_for_learning_are_no_basis_for_a_guarantee(query, model):
    learn, fair = uqt.tl.suggest(query, 200), uqt.tl.suggest(query, 200, purpose="calibrate")
    uqt.tl.predict(query, model)
    with pytest.warns(CalibrationWarning, match="suggested for learning"):
        uqt.tl.calibrate(with_labels(query, learn), model, "given")
    assert uqt.tl.calibrate(with_labels(query, fair), model, "given").guarantee is not None


def test_a_new_type_is_learnt_and_the_old_ones_are_kept(query, model, tmp_path, caplog):
    model.save(tmp_path / "old.uqt")
    before = snapshot(with_labels(query, uqt.tl.suggest(query, 40)))
    uqt.tl.update(query, tmp_path / "old.uqt", "given").save(tmp_path / "new.uqt")
    new = uqt.load(tmp_path / "new.uqt")
    assert snapshot(query) == before
    assert list(new.classes_) == ["A new", *NAMES]
    assert (new.origin["updated_from"], new.origin["n_update_cells"]) == (model.fingerprint, 40)
    assert "still rest on the reference's calibration" in caplog.text
    by_type = uqt.tl.evaluate(predicted(blobs(800, names=(*NAMES, "A new"), seed=2), new), groupby="cell_type")
    assert by_type["accuracy"].min() > 0.97
    assert by_type["accepted"].min() > 0.7
    pd.testing.assert_series_equal(new.class_report()["recall"][1:], model.class_report()["recall"])


def test_a_named_population_counts_as_labels(counts_model):
    query = predicted(cells(800, names=("B", "NK", "T", "mast"), seed=1), counts_model)
    uqt.tl.novel_populations(query)
    new = uqt.tl.update(query, counts_model, "uqt_population", label_map={"novel 1": "mast"})
    other = predicted(cells(800, names=("B", "NK", "T", "mast"), seed=2), new, adapt=True)
    assert uqt.tl.evaluate(other)["accuracy"].item() > 0.97
    assert uqt.tl.novel_populations(other).empty
    assert set(uqt.tl.explain(other, new).query("group == 'mast'")["gene"]) < markers(3)


def test_new_types_in_a_label_tree():
    reference, query = blobs(names=("B", "CD4", "CD8")), blobs(200, names=("B", "CD4", "CD8", "MAIT"), seed=1)
    for adata in (reference, query):
        adata.obs["lineage"] = np.where(adata.obs["cell_type"] == "B", "B cell", "T cell")
    model = uqt.tl.fit(reference, ["lineage", "cell_type"], **QUICK)
    assert uqt.tl.update(query, model, "cell_type").tree.paths[0] == ["B cell", "T cell", "T cell", "MAIT"]
    placed = uqt.tl.update(query, model, ["lineage", "cell_type"])
    assert set(predicted(query, placed).obs["uqt_label_lineage"][3::4]) == {"T cell"}
    with pytest.warns(InputWarning, match="whole branches"):
        assert len(uqt.tl.update(query, model, "cell_type", label_map={"MAIT": "T cell", "B": "B"}).classes_) == 3


@pytest.mark.filterwarnings("ignore::uqt.exceptions.TrainingWarning")
def test_a_type_too_small_for_a_prototype_is_kept_and_a_single_cell_is_taken():
    reference = ad.concat([blobs(300, names=(1, 2)), blobs(9, names=(1, 2, 10), seed=3)])
    query = with_labels(blobs(40, names=(1, 2, 10, "x"), seed=1), ["s1c3"])
    assert list(uqt.tl.update(query, uqt.tl.fit(reference, **QUICK), "given").classes_) == ["1", "10", "2", "x"]


def test_refusals(query, model):
    with pytest.raises(ValueError, match=r"run uqt\.tl\.fit again"):
        uqt.tl.update(query, uqt.tl.fit(blobs(), method="wknn"), "cell_type")
    with pytest.raises(ValueError, match="No cell has a label"):
        uqt.tl.update(with_labels(query, []), model, "given")
    with pytest.raises(ValueError, match="purpose='check'"):
        uqt.tl.suggest(query, 5, purpose="check")


def test_flipped_labels_rank_first_and_twin_types_are_named():
    reference = blobs(1200, names=tuple("abcd"))
    reference.obsm["X_emb"][3::4] = np.random.default_rng(0).normal(size=(300, 6)) + 6 * np.eye(6)[2]
    flipped = reference.obs_names[::4][:25]
    reference.obs.loc[flipped, "cell_type"] = "b"
    model = uqt.tl.fit(reference, **QUICK)
    issues = uqt.get.label_issues(reference)
    assert issues.index[:25].isin(flipped).mean() > 0.9
    assert issues.iloc[0][["given", "suggested", "confused_pair"]].tolist() == ["b", "a", False]
    assert issues["confused_pair"][25:].mean() > 0.95
    assert set(uqt.get.label_issues(reference, pairs=True)["given"]) <= {"c", "d"}
    with pytest.raises(ValueError, match="are of a query"):
        uqt.get.label_issues(predicted(blobs(9, seed=1), model))
