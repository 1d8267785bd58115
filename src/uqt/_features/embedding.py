"""Features that are taken as they are."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from uqt._features.matrix import Matrix
from uqt._features.preprocessor import MAX_FEATURES, Preprocessor, Transform
from uqt._messages import listing
from uqt._part import learnt
from uqt._uncertainty.geometry import centre_and_scale

_LARGEST_VALUE = 1e12


@dataclass(frozen=True, eq=False, kw_only=True)
class Embedding(Preprocessor):
    """An embedding's number of dimensions, and the box that cells are kept within."""

    kind = "embedding"
    stored_keys = ("low", "high", "named")

    #: A cell this many spreads away is novel by any measure. Moving it no further keeps float32 arithmetic finite.
    reach: float = 1e4

    low: np.ndarray = learnt()
    high: np.ndarray = learnt()
    #: Whether the reference's columns had names, as genes do.
    named: bool = False

    def fit(self, matrix: Matrix, positions: np.ndarray, y: np.ndarray) -> tuple[Self, np.ndarray]:
        """Find the box."""
        if matrix.shape[1] > MAX_FEATURES:
            raise ValueError(
                f"An embedding may have {MAX_FEATURES:,} dimensions, and this one has {matrix.shape[1]:,}. "
                "If these are genes, name them in var_names and pass features='expression'."
            )
        x = _Clip(np.array(-2 * _LARGEST_VALUE), np.array(2 * _LARGEST_VALUE)).all(matrix, positions)
        low, high = x.min(0), x.max(0)
        if max(-low.min(), high.max()) > _LARGEST_VALUE:
            raise ValueError("The reference holds values of a size above 1e12. Rescale them.")
        if (low == high).all():
            raise ValueError("All labelled cells have the same features. Pass an embedding as use_rep.")
        reach = self.reach * centre_and_scale(x)[1]
        return replace(self, low=low - reach, high=high + reach, named=matrix.genes is not None), x

    def transform_for(self, matrix: Matrix) -> Transform:
        """Check the columns."""
        if matrix.genes is not None and not self.named:
            raise ValueError(
                f"The model was fitted on an embedding, but the query's columns are named like genes "
                f"({listing(matrix.genes[0][:3])}). Map the query into that embedding, and name it with use_rep."
            )
        if matrix.shape[1] != len(self.low):
            raise ValueError(
                f"The query has {matrix.shape[1]} dimensions and the model {len(self.low)}. Map the query into the "
                "reference's embedding, and name that embedding with use_rep."
            )
        return _Clip(self.low, self.high)


@dataclass(frozen=True)
class _Clip(Transform):
    low: np.ndarray
    high: np.ndarray

    def __call__(self, matrix: Matrix, positions: np.ndarray) -> np.ndarray:
        return np.clip(matrix.read(positions), self.low, self.high).astype(np.float32, copy=False)
