import anndata as ad
import numpy as np
import pandas as pd
import pytest

from uqt import datasets
from uqt._adata.provenance import is_bulk
from uqt.datasets import _tcga


@pytest.mark.parametrize(
    ("task", "n_genes", "query_types"),
    [("new_sites", 191, {"primary"}), ("metastatic", 50, {"metastatic", "recurrent"})],
)
def test_real_tables(task, n_genes, query_types, real_data, monkeypatch, tmp_path):
    monkeypatch.setenv("UQT_DATA_DIR", str(real_data / "downloads"))
    datasets.tcga(task).write_h5ad(tmp_path / "tcga.h5ad")
    adata = ad.read_h5ad(tmp_path / "tcga.h5ad")
    reference, query = (adata.obs[adata.obs["role"] == role] for role in ["reference", "query"])
    assert is_bulk(adata)
    assert adata.n_vars == n_genes
    assert adata.obs_names.is_unique
    assert reference["cancer_type"].nunique() == 32
    assert set(reference["sample_type"]) == {"primary"}
    assert set(query["sample_type"]) == query_types
    assert set(reference["patient"]).isdisjoint(query["patient"])
    if task == "new_sites":
        assert set(reference["site"]).isdisjoint(query["site"])
        assert adata["TCGA-RZ-AB0B", "B3GALT6"].X.item() == pytest.approx(3.4517)
    else:
        assert adata["TCGA-CQ-6224-01A-11R-1915-07", "ENSG00000078369"].X.item() == pytest.approx(146190.89)


def test_repeats_leaks_and_normal_tissue(monkeypatch):
    barcodes = ["A1-0001-01A", "A1-0002-06A", "A1-0001-01B", "A1-0002-01A", "B2-0003-11A", "A1-0001-01A"]
    table = pd.DataFrame({"tcga_id": [f"TCGA-{code}" for code in barcodes], "study": "SKCM", "ENSG1": range(6)})
    monkeypatch.setattr(_tcga, "read_r_object", lambda *_: table)
    adata = datasets.tcga("metastatic")
    np.testing.assert_array_equal(adata.X, [[0], [1], [4]])
    assert adata.obs["role"].tolist()[:2] == ["reference", "query"]
    assert adata.obs["site"].tolist() == ["A1", "A1", "B2"]
    assert adata.obs[["role", "cancer_type"]].iloc[2].isna().all()


def test_unknown_task():
    with pytest.raises(ValueError, match="'new_sites' or 'metastatic'"):
        datasets.tcga("all")


def test_pairs(real_data, monkeypatch):
    monkeypatch.setenv("UQT_DATA_DIR", str(real_data / "downloads"))
    pairs = datasets.tcga_pairs()
    assert pairs.obs["sample_type"].value_counts().to_dict() == {"normal": 232, "primary": 232}
    assert (pairs.obs.groupby("patient", observed=True)["sample_type"].nunique() == 2).all()
    assert pairs["TCGA-BR-6453-01A-11R-1802-13", "A2M"].X.item() == pytest.approx(14.68)
    assert pairs.obs["cancer_type"].isna().equals(pairs.obs["sample_type"] == "normal")
