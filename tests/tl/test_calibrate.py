import anndata as ad
import numpy as np
import pytest

import uqt
from synthetic import NAMES, QUICK, blobs, predicted, snapshot


def hard(n, seed):
    """Types that lie closer together than in the reference."""
    return blobs(n, gap=2.4, seed=seed)


@pytest.fixture(scope="module")
def unprepared():
    return uqt.tl.fit(blobs(gap=8), **QUICK)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::uqt.exceptions.MappingWarning", "ignore::uqt.exceptions.CalibrationWarning")
def test_rates_hold_after_calibrating(unprepared):
    query = hard(6000, 0)
    assert (predicted(query, unprepared, adapt=False).obs["uqt_status"] == "novel").mean() > 0.5
    errors, coverages, novel, accepted = [], [], [], []
    for seed in range(1, 21):
        uqt.tl.predict(query, uqt.tl.calibrate(hard(700, seed), unprepared, "cell_type", error_rate=0.04, adapt=False))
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
    calibrated = uqt.tl.calibrate(query, unprepared, "truth", error_rate=0.15, coverage=0.9)
    calibrated.save(tmp_path / "m.uqt")
    loaded = uqt.load(tmp_path / "m.uqt")
    assert (loaded.origin["n_calibration_rows"], loaded.rates.coverage) == (800, 0.9)
    assert loaded.temperature == calibrated.temperature != unprepared.temperature
    assert loaded.fingerprint != fingerprint == unprepared.fingerprint
    assert snapshot(query) == before


@pytest.mark.parametrize("adapt", [False, True])
def test_the_reference_in_a_joint_object_is_left_out(adapt, caplog):
    adata = blobs(1200)
    adata.obs["given"] = adata.obs["cell_type"].where(np.arange(1200) < 600)
    model = uqt.tl.fit(adata, "given", **QUICK)
    with pytest.raises(ValueError, match=r"trained on 600 of the labelled cells.*uqt\.tl\.suggest"):
        uqt.tl.calibrate(adata, model, "given")
    drawn = uqt.tl.suggest(adata, 300, purpose="calibrate", labels_key="given")
    adata.obs.loc[drawn, "given"] = adata.obs["cell_type"][drawn]
    joint, alone = (uqt.tl.calibrate(each, model, "given", adapt=adapt) for each in (adata, adata[600:]))
    assert (joint.origin["n_calibration_rows"], joint.fingerprint) == (300, alone.fingerprint)
    assert "600 labelled cells are left out" in caplog.text


def test_the_whole_reference_is_refused_when_it_is_read_anew(model, tmp_path):
    model.save(tmp_path / "m.uqt")
    with pytest.raises(ValueError, match="they are its reference"):
        uqt.tl.calibrate(blobs(), tmp_path / "m.uqt", "cell_type")
    others = blobs(seed=1)
    others.obs_names = blobs().obs_names
    assert uqt.tl.calibrate(others, model, "cell_type").origin["n_calibration_rows"] == 600


def test_an_unseen_type_that_hides_in_a_known_one_is_named_as_the_cause(model):
    query = blobs(900, seed=1)
    query.obs["truth"] = np.where(np.arange(900) % 6 == 0, "plasma", query.obs["cell_type"])
    with pytest.warns(uqt.exceptions.CalibrationWarning, match=r"types that the model lacks.*uqt\.tl\.update"):
        uqt.tl.predict(query, uqt.tl.calibrate(query, model, "truth"))
    assert "confident" not in set(query.obs["uqt_status"])


def test_labels_that_the_model_lacks_are_explained(unprepared):
    with pytest.raises(ValueError, match=r"Only 0 cells.*'x', 'y'.*'B'"):
        uqt.tl.calibrate(blobs(names=("x", "y")), unprepared, "cell_type")


@pytest.mark.filterwarnings("ignore::uqt.exceptions.CalibrationWarning")
@pytest.mark.slow
def test_the_guarantee_covers_the_adapted_result_of_a_partly_labelled_query(caplog):
    model, query = uqt.tl.fit(blobs(gap=3.5), **QUICK), blobs(3000, names=(*NAMES, "new"), gap=2.8, batches=2, seed=1)
    query.obsm["X_emb"][query.obs["batch"] == 1, :2] += [1, -1]
    options, errors, accepted = {"batch_key": "batch", "adapt": True}, [], []
    verdicts = uqt.get.mapping(predicted(query, model, **options))["verdict"]
    for seed in range(20):
        labelled = np.random.default_rng(seed).random(3000) < 0.3
        query.obs["given"] = query.obs["cell_type"].where(labelled)
        result = predicted(query, uqt.tl.calibrate(query, model, "given", error_rate=0.03, **options), **options)
        errors.append((scores := uqt.tl.evaluate(result[~labelled]).iloc[0])["accepted_error"])
        accepted.append(scores["accepted"])
    assert np.mean(np.array(errors) > 0.03) <= 0.15
    assert np.median(accepted) > 0.5
    assert uqt.get.mapping(result)["verdict"].equals(verdicts)
    assert "types that the model lacks" in caplog.text


def test_a_guarantee_for_the_adapted_pancreas(real_data):
    adata = ad.read_h5ad(real_data / "tasks" / "pancreas_mapped.h5ad")
    reference, query = (adata[adata.obs["role"] == role].copy() for role in ("reference", "query"))
    labelled, options = np.random.default_rng(0).permutation(query.n_obs) < 1000, {"batch_key": "batch", "adapt": True}
    query.obs["given"] = query.obs["label"].where(labelled)
    model = uqt.tl.calibrate(query, uqt.tl.fit(reference, "label", batch_key="batch"), "given", **options)
    scores = uqt.tl.evaluate(predicted(query, model, **options)[~labelled]).iloc[0]
    assert scores["accepted"] >= 0.68
    assert scores["accepted_error"] <= 0.05


def calibrated_on_one_batch(query, model):
    """The other batches."""
    labelled = (query.obs["batch"] == query.obs["batch"].value_counts().index[0]).to_numpy()
    sample = query[np.random.default_rng(0).permutation(np.flatnonzero(labelled))[:500]]
    return predicted(query[~labelled], uqt.tl.calibrate(sample, model, "label"))


@pytest.mark.filterwarnings("ignore::uqt.exceptions.CalibrationWarning", "ignore::uqt.exceptions.MappingWarning")
@pytest.mark.parametrize(
    ("name", "useful"), [("three_donors", True), ("thinned", True), ("genes_300", True), ("genes_150", False)]
)
def test_one_labelled_batch_makes_real_scanvi_mappings_safe(real_data, name, useful):
    """Safe means that no cell is confident on the poorest mapping, and that the other batches come near the rate."""
    adata = ad.read_h5ad(real_data / "scanvi" / f"{name}.h5ad")
    reference, query = (adata[adata.obs["role"] == role].copy() for role in ("reference", "query"))
    model = uqt.tl.fit(reference, "label", batch_key="batch", method_params={"n_steps": 300})
    confident = uqt.get.outcomes(calibrated_on_one_batch(query, model)).query("status == 'confident'")
    assert (~confident["correct"]).sum() <= 0.09 * len(confident)  # the guarantee is only for the labelled batch

    known = query[query.obs["label"].isin(model.classes_)]
    scores = uqt.tl.evaluate(calibrated_on_one_batch(known, model)).iloc[0]
    assert scores["coverage"] >= (0.92 if useful else 0.9)  # the labelled batch is no random sample of the others
    assert (scores["accepted"] > 0.6) == useful
    assert scores["accepted"] == 0 or scores["accepted_error"] <= 0.07
