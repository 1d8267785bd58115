"""The risk up to which labels can be accepted at an error rate: Learn then Test (Angelopoulos et al. 2021)."""

import math

import numpy as np
import pandas as pd
from scipy import special


def cells_needed(error_rate: float, alpha: float) -> int:
    """The fewest cells that can show an error below `error_rate`, if all of them are right."""
    return math.ceil(math.log(alpha) / math.log1p(-error_rate))


def upper_bound(errors: np.ndarray | int, n: np.ndarray | int, alpha: float) -> np.ndarray:
    """The Clopper-Pearson bound that the true error exceeds with chance `alpha`."""
    return np.where(errors < n, special.betaincinv(errors + 1, np.maximum(n - errors, 1), 1 - alpha), 1)


def operating_points(risk: np.ndarray, correct: np.ndarray, thresholds: np.ndarray, alpha: float) -> pd.DataFrame:
    """Tabulate what each threshold accepts, and at what error."""
    n = np.searchsorted(np.sort(risk), thresholds, side="right")
    errors = np.searchsorted(np.sort(risk[~correct]), thresholds, side="right")
    return pd.DataFrame(
        {
            "threshold": thresholds,
            "accepted": n / max(len(risk), 1),
            "error": errors / np.where(n > 0, n, np.nan),
            "error_upper_bound": upper_bound(errors, n, alpha),
            "n": n,
        }
    )


def last_safe_threshold(points: pd.DataFrame, error_rate: float, min_cells: float) -> float | None:
    """Walk operating points from strict to lenient, and return the last before one fails.

    The walk starts where `min_cells` are accepted. That may depend on counts, but never on which cells were right.
    """
    walk = points[points["n"] >= min_cells]
    passed = walk["threshold"][(walk["error_upper_bound"] <= error_rate).cummin()]
    return float(passed.iloc[-1]) if len(passed) else None
