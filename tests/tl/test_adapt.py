"""Verdicts on batches, and adapting to them."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import uqt
from synthetic import blobs, points, predicted

TYPES = tuple("abcde")
SHIFT = np.array([1.4, -1.4, 0.7, 0, 0, 0], np.float32)


def batch(n=600, *, seed=1, shift=0.0, name="q", **options):
    adata = blobs(n, **{"names": TYPES, "gap": 4, "seed": seed} | options)
    adata.obsm["X_emb"] += shift
    adata.obs["batch"] = name
    return adata


@pytest.fixture(scope="module")
def model():
    return uqt.tl.fit(batch(2000, seed=0), method_params={"n_steps": 150, "width": 32})


@pytest.mark.slow
def test_each_batch_is_corrected_for_its_own_shift(model):
    query = ad.concat([batch(shift=SHIFT, name="up"), batch(seed=2, shift=-SHIFT, name="down"), batch(seed=3)])
    plain, adapted = (predicted(query, model, batch_key="batch", adapt=adapt) for adapt in (False, True))
    before, after = (uqt.tl.evaluate(result, groupby="batch") for result in (plain, adapted))
    assert (after["accuracy"] - before["accuracy"])[["up", "down"]].min() > 0.02
    assert after["accuracy"].min() > 0.98
    assert after["accepted_error"].max() < 0.02
    shifts = uqt.get.mapping(adapted)["shift"]
    assert shifts[["up", "down"]].tolist() == pytest.approx([np.sqrt(np.mean(SHIFT**2))] * 2, rel=0.25)
    assert shifts["q"] < 0.1
    unlike = (adapted.obs["uqt_novelty_pvalue"] <= 0.05).groupby(adapted.obs["batch"], observed=True).mean()
    assert unlike.tolist() == pytest.approx([0.05] * 3, abs=0.03)
    parts = adapted.obs["uqt_model_uncertainty"] + adapted.obs["uqt_data_uncertainty"]
    np.testing.assert_allclose(parts, adapted.obs["uqt_predictive_uncertainty"], atol=1e-6)

    # All batches share one graph, but not their shifts.
    alone = predicted(query[:600], model)
    assert uqt.get.mapping(alone)["shift"].item() == pytest.approx(shifts["up"], abs=1e-4)
    assert (alone.obs["uqt_label"] == adapted.obs["uqt_label"][:600]).mean() > 0.99

    backwards = predicted(query[::-1], model, batch_key="batch")
    np.testing.assert_allclose(backwards.obsm["uqt_proba"][::-1], adapted.obsm["uqt_proba"], atol=1e-3)


@pytest.mark.filterwarnings("ignore::uqt.exceptions.MappingWarning")
@pytest.mark.parametrize(
    "query",
    [
        batch(shift=SHIFT)[::5].copy(),
        batch(30, shift=SHIFT),
        batch(1),
        batch(1200, names=(*TYPES, "new"))[5::6].copy(),
        batch(shift=30),
    ],
    ids=["sorted", "tiny", "one cell", "unseen type", "failed"],
)
def test_batches_that_cannot_show_their_shift_are_left_alone(model, query):
    plain, adapted = (predicted(query, model, adapt=adapt) for adapt in (False, True))
    np.testing.assert_array_equal(adapted.obsm["uqt_proba"], plain.obsm["uqt_proba"])
    assert (plain.obs["uqt_status"] == "confident")[adapted.obs["uqt_status"] == "confident"].all()
    assert adapted.obsm["uqt_set"][plain.obsm["uqt_set"]].all()


@pytest.mark.parametrize("options", [{}, {"adapt": False}, {"error_rate": 0.3, "novelty_rate": 0.002}])
def test_verdicts(model, options, tmp_path):
    half_lost = batch(seed=4, name="lost")
    half_lost.obsm["X_emb"][30:, 5] += 12
    parts = [batch(name="a/1"), batch(seed=2, shift=1.3 * SHIFT, name="b"), batch(49, seed=3, name="c"), half_lost]
    with pytest.warns(UserWarning, match=r"mapping failed for 'lost'.*Check that"):
        query = predicted(ad.concat(parts), model, batch_key="batch", **options)
    query.write_h5ad(tmp_path / "a.h5ad")
    expected = {"a/1": "ok", "b": "shifted", "c": "too few cells", "lost": "failed"}
    assert uqt.get.mapping(ad.read_h5ad(tmp_path / "a.h5ad"))["verdict"].to_dict() == expected
    assert list(query.obs["uqt_mapping"]) == [expected[name] for name in query.obs["batch"]]
    assert set(query.obs["uqt_status"][-570:]) == {"novel"}


@pytest.mark.slow
def test_fit_adapts_and_judges_only_the_query():
    plain = ad.concat([batch(1000, seed=0), batch(shift=SHIFT)])
    adapted, reference = plain.copy(), np.arange(1600) < 1000
    uqt.tl.fit(plain, reference=reference, method="wknn", adapt=False)
    model = uqt.tl.fit(adapted, reference=reference, method="wknn")
    kept = adapted.obs.loc[reference, plain.obs.columns]
    pd.testing.assert_frame_equal(plain.obs[reference], kept, check_categorical=False)
    expected = predicted(points(plain.obsm["X_emb"][1000:]), model, adapt=True)
    np.testing.assert_array_equal(adapted.obsm["uqt_proba"][1000:], expected.obsm["uqt_proba"])
    assert uqt.get.mapping(adapted)["n"].tolist() == [600]


def test_joining_keeps_every_batchs_evidence(model):
    parts = [predicted(batch(seed=seed, name=f"b{seed}"), model, batch_key="batch") for seed in (1, 2)]
    assert list(uqt.get.mapping(uqt.pp.concat(parts)).index) == ["b1", "b2"]


def test_exactly_the_mouse_batches_of_the_pancreas_failed(real_data, monkeypatch):
    monkeypatch.setenv("UQT_DATA_DIR", str(real_data / "downloads"))
    adata = uqt.datasets.pancreas()
    with pytest.warns(UserWarning, match="mapping failed for 'mouse1', 'mouse2':"):
        uqt.tl.fit(adata, reference=adata.obs["role"] == "reference", batch_key="batch", adapt=True)
    scores = uqt.tl.evaluate(adata[adata.obs["role"] == "query"], groupby="species")
    assert scores.loc["mouse", "accepted"] < 0.1
    assert scores.loc["mouse", "accepted_error"] < 0.05
    assert scores.loc["human", "accuracy"] > 0.88
