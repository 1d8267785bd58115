"""Reading the folder of a saved scvi-tools model, without running anything that it names."""

import pickle
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np
import torch

_REBUILDS_ARRAYS: dict[str, Any] = {
    "numpy.ndarray": np.ndarray,
    "numpy.dtype": np.dtype,
    **{f"numpy.dtypes.{name}": getattr(np.dtypes, name) for name in np.dtypes.__all__},
    **{
        f"numpy.{core}.multiarray.{name}": value.__reduce__()[0]
        for name, value in [("_reconstruct", np.empty(0)), ("scalar", np.float64())]
        for core in ("core", "_core")  # NumPy 1 and 2
    },
}
_PLAIN_TYPES = (bool, bytes, dict, float, int, list, str, tuple)
_ALLOWED: dict[str, Any] = {
    **_REBUILDS_ARRAYS,
    **{f"builtins.{kind.__name__}": kind for kind in _PLAIN_TYPES},
    "collections.defaultdict": lambda _=None: {},  # torch's loader fills only plain dictionaries
}
# What the tables of the training history are rebuilt with. Mapping does not need them.
_HISTORY = ("pandas.", "pyarrow.", "builtins.slice")


def read_checkpoint(source: Path) -> dict[str, Any]:
    """Return what `model.pt` holds, from a folder of any version of scvi-tools or from that file itself."""
    path = source if source.is_file() else source / "model.pt"
    is_legacy = not path.is_file() and (source / "attr.pkl").is_file()
    if not (path.is_file() or is_legacy):
        raise FileNotFoundError(f"{path} does not exist. Pass the folder that the model's save() wrote.")
    try:
        saved = _read_legacy(source) if is_legacy else _read_torch_file(path)
    except (pickle.UnpicklingError, EOFError, RuntimeError, ValueError) as error:
        raise ValueError(
            f"{source} is damaged, or holds more than arrays and plain values, so that loading it could run code. "
            "If you trust it, load it with scvi-tools and pass the model itself."
        ) from error
    if not isinstance(saved, dict) or "registry_" not in saved.get("attr_dict", ()):
        raise ValueError(f"{source} is not a model of scvi-tools. Pass the folder that the model's save() wrote.")
    saved["attr_dict"] |= {name: None for name in saved["attr_dict"] if name.endswith("history_")}
    return saved


class _Skipped:
    """Takes the place of an object that mapping does not need."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


class _PlainValueReader(pickle.Unpickler):
    """Builds what torch's weights-only loader is allowed to, from the newer protocols that it cannot read."""

    def find_class(self, module: str, name: str) -> Any:
        """Look a name up in the list of what is allowed. Nothing is imported."""
        if (path := f"{module}.{name}").startswith(_HISTORY):
            return _Skipped
        if path not in _ALLOWED:
            raise pickle.UnpicklingError(f"{path} is not an array or a plain value.")
        return _ALLOWED[path]


def _read_torch_file(path: Path) -> Any:
    named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zipfile(path) else []
    allowed = [(value, name) for name, value in _ALLOWED.items()]
    allowed += [(_Skipped, name) for name in named if name.startswith(_HISTORY)]
    already = torch.serialization.get_safe_globals()  # leaving the context would withdraw these too
    with torch.serialization.safe_globals([part for part in allowed if part not in already]):
        return torch.load(path, map_location="cpu", weights_only=True)


def _read_legacy(folder: Path) -> dict[str, Any]:
    """The layout before scvi-tools 0.15, in which the lung atlas's model is published."""
    import scvi
    from scvi.data._compat import registry_from_setup_dict

    with (folder / "attr.pkl").open("rb") as file:
        attributes = _PlainValueReader(file).load()
    if isinstance(attributes, dict) and "scvi_setup_dict_" in attributes:
        unlabeled = attributes.get("unlabeled_category_")
        kind = scvi.model.SCVI if unlabeled is None else scvi.model.SCANVI
        attributes["registry_"] = registry_from_setup_dict(kind, attributes.pop("scvi_setup_dict_"), unlabeled)
    return {
        "model_state_dict": _read_torch_file(folder / "model_params.pt"),
        "var_names": np.loadtxt(folder / "var_names.csv", str, delimiter=","),
        "attr_dict": attributes,
    }
