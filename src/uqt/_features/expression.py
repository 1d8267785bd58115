"""Features that are genes: matched by name, normalised sample by sample, selected and scaled."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from uqt._features import scales
from uqt._features.gene_names import match_genes, too_few_genes
from uqt._features.matrix import Matrix, spread_out
from uqt._features.preprocessor import Preprocessor, Transform
from uqt._messages import listing, warn
from uqt._part import learnt
from uqt.exceptions import GeneWarning, ScaleWarning

_SAMPLES_FOR_SCALE, _SAMPLES_CHECKED = 200, 20_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Expression(Preprocessor):
    """The reference's genes, and how a sample's values of them become features."""

    kind = "expression"
    description = "the genes of tissue samples, or scaled genes"
    unit = "sample"
    stored_keys = (
        *("genes", "scale", "small_values_are_linear", "level", "log_spread", "mean", "spread", "least_likeness"),
        *("least_genes_to_normalise", "largest_log", "spread_floor", "most_spreads", "least_shared"),
    )

    n_top_genes: int = 2000
    #: With fewer genes, a sample's own mean and spread are signal, not depth.
    least_genes_to_normalise: int = 20
    #: A sample with a larger value has not been logged.
    largest_log: float = scales.LARGEST_LOG
    #: This share of the median spread is added to each gene's, so that a nearly constant one is not blown up.
    spread_floor: float = 0.1
    most_spreads: float = 100.0
    #: The share of the genes that a query must have.
    least_shared: float = 0.5

    genes: list[list[str]] = field(default_factory=list)  # a list for each naming
    scale: str = scales.COUNTS
    small_values_are_linear: bool = False
    level: np.ndarray = learnt()  # each gene's mean log value, before normalisation
    log_spread: float = 1.0  # the standard deviation of those values within a sample
    mean: np.ndarray = learnt()
    spread: np.ndarray = learnt()
    least_likeness: float = -1.0  # the correlation with `mean` that nearly all reference samples reach

    def fit(self, matrix: Matrix, positions: np.ndarray, y: np.ndarray) -> tuple[Self, np.ndarray]:
        """Choose genes and their scaling."""
        assert matrix.genes is not None
        examples = matrix.read(spread_out(positions, _SAMPLES_FOR_SCALE))
        scale = scales.reference_scale(examples)
        level, variance = _log_moments(matrix, positions, scale, np.median(examples.sum(1)))
        kept = np.sort(np.argsort(-variance, kind="stable")[: min(self.n_top_genes, (variance > 1e-9).sum())])
        if not len(kept):
            raise ValueError("All labelled samples have the same expression. Check use_rep and layer.")
        unscaled = replace(
            self,
            genes=[[naming[gene] for gene in kept] for naming in matrix.genes],
            scale=scale,
            small_values_are_linear=bool(scale == scales.LINEAR and np.quantile(examples[:, kept].max(1), 0.01) < 100),
            level=level[kept],
            log_spread=float(np.sqrt(level[kept].var() + variance[kept].mean())),
            mean=np.zeros(len(kept)),
            spread=np.ones(len(kept)),
        )
        x = _Normalise(unscaled, matrix).all(matrix, positions)
        mean, spread = x.mean(0, dtype=np.float64), x.std(0, dtype=np.float64)
        fitted = replace(
            unscaled, mean=mean, spread=spread, least_likeness=float(np.quantile(_likeness(x, mean), 0.01))
        )
        return fitted, fitted.standardise(x, slice(None))

    def transform_for(self, matrix: Matrix) -> Transform:
        """Match the genes."""
        if matrix.genes is None:
            raise ValueError("The model was fitted on genes by name, and these features have none. Pass use_rep='X'.")
        return _Normalise(self, matrix)

    @property
    def normalises(self) -> bool:
        """Whether each sample is brought to a common depth and spread."""
        return self.scale != scales.CENTRED and len(self.mean) >= self.least_genes_to_normalise

    def standardise(self, x: np.ndarray, genes: np.ndarray | slice) -> np.ndarray:
        """Scale normalised genes."""
        x = (x - self.mean[genes]) / (self.spread[genes] + self.spread_floor * np.median(self.spread) + 1e-9)
        return x.clip(-self.most_spreads, self.most_spreads).astype(np.float32)


class _Normalise(Transform):
    def __init__(self, reference: Expression, matrix: Matrix) -> None:
        assert matrix.genes is not None
        weights = match_genes(reference.genes, matrix.genes)
        self._reference, self._present, self._columns = (
            reference,
            np.diff(weights.indptr) > 0,
            np.unique(weights.indices),
        )
        self._weights = weights[self._present][:, self._columns]
        self._missing = [name for name, found in zip(reference.genes[0], self._present, strict=True) if not found]
        self.completeness = float(self._present.mean())
        if self.completeness < reference.least_shared:
            raise too_few_genes(self._missing, len(self._present), matrix.genes[0])

    def __call__(self, matrix: Matrix, positions: np.ndarray) -> np.ndarray:
        features = np.zeros((len(positions), len(self._present)), np.float32)  # missing genes are at the mean
        normalised = self._normalise(self._values(matrix, positions))
        features[:, self._present] = self._reference.standardise(normalised, self._present)
        return features

    def check(self, matrix: Matrix, positions: np.ndarray) -> dict[str, Any]:
        if self._missing:
            warn(
                GeneWarning,
                f"The query lacks {len(self._missing)} of the model's {len(self._present)} genes "
                f"({listing(self._missing, 5)}). They are set to the reference's mean, and the results are less "
                "certain.",
            )
        details = {"n_genes": len(self._present), "missing_genes": self._missing}
        return details | self._check_scale(matrix, spread_out(positions, _SAMPLES_CHECKED))

    def _check_scale(self, matrix: Matrix, positions: np.ndarray) -> dict[str, str]:
        """Warn of values on another scale than the reference's, and refuse them if they cannot be converted."""
        reference, names, likeness, offset = self._reference, [], [], []
        for chunk in matrix.chunks(positions):
            values = self._values(matrix, chunk)
            names.append(self._scales(values))
            normalised = self._normalise(values)
            likeness.append(_likeness(normalised, reference.mean[self._present]))
            offset.append(reference.standardise(normalised, self._present).mean(1))
        found = np.concatenate([np.array([], str), *names])
        other = found != reference.scale
        if other.sum() <= 0.02 * len(found):  # a stray sample, such as an empty one, says nothing about the scale
            return {}
        kinds, counts = np.unique(found[other], return_counts=True)
        kind = str(kinds[counts.argmax()])
        contrast = (
            f"{other.sum()} of {len(found)} query samples look like {scales.WORDS[kind]}, but the reference held "
            f"{scales.WORDS[reference.scale]}"
        )
        remedy = "Give the query on the reference's scale, or fit again on the query's."
        if not reference.normalises:
            if abs(np.median(np.concatenate(offset)[other])) > 1.5:
                raise ValueError(f"{contrast}, and this model cannot convert them. {remedy}")
            return {}
        if kind == scales.CENTRED:
            raise ValueError(f"{contrast}. Centring has removed each gene's level, which cannot be restored. {remedy}")
        if np.median(np.concatenate(likeness)[other]) < reference.least_likeness - 0.05:
            raise ValueError(
                f"{contrast}, and after conversion they still do not resemble it. TPM and FPKM, for one, are divided "
                f"by gene length and counts are not. {remedy}"
            )
        warn(
            ScaleWarning,
            f"{contrast}. They were converted, which corrects depth and logarithms but not gene length: do not mix "
            "TPM or FPKM with counts or CPM.",
        )
        return {"converted_from": scales.WORDS[kind]}

    def _values(self, matrix: Matrix, positions: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((self._weights @ matrix.read(positions, self._columns).T).T).clip(-1e30, 1e30)

    def _scales(self, values: np.ndarray) -> np.ndarray:
        return scales.sample_scales(values, self._reference.small_values_are_linear, self._reference.largest_log)

    def _normalise(self, values: np.ndarray) -> np.ndarray:
        reference, present = self._reference, self._present
        if not reference.normalises:
            return np.log2(1 + values.clip(0)) if scales.is_linear(reference.scale) else values
        linear = scales.is_linear(self._scales(values))
        logs = values.clip(0)  # the long tail of log(x + 0.001) is only noise about zero
        if scales.is_linear(reference.scale):
            logs[~linear], linear = scales.undo_log(logs[~linear], reference.log_spread), np.ones_like(linear)
        logs[linear] = scales.log_at_level(logs[linear], reference.level[present].mean())
        # The genes at hand get the mean and spread that they have in a normalised reference sample.
        mean, spread = reference.mean[present], reference.spread[present]
        return mean.mean() + np.sqrt(mean.var() + np.mean(spread**2)) * scales.standardise_rows(logs)


def _log_moments(matrix: Matrix, positions: np.ndarray, scale: str, total: float) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's mean and variance on a log scale, after a rough correction for depth."""
    sums, squares = np.zeros((2, matrix.shape[1]))
    for chunk in matrix.chunks(positions):
        x = matrix.read(chunk).astype(np.float64)
        if scale != scales.CENTRED:
            x = x.clip(0)
        if scales.is_linear(scale):
            x = np.log2(1 + x * (total / x.sum(1, keepdims=True).clip(1e-30)))
        sums += x.sum(0)
        squares += np.square(x).sum(0)
    return sums / len(positions), squares / len(positions) - (sums / len(positions)) ** 2


def _likeness(x: np.ndarray, profile: np.ndarray) -> np.ndarray:
    """Each sample's correlation with a profile."""
    return scales.standardise_rows(x) @ scales.standardise_rows(profile[None])[0] / len(profile)
