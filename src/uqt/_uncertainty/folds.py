"""Choosing the rows to hold out for calibration."""

import numpy as np

NEVER_HELD_OUT = -1
_MOST_OF_A_CLASS = 0.8


def assign_folds(y: np.ndarray, batches: np.ndarray, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Give each row a fold, such that every class remains when any one fold is left out.

    Batches stay whole, except for a class that lies almost wholly in one fold: its rows are dealt out at random,
    as all rows are without batches. The row of a class of one is never held out.
    """
    if len(np.unique(batches)) == 1:
        folds = np.zeros(len(y), np.intp)
    else:
        folds = _fold_of_batch(np.bincount(batches), n_folds, rng)[batches]
        n_folds = int(folds.max()) + 1
    sizes = np.bincount(y)
    largest_part = np.bincount(y * n_folds + folds, minlength=len(sizes) * n_folds).reshape(-1, n_folds).max(1)
    confined = rng.permutation(np.flatnonzero((largest_part > _MOST_OF_A_CLASS * sizes)[y]))
    folds[confined[np.argsort(y[confined], kind="stable")]] = np.arange(len(confined)) % n_folds
    folds[sizes[y] == 1] = NEVER_HELD_OUT
    return folds


def _fold_of_batch(sizes: np.ndarray, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Deal batches, roughly largest first, each to the fold that is smallest so far."""
    folds, filled = np.zeros(len(sizes), np.intp), np.zeros(n_folds)
    for batch in np.argsort(-sizes * rng.uniform(0.5, 1, len(sizes))):
        if sizes[batch]:
            folds[batch] = filled.argmin()
            filled[folds[batch]] += sizes[batch]
    return folds
