"""Reading cells from a matrix, wherever it is stored."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, starmap
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

_CHUNK_CELLS, _CHUNK_VALUES = 16_384, 2**23


@dataclass(frozen=True)
class Matrix:
    """Cells x features: dense or sparse, in memory, on disk or in Dask."""

    values: Any
    use_rep: str
    layer: str | None
    cell_names: pd.Index
    #: The columns' names, a list for each naming; `None` if they are only numbered.
    genes: list[list[str]] | None
    #: After `fetched`, the positions of the only cells that `values` has.
    held: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """Cells x columns."""
        return len(self.cell_names), self.values.shape[1]

    @property
    def place(self) -> str:
        """How to name the matrix in a message."""
        return place_name(self.use_rep, self.layer)

    @property
    def is_lazy(self) -> bool:
        """Whether the matrix is a Dask array."""
        return hasattr(self.values, "__dask_graph__")

    def chunks(self, positions: np.ndarray) -> list[np.ndarray]:
        """Split positions into runs that are cheap to hold."""
        step = max(1, min(_CHUNK_CELLS, _CHUNK_VALUES // self.shape[1]))
        return [positions[start : start + step] for start in range(0, len(positions), step)]

    def fetched(self, positions: np.ndarray) -> Self:
        """Compute some cells of a Dask array in one pass, so that they can be read often. Others then cannot."""
        if not self.is_lazy:
            return self
        return replace(self, values=_by_cell(self.values[as_slice(positions)].compute()), held=positions)

    def read(self, positions: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """Return the cells at increasing `positions`, dense and finite."""
        block = self.values[as_slice(positions if self.held is None else np.searchsorted(self.held, positions))]
        block = block if columns is None else block[:, columns]
        block = block.compute() if self.is_lazy else block
        block = np.asarray(block.toarray() if sparse.issparse(block) else block)
        block = block.astype(np.promote_types(block.dtype, np.float32), copy=False)
        if not (finite := np.isfinite(block)).all():
            first = positions[finite.all(1).argmin()]
            for earlier in self.chunks(np.arange(first) if self.held is None else self.held[self.held < first]):
                self.read(earlier, columns)  # cells are not always read in order
            raise ValueError(
                f"{self.place} has NaN or infinite values, first in row {first} ({self.cell_names[first]!r}). "
                "Remove those cells, or compute the features again."
            )
        return block

    def delayed_blocks(self) -> Iterator[tuple[slice, Any]]:
        """Yield the span of each block of a Dask array that has cells, and that block as a delayed `Matrix`."""
        import dask

        values = self.values.rechunk({1: -1})  # lazy reads split the columns too
        spans = starmap(slice, pairwise(accumulate(values.chunks[0], initial=0)))
        for span, block in zip(spans, values.to_delayed()[:, 0], strict=True):
            if span.stop > span.start:
                yield span, dask.delayed(_of_block)(block)


def _of_block(block: Any) -> Matrix:
    return Matrix(_by_cell(block), "X", None, pd.RangeIndex(block.shape[0]), None)


def _by_cell(values: Any) -> Any:
    return values.tocsr() if sparse.issparse(values) else values


def place_name(use_rep: str, layer: str | None) -> str:
    """How to name a matrix of an AnnData in a message."""
    return f"layers[{layer!r}]" if layer else "X" if use_rep == "X" else f"obsm[{use_rep!r}]"


def as_slice(positions: np.ndarray) -> slice | np.ndarray:
    """Increasing positions as a slice if they have no gap, which is read and written several times faster."""
    start, stop = int(positions[0]), int(positions[-1]) + 1
    return slice(start, stop) if stop - start == len(positions) else positions


def spread_out(positions: np.ndarray, most: int) -> np.ndarray:
    """Take at most `most` evenly spaced positions."""
    return positions if len(positions) <= most else positions[np.arange(most) * len(positions) // most]
