"""What held-out cells showed, and the thresholds and decisions that follow from it."""

from dataclasses import asdict, dataclass, field, replace
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from uqt._annotator.scores import Decisions, Level, Scores
from uqt._messages import warn
from uqt._part import Part, learnt
from uqt._schema import STATUSES, LabelTree
from uqt._uncertainty import acceptance, conformal
from uqt._uncertainty.temperature import fit_temperature
from uqt.exceptions import CalibrationWarning

#: The class of a held-out cell that a model of format 1 did not record.
UNRECORDED = -1


@dataclass(frozen=True)
class Rates(Part):
    """What the status and the sets aim for. See :func:`uqt.tl.fit` for the meanings."""

    kind = "rates"
    stored_keys = ("error_rate", "coverage", "novelty_rate")

    error_rate: float
    coverage: float
    novelty_rate: float

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not isinstance(value, Real) or not 0 < float(value) < 1:
                raise ValueError(f"{name}={value!r} is not a rate. Give a number between 0 and 1: 0.05 for 5%.")
            object.__setattr__(self, name, float(value))

    def overridden(self, **rates: float | None) -> Self:
        """Replace the rates that are given."""
        return replace(self, **{name: value for name, value in rates.items() if value is not None})


class Thresholds(NamedTuple):
    """The cuts that turn scores into a status and a set."""

    confidence: list[float]  # accepted from here up, at each level of the labels
    set_probability: float  # in the set from here up
    novelty: float  # novel above this


def _confidence_grid() -> np.ndarray:
    return np.concatenate([[0.9999, 0.9995], np.arange(999, 990, -1) / 1000, np.arange(198, -1, -1) / 200])


@dataclass(frozen=True, eq=False, kw_only=True)
class Calibration(Part):
    """How logits become probabilities, and a few numbers for each held-out cell, which give thresholds for any rates.

    As it is made, it changes no probability and has seen no cell.
    """

    kind = "held_out"
    stored_keys = (
        *("temperature", "smoothing_begins", "smoothing_full", "smoothing"),
        *("truth", "predicted", "correct", "confidence", "truth_proba", "novelty", "novelty_null"),
        *("grid", "risk", "late_start", "confidence_margin", "set_margin", "beyond_reference"),
    )

    #: The most held-out cells that are kept, and the most logits that the temperature is fitted on.
    most_cells: int = 20_000
    most_logits: int = 1_500_000
    #: Of labelled query cells, this share sets the temperature and the rest set the thresholds.
    scaling_share: float = 0.2
    #: Held-out reference cells can be almost all right, above all in an embedding that saw their labels. Queries
    #: never are, so the temperature is fitted as if at least this share were wrong.
    label_smoothing: float = 0.002
    #: A classifier can be very sure of a type that it has never seen. So between these quantiles of the reference's
    #: novelty, a share of the probability that grows to `most_smoothing` is spread over all classes.
    smoothing_quantiles: tuple[float, float] = (0.85, 0.95)
    most_smoothing: float = 0.08
    #: The confidence thresholds that are tried, from strict to lenient.
    grid: np.ndarray = field(default_factory=_confidence_grid)
    #: The chance that the true error among confident cells exceeds the requested rate.
    risk: float = 0.1
    #: Testing from the fewest cells that could pass would let one error end it, so it starts at this many times more.
    late_start: float = 4.0
    #: So that an easy reference cannot make a coin flip confident, 1 - confidence is at most this many error rates,
    confidence_margin: float = 4.0
    #: and a class with this many times 1 - coverage is always in the set.
    set_margin: float = 2.0
    #: In a reference too small for a p-value to reach the novelty rate, novel is this many times its largest score.
    beyond_reference: float = 1.5

    temperature: float = 1.0
    smoothing: float = 0.0
    smoothing_begins: float = 0.0
    smoothing_full: float = 1.0
    truth: np.ndarray = learnt()  # each held-out cell's class
    predicted: np.ndarray = learnt()  # levels x cells, as are the next two
    correct: np.ndarray = learnt()
    confidence: np.ndarray = learnt()
    truth_proba: np.ndarray = learnt()
    novelty: np.ndarray = learnt()
    #: Sorted scores of cells that are like the reference by definition.
    novelty_null: np.ndarray = learnt()

    def fit_scaling(self, logits: np.ndarray, y: np.ndarray, novelty: np.ndarray) -> Self:
        """Set the temperature from cells x draws x classes of held-out logits, and the novelty smoothing."""
        begins, full = np.quantile(novelty, self.smoothing_quantiles).tolist()
        return replace(
            self,
            temperature=fit_temperature(logits, y, self.label_smoothing),
            smoothing=self.most_smoothing,
            smoothing_begins=begins,
            smoothing_full=max(full, 1.01 * begins + 1e-6),
        )

    def fit_thresholds(self, scores: Scores, y: np.ndarray, tree: LabelTree) -> Self:
        """Keep what thresholds are computed from, of held-out cells whose classes `y` are known."""
        levels = [tree.sum_up(scores.proba, level) for level in range(len(tree.levels))]
        predicted = np.array([proba.argmax(1) for proba in levels], np.int16)
        return replace(
            self,
            truth=y.astype(np.int16),
            predicted=predicted,
            correct=predicted == [tree.ancestors(level)[y] for level in range(len(levels))],
            confidence=np.array([proba.max(1) for proba in levels]),
            truth_proba=scores.proba[np.arange(len(y)), y],
            novelty=scores.novelty,
            novelty_null=np.sort(scores.novelty),
        )

    def novelty_smoothing(self, novelty: np.ndarray) -> np.ndarray:
        """The share of each cell's probability that is spread over all classes."""
        beyond = (novelty - self.smoothing_begins) / (self.smoothing_full - self.smoothing_begins)
        return beyond.clip(0, 1) * self.smoothing

    def thresholds(self, rates: Rates) -> Thresholds:
        """Find the thresholds that keep `rates` on the held-out cells."""
        return Thresholds(
            confidence=[self._confidence_threshold(rates, level) for level in range(len(self.confidence))],
            set_probability=min(
                conformal.set_threshold(self.truth_proba, rates.coverage), self.set_margin * (1 - rates.coverage)
            ),
            novelty=self.novelty_threshold(rates.novelty_rate),
        )

    def novelty_threshold(self, rate: float) -> float:
        """The novelty that a share `rate` of cells like the reference's exceed."""
        critical = conformal.critical_score(self.novelty_null, rate)
        return float(self.beyond_reference * self.novelty_null[-1]) if critical is None else critical

    def decide(
        self, scores: Scores, eligible: np.ndarray, thresholds: Thresholds, tree: LabelTree, level: int
    ) -> Decisions:
        """Label cells, with their status set at `level`. Only `eligible` cells can be confident."""
        novel, levels = scores.novelty > np.float64(thresholds.novelty), []
        for i, threshold in enumerate(thresholds.confidence):
            proba = tree.sum_up(scores.proba, i)
            label = proba.argmax(1).astype(np.int16)
            confidence = np.take_along_axis(proba, label[:, None], 1)[:, 0]
            levels.append(Level(label, confidence, eligible & ~novel & (confidence >= np.float64(threshold))))
        others = scores.proba.copy()
        np.put_along_axis(others, label[:, None], -1, 1)
        codes = [STATUSES.index(status) for status in ("novel", "confident", "ambiguous")]
        return Decisions(
            scores,
            eligible,
            levels,
            runner_up=others.argmax(1).astype(np.int16),
            novelty_pvalue=conformal.pvalues(scores.novelty, self.novelty_null),
            status=np.select([novel, levels[level].accepted], codes[:2], codes[2]).astype(np.int8),
            set=conformal.prediction_sets(scores.proba, thresholds.set_probability),
        )

    def operating_points(self, rates: Rates, level: int) -> pd.DataFrame:
        """Tabulate what each confidence threshold would accept, and mark the one in use."""
        in_use = self._confidence_threshold(rates, level)
        grid = np.union1d(self.grid, [in_use] if np.isfinite(in_use) else [])[::-1]
        points = acceptance.operating_points(*self._familiar(rates, level), grid, self.risk)
        return points.assign(in_use=grid == in_use)

    def warn_if_nothing_is_accepted(self, rates: Rates, level: int, unit: str) -> None:
        """Explain a result in which no cell can be confident."""
        if np.isfinite(self._confidence_threshold(rates, level)):
            return
        confidence, correct = self._familiar(rates, level)
        needed = acceptance.cells_needed(rates.error_rate, self.risk)
        if len(confidence) < needed:
            cause = f"that takes at least {needed} held-out {unit}s, and there are {len(confidence)}. Label more"
        else:
            surest = correct[confidence >= np.median(confidence)]
            cause = (
                f"{1 - correct.mean():.1%} of the {len(correct)} held-out {unit}s were labelled wrongly, and "
                f"{1 - surest.mean():.1%} of the more confident half, which does not show so low a rate. They may "
                "be too few or mislabelled, or the classes may overlap. Check or merge the labels"
            )
        warn(
            CalibrationWarning,
            f"No {unit} can be confident at error_rate={rates.error_rate}: {cause}, or raise error_rate.",
        )

    def _confidence_threshold(self, rates: Rates, level: int) -> float:
        floor = max(0.0, round(1 - self.confidence_margin * rates.error_rate, 12))
        grid = np.append(self.grid[self.grid > floor], floor)
        points = acceptance.operating_points(*self._familiar(rates, level), grid, self.risk)
        needed = acceptance.cells_needed(rates.error_rate, self.risk)
        start = max(needed, min(self.late_start * needed, points["n"].max() // 2))
        return acceptance.last_safe_threshold(points, rates.error_rate, start)

    def _familiar(self, rates: Rates, level: int) -> tuple[np.ndarray, np.ndarray]:
        familiar = self.novelty <= self.novelty_threshold(rates.novelty_rate)
        return self.confidence[level, familiar], self.correct[level, familiar]
