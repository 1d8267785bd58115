"""Time uqt on a simulated atlas of the lung atlas's shape, beside neighbour votes, and print markdown.

    python benchmarks/scaling.py [--method NAME] [--sizes 100000 1000000 10000000]
    python benchmarks/scaling.py --tenfold

The votes are timed on a sample and scaled, since their cost is linear in the query. Larger queries repeat the rows
of the first million, and do not keep probabilities. Needs the extra `approximate`, and an otherwise idle machine.
`--tenfold` instead shows how time and memory grow from a usual size to ten times it, one dimension at a time.
"""

import argparse
import resource
import time
from collections.abc import Callable

import anndata as ad
import numpy as np
import pandas as pd
import torch
from sklearn.metrics import f1_score
from torch.utils.flop_counter import FlopCounterMode

import uqt
from growth import tenfold

SCORED_ROWS = 40_000
VOTES = {"exact vote": ({}, 2_000), "faiss vote": ({"n_probes": 16}, SCORED_ROWS)}


def seconds(work: Callable[[], object]) -> float:
    """Time one call."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def quality(truth: pd.Series, label: np.ndarray) -> dict[str, float]:
    """Score the first rows."""
    expected, found = np.asarray(truth[: len(label)], str), np.asarray(label, str)
    return {"accuracy": np.mean(expected == found), "macro F1": f1_score(expected, found, average="macro")}


def time_vote(reference: ad.AnnData, query: ad.AnnData, params: dict, n_rows: int) -> dict[str, float]:
    """Time bare labels from a neighbour vote; its index is built once more within the prediction."""
    vote, labels = uqt.models.WeightedKNN(**params), []
    fit = seconds(lambda: vote.fit(reference.obsm["X_emb"], reference.obs["cell_type"].astype(str)))
    setup = seconds(lambda: vote.sampler(torch.device("cpu")))
    predict = seconds(lambda: labels.append(vote.predict(query.obsm["X_emb"][:n_rows]))) - setup
    return {"fit s": fit + setup, "predict s": predict * query.n_obs / n_rows} | quality(
        query.obs["cell_type"], labels[0]
    )


def matrix_product_rate() -> float:
    """The best of five large float32 products, in operations a second."""
    square = torch.rand(3072, 3072)
    return 2 * len(square) ** 3 / min(seconds(lambda: square @ square) for _ in range(5))


def operations_per_row(model: uqt.Annotator, query: ad.AnnData) -> float:
    """Count the operations in prediction's matrix products."""
    sample = query[:8192].copy()
    with FlopCounterMode(display=False) as counter:
        uqt.tl.predict(sample, model, device="cpu", progress=False)
    return counter.get_total_flops() / sample.n_obs


def peak_gib() -> float:
    """The process's largest resident size so far, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def growth(model: uqt.Annotator, x: np.ndarray, sizes: list[int]) -> pd.DataFrame:
    """Time queries of several sizes."""
    rows = {}
    for size in sizes:
        query = ad.AnnData(shape=(size, 0), obsm={"X_emb": np.resize(x, (size, x.shape[1]))})
        took = seconds(lambda q=query: uqt.tl.predict(q, model, keep_probabilities=False, device="cpu", progress=False))
        rows[size] = {"predict s": took, "µs a cell": 1e6 * took / size, "peak GiB so far": peak_gib()}
    return pd.DataFrame.from_dict(rows, orient="index")


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--method", default="robust_ensemble")
    parser.add_argument("--reference", type=int, default=580_000)
    parser.add_argument("--query", type=int, default=1_000_000)
    parser.add_argument("--sizes", type=int, nargs="*", default=[100_000, 1_000_000, 10_000_000])
    parser.add_argument("--tenfold", action="store_true")
    arguments = parser.parse_args()
    uqt.settings.verbosity, uqt.settings.progress = "warning", False
    if arguments.tenfold:
        print(tenfold().to_markdown(floatfmt=".3g"))
        return
    atlas = uqt.datasets.simulate_atlas(arguments.reference, arguments.query, n_types=58, n_unseen=0, shift=0.5)
    reference, query = (atlas[atlas.obs["role"] == role].copy() for role in ("reference", "query"))
    del atlas

    rows, models = {name: time_vote(reference, query, *vote) for name, vote in VOTES.items()}, []
    options = {"device": "cpu", "progress": False}
    fit = seconds(lambda: models.append(uqt.tl.fit(reference, batch_key="batch", method=arguments.method, **options)))
    predict = seconds(lambda: uqt.tl.predict(query, models[0], **options))
    labels = query.obs["uqt_label"].to_numpy()[:SCORED_ROWS]
    rows["uqt"] = {"fit s": fit, "predict s": predict} | quality(query.obs["cell_type"], labels)
    table = pd.DataFrame.from_dict(rows, orient="index")
    table["predict, times uqt's"] = table["predict s"] / predict
    table["both, times uqt's"] = (table["fit s"] + table["predict s"]) / (fit + predict)
    print(table.to_markdown(floatfmt=".4g"), f"\nPeak memory: {peak_gib():.2f} GiB.", sep="\n")

    reached, best = operations_per_row(models[0], query) * query.n_obs / predict, matrix_product_rate()
    print(f"Prediction ran at {reached / 1e9:.0f} of {best / 1e9:.0f} GFLOP/s, or {reached / best:.0%}.\n", flush=True)
    print(growth(models[0], query.obsm["X_emb"], arguments.sizes).to_markdown(floatfmt=".3g"))


if __name__ == "__main__":
    main()
