"""A cell's way from its stored values to its label and status."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from uqt._annotator.annotator import Annotator
from uqt._annotator.calibration import Thresholds
from uqt._annotator.scores import Decisions, Scores
from uqt._compute import map_blocks, resolve_device
from uqt._features.matrix import Matrix
from uqt._features.preprocessor import Transform
from uqt._uncertainty.decomposition import decompose, smooth
from uqt.models._base import logits_per_row

if TYPE_CHECKING:
    from uqt._annotator.adapt import Adaptation


class _OnDevice(NamedTuple):
    device: torch.device
    draw: Callable[[torch.Tensor], torch.Tensor]
    novelty: Callable[[torch.Tensor], torch.Tensor]
    logits_per_cell: int


@dataclass(eq=False)
class Predictor:
    """A model matched to one matrix. It can be sent to a worker, and takes to that machine's device."""

    model: Annotator
    transform: Transform
    device: str | None

    @classmethod
    def of(cls, model: Annotator, matrix: Matrix, device: str | None) -> Predictor:
        """Match a model to a matrix's columns."""
        return cls(model, model.features.transform_for(matrix), device)

    def predict(
        self,
        matrix: Matrix,
        positions: np.ndarray,
        thresholds: Thresholds,
        level: int,
        adaptation: Adaptation | None = None,
    ) -> Decisions:
        """Take a chunk of cells the whole way. With an `adaptation`, they are of its batch."""
        calibration = self.model.calibration
        x = self.transform(matrix, positions)
        novelty = self.novelty(x)
        if adaptation is None:
            scores = self.scores(x, novelty, calibration.novelty_smoothing(novelty))
            eligible = np.ones(len(x), bool)
        else:
            was_familiar = novelty <= np.float64(thresholds.novelty)
            x = x - adaptation.shift
            novelty = self.novelty(x)
            nearby = adaptation.neighbourhood(x)
            scores = self.scores(x, novelty, adaptation.novelty_smoothing(novelty), adaptation.blend, nearby.proba)
            eligible = was_familiar & (nearby.novelty <= adaptation.nearby_novelty_threshold)
        return calibration.decide(scores, eligible, thresholds, self.model.tree, level)

    def novelty(self, x: np.ndarray) -> np.ndarray:
        """How unlike the reference each cell's features are."""
        return map_blocks(lambda block: [self._ready.novelty(block)], x, device=self._ready.device)[0]

    def logits(self, x: np.ndarray) -> np.ndarray:
        """Cells x draws x classes, before any temperature."""
        return self._map(lambda block: [self._ready.draw(block).transpose(0, 1)], x)[0]

    def scores(
        self,
        x: np.ndarray,
        novelty: np.ndarray,
        smoothing: np.ndarray,
        blend: Callable[..., torch.Tensor] | None = None,
        *blended_with: np.ndarray,
    ) -> Scores:
        """Draw from the classifier, calibrate each draw, and sum the draws up as probabilities and uncertainties."""

        def score(block: torch.Tensor, share: torch.Tensor, *others: torch.Tensor) -> tuple[torch.Tensor, ...]:
            draws = self._ready.draw(block).div_(self.temperature).softmax(-1)
            smooth(draws, share)
            return decompose(draws if blend is None else blend(draws, *others))

        proba, predictive, data = self._map(score, x, smoothing, *blended_with)
        return Scores(proba, predictive, data, novelty)

    def plain_scores(self, x: np.ndarray) -> Scores:
        """The scores of cells each by itself."""
        novelty = self.novelty(x)
        return self.scores(x, novelty, self.model.calibration.novelty_smoothing(novelty))

    @property
    def temperature(self) -> float:
        """The model's temperature, raised for a query that lacks part of the evidence."""
        return self.model.calibration.temperature / self.transform.completeness

    @property
    def logits_per_cell(self) -> int:
        """Draws x classes."""
        return self._ready.logits_per_cell

    @cached_property
    def _ready(self) -> _OnDevice:
        device, classifier = resolve_device(self.device), self.model.classifier
        draw = classifier.sampler(device)
        size = logits_per_row(draw, classifier.n_features_in_, device)
        return _OnDevice(device, draw, self.model.novelty.on(device), size)

    def _map(self, function: Callable[..., Any], *arrays: np.ndarray) -> list[np.ndarray]:
        return map_blocks(function, *arrays, device=self._ready.device, values_per_row=self.logits_per_cell)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_ready"}
