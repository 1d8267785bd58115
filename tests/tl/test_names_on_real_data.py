"""Names, shares and flags on real cells, in the situations where they once went wrong."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import uqt
from synthetic import predicted

pytestmark = [pytest.mark.filterwarnings("ignore::uqt.exceptions.UqtWarning"), pytest.mark.slow]
LINEAGES = {"T cells|NK": "T or NK", "Mono|Dendritic": "myeloid", "B cells": "B lineage", "Megakaryo": "platelet"}


@pytest.fixture(scope="module")
def blood(real_data):
    """Five donors as the reference, and three as the query."""
    cells = ad.read_h5ad(real_data / "counts" / "pbmc_donors.h5ad")
    for pattern, lineage in LINEAGES.items():
        cells.obs.loc[cells.obs["cell_type"].str.contains(pattern), "lineage"] = lineage
    in_query = cells.obs["batch"].isin(["1244", "1256", "1488"])
    return cells[~in_query].copy(), cells[in_query].copy()


def fit(reference, without=None):
    kept = reference[reference.obs["cell_type"] != without].copy()
    return uqt.tl.fit(kept, ["lineage", "cell_type"], batch_key="batch", orthologues=False)


@pytest.fixture(scope="module")
def model(blood):
    return fit(blood[0])


def with_counts(query, counts):
    return ad.AnnData(counts.astype(np.float32), query.obs.copy(), query.var.copy())


def share_annotated(obs, pattern):
    return obs["uqt_annotation"].astype(str).str.contains(pattern).mean()


def test_an_unseen_relative_gets_its_lineage(blood):
    obs = predicted(blood[1], fit(blood[0], without="NK cells")).obs
    assert share_annotated(obs[obs["cell_type"] == "NK cells"], "^T or NK") > 0.7


def test_an_unseen_type_with_little_rna_is_not_of_low_quality(blood):
    counts, is_unseen = blood[1].X.toarray().astype(int), (blood[1].obs["cell_type"] == "B cells").to_numpy()
    counts[is_unseen] = np.random.default_rng(0).binomial(counts[is_unseen], 0.2)
    obs = predicted(with_counts(blood[1], counts), fit(blood[0], without="B cells")).obs
    assert share_annotated(obs[is_unseen], "low quality") < 0.2


def test_most_cells_are_named_under_ambient_rna(blood, model):
    counts, rng = blood[1].X.toarray().astype(int), np.random.default_rng(0)
    soup = np.outer(counts.sum(1), counts.sum(0) / counts.sum())
    obs = predicted(with_counts(blood[1], rng.binomial(counts, 0.7) + rng.poisson(0.3 * soup)), model).obs
    name = obs["uqt_annotation"].astype(str)
    assert ((name == obs["cell_type"].astype(str)) | (name == obs["lineage"])).mean() > 0.85


def test_the_genes_that_a_probe_set_lacks_make_no_population(blood, model):
    is_probed = ~blood[1].var_names.str.match(r"M?RP[LS]|HLA-|MALAT1|NEAT1")
    assert share_annotated(predicted(blood[1][:, is_probed], model).obs, r"state \d|novel \d") < 0.03


def test_the_gaps_of_one_study_make_no_new_type(blood, model):
    counts, has_gaps = blood[1].X.toarray(), (blood[1].obs["batch"] == "1244").to_numpy()
    counts[np.ix_(has_gaps, np.arange(counts.shape[1]) % 3 == 0)] = 0
    query = with_counts(blood[1], counts)
    query.obs = query.obs.rename(columns={"batch": "study"})
    assert (predicted(query, model).obs["uqt_status"][has_gaps] == "novel").mean() < 0.1


def test_no_flag_falls_on_a_whole_type(blood, model):
    obs = predicted(blood[1], model).obs
    flagged = obs["uqt_reason"].isin(["doublet", "low quality"]).groupby(obs["cell_type"], observed=True)
    assert flagged.mean()[flagged.size() >= 50].max() < 0.15


def test_interferon_leaves_the_monocytes_share_as_it_is(blood, real_data, monkeypatch):
    monkeypatch.setenv("UQT_DATA_DIR", str(real_data / "downloads"))
    cells = uqt.datasets.pbmc_counts()
    genes = blood[0].var_names.intersection(cells.var_names)
    cells = predicted(cells[:, genes], fit(blood[0][:, genes]), batch_key="batch")
    found, true = uqt.get.composition(cells, "condition"), pd.crosstab(cells.obs["condition"], cells.obs["cell_type"])
    found, true = (counts["CD14+ Monocytes"] / counts.sum(axis=1) for counts in (found, true))
    np.testing.assert_allclose(found, true, atol=0.05)


def test_sorted_alpha_cells_are_not_confident_delta_cells(real_data):
    cells = ad.read_h5ad(real_data / "tasks" / "pancreas_mapped.h5ad")
    model = uqt.tl.fit(cells[cells.obs["role"] == "reference"].copy(), "label", batch_key="batch")
    obs = predicted(cells[(cells.obs["label"] == "alpha") & (cells.obs["batch"] == "human3")], model).obs
    assert ((obs["uqt_status"] == "confident") & (obs["uqt_label"] != "alpha")).mean() < 0.1


def test_labels_that_agree_with_the_model_do_not_cost_it_its_names(real_data):
    cells = ad.read_h5ad(real_data / "counts" / "hypothalamus_merfish.h5ad")
    in_reference = cells.obs["batch"].str.startswith("animal1")
    model = uqt.tl.fit(cells[in_reference].copy(), "cell_type", batch_key="batch", orthologues=False)
    query = predicted(cells[~in_reference], model)
    before = (query.obs["uqt_status"] == "confident").mean()
    for n_labels in (100, 300):
        query.obs["checked"] = query.obs["cell_type"][uqt.tl.suggest(query, n_labels, purpose="calibrate")]
        calibrated = predicted(query, uqt.tl.calibrate(query, model, "checked"))
        assert (calibrated.obs["uqt_status"] == "confident").mean() > 0.65 * before > 0.3
