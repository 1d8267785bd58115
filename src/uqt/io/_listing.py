"""The files that a path stands for."""

import glob
import re
from pathlib import Path

# Hidden files, and the working folder of a run, such as SC_RNA_COUNTER_CS.
_IGNORED = re.compile(r"\..*|__MACOSX|(SC|SPATIAL)_[A-Z_]+_CS")


def matches_of(source: Path) -> list[Path]:
    """The path itself if it exists, and else what it matches as a pattern."""
    return [source] if source.exists() else sorted(map(Path, glob.glob(str(source), recursive=True)))  # noqa: PTH207


def list_files(source: Path) -> list[Path]:
    """All the files of a file, folder or pattern. A path that matches nothing stands for itself."""
    matches = matches_of(source)
    return [file for match in matches for file in _walk(match)] if matches else [source]


def _walk(path: Path, ancestors: tuple[Path, ...] = ()) -> list[Path]:
    """Unlike `rglob`, follow links, and raise at a folder that cannot be listed."""
    if not path.is_dir() or path.suffix.lower() == ".zarr":
        return [path]
    if path.resolve() in ancestors:
        return []
    visible = [each for each in sorted(path.iterdir()) if not _IGNORED.fullmatch(each.name)]
    return [file for each in visible for file in _walk(each, (*ancestors, path.resolve()))]
