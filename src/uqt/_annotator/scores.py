"""What is known of cells at each stage: their scores, and the decisions that follow."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from uqt._schema import NO_REASON, REASONS


class Labelled(NamedTuple):
    """Some cells of a matrix, and their classes."""

    positions: np.ndarray
    y: np.ndarray

    def take(self, which: np.ndarray) -> "Labelled":
        """Keep some, in the matrix's order."""
        return Labelled(self.positions[np.sort(which)], self.y[np.sort(which)])


class Scores(NamedTuple):
    """What the evidence says, with one entry a cell."""

    proba: np.ndarray  # cells x classes
    disagreement: np.ndarray  # the share of the draws' entropy that lies between them; NaN with one draw
    novelty: np.ndarray
    feature_novelty: np.ndarray  # before genes and neighbours had their say
    obstacle: np.ndarray  # a position in `REASONS` that keeps the cell from being confident, or `NO_REASON`

    @property
    def label(self) -> np.ndarray:
        """The most probable class."""
        return self.proba.argmax(1)

    @property
    def confidence(self) -> np.ndarray:
        """Its probability."""
        return self.proba.max(1)

    @property
    def eligible(self) -> np.ndarray:
        """Whether only its novelty and confidence decide a cell's status."""
        return self.obstacle == NO_REASON

    def barred(self, which: np.ndarray | bool, reason: str) -> Self:
        """Keep some cells from being confident."""
        code = REASONS.index(reason)
        applies = which & (self.eligible | (self.obstacle > code))
        return self._replace(obstacle=np.where(applies, np.int8(code), self.obstacle))

    def without(self, excluded: np.ndarray, most_lost: float = 0.9) -> Self:
        """Rule out cells x classes. A cell that loses nearly all its probability says little about what is left."""
        kept = np.where(excluded, 0, self.proba.clip(1e-30))
        left = kept.sum(1, keepdims=True)
        proba = np.where(excluded.any(1, keepdims=True), kept / left, self.proba)
        return self._replace(proba=proba).barred(left[:, 0] < 1 - most_lost, "like an excluded type")

    def take(self, which: np.ndarray) -> Self:
        """Keep some cells."""
        return type(self)(*(values[which] for values in self))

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

    proba: np.ndarray  # cells x classes, as is the set
    set: np.ndarray
    levels: list[Level]  # coarse to fine
    runner_up: np.ndarray
    novelty_pvalue: np.ndarray
    status: np.ndarray
    reason: np.ndarray
