"""A reference's scVI or scANVI model, whatever form it came in."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from uqt._messages import listing
from uqt.tl._scarches.checkpoint import read_checkpoint

_EMBEDDING_KEYS = {"SCVI": "X_scVI", "SCANVI": "X_scANVI"}


@dataclass(frozen=True)
class Reference:
    """A model in a scratch folder, and scvi-tools' record of the data that it was set up with."""

    folder: Path
    registry: dict[str, Any]
    genes: list[str]
    #: Whether the encoder takes batches and covariates. Otherwise there is nothing to train.
    sees_covariates: bool

    @property
    def embedding_key(self) -> str:
        """The usual name of its embedding."""
        return _EMBEDDING_KEYS[self.registry["model_name"]]

    @property
    def setup(self) -> dict[str, Any]:
        """The arguments of `setup_anndata`."""
        return self.registry["setup_args"]

    def categories(self, field: str) -> list[Any]:
        """The values that `"batch"` or `"labels"` took."""
        return list(self.registry["field_registries"][field]["state_registry"]["categorical_mapping"])

    def stand_in_covariates(self) -> dict[str, Any]:
        """Values that the model accepts, for covariates that its encoder ignores."""
        numbers = [*(self.setup.get("continuous_covariate_keys") or ()), self.setup.get("size_factor_key")]
        stand_ins: dict[str, Any] = dict.fromkeys(filter(None, numbers), 1.0)
        for key in self.setup.get("categorical_covariate_keys") or ():
            stand_ins[key] = self.registry["field_registries"]["extra_categorical_covs"]["state_registry"]["mappings"][
                key
            ][0]
        return stand_ins


@contextmanager
def staged(model: Any) -> Iterator[Reference]:
    """Copy a model to a scratch folder.

    scvi-tools unpickles a folder without restriction, and shares state with an object, so it only ever gets the copy.
    """
    with TemporaryDirectory() as scratch:
        source = getattr(model, "local_dir", model)  # a HubModel's folder
        if isinstance(source, str | PathLike):
            saved = read_checkpoint(Path(source).expanduser())
            registry, genes = saved["attr_dict"]["registry_"], saved["var_names"]
            sees_covariates = _sees_covariates(saved["attr_dict"].get("init_params_", {}))
            _check_mappable(registry, saved["attr_dict"]["is_trained_"], sees_covariates)
            torch.save(saved, Path(scratch) / "model.pt")
        elif hasattr(model, "registry_"):
            registry, genes = model.registry_, model.get_var_names()
            sees_covariates = _sees_covariates(model.init_params_)
            _check_mappable(registry, model.is_trained, sees_covariates)
            model.save(scratch, overwrite=True)
        else:
            raise ValueError(
                "scvi_model must be a trained SCVI or SCANVI model, its folder or a HubModel, not of type "
                f"{type(model).__name__}. A model from uqt.tl.fit goes to uqt.tl.predict, after the mapping."
            )
        yield Reference(Path(scratch), registry, [str(gene) for gene in genes], sees_covariates)


def _sees_covariates(arguments: dict[str, Any]) -> bool:
    return any(
        _sees_covariates(value) if isinstance(value, dict) else name == "encode_covariates" and bool(value)
        for name, value in arguments.items()
    )


def _check_mappable(registry: dict[str, Any], is_trained: bool, sees_covariates: bool) -> None:
    if registry.get("model_name") not in _EMBEDDING_KEYS:
        raise ValueError(
            f"map_query takes SCVI and SCANVI models, not {registry.get('model_name')}. "
            "Map the query with that model's own tools, and pass the embedding to predict as use_rep."
        )
    if not is_trained:
        raise ValueError("scvi_model has not been trained. Call its train() first.")
    # scvi-tools appends a new batch's weights after these covariates', where they would be read as theirs.
    if sees_covariates and (covariates := registry["setup_args"].get("categorical_covariate_keys")):
        raise ValueError(
            f"The model has categorical covariates ({listing(covariates)}), and surgery cannot add a batch to such a "
            "model. Train the reference with them combined into its batch_key."
        )
