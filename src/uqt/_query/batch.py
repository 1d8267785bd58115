"""What a sample of one batch shows: its sound cells, its verdict and its correction."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from uqt._model.evidence import Cells, Evidence
from uqt._model.scorer import Scorer, Shift
from uqt._query.pooling import Source
from uqt._query.quality import Quality
from uqt._query.sampling import BatchSample
from uqt._query.shift import feature_offset, gene_shift, is_mixed, novelty_excess, shifted_genes
from uqt._query.verdict import Verdict, assess, fits_after_moving
from uqt._views.unmeasured import unmeasured_in_query


class Correction(NamedTuple):
    """What is taken out of a batch's cells."""

    shift: Shift
    gene_shift: np.ndarray
    source: Source

    @classmethod
    def none(cls, scorer: Scorer) -> Self:
        """One that changes nothing."""
        shift = Shift.none(len(scorer.model.novelty.origin), len(scorer.model.classes_))
        return cls(shift, np.zeros(0 if scorer.genes is None else len(scorer.genes.names), np.float32), None)

    @classmethod
    def of(cls, scorer: Scorer, cells: Cells, evidence: Evidence, source: Source) -> Self:
        """Learn it from cells of several types. It is `none` unless they still are after it, and fit the reference."""
        model, none = scorer.model, cls.none(scorer)
        constants, shift, genes = model.adaptation, none.shift, none.gene_shift
        if not is_mixed(evidence.label, len(model.classes_), constants):
            return none
        if model.features.has_offsets:
            shift = shift._replace(offset=feature_offset(scorer, cells.x)[None])
            evidence = scorer.score(cells, shift)
        reference = model.reference_cells(False, scorer.genes is not None)
        excess = novelty_excess(evidence.novelty, reference, constants)
        ordinary = reference.scale.standardised(np.quantile(evidence.novelty / excess, constants.ordinary))
        # Cells of one type between several look mixed, until they are all moved onto the nearest.
        if not is_mixed(evidence.label, len(model.classes_), constants) or ordinary > constants.max_ordinary_novelty:
            return none
        if scorer.genes is not None:
            genes = gene_shift(scorer.genes, cells.genes, evidence.label, constants)
            shift = shift._replace(gain=scorer.voter.gain(genes)[None])
        return cls(shift._replace(excess=np.array([excess], np.float32)), genes, source)


class Batch(NamedTuple):
    """What the query model learns from one batch."""

    verdict: Verdict
    quality: Quality
    correction: Correction
    anchors: Cells
    is_sound: np.ndarray  # whether each anchor is, by what is usual for its type
    unmeasured: np.ndarray  # whether the batch lacks each gene

    @classmethod
    def learn(cls, scorer: Scorer, cells: Cells, sample: BatchSample) -> Self:
        """Rate a batch by the cells of its sample, and correct it if that is safe."""
        model, correction = scorer.model, Correction.none(scorer)
        quality, is_sound = Quality.of(scorer, cells), ~cells.empty
        if scorer.genes is not None:
            is_sound &= ~quality.by_type(scorer, cells, np.zeros(len(is_sound), int)).is_poor(cells, model.adaptation)
        anchors = np.flatnonzero(~cells.empty[: sample.n_anchors])
        anchor_cells = cells if len(anchors) == len(is_sound) else cells.take(anchors)
        if not is_sound.all():
            cells = cells.take(is_sound)

        evidence = scorer.score(cells, correction.shift)
        reference = model.reference_cells(False, scorer.genes is not None)
        verdict = assess(evidence.label, evidence.confidence, evidence.novelty, sample.batch_size, reference, model)
        if verdict.verdict != "failed":
            correction = Correction.of(scorer, cells, evidence, "its batch")
        is_moved_far = verdict.unlike > 1 - model.adaptation.failed_sure and correction.shift.offset.any()
        if is_moved_far and not fits_after_moving(scorer.score(cells, correction.shift).confidence, reference, model):
            verdict, correction = verdict._replace(verdict="failed"), Correction.none(scorer)

        unmeasured = np.zeros(0, bool)
        if scorer.genes is not None:
            unmeasured = unmeasured_in_query(cells.genes, evidence.label, scorer.genes)
        return cls(verdict, quality, correction, anchor_cells, is_sound[anchors], unmeasured)

    def described(self, scorer: Scorer) -> Verdict:
        """The verdict, with what was taken out."""
        whitened = self.correction.shift.offset @ scorer.model.novelty.whitening
        verdict = self.verdict._replace(shift=float(np.sqrt(np.mean(whitened**2))))
        if scorer.genes is None:
            return verdict
        raised, lowered = (shifted_genes(scorer.genes, sign * self.correction.gene_shift) for sign in (1, -1))
        return verdict._replace(raised=raised, lowered=lowered)


def with_shared_correction(scorer: Scorer, learnt: Mapping[int, Batch]) -> dict[int, Batch]:
    """A batch that is too small or too pure to show its own shift takes the whole query's, as sorted fractions do."""
    mapped = {batch: each for batch, each in learnt.items() if each.verdict.verdict != "failed"}
    left = [batch for batch, each in mapped.items() if each.correction.source is None]
    if not left or len(mapped) < 2:
        return dict(learnt)
    cells = Cells.joined([each.anchors.take(each.is_sound) for each in mapped.values()])
    correction = Correction.of(scorer, cells, scorer.score(cells, Correction.none(scorer).shift), "the query")
    return {**learnt, **{batch: learnt[batch]._replace(correction=correction) for batch in left}}
