"""Training the weights of new batches, with scvi-tools."""

import logging
import os
import random
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from anndata import AnnData

from uqt._messages import warn
from uqt.exceptions import MappingWarning
from uqt.tl._scarches.reference import Reference


def operate(
    query: AnnData, reference: Reference, max_epochs: int | None, device: torch.device, progress: bool
) -> tuple[np.ndarray, int]:
    """Return the latent means of a prepared query, and the number of epochs trained."""
    import scvi

    # Lightning reads a bare number as how many devices to use, and a list as which.
    devices = "auto" if device.type == "cpu" else [device.index or 0]
    model = getattr(scvi.model, reference.registry["model_name"]).load_query_data(
        query,
        str(reference.folder),
        freeze_dropout=True,
        accelerator=device.type,
        device=devices,
    )
    try:
        # All else in the encoder is frozen, so without these weights training cannot move a cell.
        has_batch_weights = reference.setup["batch_key"] is not None and model.module.encode_covariates
        if has_batch_weights:
            if getattr(model.module, "batch_representation", None) == "embedding":
                # scvi-tools freezes it whole. The reference's batches have no cells here, and so stay as they are.
                model.module.get_embedding(scvi.REGISTRY_KEYS.BATCH_KEY).requires_grad_()
            model.train(
                max_epochs=max_epochs,
                accelerator=device.type,
                devices=devices,
                enable_progress_bar=progress,
                default_root_dir=str(reference.folder),
                **_training_options(query.n_obs),
            )
            if model.trainer.interrupted:
                raise KeyboardInterrupt
        model.is_trained = True
        latent = model.get_latent_representation()
    finally:
        model.deregister_manager(query)  # or the model's class would keep the counts alive
    if not has_batch_weights:
        warn(
            MappingWarning,
            "The model's encoder does not see batches, so the query was embedded with no correction for its own. "
            "For surgery, set the reference up with a batch_key and train it with encode_covariates=True.",
        )
    return np.asarray(latent, np.float32), model.trainer.current_epoch if has_batch_weights else 0


def _training_options(n_cells: int) -> dict[str, Any]:
    return {
        "plan_kwargs": {"weight_decay": 0.0},  # decay would move the reference's weights
        "early_stopping": True,
        "early_stopping_monitor": "elbo_train",
        "early_stopping_patience": 10,
        "early_stopping_min_delta": 0.001,
        # All cells train: a random split would draw on scvi-tools' global seed.
        "train_size": 1.0,
        "shuffle_set_split": False,
        "limit_val_batches": 0,
        # Batch normalisation fails on a last step of a cell or two.
        "batch_size": next(size for size in count(128) if n_cells % size not in (1, 2)),
        "benchmark": torch.backends.cudnn.benchmark,  # Lightning sets this globally
    }


@contextmanager
def quiet_scvi() -> Iterator[None]:
    """Import scvi-tools, and hold back its and Lightning's remarks on things that a caller cannot change."""
    with warnings.catch_warnings(), ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())  # the import draws from it
        if "SLURM_NTASKS" in os.environ:
            # Lightning's documented switch. It would otherwise take a job's tasks for its own processes.
            restore.enter_context(patch.dict(os.environ, SLURM_JOB_NAME="interactive"))
        for category in (DeprecationWarning, FutureWarning):
            warnings.simplefilter("ignore", category)
        import scvi  # noqa: F401
        from lightning.pytorch.utilities.warnings import PossibleUserWarning

        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # covariates, on pandas 3
        for library in map(logging.getLogger, ["scvi", "lightning.pytorch"]):
            restore.callback(library.setLevel, library.level)
            library.setLevel(logging.WARNING)
        yield
