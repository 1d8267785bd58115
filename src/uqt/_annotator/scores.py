"""What is known of cells at each stage: their scores, and the decisions that follow."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np


class Scores(NamedTuple):
    """Calibrated numbers, with one entry a cell."""

    proba: np.ndarray  # cells x classes
    predictive_uncertainty: np.ndarray
    data_uncertainty: np.ndarray
    novelty: np.ndarray

    @property
    def label(self) -> np.ndarray:
        """The most probable class."""
        return self.proba.argmax(1)

    @property
    def confidence(self) -> np.ndarray:
        """Its probability."""
        return self.proba.max(1)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Put the cells of several parts one after the other."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Level(NamedTuple):
    """The cells' labels at one level of the label tree."""

    label: np.ndarray
    confidence: np.ndarray
    accepted: np.ndarray


class Decisions(NamedTuple):
    """Everything that is said of some cells. Labels and words are positions in their lists."""

    scores: Scores
    eligible: np.ndarray  # whether nothing but its scores can keep a cell from being confident
    levels: list[Level]  # coarse to fine
    runner_up: np.ndarray
    novelty_pvalue: np.ndarray
    status: np.ndarray
    set: np.ndarray  # cells x classes
