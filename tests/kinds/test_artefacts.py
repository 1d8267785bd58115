"""Doublets and poor cells are named, and only empty droplets leave the shares."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

import uqt
from droplets import MITOCHONDRIAL, TYPES, drawn, known, of_every_kind, poor, rates, share
from synthetic import QUICK, predicted


def test_doublets_score_above_single_cells_of_known_types(query):
    obs = query.obs[query.obs["truth"].isin([*TYPES, "stimulated", "doublet"])]
    assert average_precision_score(obs["truth"] == "doublet", obs["uqt_doublet_score"]) > 0.9


def test_a_doublet_has_its_reason_and_both_types(query):
    doublets = query.obs[query.obs["uqt_reason"] == "doublet"]
    pairs = {frozenset(pair) for pair in zip(doublets["uqt_label"], doublets["uqt_runner_up"], strict=True)}
    assert share(query, "doublet", "reason", "doublet") > 0.9
    assert set(doublets["uqt_status"]) == {"ambiguous"}
    assert pairs == {frozenset({"B", "T"})}
    assert uqt.get.populations(query).loc["doublets 1", "nearest"] == "B (50%), T (50%)"


def test_doublets_too_few_for_a_population_are_found(droplet_model):
    groups = known(100) | {"doublet": (rates("NK") + rates("monocyte") / 2, 8)}
    query = predicted(drawn(groups, seed=2), droplet_model)
    assert uqt.get.populations(query).empty
    assert share(query, "doublet", "annotation", "doublet") >= 0.75
    assert share(query, "doublet", "label", "NK") == 1
    assert share(query, "doublet", "runner_up", "monocyte") == 1


@pytest.mark.parametrize("truth", [*TYPES, "stimulated", "mast"])
def test_single_cells_are_seldom_called_doublets(query, truth):
    assert share(query, truth, "reason", "doublet") <= 0.05


def test_depth_alone_makes_no_doublet(droplet_model):
    query = predicted(drawn(known(100) | {"deep": (3 * rates("T"), 20)}, seed=2), droplet_model)
    assert share(query, "deep", "annotation", "T") > 0.9


@pytest.mark.parametrize(("truth", "labels"), [("doublet", ["B", "T"]), ("dying", ["T"])])
def test_flagged_cells_count_under_their_labels(query, truth, labels):
    flagged = query[(query.obs["truth"] == truth) & query.obs["uqt_reason"].isin(["doublet", "low quality"])]
    assert uqt.get.composition(flagged, "donor")[labels].to_numpy().sum() == flagged.n_obs >= 30
    shares = uqt.tl.proportions(flagged, "donor")
    assert shares.groupby("sample")["n_cells"].first().sum() == flagged.n_obs


def test_empty_droplets_count_under_no_type(query):
    empty, others = query[query.obs["uqt_empty"]], query[~query.obs["uqt_empty"]]
    assert (empty.obs["truth"] == "empty").sum() >= 15
    assert set(empty.obs["uqt_annotation"]) == {"low quality"}
    assert uqt.get.composition(query, "donor").equals(uqt.get.composition(others, "donor"))
    assert uqt.tl.proportions(query, "donor").equals(uqt.tl.proportions(others, "donor"))
    with pytest.raises(ValueError, match="are empty droplets"):
        uqt.tl.proportions(empty, "donor")


@pytest.mark.parametrize("truth", ["dying", "shallow", "empty"])
def test_poor_cells_are_of_low_quality(query, truth):
    assert share(query, truth, "reason", "low quality") >= 0.9


@pytest.mark.parametrize("truth", ["dying", "shallow", "empty"])
def test_poor_cells_are_in_no_new_type_or_state(query, truth):
    assert share(query, truth, "population", "novel 1") <= 0.1
    assert share(query, truth, "population", "state 1") <= 0.1
    assert share(query, truth, "status", "confident") <= 0.1


@pytest.mark.parametrize("truth", ["platelet", "muscle"])
def test_a_type_that_is_shallow_or_rich_in_mitochondria_by_nature_is_not_poor(query, truth):
    assert share(query, truth, "reason", "low quality") <= 0.03


def test_nor_are_a_few_cells_of_such_a_type(droplet_model):
    groups = known(100) | {"muscle": (rates("muscle"), 4), "platelet": (rates("platelet"), 4)}
    query = predicted(drawn(groups, seed=2), droplet_model)
    assert "low quality" not in set(query.obs["uqt_reason"])


def test_a_shallow_batch_is_not_poor(droplet_model):
    groups = {name: (rates(name) / 8, 100) for name in ("B", "NK", "T", "monocyte")}
    query = predicted(drawn(groups, seed=2), droplet_model)
    assert (query.obs["uqt_reason"] == "low quality").mean() <= 0.05


def test_poor_cells_take_no_part_in_the_batchs_model(droplet_model):
    dying = {f"dying {name}": (rates(name, mitochondrial=0.5), 60) for name in ("B", "NK", "T", "monocyte")}
    query = predicted(drawn(known(100) | dying, seed=2), droplet_model, batch_key=False)
    batch = uqt.get.mapping(query).iloc[0]
    assert batch["low_quality"] == pytest.approx(240 / 840, abs=0.02)
    assert batch["verdict"] == "ok"
    assert batch["unlike"] < 0.1
    assert batch["raised"] == ""


def test_a_dying_cell_does_not_pass_for_a_type_that_is_rich_in_mitochondria(droplet_model):
    groups = known(100) | {"dying": (rates("T", mitochondrial=0.7), 60)}
    query = predicted(drawn(groups, seed=2), droplet_model, batch_key=False)
    assert share(query, "dying", "reason", "low quality") >= 0.9
    assert uqt.get.populations(query)["kind"].tolist() == ["low quality"]


def test_empty_droplets_may_outnumber_the_cells(droplet_model):
    ambient, _ = poor()["empty"]
    query = predicted(drawn(known(60) | {"empty": (ambient, 700)}, seed=2), droplet_model, batch_key=False)
    assert uqt.get.populations(query)["kind"].tolist() == ["low quality"]
    assert share(query, "empty", "reason", "low quality") >= 0.9
    assert share(query, "T", "annotation", "T") >= 0.9


def without_mitochondrial_genes(adata):
    return adata[:, ~adata.var_names.isin(MITOCHONDRIAL)].copy()


@pytest.mark.parametrize("in_reference", [False, True])
@pytest.mark.filterwarnings("ignore::uqt.exceptions.GeneWarning")
def test_without_mitochondrial_genes_the_rest_still_works(droplet_model, in_reference):
    model = droplet_model
    if not in_reference:
        reference = without_mitochondrial_genes(drawn(known(150), seed=0))
        model = uqt.tl.fit(reference, "truth", batch_key="donor", **QUICK)
    query = predicted(without_mitochondrial_genes(of_every_kind()), model)
    assert set(uqt.get.populations(query)["kind"]) == {"new type", "new state", "doublets", "low quality"}
    assert share(query, "empty", "reason", "low quality") >= 0.9
    assert np.isfinite(query.obs["uqt_doublet_score"]).all()
