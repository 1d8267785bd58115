"""The methods paragraph says what the run did, and no more."""

from importlib.metadata import version

import pytest

import uqt
from synthetic import blobs, predicted, tissues


@pytest.fixture
def methods_of(page_of):
    def read(query):
        query.obs = query.obs.drop(columns=["cell_type", "cancer_type"], errors="ignore")
        return page_of(query).texts["methods"]

    return read


def test_a_plain_run(model, methods_of):
    text = methods_of(predicted(blobs(150, seed=1), model, batch_key="batch", error_rate=0.1))
    assert f"uqt {version('uqt')} (method robust_ensemble, model {model.fingerprint})" in text
    assert "had 600 labelled cells of 3 types" in text
    assert "adapted to each batch (the column 'batch')" in text
    assert "error rate of 10%, by a threshold on its estimated risk" in text
    assert "Engelmann J" in text
    unused = ("Angelopoulos", "Doublets", "MacDonald", "Danaher", "purity", "updated", "ruled out")
    assert not any(word in text for word in unused)


def test_a_guarantee(model, methods_of):
    guaranteed = uqt.tl.calibrate(blobs(300, seed=1), model, "cell_type", adapt=False)
    text = methods_of(predicted(blobs(120, seed=2), guaranteed))
    assert "tested on labelled query cells" in text
    assert "adapted" not in text


def test_an_update(model, methods_of):
    updated = uqt.tl.update(blobs(120, seed=1), model, "cell_type")
    assert "updated with 120 further labelled cells" in methods_of(predicted(blobs(120, seed=2), updated))


def test_results_that_name_no_version_claim_none(annotated, methods_of):
    del annotated.uns["uqt"]["uqt_version"]
    assert "with uqt (method" in methods_of(annotated)


@pytest.mark.filterwarnings("ignore:Types were excluded")
def test_tissue_samples(biopsy_model, methods_of):
    text = methods_of(predicted(tissues(2, seed=1)[0][:1], biopsy_model, exclude="LIHC"))
    assert "Samples were annotated" in text
    assert "had 150 labelled samples of 3 types" in text
    assert "MacDonald S" in text
    assert "purity was estimated" in text
    assert "ruled out for some or all samples: LIHC." in text
    assert not any(word in text for word in ("cell", "adapted", "Engelmann"))
