import anndata as ad
import numpy as np
import pytest

import uqt
from synthetic import QUICK, blobs, predicted, snapshot


def hard(n, seed):
    """Types that lie closer together than in the reference."""
    return blobs(n, gap=2.4, seed=seed)


@pytest.fixture(scope="module")
def unprepared():
    return uqt.tl.fit(blobs(gap=8), **QUICK)


@pytest.mark.filterwarnings("ignore::uqt.exceptions.MappingWarning", "ignore::uqt.exceptions.CalibrationWarning")
def test_rates_hold_after_calibrating(unprepared):
    query = hard(6000, 0)
    assert (predicted(query, unprepared).obs["uqt_status"] == "novel").mean() > 0.5
    errors, coverages, novel, accepted = [], [], [], []
    for seed in range(1, 21):
        uqt.tl.predict(query, uqt.tl.calibrate(hard(700, seed), unprepared, "cell_type", error_rate=0.04))
        outcomes, sets = uqt.get.outcomes(query), uqt.get.prediction_sets(query).to_numpy()
        confident = outcomes["status"] == "confident"
        errors.append((~outcomes["correct"] & confident).sum() / max(confident.sum(), 1))
        coverages.append(sets[np.arange(6000), query.obs["cell_type"].cat.codes].mean())
        novel.append((outcomes["status"] == "novel").mean())
        accepted.append(confident.mean())
    assert np.mean(np.array(errors) > 0.04) <= 0.1
    assert np.median(accepted) > 0.4
    assert np.mean(coverages) >= 0.945
    assert np.mean(novel) == pytest.approx(0.05, abs=0.01)


def test_the_new_model_is_its_own_and_can_be_shipped(unprepared, tmp_path):
    query, fingerprint = hard(900, 1), unprepared.fingerprint
    query.obs["truth"] = np.where(np.arange(900) < 800, query.obs["cell_type"], ["Unknown", "mast"] * 450)
    before = snapshot(query)
    calibrated = uqt.tl.calibrate(query, unprepared, "truth", coverage=0.9)
    calibrated.save(tmp_path / "m.uqt")
    loaded = uqt.load(tmp_path / "m.uqt")
    assert (loaded.origin["n_calibration_rows"], loaded.rates.coverage) == (800, 0.9)
    assert loaded.temperature == calibrated.temperature != unprepared.temperature
    assert loaded.fingerprint != fingerprint == unprepared.fingerprint
    assert snapshot(query) == before


def test_labels_that_the_model_lacks_are_explained(unprepared):
    with pytest.raises(ValueError, match=r"Only 0 cells.*'x', 'y'.*'B'"):
        uqt.tl.calibrate(blobs(names=("x", "y")), unprepared, "cell_type")


@pytest.mark.filterwarnings("ignore::uqt.exceptions.CalibrationWarning")
def test_one_labelled_batch_repairs_real_scanvi_mappings(real_data):
    scores = []
    for path in sorted((real_data / "scanvi").glob("*.h5ad")):
        adata = ad.read_h5ad(path)
        reference, query = (adata[adata.obs["role"] == role].copy() for role in ("reference", "query"))
        labelled = (query.obs["batch"] == query.obs["batch"].value_counts().index[0]).to_numpy()
        sample = query[np.random.default_rng(0).permutation(np.flatnonzero(labelled))[:500]]
        model = uqt.tl.calibrate(sample, uqt.tl.fit(reference, "label", batch_key="batch"), "label")
        scores.append(
            uqt.tl.evaluate(predicted(query[~labelled], model)).iloc[0][["accepted_error", "coverage", "accepted"]]
        )
    error, coverage, accepted = np.nanmean(np.array(scores, float), 0)
    assert error <= 0.05
    assert coverage >= 0.94
    assert accepted > 0.35  # on the two poorest mappings 500 cells may show no threshold to be safe
