"""One run of a fitted model over a matrix, batch by batch."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from uqt._annotator.adapt import ADAPTER, BatchPlan
from uqt._annotator.annotator import Annotator
from uqt._annotator.calibration import Rates
from uqt._annotator.mapping import RULES, MappingQuality
from uqt._annotator.predict import Predictor
from uqt._annotator.results import Results
from uqt._features.matrix import Matrix, spread_out
from uqt._messages import listing, track, warn
from uqt._schema import MAPPING_QUALITIES, REFERENCE
from uqt.exceptions import MappingWarning


@dataclass(frozen=True)
class Options:
    """What the user asked of one run."""

    rates: Rates
    adapt: bool
    level: str | None
    keep_probabilities: bool
    device: str | None


class Run:
    """A predictor with the thresholds that follow from the options."""

    def __init__(self, model: Annotator, matrix: Matrix, options: Options) -> None:
        self.model, self.options, self.level = model, options, model.tree.index(options.level)
        self.predictor = Predictor.of(model, matrix, options.device)
        self.thresholds = model.calibration.thresholds(options.rates)

    def blank_results(self, n_cells: int) -> Results:
        """A place for the results of so many cells."""
        return Results(n_cells, self.model.tree, self.options.keep_probabilities)

    def plan(self, matrix: Matrix, members: np.ndarray) -> BatchPlan:
        """Adapt to the batch of these cells."""
        sample = spread_out(members, ADAPTER.sample_size)
        return ADAPTER.plan(self.predictor, matrix, sample, len(members), self.options.rates, self.thresholds)

    def fill(self, results: Results, matrix: Matrix, positions: np.ndarray, plan: BatchPlan | None = None) -> None:
        """Annotate the cells at increasing `positions`, which are of one batch if there is a plan."""
        thresholds, adaptation = (self.thresholds, None) if plan is None else (plan.thresholds, plan.adaptation)
        for chunk in track(matrix.chunks(positions)):
            results.put(chunk, self.predictor.predict(matrix, chunk, thresholds, self.level, adaptation))


def annotate(
    model: Annotator,
    matrix: Matrix,
    batches: np.ndarray,
    batch_names: list[str],
    options: Options,
    results: Results | None = None,
) -> Results:
    """Annotate the cells that `results` does not have yet, and rate the mapping of each batch.

    `batches` has a position in `batch_names` for each query cell, and `REFERENCE` for the others.
    """
    run = Run(model, matrix, options)
    results = results or run.blank_results(matrix.shape[0])
    checked = run.predictor.transform.check(matrix, np.flatnonzero(batches != REFERENCE))
    model.calibration.warn_if_nothing_is_accepted(options.rates, run.level, model.features.unit)
    members = members_by_batch(batches)
    if matrix.is_lazy:
        from uqt._annotator.dask import fill_lazily

        plans = fill_lazily(run, results, matrix, batches)
    else:
        plans = {}
        for batch in track(members) if options.adapt else ():
            plan = run.plan(matrix, members[batch])
            run.fill(results, matrix, members[batch], plan)
            plans[batch] = plan._replace(adaptation=None)  # only one batch's sample is held at a time
        run.fill(results, matrix, np.flatnonzero(~results.done))

    for batch in members.keys() - plans.keys():
        label, confidence, novelty = (
            results.columns[name][members[batch]] for name in ("label", "confidence", "novelty")
        )
        plans[batch] = BatchPlan(RULES.assess(label, confidence, novelty, len(label), model), run.thresholds, None)
    results.columns["mapping"] = np.full(len(batches), MAPPING_QUALITIES.index("ok"), np.int8)
    for batch, positions in members.items():
        results.columns["mapping"][positions] = MAPPING_QUALITIES.index(plans[batch].quality.verdict)
    named = {batch_names[batch]: plans[batch] for batch in members}
    _warn_of_failures(named, model.features.unit)
    results.details = checked | _describe(run, named)
    return results


def members_by_batch(batches: np.ndarray) -> dict[int, np.ndarray]:
    """The increasing positions of each batch that has query cells."""
    order = np.argsort(batches, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(batches[order])) + 1)
    return {int(batches[cells[0]]): cells for cells in groups if batches[cells[0]] != REFERENCE}


def _warn_of_failures(plans: Mapping[str, BatchPlan], unit: str) -> None:
    if failed := [name for name, plan in plans.items() if plan.quality.verdict == "failed"]:
        warn(
            MappingWarning,
            f"The mapping failed for {listing(failed)}: few of the {unit}s are both like the reference and surely "
            "labelled, so do not trust their labels. Check that they were mapped with the reference's own model, genes "
            "and normalisation, and are of its species and tissue. A batch of one unseen type looks the same.",
        )


def _describe(run: Run, plans: Mapping[str, BatchPlan]) -> dict[str, Any]:
    batches = {
        "batch": list(plans),
        **{name: [getattr(plan.quality, name) for plan in plans.values()] for name in MappingQuality._fields},
        "confidence_threshold": [plan.thresholds.confidence[run.level] for plan in plans.values()],
        "set_threshold": [plan.thresholds.set_probability for plan in plans.values()],
    }
    return {
        "rates": asdict(run.options.rates),
        "adapt": run.options.adapt,
        "keep_probabilities": run.options.keep_probabilities,
        "level": run.model.tree.levels[run.level],
        "temperature": run.predictor.temperature,
        "thresholds": run.thresholds._asdict() | {"confidence": run.thresholds.confidence[run.level]},
        "batches": batches,
    }
