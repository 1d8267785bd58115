"""Score uqt and its usual peers on reference-to-query tasks, and print the means over tasks as markdown.

    python benchmarks/transfer.py TASK.h5ad ... [--seeds 0 1 2]

A task has the obs columns `label`, `batch` and `role` ("reference" or "query"), and its features in obsm["X_emb"] or
else as expression in X. A bulk query is one batch, because its sites would give its labels away.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import uqt

PEERS = {
    "scArches vote": "wknn",
    "Random forest": "random_forest",
    "Logistic regression": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
}
LABEL_SCORES = ["accuracy", "macro_f1", "ece", "aupr_confidence"]
UQT_SCORES = ["aupr_model", "aupr_novelty", "coverage", "set_size", "accepted", "accepted_error", "unseen_accepted"]


def score_task(adata: ad.AnnData, seed: int, peers: bool) -> Iterator[tuple[str, pd.Series]]:
    """Score the peers as they come, and uqt with and without adapting."""
    use_rep = "X_emb" if "X_emb" in adata.obsm else "X"
    reference = adata[adata.obs["role"] == "reference"].copy()
    query = adata[np.random.default_rng(seed).permutation(np.flatnonzero(adata.obs["role"] == "query"))].copy()
    options = {"use_rep": use_rep, "batch_key": "batch", "rng": seed, "progress": False}
    for name, method in PEERS.items() if peers else ():
        model = uqt.tl.fit(reference, "label", method=method, features="embedding", calibration=None, **options)
        uqt.tl.predict(query, model, progress=False)
        yield name, uqt.tl.evaluate(query).iloc[0][LABEL_SCORES]
    model = uqt.tl.fit(reference, "label", **options)
    for name, adapt in (("uqt", False), ("uqt, adapted", True)):
        uqt.tl.predict(query, model, batch_key=None if use_rep == "X" else "batch", adapt=adapt, progress=False)
        yield name, uqt.tl.evaluate(query).iloc[0][LABEL_SCORES + UQT_SCORES]


def main() -> None:
    """Run the benchmark. The peers run on the first seed only."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", uqt.exceptions.CalibrationWarning)  # said of peers, whose status is not scored
    rows = {
        (method, path.stem, seed): scores
        for path in arguments.tasks
        for seed in arguments.seeds
        for method, scores in score_task(ad.read_h5ad(path), seed, peers=seed == arguments.seeds[0])
    }
    by_task = pd.DataFrame(rows).T[LABEL_SCORES + UQT_SCORES].astype(float).groupby(level=[0, 1], sort=False).mean()
    print(by_task.groupby(level=0, sort=False).mean().to_markdown(floatfmt=".3f"))
    for score in ("accuracy", "accepted_error", "coverage"):
        print(f"\n{score}\n", by_task[score].unstack(0).dropna(axis=1).to_markdown(floatfmt=".3f"), sep="\n")


if __name__ == "__main__":
    main()
