"""What the parts of a fitted model have in common: a stored form."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any, ClassVar, Self

import numpy as np


class Part:
    """A piece of a model that owns its behaviour, its constants and its place in the model file.

    A part is a frozen dataclass. Its tuned constants are fields with defaults, and what it learns are fields too.
    """

    #: A code for the class, which stays when the class is renamed.
    kind: ClassVar[str]
    #: Raised whenever the same stored values would give other results.
    version: ClassVar[int] = 1
    #: What the file holds: arrays and plain values, among them every constant that prediction uses.
    stored_keys: ClassVar[tuple[str, ...]]

    def stored(self) -> dict[str, Any]:
        """Return what the file holds."""
        return {key: getattr(self, key) for key in self.stored_keys}

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild the part from exactly its keys."""
        check_keys(stored, cls.stored_keys)
        return cls(**stored)


def flatten(parts: Mapping[str, tuple[str, int, Mapping[str, Any]]]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Split each named part's kind, version and stored form into the file's description of it, and its arrays."""
    entries, arrays = {}, dict[str, np.ndarray]()
    for name, (kind, version, stored) in parts.items():
        own = [key for key, value in stored.items() if isinstance(value, np.ndarray)]
        values = {key: value for key, value in stored.items() if key not in own}
        entries[name] = {"kind": kind, "version": version, "values": values, "arrays": sorted(own)}
        arrays |= {f"{name}/{key}": np.asarray(stored[key], order="C") for key in own}
    return entries, arrays


class UnknownContentError(ValueError):
    """A file holds something that this release does not know, or lacks something that it needs."""


def check_keys(stored: Mapping[str, Any], keys: tuple[str, ...]) -> None:
    """Refuse more or fewer entries than `keys`."""
    if unknown := sorted(set(stored) - set(keys)):
        raise UnknownContentError(f"the unknown entry {unknown[0]!r}")
    if missing := sorted(set(keys) - set(stored)):
        raise UnknownContentError(f"no entry {missing[0]!r}")


def learnt() -> Any:
    """A field for an array that `fit` fills."""
    return field(default_factory=lambda: np.empty(0, np.float32))


def as_plain(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A part's stored form after a stay in an AnnData file, which gives lists of names back as arrays."""
    return {
        key: value.tolist() if getattr(value, "dtype", np.dtype(int)).kind in "OUT" else value
        for key, value in stored.items()
    }
