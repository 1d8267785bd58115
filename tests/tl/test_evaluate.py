import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import uqt
from synthetic import NAMES, blobs, predicted, snapshot


@pytest.fixture(scope="module")
def fitted():
    reference = blobs(gap=2.5)
    model = uqt.tl.fit(reference, method="wknn")
    return reference, predicted(blobs(400, names=(*NAMES, "new"), gap=2.5, seed=1), model)


def test_against_scikit_learn(fitted):
    query = fitted[1]
    before, table = snapshot(query), uqt.tl.evaluate(query)
    assert snapshot(query) == before
    assert table.shape == (1, 33)
    unseen = query.obs["cell_type"] == "new"
    seen = query[~unseen]
    truth, label = seen.obs["cell_type"].astype(str), seen.obs["uqt_label"].astype(str)
    one_hot, proba, sets = pd.get_dummies(truth).to_numpy(), seen.obsm["uqt_proba"], seen.obsm["uqt_set"]
    accepted = seen.obs["uqt_status"] == "confident"
    expected = {
        "n": 400,
        "n_unseen": 100,
        "unseen_share": 0.25,
        "accuracy": sk.accuracy_score(truth, label),
        "accuracy_with_unseen": 0.75 * sk.accuracy_score(truth, label),
        "macro_f1": sk.f1_score(truth, label, average="macro"),
        "nll": -np.log(proba[one_hot].clip(1e-12)).mean(),
        "brier": ((proba - one_hot) ** 2).sum(1).mean(),
        "coverage": float(sets[one_hot].mean()),
        "set_size": sets.sum(1).mean(),
        "accepted": accepted.mean(),
        "accepted_error": (truth != label)[accepted].mean(),
        "unseen_accepted": (query.obs["uqt_status"][unseen] == "confident").mean(),
        "aupr_novelty": sk.average_precision_score(unseen, query.obs["uqt_novelty"]),
        "auroc_confidence": sk.roc_auc_score(unseen, -query.obs["uqt_confidence"]),
    }
    assert table.loc["all", list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)
    assert set(table.columns[table.isna().any()]) == set(table.filter(regex="_(model|data)$"))


def test_groups_equal_subsets(fitted):
    query = fitted[1]
    for batch, row in uqt.tl.evaluate(query, groupby="batch").iterrows():
        np.testing.assert_allclose(row, uqt.tl.evaluate(query[query.obs["batch"] == batch]).iloc[0])
    by_type = uqt.tl.evaluate(query, groupby="cell_type")
    defined = {"n", "n_unseen", "unseen_share", "unseen_accepted", "accuracy_with_unseen", "f1_auc_with_unseen"}
    assert set(by_type.loc["new"].dropna().index) == defined
    assert (by_type.dtypes.iloc[2:] == np.float64).all()


def test_straight_after_fit_only_held_out_rows_count(fitted):
    row = uqt.tl.evaluate(fitted[0]).loc["all"]
    assert row["n"] == (fitted[0].obs["uqt_split"] == "held out").sum()
    assert row.filter(regex="^(aupr|auroc|wasserstein|unseen_accepted)").isna().all()


@pytest.mark.parametrize(
    ("place", "name", "lost"),
    [("uns", "uqt", ["nll", "brier", "coverage", "set_size"]), ("obsm", "uqt_proba", ["nll", "brier"])],
)
def test_lost_slots_cost_only_their_metrics(fitted, place, name, lost):
    query = fitted[1].copy()
    expected = uqt.tl.evaluate(query).assign(**dict.fromkeys(lost, np.nan))
    del getattr(query, place)[name]
    pd.testing.assert_frame_equal(uqt.tl.evaluate(query, "cell_type"), expected)


def test_integer_labels():
    adata = blobs(names=(2, 10, 1))
    uqt.tl.fit(adata, method="wknn")
    row = uqt.tl.evaluate(adata).loc["all"]
    assert row["coverage"] > 0.99
    assert row["brier"] < 0.01
