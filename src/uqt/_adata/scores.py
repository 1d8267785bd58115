"""The scores by which cells can be ranked, each turned so that higher is less certain."""

import numpy as np
import pandas as pd

from uqt._messages import listing

SCORE_RESULTS = {
    "predictive": "predictive_uncertainty",
    "model": "model_uncertainty",
    "data": "data_uncertainty",
    "confidence": "confidence",
    "novelty": "novelty",
}


def score_result(name: str) -> str:
    """The result that a score is read from."""
    if name not in SCORE_RESULTS:
        raise ValueError(f"uncertainty={name!r} is not known. Choose from {listing(SCORE_RESULTS)}.")
    return SCORE_RESULTS[name]


def read_score(rows: pd.DataFrame, name: str) -> np.ndarray:
    """Read a score from a table of results; NaN where the method does not give it."""
    values = rows[score_result(name)].to_numpy(float)
    return 1 - values if name == "confidence" else values


def require_score(rows: pd.DataFrame, name: str, key: str) -> np.ndarray:
    """Read a score that every cell must have."""
    values = read_score(rows, name)
    if np.isnan(values).any():
        raise ValueError(
            f"The results under key={key!r} lack the {name} score: a method with one draw cannot split its "
            "uncertainty. Use uncertainty='predictive'."
        )
    return values
