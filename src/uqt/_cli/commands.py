"""What each command does."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from uqt import get, load, report, tl
from uqt._adata.columns import obs_column
from uqt._cli.inputs import ANNDATA_SUFFIXES, opened, take_bulk_options
from uqt._cli.outputs import SEPARATORS, check_output, write_h5ad, write_table
from uqt._messages import logger
from uqt._report import PAGE_SUFFIXES

_SHOWN_THRESHOLDS = (0.99, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0)


def fit(sources: list[Path], output: Path, labels_key: list[str] | None = None, **options: Any) -> None:
    """Fit on a reference and save the model."""
    bulk = take_bulk_options(options)
    check_output(output, [".uqt"], [*sources, *_paths(bulk)])
    with opened(sources, bulk, backed=True) as reference:
        model = tl.fit(reference, labels_key, keep_probabilities=False, progress=_is_verbose(), **options)
    model.save(output)
    logger.info("Wrote %s: %s, %d classes.", output, model.method, len(model.classes_))


def predict(
    sources: list[Path],
    model: Path,
    output: Path,
    page: Path | None = None,
    report_by: str | None = None,
    truth_key: str | None = None,
    key_added: str = "uqt",
    **options: Any,
) -> None:
    """Annotate a query, and write the results and perhaps a report."""
    bulk = take_bulk_options(options)
    inputs = [*sources, model, *_paths(bulk)]
    check_output(output, [".h5ad", *SEPARATORS], inputs)
    report_columns = {flag: name for flag, name in [("--report-by", report_by), ("--truth-key", truth_key)] if name}
    if page is not None:
        check_output(page, PAGE_SUFFIXES, inputs)
    elif report_columns:
        raise ValueError(f"Only the report uses {' and '.join(report_columns)}. Add --report PAGE.html.")

    annotator, as_table = load(model), output.suffix.lower() in SEPARATORS
    with opened(sources, bulk, backed=as_table) as query:
        for flag, name in report_columns.items():
            obs_column(query, name, flag)
        tl.predict(query, annotator, key_added=key_added, progress=_is_verbose(), **options)
        if as_table:
            write_table(get.table(query, key_added), output)
        else:
            write_h5ad(query, output)
        logger.info("Wrote %s.", output)
        if page is not None:
            report(query, page, key=key_added, truth_key=truth_key, sample_key=report_by)
            logger.info("Wrote %s.", page)


def evaluate(source: Path, output: Path | None = None, **options: Any) -> None:
    """Print or write the scores of an annotated file."""
    if source.suffix.lower() not in ANNDATA_SUFFIXES:
        raise ValueError(f"{source} is not an .h5ad file or a .zarr store. Write one with `uqt predict -o OUT.h5ad`.")
    if output is not None:
        check_output(output, SEPARATORS, [source])
    with opened([source], {}, backed=True) as adata:
        scores = tl.evaluate(adata, **options)
    if output is None:
        print(scores.T.to_string(float_format=lambda value: f"{value:.0f}" if value.is_integer() else f"{value:.3f}"))
    else:
        write_table(scores, output)


def info(model: Path) -> None:
    """Print what a model was fitted on, its classes and its operating points."""
    annotator = load(model)
    settings = {"method": annotator.method, "fingerprint": annotator.fingerprint, **annotator.origin}
    settings |= asdict(annotator.rates) | {"temperature": f"{annotator.temperature:.3g}"}
    print(pd.Series(settings).to_string())
    print(f"\n{len(annotator.classes_)} classes, as {' > '.join(annotator.tree.levels)}:")
    for path in sorted(zip(*annotator.tree.paths, strict=True)):
        print(" ", " > ".join(map(str, path)))
    print("\nConfidence thresholds, on held-out reference cells:")
    points = annotator.operating_points()
    print(
        points[points["threshold"].round(6).isin(_SHOWN_THRESHOLDS) | points["in_use"]].to_string(
            index=False, float_format="{:.3f}".format
        )
    )


def demo(output: Path) -> None:
    """Run the demonstration."""
    import matplotlib

    from uqt._demo import run_demo

    matplotlib.use("agg")  # figures only go to files, so no display is needed
    run_demo(output)


def _paths(options: dict[str, Any]) -> list[Path]:
    return [value for value in options.values() if isinstance(value, Path)]


def _is_verbose() -> bool:
    return logger.isEnabledFor(logging.INFO)
