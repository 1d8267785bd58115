"""`uqt_risk`, and the groups that a cell is annotated with when it is sure of nothing finer."""

import anndata as ad
import numpy as np
import pytest

import uqt
from synthetic import QUICK, blobs, cells, predicted

KNOWN = ("B", "NK", "T")


@pytest.fixture(scope="module")
def overlapping():
    return uqt.tl.fit(blobs(1500, gap=3), **QUICK)


@pytest.mark.parametrize("error_rate", [0.03, 0.05, 0.1])
def test_one_threshold_on_the_risk_decides_in_every_batch(overlapping, error_rate):
    query = ad.concat({f"gap {gap}": blobs(gap=gap, seed=i + 1) for i, gap in enumerate([2, 2.5, 3])}, label="sample")
    uqt.tl.predict(query, overlapping, batch_key="sample", error_rate=error_rate)
    obs = query.obs[~query.obs["uqt_reason"].isin(["unlike the reference", "unusual neighbours"])]
    is_confident = obs["uqt_status"] == "confident"
    assert is_confident.groupby(obs["sample"], observed=False).sum().min() > 50
    np.testing.assert_array_equal(is_confident, obs["uqt_risk"] <= 2.5 * error_rate)


@pytest.mark.parametrize("adapt", [False, True])
def test_wrong_labels_have_the_higher_risk(overlapping, adapt):
    query = predicted(blobs(1500, gap=3, seed=1), overlapping, adapt=adapt)
    risk, correct = query.obs["uqt_risk"].to_numpy(), uqt.get.outcomes(query)["correct"].to_numpy()
    assert 0 <= risk.min() <= risk.max() <= 1
    assert risk[~correct].mean() > 2 * risk[correct].mean()


@pytest.mark.parametrize("adapt", [False, True])
@pytest.mark.parametrize("make", [blobs, cells])
def test_an_unseen_type_has_a_high_risk(make, adapt):
    model = uqt.tl.fit(make(names=KNOWN), **QUICK)
    query = predicted(make(800, names=(*KNOWN, "new"), seed=1), model, adapt=adapt)
    risks = query.obs.groupby("cell_type", observed=True)["uqt_risk"].median()
    assert risks["new"] > 0.5
    assert risks.drop("new").max() < 0.05


def with_a_noisy_pair(n, seed):
    adata = blobs(n, names=("A", "B", "clear", "plain"), seed=seed)
    adata.obsm["X_emb"][1::4, :2] += [5.7, -5.7]
    return adata


@pytest.fixture(scope="module")
def noisy():
    return uqt.tl.fit(with_a_noisy_pair(1200, 0), **QUICK)


@pytest.mark.parametrize("adapt", [False, True])
def test_a_noisy_pair_gets_its_group_and_leaves_the_clear_types_confident(noisy, adapt):
    obs = predicted(with_a_noisy_pair(1200, 1), noisy, adapt=adapt).obs
    in_pair = obs["cell_type"].isin(["A", "B"])
    pair, clear = obs[in_pair], obs[~in_pair]
    assert (pair["uqt_annotation"] == "A|B").mean() > 0.8
    assert set(pair.query("uqt_annotation == 'A|B'")["uqt_status"]) == {"ambiguous"}
    assert (clear["uqt_status"] == "confident").mean() > 0.85
    assert "A|B" not in set(clear["uqt_annotation"])


def test_groups_survive_saving(noisy, tmp_path):
    noisy.save(tmp_path / "m.uqt")
    before, after = (predicted(with_a_noisy_pair(400, 1), each) for each in (noisy, tmp_path / "m.uqt"))
    np.testing.assert_array_equal(before.obs["uqt_annotation"], after.obs["uqt_annotation"])
    assert "A|B" in set(after.obs["uqt_annotation"])


def test_a_new_type_keeps_its_lineage():
    reference = blobs(names=KNOWN)
    reference.obs["lineage"] = np.where(reference.obs["cell_type"] == "B", "B", "T or NK")
    query = blobs(900, names=KNOWN, seed=1)
    query.obsm["X_emb"][1:240:3] += np.float32([0, 4, 0, 0, 0, 0])
    obs = predicted(query, uqt.tl.fit(reference, ["lineage", "cell_type"], **QUICK)).obs[1:240:3]
    assert (obs["uqt_status"] == "novel").mean() > 0.7
    assert (obs["uqt_annotation"] == "T or NK (novel 1)").mean() > 0.6


def test_clear_types_form_no_group(annotated):
    assert not annotated.obs["uqt_annotation"].str.contains("|", regex=False).any()
