"""Fitting and calibrating an annotator, such that no cell is scored by anything that was built from it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from uqt._annotator.annotator import Annotator
from uqt._annotator.calibration import Calibration, Rates
from uqt._annotator.novelty import Novelty
from uqt._annotator.predict import Predictor
from uqt._annotator.results import Results
from uqt._annotator.run import Options, Run, annotate
from uqt._annotator.scores import Scores
from uqt._features.matrix import Matrix
from uqt._features.preprocessor import Preprocessor
from uqt._messages import track
from uqt._schema import REFERENCE, SPLITS, LabelTree
from uqt._uncertainty.folds import assign_folds
from uqt.models import Classifier


class Labelled(NamedTuple):
    """Some cells of a matrix, and their classes."""

    positions: np.ndarray
    y: np.ndarray

    def take(self, which: np.ndarray) -> "Labelled":
        """Keep some, in the matrix's order."""
        return Labelled(self.positions[np.sort(which)], self.y[np.sort(which)])


class _Fold(NamedTuple):
    cells: Labelled
    model: Annotator  # fitted without them


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """A model's parts before they are fitted, and how cells are held out from them."""

    features: Preprocessor
    classifier: Classifier
    tree: LabelTree
    origin: dict[str, Any]
    calibrated: bool
    options: Options

    #: A cheap method is fitted once without each of this many folds, and then on all cells.
    cross_folds: int = 3
    #: Any other is fitted once, without one of this many.
    holdout_folds: int = 5

    def fit(
        self, matrix: Matrix, y: np.ndarray, batches: np.ndarray, batch_names: list[str], rng: np.random.Generator
    ) -> tuple[Annotator, Results]:
        """Learn from the cells whose class `y` is not negative, and annotate all cells."""
        reference = Labelled(np.flatnonzero(y >= 0), y[y >= 0])
        fetched, everyone = matrix.fetched(reference.positions), np.arange(len(reference.y))
        held_out = self._held_out(reference.y, batches[reference.positions], rng)
        stages = track(range(len(held_out) + 2))
        train = partial(self._train, fetched, n_reference=len(everyone), rng=rng)

        folds = []
        for members, _ in zip(held_out, stages, strict=False):
            changes = self.classifier.for_calibration() if self.classifier.cross_fitted else {}
            without = train(reference.take(np.delete(everyone, members)), clone(self.classifier).set_params(**changes))
            folds.append(_Fold(reference.take(members), without))
        next(stages)
        model = train(reference, self.classifier) if self.classifier.cross_fitted or not folds else folds[0].model
        next(stages)
        model = replace(model, calibration=self._calibrate(folds, model, fetched, reference, rng))

        results = Results(len(y), self.tree, self.options.keep_probabilities)
        split = np.where(y >= 0, SPLITS.index("train"), SPLITS.index("unlabelled")).astype(np.int8)
        for cells, without in folds:
            Run(replace(without, calibration=model.calibration), fetched, self.options).fill(
                results, fetched, cells.positions
            )
            split[cells.positions] = SPLITS.index("held out")
        annotate(model, matrix, np.where(y >= 0, REFERENCE, batches), batch_names, self.options, results)
        results.columns["split"] = split
        return model, results

    def _held_out(self, y: np.ndarray, batches: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Every fold for a cross-fitted method, and otherwise the one closest to its fair share of the cells."""
        cross_fitted = self.classifier.cross_fitted
        fold_of = assign_folds(y, batches, self.cross_folds if cross_fitted else self.holdout_folds, rng)
        folds = [np.flatnonzero(fold_of == fold) for fold in np.unique(fold_of[fold_of >= 0])]
        return (
            folds if cross_fitted else sorted(folds, key=lambda fold: abs(len(fold) - len(y) / self.holdout_folds))[:1]
        )

    def _train(
        self, matrix: Matrix, cells: Labelled, classifier: Classifier, n_reference: int, rng: np.random.Generator
    ) -> Annotator:
        features, x = self.features.fit(matrix, *cells)
        return Annotator(
            features=features,
            classifier=classifier.fit(x, cells.y),
            novelty=Novelty().fit(x, cells.y, n_reference, rng),
            calibration=Calibration(),
            tree=self.tree,
            rates=self.options.rates,
            origin=self.origin,
        )

    def _calibrate(
        self, folds: list[_Fold], model: Annotator, matrix: Matrix, reference: Labelled, rng: np.random.Generator
    ) -> Calibration:
        calibration = Calibration()
        if not folds:  # every class has one cell
            predictor = Predictor.of(model, matrix, self.options.device)
            scores = predictor.plain_scores(predictor.transform.all(matrix, reference.positions))
            nothing = calibration.fit_thresholds(Scores(*(values[:0] for values in scores)), reference.y[:0], self.tree)
            return replace(nothing, novelty_null=np.sort(scores.novelty))

        share = calibration.most_cells / sum(len(fold.cells.y) for fold in folds)
        samples = []
        for cells, without in folds:
            picked = cells.take(rng.permutation(len(cells.y))[: int(np.ceil(share * len(cells.y)))])
            samples.append(_Sample.of(Predictor.of(without, matrix, self.options.device), matrix, picked))
        if self.calibrated:
            calibration = _fit_scaling(calibration, samples, rng)
        return _fit_thresholds(calibration, samples)


def recalibrate(
    model: Annotator, matrix: Matrix, y: np.ndarray, rates: Rates, rng: np.random.Generator, device: str | None
) -> Annotator:
    """Return a model calibrated on the query cells whose class `y` is not negative.

    The scaling and the thresholds use different cells, which is what makes the thresholds' guarantee hold.
    """
    calibration, labelled = Calibration(), Labelled(np.flatnonzero(y >= 0), y[y >= 0])
    matrix = matrix.fetched(labelled.positions)
    predictor = Predictor.of(model, matrix, device)
    predictor.transform.check(matrix, labelled.positions)
    order = rng.permutation(len(labelled.y))
    n_scaling = min(round(calibration.scaling_share * len(order)), calibration.most_cells)
    for_scaling, for_thresholds = (
        _Sample.of(predictor, matrix, labelled.take(part[: calibration.most_cells]))
        for part in np.split(order, [n_scaling])
    )
    calibration = _fit_thresholds(_fit_scaling(calibration, [for_scaling], rng), [for_thresholds])
    calibration.warn_if_nothing_is_accepted(rates, model.tree.index(None), model.features.unit)
    origin = model.origin | {"n_calibration_rows": n_scaling + len(for_thresholds.y)}
    return replace(model, rates=rates, origin=origin, calibration=calibration)


class _Sample(NamedTuple):
    """Labelled cells, as a predictor that never saw them takes them."""

    predictor: Predictor
    x: np.ndarray
    y: np.ndarray

    @classmethod
    def of(cls, predictor: Predictor, matrix: Matrix, cells: Labelled) -> "_Sample":
        return cls(predictor, predictor.transform.all(matrix, cells.positions), cells.y)


def _fit_scaling(calibration: Calibration, samples: list[_Sample], rng: np.random.Generator) -> Calibration:
    n_cells = max(1000, calibration.most_logits // samples[0].predictor.logits_per_cell)
    share, logits, y = n_cells / sum(len(sample.y) for sample in samples), [], []
    for predictor, x, classes in samples:
        few = rng.permutation(len(x))[: int(np.ceil(share * len(x)))]
        logits.append(predictor.logits(x[few]) * predictor.transform.completeness)
        y.append(classes[few])
    novelty = np.concatenate([predictor.novelty(x) for predictor, x, _ in samples])
    return calibration.fit_scaling(np.concatenate(logits), np.concatenate(y), novelty)


def _fit_thresholds(calibration: Calibration, samples: list[_Sample]) -> Calibration:
    scores = [
        replace(predictor, model=replace(predictor.model, calibration=calibration)).plain_scores(x)
        for predictor, x, _ in samples
    ]
    y = np.concatenate([sample.y for sample in samples])
    return calibration.fit_thresholds(Scores.joined(scores), y, samples[0].predictor.model.tree)
