"""Reading Cell Ranger's output with scanpy, several samples at once."""

import warnings
from pathlib import Path

import anndata as ad

from uqt._messages import listing, logger, warn
from uqt.exceptions import InputWarning

SAMPLE_KEY = "sample"
# Where a folder may have its counts, the filtered ones first.
_PLACES = [
    f"{outs}{name}"
    for outs in ("", "outs/", "count/")
    for stem in ("filtered_feature_bc_matrix", "sample_filtered_feature_bc_matrix")
    for name in (f"{stem}.h5", f"{stem}/matrix.mtx.gz")
] + ["matrix.mtx.gz", "matrix.mtx"]
_ENDINGS = ("filtered_feature_bc_matrix.h5", "matrix.mtx.gz", "matrix.mtx")
_MATRIX_NAMES = ("sample_filtered_feature_bc_matrix", "filtered_feature_bc_matrix", "raw_feature_bc_matrix")
_FIXED_NAMES = ("", "outs", "count", *_MATRIX_NAMES)


def find_counts(source: Path) -> list[Path]:
    """The `.h5` or Matrix Market files that a path stands for, if it is Cell Ranger's."""
    if not source.is_dir():
        return [source] if source.name.lower().endswith((".h5", "matrix.mtx", "matrix.mtx.gz")) else []
    usual = [source / place for place in _PLACES if (source / place).is_file()]
    # GEO puts all samples in one folder, each under a prefix.
    prefixed = (sorted(source.glob(f"[!.]*{ending}")) for ending in _ENDINGS)
    return usual[:1] or next(filter(None, prefixed), [])


def read_samples(files: list[Path]) -> ad.AnnData:
    """Read genes only. With several files, `obs["sample"]` names each, and so does the end of a cell's name."""
    parts = [_read(file) for file in files]
    if len(parts) == 1:
        return parts[0]
    names = [_sample_name(file) for file in files]
    if len(set(names)) < len(names):
        names = list(map(str, files))
    if len(set(names)) < len(names):
        raise ValueError(f"A sample is given twice: {listing(names)}. Give each once.")
    joined = ad.concat(parts, merge="first", label=SAMPLE_KEY, keys=names, index_unique="_")
    if joined.n_vars < max(part.n_vars for part in parts):
        warn(InputWarning, f"The samples differ in their genes. Only the {joined.n_vars:,} that all have are kept.")
    logger.info("Read %d cells of the samples %s.", joined.n_obs, listing(names))
    return joined


def _read(file: Path) -> ad.AnnData:
    import scanpy as sc

    if not file.exists():
        raise FileNotFoundError(f"{file} does not exist. Check the path.")
    try:
        with warnings.catch_warnings(action="ignore"):  # of repeated symbols, which are numbered below
            is_h5, prefix = file.suffix.lower() == ".h5", file.name.rpartition("matrix.mtx")[0]
            adata = sc.read_10x_h5(file) if is_h5 else sc.read_10x_mtx(file.parent, prefix=prefix)
    except Exception as error:  # scanpy raises plain exceptions
        raise ValueError(
            f"Cannot read {file} as Cell Ranger's output ({error}). Give its .h5 file, or a folder with matrix.mtx.gz, "
            "features.tsv.gz and barcodes.tsv.gz."
        ) from error
    adata.var_names_make_unique()
    return adata


def _sample_name(file: Path) -> str:
    own = file.name.removesuffix(".gz").removesuffix(".h5").removesuffix("matrix.mtx")
    for fixed in _MATRIX_NAMES:
        own = own.removesuffix(fixed)
    names = [own.strip("._-"), *(folder.name for folder in file.absolute().parents)]
    return next((name for name in names if name not in _FIXED_NAMES), str(file))
