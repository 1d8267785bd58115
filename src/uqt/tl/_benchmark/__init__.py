from __future__ import annotations

from collections.abc import Iterator
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from uqt._adata.columns import check_anndata, read_groups
from uqt._adata.features import find_reference_features
from uqt._adata.labels import UNLABELED, Unlabeled, check_trainable, read_labels
from uqt._messages import progress_bar, track, warn
from uqt.tl._benchmark.splits import Names, make_splits

if TYPE_CHECKING:
    from uqt.tl._benchmark.trial import Outcome, Trial
    from uqt.tl._benchmark.variants import Methods


def benchmark(
    adata: AnnData,
    labels_key: str,
    *,
    methods: Methods,
    batch_key: str | None = None,
    holdout_batches: Names | None = None,
    holdout_labels: Names | None = None,
    n_splits: int = 3,
    n_jobs: int | None = None,
    unlabeled: Unlabeled = UNLABELED,
    rng: int | np.random.Generator | None = 0,
    progress: bool | None = None,
    **fit_arguments: Any,
) -> pd.DataFrame:
    """Compare methods on random test cells, held-out batches and held-out types, after Engelmann et al. (2022).

    The held-out batches and types are set aside together, and each split draws a fifth of each remaining type as its
    test cells. Every method is fitted once on the rest of each split. `adata` is not changed.

    Parameters
    ----------
    adata
        Labelled cells. Others are ignored.
    labels_key
        The column of `obs` with the labels.
    methods
        A list of method names or scikit-learn classifiers. Or a mapping from a display name to one of those, or to a
        dict of arguments of :func:`uqt.tl.fit`. Such a dict may also hold `"grid": {parameter: [values]}`: each split
        then takes the combination with the lowest NLL on a fifth of its training cells.
    batch_key
        The column of `obs` with batches, donors or studies. :func:`uqt.tl.fit` gets it too.
    holdout_batches
        Batches that never train. By default random ones with about a fifth of the cells; `[]` for none.
    holdout_labels
        Types that never train. By default up to three random ones; `[]` for none.
    n_splits
        How many times to draw test cells and fit.
    n_jobs
        How many fits run at once, in processes that share the cores; -1 for one a core. By default one.
    unlabeled
        The labels, in any letter case, that mean "no label".
    rng
        A seed or generator for the holdouts, splits and fits. The splits do not depend on `methods`.
    progress
        Whether to show a progress bar. By default `uqt.settings.progress`.
    **fit_arguments
        Arguments of :func:`uqt.tl.fit` for every method, such as `use_rep`, `layer`, `error_rate` or `device`.

    Returns
    -------
    A row for each `method`, `split` and `setting`: `test`, `held-out batches`, and `held-out types`, which has a row
    for each type and scores it against the test cells. `held_out` names the batches or the type. Then come the
    columns of :func:`uqt.tl.evaluate`, `search_seconds`, `fit_seconds`, `predict_seconds`, the `params` that were
    set or chosen, and `error`. A method that fails leaves its message there, with a warning, and no scores.

    Examples
    --------
    >>> adata = uqt.datasets.pancreas()
    >>> methods = {"default": "robust_ensemble", "vote": {"method": "wknn", "grid": {"n_neighbors": [15, 50]}}}
    >>> table = uqt.tl.benchmark(adata, "cell_type", methods=methods, batch_key="batch", holdout_labels=["delta"])
    >>> table.groupby(["setting", "method"])[["accuracy", "ece", "aupr_predictive"]].mean()
    """
    from uqt.tl._benchmark.trial import LabelledRows, Trial
    from uqt.tl._benchmark.variants import read_variants

    check_anndata(adata)
    if not isinstance(n_splits, Integral) or n_splits < 1:
        raise ValueError(f"n_splits={n_splits!r} is not a count. Give a whole number of at least 1.")
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs={n_jobs!r} is not a number of processes. Give 1 or more, or -1 for one a core.")
    variants = read_variants(methods, fit_arguments)

    labels = read_labels(adata, labels_key, unlabeled)
    check_trainable(labels, labels_key, unlabeled)
    rows = np.flatnonzero(labels.notna())
    labels = labels[rows]
    batches = None if batch_key is None else read_groups(adata, batch_key, "batch_key")[rows].remove_unused_categories()
    splits = make_splits(labels, batches, holdout_batches, holdout_labels, n_splits, np.random.default_rng(rng))
    batch_codes = None if batches is None else batches.codes
    data = {
        source: LabelledRows.copy_from(
            adata, find_reference_features(adata, *source, None)[0], rows, np.asarray(labels), batch_codes
        )
        for source in dict.fromkeys(variant.source for variant in variants)
    }

    trials = [Trial(data[variant.source], variant, split) for variant in variants for split in splits]
    with progress_bar("Benchmarking", progress):
        results = [result for _, result in zip(track(trials), _run(trials, n_jobs), strict=True)]
    for note in dict.fromkeys(note for _, notes in results for note in notes):
        warn(*note)
    return pd.DataFrame([record for records, _ in results for record in records])


def _run(trials: list[Trial], n_jobs: int | None) -> Iterator[Outcome]:
    """Yield the trials' results in order."""
    import torch
    from joblib import Parallel, cpu_count, delayed, effective_n_jobs, parallel_config

    with parallel_config("loky"):
        n_workers = min(effective_n_jobs(n_jobs or 1), len(trials))
    # Left alone, each worker would inherit OMP_NUM_THREADS, and torch crawls when threads outnumber cores.
    n_threads = max(1, min(torch.get_num_threads(), cpu_count() // n_workers))
    with parallel_config("loky", inner_max_num_threads=n_threads):
        parallel = Parallel(n_workers, return_as="generator", batch_size=1)
    return parallel(delayed(trial.run)() for trial in trials)
