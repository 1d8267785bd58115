"""The one test of whether expression values are logarithms."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from uqt._views.matrix import spread_out

MAX_LOG = 35.0  # 2 ** 35 reads of one gene
SQUARE_ROOTS = -1.0  # in place of a base
_BASES = (np.e, 2.0, 10.0)
_MAX_CELLS = 200
_MIN_VALUES = 20  # fewer cells, or fewer values in a cell, show no distribution
_ROUNDING = 0.02  # of a count, for values that were stored with few digits
_MIN_COUNT_SKEW = 1.5


def log_base(values: Any, max_log: float = MAX_LOG) -> float | None:
    """The base in which cells x genes are log(1 + x), or `None` if they are on a linear scale.

    Only cells with fractions are judged, since whole numbers are counts. Where the values show that they are logs but
    not in which base, or are too few to show anything, the base is e.
    """
    x = _finite_sample(values)
    if x.data.min(initial=0) < 0:
        return np.e
    x = x[np.flatnonzero([(cell != np.rint(cell)).any() for cell in _cells(x)])]
    if x.shape[0] == 0 or np.median([cell.max() for cell in _cells(x)]) > max_log:
        return None
    # Counts in any unit have a long upper tail. So do the logs of shallow cells.
    may_be_linear = _has_long_tail(x.data)
    candidates = (None, *_BASES) if may_be_linear else _BASES
    for is_exact in (_has_whole_steps, _has_one_total):
        for base in candidates:
            if is_exact(_undone(x, base)):
                return base
    return None if may_be_linear and _vary_like_counts(x) else np.e


def are_square_roots(values: Any) -> bool:
    """Whether cells x genes are the roots of normalised counts, which some tools take in place of a logarithm."""
    x = _finite_sample(values)
    return _has_whole_steps(x.power(2)) and not any(_has_whole_steps(_undone(x, base)) for base in (None, *_BASES))


def _finite_sample(values: Any) -> sparse.csr_array:
    sample = values[spread_out(np.arange(values.shape[0]), _MAX_CELLS)]
    x = sparse.csr_array(sample.astype(np.float64))
    x.data[~np.isfinite(x.data)] = 0
    x.eliminate_zeros()
    return x


def _cells(x: sparse.csr_array) -> Iterator[np.ndarray]:
    """Each cell's values, without its zeros."""
    for cell in range(x.shape[0]):
        yield x.data[x.indptr[cell] : x.indptr[cell + 1]]


def _undone(x: sparse.csr_array, base: float | None) -> sparse.csr_array:
    if base is None:
        return x
    values = np.expm1(x.data.clip(max=MAX_LOG) * np.log(base))
    return sparse.csr_array((values, x.indices, x.indptr), x.shape)


def _has_long_tail(values: np.ndarray) -> bool:
    deviations = values - values.mean()
    return len(values) >= _MIN_VALUES and np.mean(deviations**3) > _MIN_COUNT_SKEW * deviations.std() ** 3


def _has_whole_steps(x: sparse.csr_array) -> bool:
    """Whether a cell's lowest values are 1, 2, 3 ... times one factor, as counts are after any normalisation."""
    verdicts = []
    for cell in _cells(x):
        levels = np.unique(cell)
        # Single molecules give many genes the same value. Without such ties, a whole step is chance.
        if 1 < len(levels) < len(cell):
            steps = levels[1:4] / levels[0]
            nearest = np.rint(steps).clip(2, _MIN_VALUES)
            verdicts.append(np.abs(steps - nearest).max() < _ROUNDING)
    return sum(verdicts) > len(verdicts) / 2


def _has_one_total(x: sparse.csr_array) -> bool:
    """Whether all cells were normalised to the same sum."""
    totals = x.sum(1)
    return len(totals) >= _MIN_VALUES and totals.std() < _ROUNDING * totals.mean()


def _vary_like_counts(x: sparse.csr_array) -> bool:
    """Tell estimated counts from their logarithms, neither of which has whole steps."""
    if _are_near_whole_numbers(_undone(x, np.e).data):
        return False
    if x.shape[0] < _MIN_VALUES:
        return _are_near_whole_numbers(x.data) or x.data.mean() > 3 * np.median(x.data)
    return _common_genes_vary_more(x)


def _are_near_whole_numbers(values: np.ndarray) -> bool:
    """Whether they crowd at 1, 2, 3 ..., as counts do after a small correction."""
    return bool(np.rint(np.quantile(values, 0.25)) == 1 and np.cos(2 * np.pi * values).mean() > 0.5)


def _common_genes_vary_more(x: sparse.csr_array) -> bool:
    """The ratio of variance to mean grows with a gene's level in counts of any unit. A logarithm makes it fall."""
    n_cells = np.bincount(x.indices, minlength=x.shape[1])
    genes = np.flatnonzero(n_cells)
    mean = x.mean(0)[genes]
    dispersion = x.power(2).mean(0)[genes] / mean - mean
    by_level = dispersion[np.lexsort([mean, n_cells[genes]])]
    rare, common = by_level[: 1 + len(genes) // 2], by_level[-(1 + len(genes) // 50) :]
    return bool(np.median(common) > np.median(rare))
