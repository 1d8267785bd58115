"""Measure what a few labels buy, on single-cell tasks, and print the table as markdown.

    python benchmarks/learning.py [TASK.h5ad ...] [--seed N]

Without files it runs on the public tasks of `tasks.py`. The authors' labels stand in for an expert's. Accuracy is on
the cells that were not labelled, with unseen types counted.
"""

import argparse
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy.stats import binomtest

import tasks
import uqt


def labelled(query: ad.AnnData, names: pd.Index) -> ad.AnnData:
    """Give the query a column `given` with the labels of some cells."""
    query.obs["given"] = query.obs["label"].astype(object).where(query.obs_names.isin(names))
    return query


def right(query: ad.AnnData, model: uqt.Annotator, names: pd.Index) -> pd.Series:
    """Whether each cell but those named gets its true label."""
    uqt.tl.predict(query, model, key_added="new")
    return (query.obs["new_label"].astype(str) == query.obs["label"].astype(str)).drop(names)


def updating(reference: ad.AnnData, query: ad.AnnData, model: uqt.Annotator, options: dict) -> dict[str, float]:
    """Random labels against fitting again, and suggested labels against random ones."""
    seed, unseen = options["rng"], ~query.obs["label"].isin(model.classes_)
    chosen = {
        "300 random": uqt.tl.suggest(query, 300, purpose="calibrate", rng=seed),
        "100 random": uqt.tl.suggest(query, 100, purpose="calibrate", rng=seed),
        "100 suggested": uqt.tl.suggest(query, 100, rng=seed),
    }
    models = {name: uqt.tl.update(labelled(query, cells), model, "given", rng=seed) for name, cells in chosen.items()}
    after = {name: right(query, models[name], cells) for name, cells in chosen.items()}
    many = chosen["300 random"]
    before, both = right(query, model, many), ad.concat([reference, query[many]])
    in_reference = [right(reference, each, []).mean() for each in (model, models["300 random"])]
    return {
        "no labels": before.mean(),
        "fitted again": right(query, uqt.tl.fit(both, "label", **options), many).mean(),
        **{name: hits.mean() for name, hits in after.items()},
        "change in known types": (after["300 random"].astype(int) - before)[~unseen.drop(many)].mean(),
        "change in the reference": in_reference[1] - in_reference[0],
        "unseen named": after["100 suggested"][unseen.drop(chosen["100 suggested"])].mean(),
    }


def intervals(query: ad.AnnData, rng: np.random.Generator, n_repeats: int = 20) -> dict[str, float]:
    """With a tenth of the cells labelled: coverage, and width against Wilson's interval from the labels alone."""
    query.uns.pop("uqt_suggest", None)
    truth = query.obs.groupby("batch", observed=True)["label"].value_counts(normalize=True)
    covered, widths = [], []
    for _ in range(n_repeats):
        names = query.obs.groupby("batch", observed=True).sample(frac=0.1, random_state=rng).index
        table = uqt.tl.proportions(labelled(query, names), "batch", labels_key="given").set_index(["sample", "label"])
        share = truth.reindex(table.index, fill_value=0)
        covered += list(((table["lower"] <= share) & (share <= table["upper"]))[share > 0])
        hits = query.obs.groupby(["batch", "given"], observed=True).size().reindex(table.index, fill_value=0)
        alone = [
            np.ptp(binomtest(k, n).proportion_ci(method="wilson"))
            for k, n in zip(hits, table["n_labelled"], strict=True)
        ]
        widths.append((table["upper"] - table["lower"]).mean() / np.mean(alone))
    return {"intervals cover": np.mean(covered), "relative width": np.mean(widths)}


def mislabelled(reference: ad.AnnData, options: dict, rng: np.random.Generator) -> dict[str, float]:
    """Flip 5% of the labels, and count them among as many top-ranked issues."""
    labels = pd.Categorical(reference.obs["label"]).remove_unused_categories()
    flipped, n_types = rng.random(reference.n_obs) < 0.05, len(labels.categories)
    codes = (labels.codes + flipped * rng.integers(1, n_types, reference.n_obs)) % n_types
    reference.obs["noisy"] = pd.Categorical.from_codes(codes, labels.categories)
    uqt.tl.fit(reference, "noisy", **options)
    top = uqt.get.label_issues(reference).index[: flipped.sum()]
    return {"flips found": top.isin(reference.obs_names[flipped]).sum() / flipped.sum()}


def measure(reference: ad.AnnData, query: ad.AnnData, seed: int, **fit_options: object) -> dict[str, float]:
    """All figures of one task."""
    options = {"use_rep": tasks.features(reference), "batch_key": "batch", "rng": seed, **fit_options}
    model, rng = uqt.tl.fit(reference.copy(), "label", **options), np.random.default_rng(seed)
    uqt.tl.predict(query, model, batch_key="batch")
    return updating(reference, query, model, options) | intervals(query, rng) | mislabelled(reference, options, rng)


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    uqt.settings.verbosity, uqt.settings.progress = "warning", False
    warnings.simplefilter("ignore", uqt.exceptions.UqtWarning)
    loaded = tasks.load(arguments.tasks, arguments.seed, tumours=False)
    table = pd.DataFrame({name: measure(reference, query, arguments.seed) for name, reference, query in loaded})
    print(table.assign(mean=table.mean(axis=1)).to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    main()
