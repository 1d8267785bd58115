"""A sample is scored on the genes that it has, whatever its neighbours lack."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest

import uqt
from runs import barcodes, write_h5
from synthetic import cells, predicted
from uqt.exceptions import GeneWarning

pytestmark = pytest.mark.filterwarnings("ignore:The samples differ in their genes", "ignore:The query lacks")
NAMES = ("B", "NK", "T", "new")
WHOLE, NARROW = cells(400, names=NAMES, seed=1, batches=1), cells(300, names=NAMES, seed=2, batches=1)[:, ::2].copy()
RESULTS = ["uqt_label", "uqt_status", "uqt_risk"]


def read(folder, **samples):
    for seed, (name, adata) in enumerate(samples.items()):
        table = adata.to_df().astype(int).set_axis(barcodes(adata.n_obs, seed))
        write_h5(folder / f"{name}.h5", table)
    query = uqt.io.read_cells(folder)
    del query.var["gene_ids"]
    return query


def assert_same(found, expected):
    tables = (obs[RESULTS].reset_index(drop=True) for obs in (found, expected))
    pd.testing.assert_frame_equal(*tables, atol=1e-3, check_categorical=False, check_dtype=False)


@pytest.mark.parametrize("adapt", [False, True])
def test_each_sample_gets_the_results_that_it_has_alone(counts_model, tmp_path, adapt):
    obs = predicted(read(tmp_path, a=WHOLE, b=NARROW), counts_model, adapt=adapt).obs
    assert_same(obs[:400], predicted(WHOLE, counts_model, adapt=adapt).obs)
    assert_same(obs[400:], predicted(NARROW, counts_model, adapt=adapt).obs)


def test_each_has_its_populations_and_dask_changes_nothing(counts_model, tmp_path):
    query = read(tmp_path, a=WHOLE, b=NARROW)
    result = predicted(query, counts_model)
    assert sorted(uqt.get.populations(result)["samples"]) == ["a (100%)", "b (100%)"]
    query.X = da.from_array(query.X.toarray(), (250, -1))
    assert_same(predicted(query, counts_model).obs, result.obs)


def test_a_sample_with_too_few_genes_does_not_stop_the_others(counts_model, tmp_path):
    with pytest.warns(UserWarning, match="too few of the others|mapping failed|have a name") as caught:
        obs = predicted(read(tmp_path, a=WHOLE, b=NARROW[:, -30:]), counts_model).obs
    assert GeneWarning in {each.category for each in caught}
    assert_same(obs[:400], predicted(WHOLE, counts_model).obs)


def test_the_zeros_of_an_outer_join_cost_the_other_samples_nothing(counts_model):
    joined = ad.concat({"a": WHOLE, "b": NARROW}, join="outer", label="sample")
    obs = predicted(joined, counts_model, batch_key="sample").obs
    assert_same(obs[:400], predicted(WHOLE, counts_model).obs)
    assert (obs["uqt_status"] == "confident")[400:][obs["cell_type"][400:] != "new"].mean() > 0.8


@pytest.mark.filterwarnings("ignore::uqt.exceptions.CalibrationWarning")
def test_calibrating_and_fitting_know_the_genes_too(counts_model, tmp_path):
    query = read(tmp_path, a=WHOLE, b=NARROW)
    query.obs["cell_type"] = np.concatenate([WHOLE.obs["cell_type"], NARROW.obs["cell_type"]])
    assert uqt.tl.calibrate(query, counts_model, "cell_type").class_report()["recall"].min() > 0.95
    assert set(uqt.tl.fit(query, method="wknn").features.genes[0]) == set(NARROW.var_names)
