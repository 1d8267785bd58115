"""Teaching a model from a few labelled query cells, with its own prototypes standing in for the reference."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from uqt._compute import CPU, own_precision
from uqt._model.annotator import Annotator
from uqt._model.evidence import Labelled
from uqt._model.groups import with_classes
from uqt._model.scorer import Scorer
from uqt._schema import LabelTree
from uqt._storage.format_3 import LAPSED_GUARANTEE
from uqt._uncertainty.geometry import group_means, sample_of_each
from uqt._views.matrix import Matrix
from uqt.models import RobustEnsemble


@dataclass(frozen=True)
class Updater:
    """The constants of `tl.update`."""

    #: The most stand-ins for the reference, and the fewest for a type that had as many cells.
    most_replayed: int = 10_000
    least_per_type: int = 30
    most_labelled_per_type: int = 2000
    #: Labelled cells are repeated, up to so many times, until they weigh this share of the stand-ins.
    labelled_share: float = 0.2
    most_copies: int = 20
    #: Each copy gets this share of a stand-in's noise.
    jitter: float = 0.4

    @own_precision(CPU)
    def update(
        self,
        model: Annotator,
        matrix: Matrix,
        labelled: Labelled,
        tree: LabelTree,
        device: str | None,
        rng: np.random.Generator,
    ) -> Annotator:
        """Return a model of the classes of `tree`, which the `labelled` cells' classes are positions in."""
        labelled = labelled.take(sample_of_each(labelled.y, self.most_labelled_per_type, rng))
        matrix, n_classes = matrix.fetched(labelled.positions), len(tree.paths[-1])
        scorer, moved = Scorer.of(model, matrix, device), tree.positions_of(model.tree, -1)
        scorer.transform.check(matrix, labelled.positions)
        cells = scorer.read(matrix, labelled.positions)
        cells, y = cells.take(~cells.empty), labelled.y[~cells.empty]
        if not len(y) or len(np.union1d(moved, y)) < n_classes:
            raise ValueError("The labelled cells of some new type have no counts. Label others.")

        old_x, old_y, noise = self._replay(model, rng)
        copies = int(np.clip(self.labelled_share * len(old_y) / len(y), 1, self.most_copies))
        new_x = np.repeat(cells.x, copies, 0)
        new_x += self.jitter * rng.standard_normal(new_x.shape, np.float32) @ noise
        # A large reference was trained with less simulated shift, and so are its stand-ins.
        large = max(1, round(model.classifier.large_reference * min(1, len(old_y) / model.support.class_sizes.sum())))
        classifier = clone(model.classifier).set_params(
            large_reference=large, random_state=int(rng.integers(2**31)), device=device
        )
        classifier.fit(np.vstack([old_x, new_x]), np.concatenate([moved[old_y], np.repeat(y, copies)]))

        profiles = model.profiles
        if profiles is not None:
            present = None if scorer.genes is None else scorer.genes.read.present
            profiles = profiles.with_cells(cells.genes, present, y, moved, n_classes)
        sizes = np.bincount(moved, model.support.class_sizes, n_classes).astype(int) + np.bincount(y, None, n_classes)
        origin = {"built_from": model.fingerprint} | model.origin
        origin |= {"updated_from": model.fingerprint, "n_update_cells": model.origin.get("n_update_cells", 0) + len(y)}
        origin.pop("n_calibration_rows", None)
        origin.pop(LAPSED_GUARANTEE, None)
        groups = None if model.groups is None else with_classes(model.groups, tree)
        return replace(
            model,
            classifier=classifier,
            novelty=model.novelty.with_cells(cells.x, y, moved, n_classes, rng),
            held_out=tuple(cells.renamed(model.answers, groups or tree) for cells in model.held_out),
            groups=groups,
            support=replace(model.support, class_sizes=sizes),
            tree=tree,
            origin=origin,
            profiles=profiles,
            guarantee=None,
        )

    def _replay(self, model: Annotator, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Stand-ins for the reference, their classes, and the matrix that shapes their noise."""
        classifier = model.classifier
        assert isinstance(classifier, RobustEnsemble)
        centres, counts = classifier.prototypes()
        sizes = model.support.class_sizes * (counts.sum(0) > 0)
        wanted = np.maximum(sizes * min(1, self.most_replayed / sizes.sum()), sizes.clip(max=self.least_per_type))
        y = np.repeat(np.arange(len(sizes)), wanted.astype(int))
        owners = (counts[:, [c]].tocoo() for c in np.flatnonzero(wanted))
        picks = [
            rng.choice(own.row, int(n), p=own.data.astype(float) / own.data.sum(dtype=float))
            for n, own in zip(wanted[wanted > 0], owners, strict=True)
        ]
        x = centres[np.concatenate(picks)]
        between = x - group_means(x, y, len(sizes))[y]
        variances, axes = np.linalg.eigh(model.novelty.within_class_covariance() - between.T @ between / len(x))
        noise = (axes * np.sqrt(variances.clip(0))).T.astype(np.float32)
        x = x + rng.standard_normal(x.shape, np.float32) @ noise
        if len(tiny := np.flatnonzero(sizes == 0)):
            # In a format 1 file a small type has no prototype. It is kept where that model found it the likeliest.
            likeliest = np.argsort(-classifier.predict_proba(x)[:, tiny], axis=0)[:2]
            x, y = np.vstack([x, x[likeliest.ravel()]]), np.concatenate([y, np.tile(tiny, len(likeliest))])
        return x, y, noise


UPDATER = Updater()
