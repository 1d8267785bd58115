"""The confidence at which labels can be accepted at an error rate: Learn-then-Test (Angelopoulos et al. 2021)."""

import math

import numpy as np
import pandas as pd
from scipy import stats


def cells_needed(error_rate: float, risk: float) -> int:
    """The fewest cells that can show an error below `error_rate`, if all of them are right."""
    return math.ceil(math.log(risk) / math.log1p(-error_rate))


def operating_points(confidence: np.ndarray, correct: np.ndarray, thresholds: np.ndarray, risk: float) -> pd.DataFrame:
    """Tabulate what each threshold accepts, with a Clopper-Pearson bound that the error exceeds with that `risk`."""
    n = len(confidence) - np.searchsorted(np.sort(confidence), thresholds)
    errors = (~correct).sum() - np.searchsorted(np.sort(confidence[~correct]), thresholds)
    return pd.DataFrame(
        {
            "threshold": thresholds,
            "accepted": n / max(len(confidence), 1),
            "error": errors / np.where(n > 0, n, np.nan),
            "error_upper_bound": np.where(errors < n, stats.beta.isf(risk, errors + 1, np.maximum(n - errors, 1)), 1),
            "n": n,
        }
    )


def last_safe_threshold(points: pd.DataFrame, error_rate: float, least_cells: float) -> float:
    """Walk operating points from strict to lenient, and return the last before one fails; infinity accepts nothing.

    The walk starts where `least_cells` are accepted. That may depend on counts, but never on which cells were right.
    """
    walk = points[points["n"] >= least_cells]
    passed = walk["threshold"][(walk["error_upper_bound"] <= error_rate).cummin()]
    return float(passed.iloc[-1]) if len(passed) else math.inf
