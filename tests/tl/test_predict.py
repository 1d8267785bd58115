import numpy as np
import pandas as pd
import pytest

import uqt
from synthetic import QUICK, blobs, points, predicted, snapshot, tumours


@pytest.mark.slow
def test_rates_hold_on_exchangeable_data():
    model = uqt.tl.fit(
        blobs(4000, gap=2.2), error_rate=0.05, coverage=0.9, novelty_rate=0.1, method_params={"width": 32}
    )
    query = predicted(blobs(20_000, gap=2.2, seed=1), model)
    outcomes, sets = uqt.get.outcomes(query), uqt.get.prediction_sets(query)
    confident = outcomes[outcomes["status"] == "confident"]
    assert len(confident) > 0.4 * query.n_obs
    assert 1 - confident["correct"].mean() <= 0.055
    assert sets.to_numpy()[outcomes["row"], sets.columns.get_indexer(outcomes["truth"])].mean() >= 0.89
    assert (query.obs["uqt_novelty_pvalue"] <= 0.1).mean() == pytest.approx(0.1, abs=0.04)
    assert uqt.metrics.expected_calibration_error(outcomes["confidence"], outcomes["correct"]) < 0.02


def test_floors_keep_a_coin_flip_from_being_confident(model):
    line = np.zeros((200, 6))
    line[:, 0] = np.linspace(0, 6, 200)
    line[:, 1] = 6 - line[:, 0]
    query = predicted(points(line), model, novelty_rate=1e-9)
    assert query.uns["uqt"]["thresholds"]["confidence"] == 0.875
    assert query.obs["uqt_confidence"].min() < 0.6
    assert query.obs["uqt_confidence"][query.obs["uqt_status"] == "confident"].min() >= 0.8
    assert query.obsm["uqt_set"][query.obsm["uqt_proba"] >= 0.1].all()


def test_rates_default_to_the_models():
    model = uqt.tl.fit(blobs(), error_rate=0.1, coverage=0.8, method="wknn")
    rates = predicted(blobs(5), model, coverage=0.99).uns["uqt"]["rates"]
    assert rates == {"error_rate": 0.1, "coverage": 0.99, "novelty_rate": 0.05}


def mixed_tumours():
    """Samples do not adapt, so their model's operating points are those of the reference's own results."""
    adata = tumours(600)
    share = np.random.default_rng(0).beta(0.4, 3, (600, 1))
    other = np.roll(adata.X, 1, axis=0)
    adata.X = (adata.X ** (1 - share) * other**share).round().astype(np.float32)
    return adata


def test_operating_points_describe_the_held_out_rows():
    adata = mixed_tumours()
    points = uqt.tl.fit(adata, use_rep="X", background=False, **QUICK).operating_points().set_index("threshold")
    outcomes = uqt.get.outcomes(adata).assign(risk=adata.obs["uqt_risk"]).query("status != 'novel'")
    accepted = outcomes[1 - outcomes["risk"] >= 0.7]
    assert points.loc[0.7, "n"] == len(accepted)
    assert points.loc[0.7, "accepted"] == pytest.approx(len(accepted) / len(outcomes))
    assert points.loc[0.7, "error"] == pytest.approx(1 - accepted["correct"].mean())


def test_running_again_replaces_only_its_own_slots(model):
    adata = blobs()
    uqt.tl.fit(adata, method="wknn")
    uqt.tl.fit(adata, method="wknn", key_added="uqt_vote")
    adata.obs["uqt_note"] = "mine"
    other = uqt.get.table(adata, "uqt_vote")
    uqt.tl.predict(adata, model)
    assert "uqt_split" not in adata.obs
    assert adata.uns["uqt"]["method"] == "robust_ensemble"
    assert set(adata.obs["uqt_note"]) == {"mine"}
    pd.testing.assert_frame_equal(uqt.get.table(adata, "uqt_vote"), other)


def test_the_query_may_name_its_embedding_differently(model, annotated):
    query = blobs(300, seed=1)
    query.obsm["latent"] = query.obsm.pop("X_emb")
    query.obsm["X_pca"] = query.obsm["latent"] * 2
    with pytest.raises(ValueError, match=r"fitted on obsm\['X_emb'\].*'latent'"):
        uqt.tl.predict(query, model)
    uqt.tl.predict(query, model, use_rep="latent")
    np.testing.assert_array_equal(query.obsm["uqt_proba"], annotated.obsm["uqt_proba"])


def test_a_failed_call_keeps_the_earlier_results(model, annotated):
    annotated.obsm["wide"] = np.zeros((300, 7))
    annotated.obsm["X_emb"][299, 0] = np.nan
    before = snapshot(annotated)
    with pytest.raises(ValueError, match="7 dimensions and the model 6"):
        uqt.tl.predict(annotated, model, use_rep="wide")
    with pytest.raises(ValueError, match="row 299"):
        uqt.tl.predict(annotated, model)
    with pytest.raises(ValueError, match="error_rate=0"):
        uqt.tl.predict(annotated, model, error_rate=0)
    with pytest.raises(TypeError, match=r"what uqt\.tl\.fit returned"):
        uqt.tl.predict(annotated, blobs())
    assert snapshot(annotated) == before


def test_a_copy_leaves_the_query_alone(model, annotated):
    query = blobs(300, seed=1)
    before, result = snapshot(query), uqt.tl.predict(query, model, copy=True)
    assert snapshot(query) == before
    assert snapshot(result) == snapshot(annotated)


@pytest.mark.parametrize("error_rate", [0.05, 0.033])
def test_operating_points_mark_the_threshold_in_use(error_rate):
    adata = mixed_tumours()
    model = uqt.tl.fit(adata, use_rep="X", background=False, error_rate=error_rate, **QUICK)
    points = model.operating_points().query("in_use")
    assert points["threshold"].item() == adata.uns["uqt"]["thresholds"]["confidence"]
    assert points["n"].item() == (adata.obs["uqt_status"] == "confident").sum()


def test_the_operating_points_of_cells_are_those_of_an_adapted_query():
    model = uqt.tl.fit(blobs(gap=3), error_rate=0.033, **QUICK)
    query = predicted(blobs(gap=3, seed=1), model)
    points = model.operating_points().query("in_use")
    assert points["threshold"].item() == query.uns["uqt"]["thresholds"]["confidence"]
