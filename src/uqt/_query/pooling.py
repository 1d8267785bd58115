"""The one pooled statistic: how much more than ordinary cells an anchor's neighbours speak of an unseen type."""

from typing import Literal, NamedTuple, Self

import numpy as np

from uqt._model.adaptation import Adaptation
from uqt._model.risk import Context
from uqt._query.neighbourhoods import Anchors, smooth
from uqt._uncertainty.geometry import members, type_medians
from uqt._uncertainty.neighbours import communities

#: What a batch's correction was learnt from; `None` if it was not corrected.
Source = Literal["its batch", "the query"] | None
#: Some known types lie this far above the reference's median, in standardised novelty.
_USUAL_SPREAD = 0.5


class Pooled(NamedTuple):
    """Each anchor's evidence."""

    beyond: np.ndarray  # anchors x terms
    context: Context
    cluster: np.ndarray  # negative for an anchor that is not suspect

    @classmethod
    def of(cls, anchors: Anchors, sources: list[Source], usual: np.ndarray, constants: Adaptation) -> Self:
        """Hold anchors against the `usual` terms of their labels, and then against those they were corrected with."""
        terms = anchors.terms - smooth(anchors.graph, usual[anchors.label]) if len(usual) else anchors.terms
        ordinary = _ordinary_by_batch(terms, anchors, sources, len(usual) > 0, constants)
        beyond, with_genes = terms - ordinary, terms.shape[1] > 1
        if not len(usual) and not with_genes:
            # Nothing tells how well each type usually fits, and one always fits least. It must be novel outright.
            beyond = np.minimum(beyond, (terms - _USUAL_SPREAD).clip(0))
        weights = np.array(constants.weights_of(with_genes), np.float32)
        cluster = _clusters(anchors, beyond @ weights, constants)
        # The fringe of an unusual group is of a kind with its middle.
        beyond = (beyond + smooth(anchors.graph, beyond, constants.wide_steps)) / 2
        pooled, zeros = beyond @ weights, np.zeros(len(terms), np.float32)
        context = Context(
            is_adapted=zeros + 1,
            pooled=pooled,
            split=(pooled - _best_fit(pooled, anchors, constants).clip(0)).clip(0),
            marker_loss=anchors.marker_loss,
            batch_raised=ordinary[:, 1] if with_genes else zeros,
            batch_lost=ordinary[:, 2] if with_genes else zeros,
            label_agreement=zeros,
        )
        return cls(beyond, context, cluster)


def _best_fit(pooled: np.ndarray, anchors: Anchors, constants: Adaptation) -> np.ndarray:
    """For each anchor, the evidence in those that fit its label best: in its batch, if that has enough of them."""
    best = np.empty_like(pooled)
    for of_label in members(anchors.label):
        best[of_label] = np.quantile(pooled[of_label], constants.best_fit)
        for own in members(anchors.batch[of_label]):
            if len(own) >= 2 * constants.min_type_cells:
                best[of_label[own]] = np.quantile(pooled[of_label[own]], constants.best_fit)
    return best


def _clusters(anchors: Anchors, evidence: np.ndarray, constants: Adaptation) -> np.ndarray:
    suspects = np.flatnonzero(np.maximum(evidence, anchors.terms[:, 0]) > constants.min_suspect)
    # Normalising changes the anchors' keys, and so their order, but not this one.
    suspects = suspects[np.argsort(evidence[suspects])]
    cluster = np.full(len(evidence), -1, np.int32)
    cluster[suspects] = communities(anchors.graph[suspects][:, suspects], constants.resolution)
    return cluster


def usual_terms(held_out: list[Anchors], n_classes: int, constants: Adaptation) -> np.ndarray:
    """Classes x the median terms of a reference's held-out cells with that label. Some types always fit less well."""
    terms = np.vstack([anchors.terms[anchors.is_sound] for anchors in held_out])
    label = np.concatenate([anchors.label[anchors.is_sound] for anchors in held_out])
    return type_medians(terms, label, n_classes, constants.max_type_cells)


def _ordinary_by_batch(
    terms: np.ndarray, anchors: Anchors, sources: list[Source], has_baseline: bool, constants: Adaptation
) -> np.ndarray:
    """Anchors x the terms of their ordinary companions.

    A batch that was not corrected may be all of one unseen type, so it stays held against the reference.
    """
    # Types that fit better than the reference's own, as after an update, make no others unusual.
    min_novelty = 0 if has_baseline else -np.inf
    ordinary = np.tile(_ordinary(terms[anchors.is_sound], min_novelty, constants), (len(terms), 1))
    for own in members(anchors.batch):
        source, sound = sources[anchors.batch[own[0]]], own[anchors.is_sound[own]]
        if source == "its batch" and len(sound) >= constants.min_cells:
            ordinary[own] = _ordinary(terms[sound], min_novelty, constants)
        elif source is None and has_baseline:
            ordinary[own] = 0
    return ordinary


def _ordinary(terms: np.ndarray, min_novelty: float, constants: Adaptation) -> np.ndarray:
    """The median of the anchors that are not far above the lowest, however many others there are."""
    levels = np.column_stack([terms[:, 0].clip(min_novelty), terms[:, 1:]])
    excess = (levels - np.quantile(levels, constants.ordinary, axis=0)).sum(1)
    return np.median(terms[excess <= max(constants.max_ordinary, excess.min())], 0)
