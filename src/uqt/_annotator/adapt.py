"""Adapting a model to one query batch, without labels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from uqt._annotator.annotator import Annotator
from uqt._annotator.calibration import Rates, Thresholds
from uqt._annotator.mapping import RULES, MappingQuality, effective_classes
from uqt._annotator.predict import Predictor
from uqt._annotator.scores import Scores
from uqt._compute import map_blocks, resolve_device, squared_distances
from uqt._features.matrix import Matrix


class Neighbourhood(NamedTuple):
    """Means over each cell's nearest cells in its batch's sample."""

    proba: np.ndarray
    novelty: np.ndarray


@dataclass(frozen=True)
class Adaptation:
    """One batch's correction, and the sample of its corrected cells in which each cell finds neighbours."""

    parameters: "Adapter"
    model: Annotator
    device: str | None
    shift: np.ndarray
    places: np.ndarray  # the sample, whitened
    values: np.ndarray  # its probabilities, and its novelty as a last column
    nearby_novelty_threshold: float

    def neighbourhood(self, x: np.ndarray) -> Neighbourhood:
        """Look up corrected cells."""
        device, k = resolve_device(self.device), self.parameters.n_neighbours
        places, values = (torch.as_tensor(array, device=device) for array in (self.places, self.values))

        def means(block: torch.Tensor) -> list[torch.Tensor]:
            return [values[squared_distances(block, places).topk(k, largest=False).indices].mean(1)]

        (nearby,) = map_blocks(means, self.model.novelty.whiten(x), device=device, values_per_row=k * values.shape[1])
        return Neighbourhood(nearby[:, :-1], nearby[:, -1])

    def blend(self, draws: torch.Tensor, nearby: torch.Tensor) -> torch.Tensor:
        """Weigh each draw by the neighbours' probabilities, and mix those in: agreement sharpens, dissent softens."""
        weighed = draws * (nearby + self.parameters.neighbour_floor).sqrt()
        return weighed.div_(weighed.sum(-1, keepdim=True)).lerp_(nearby, self.parameters.neighbour_share)

    def novelty_smoothing(self, novelty: np.ndarray) -> np.ndarray:
        """Blending counts the neighbours' smoothing too, so it begins later."""
        return _late_smoothing(self.model, novelty)


class BatchPlan(NamedTuple):
    """How to treat one batch."""

    quality: MappingQuality
    thresholds: Thresholds
    adaptation: Adaptation | None  # none for a batch that cannot show its shift


@dataclass(frozen=True)
class Adapter:
    """The constants of `adapt=True`."""

    #: The most cells of a batch that are learnt from.
    sample_size: int = 3000
    #: The shift is the mean offset of familiar cells from their types' centres, found anew this many times.
    rounds: int = 3
    #: A shifted batch's own cells look novel until they have been moved, so at first this share counts as familiar.
    first_round_share: float = 0.7
    #: A type weighs as its size to the power 1 - `class_balance`, with `class_prior` cells added to that size.
    class_balance: float = 0.3
    class_prior: float = 10.0
    #: The shift is shrunk as if this many more cells had shown none.
    shrinkage_cells: float = 20.0
    #: The move is undone if it leaves less than this share of the batch's types,
    least_types_kept: float = 0.7
    #: or multiplies its median novelty by more than this.
    most_novelty_gain: float = 1.02

    n_neighbours: int = 10
    #: Added to the neighbours' probabilities, so that they cannot rule a class out.
    neighbour_floor: float = 0.03
    #: The neighbours' share of a cell's probabilities.
    neighbour_share: float = 0.33
    #: A mean over neighbours varies less than one cell's novelty, so it is held to this many times the novelty rate.
    nearby_rate_factor: float = 3.0

    #: A batch's errors, and its sets' misses, exceed what it expects by about these shares of its 1 - confidence.
    hidden_errors: float = 0.22
    hidden_misses: float = 0.13
    #: A class with less than this share of 1 - coverage is not added to a set.
    least_set_threshold: float = 0.3

    def plan(
        self, predictor: Predictor, matrix: Matrix, sample: np.ndarray, n: int, rates: Rates, thresholds: Thresholds
    ) -> BatchPlan:
        """Rate a batch of `n` cells by the `sample` of them, and correct it as far as is safe."""
        model, x = predictor.model, predictor.transform.all(matrix, sample)
        scores, eligible = predictor.plain_scores(x), np.ones(len(x), bool)
        quality = RULES.assess(scores.label, scores.confidence, scores.novelty, n, model)
        if quality.verdict == "too few cells":
            return BatchPlan(quality, thresholds, None)

        adaptation, novel_above = None, model.calibration.novelty_threshold(RULES.novelty_rate)
        if quality.verdict == "failed":
            eligible = ~eligible
        elif RULES.is_mixed(scores.label[scores.novelty <= novel_above], len(model.classes_)):
            adaptation = self._adaptation(predictor, x, self._shift(predictor, x, scores, novel_above), rates)
            size = np.sqrt(np.mean((adaptation.shift @ model.novelty.whitening) ** 2))
            quality = quality._replace(shift=float(size))
            decisions = [
                predictor.predict(matrix, chunk, thresholds, -1, adaptation) for chunk in matrix.chunks(sample)
            ]
            scores = Scores.joined([each.scores for each in decisions])
            eligible = np.concatenate([each.eligible for each in decisions])
        return BatchPlan(quality, self._cautious(thresholds, scores, eligible, model, rates), adaptation)

    def _shift(self, predictor: Predictor, x: np.ndarray, before: Scores, novel_above: float) -> np.ndarray:
        """The batch's offset; zero if moving it back would collapse its types or take it from the reference."""
        scores, shift, centres = before, np.zeros(x.shape[1], np.float32), predictor.model.novelty.centres
        cutoff = max(novel_above, float(np.quantile(scores.novelty, self.first_round_share)))
        for _ in range(self.rounds):
            used = (scores.novelty <= cutoff) & np.isfinite(centres[scores.label, 0])
            if not RULES.is_mixed(labels := scores.label[used], len(centres)):
                break
            weights = scores.confidence[used] ** 2
            weights /= (np.bincount(labels, weights)[labels] + self.class_prior) ** self.class_balance
            offset = np.average(x[used] - centres[labels], 0, weights)
            shift = (offset * used.sum() / (used.sum() + self.shrinkage_cells)).astype(np.float32)
            scores, cutoff = predictor.plain_scores(x - shift), novel_above
        collapsed = effective_classes(scores.label) < self.least_types_kept * effective_classes(before.label)
        receded = np.median(scores.novelty) > self.most_novelty_gain * np.median(before.novelty)
        return 0 * shift if collapsed or receded else shift

    def _adaptation(self, predictor: Predictor, x: np.ndarray, shift: np.ndarray, rates: Rates) -> Adaptation:
        model, x = predictor.model, x - shift
        novelty = predictor.novelty(x)
        values = np.column_stack([predictor.scores(x, novelty, _late_smoothing(model, novelty)).proba, novelty])
        threshold = model.calibration.novelty_threshold(min(self.nearby_rate_factor * rates.novelty_rate, 0.999))
        return Adaptation(self, model, predictor.device, shift, model.novelty.whiten(x), values, threshold)

    def _cautious(
        self, thresholds: Thresholds, scores: Scores, eligible: np.ndarray, model: Annotator, rates: Rates
    ) -> Thresholds:
        """The stricter of the reference's thresholds and those that the batch's own probabilities call for."""
        familiar = scores.novelty <= thresholds.novelty
        proba = scores.proba[familiar]
        own = [
            self._confidence_threshold(model.tree.sum_up(proba, level).max(1), eligible[familiar], rates.error_rate)
            for level in range(len(model.tree.levels))
        ]
        return thresholds._replace(
            confidence=np.maximum(thresholds.confidence, own).tolist(),
            set_probability=min(thresholds.set_probability, self._set_threshold(proba, rates.coverage)),
        )

    def _confidence_threshold(self, confidence: np.ndarray, eligible: np.ndarray, error_rate: float) -> float:
        """Where the batch's own probabilities, with a margin, expect `error_rate` among `eligible` cells."""
        if not eligible.any():
            return np.inf
        ranked = np.sort(confidence[eligible])[::-1].astype(float)
        expected = np.cumsum(1 - ranked) / np.arange(1, len(ranked) + 1) + self.hidden_errors * np.mean(1 - confidence)
        return 0.0 if expected[-1] <= error_rate else float(ranked[expected <= error_rate].min(initial=np.inf))

    def _set_threshold(self, proba: np.ndarray, coverage: float) -> float:
        """The probability below which the batch's own, with a margin, expect 1 - `coverage` of the truth."""
        least = self.least_set_threshold * (1 - coverage)
        if not len(proba):
            return least
        runners = np.sort(np.sort(proba, 1)[:, :-1], axis=None)
        missed = np.cumsum(runners, dtype=float) / len(proba) + self.hidden_misses * np.mean(1 - proba.max(1))
        return max(float(runners[missed > 1 - coverage].min(initial=1)), least)


def _late_smoothing(model: Annotator, novelty: np.ndarray) -> np.ndarray:
    calibration = model.calibration
    return calibration.novelty_smoothing(novelty - (calibration.smoothing_full - calibration.smoothing_begins))


ADAPTER = Adapter()
