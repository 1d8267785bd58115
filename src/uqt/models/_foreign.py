from dataclasses import dataclass

import numpy as np
import torch
from sklearn.base import BaseEstimator, clone

from uqt.models._base import Arrays, Classifier, Sampler, Tensors


@dataclass(eq=False, repr=False, kw_only=True)
class ForeignClassifier(Classifier):
    """Any scikit-learn classifier as a method with one sample. It holds a Python object, so it cannot be saved."""

    estimator: BaseEstimator
    vote_floor: float = 1e-6  # keeps the logarithm of a probability finite
    random_state: int | None = None

    cross_fitted = True

    @property
    def kind(self) -> str:  # type: ignore[override]
        """The name of the estimator's class."""
        return type(self.estimator).__name__

    def count_draws(self, sample: Sampler, device: torch.device) -> int:
        """One. Asking the estimator would show it a cell that is not real."""
        return 1

    def _fit(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Arrays:
        estimator = clone(self.estimator)
        params = estimator.get_params()
        unseeded = [name for name in params if name.endswith("random_state") and params[name] is None]
        self.estimator_ = estimator.set_params(**{name: int(rng.integers(2**31)) for name in unseeded}).fit(x, y)
        return {}

    def _logits(self, arrays: Tensors, x: torch.Tensor) -> torch.Tensor:
        rows, n_classes = x.cpu().numpy(), len(self.classes_)
        if hasattr(self.estimator_, "predict_proba"):
            logits = np.log(np.nan_to_num(self.estimator_.predict_proba(rows)).clip(self.vote_floor))
        elif (margins := self._margins(rows)) is not None:
            logits = margins
        else:
            logits = np.log(np.eye(n_classes)[self.estimator_.predict(rows)].clip(self.vote_floor))
        return torch.tensor(logits[None], dtype=torch.float32, device=x.device)

    def _margins(self, rows: np.ndarray) -> np.ndarray | None:
        """The decision function, if it has a column a class (a one-against-one machine has one a pair)."""
        if not hasattr(self.estimator_, "decision_function"):
            return None
        margins = self.estimator_.decision_function(rows)
        if margins.ndim == 1:
            return np.column_stack([np.zeros_like(margins), margins])
        return margins if margins.shape[1] == len(self.classes_) else None
