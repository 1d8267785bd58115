"""Weights for some of a model's genes, to multiply cells by on any device."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import embedding_bag

from uqt._compute import CPU
from uqt._views import kernels
from uqt._views.gene_space import compact_entries


class Entries(NamedTuple):
    """Cells x genes whose values are positive, as a sparse matrix's three arrays on a device."""

    values: torch.Tensor
    genes: torch.Tensor
    indptr: torch.Tensor

    @classmethod
    def of(cls, x: sparse.csr_array, device: torch.device = CPU) -> Self:
        """On the CPU, this copies nothing."""
        return cls(*(torch.from_numpy(array).to(device) for array in compact_entries(x)))

    def select(self, row_of_gene: np.ndarray, first_rows: np.ndarray | None = None) -> Self:
        """Rename genes to their rows, counted from each cell's first. A gene whose row is negative no longer counts."""
        first_rows = np.zeros(len(self.indptr) - 1, np.int32) if first_rows is None else first_rows.astype(np.int32)
        if self.values.device != CPU:
            return self.select_by_zeros(row_of_gene, first_rows)
        selected = kernels.select(*(array.numpy() for array in self), row_of_gene, first_rows)
        return type(self)(*map(torch.from_numpy, selected))

    def select_by_zeros(self, row_of_gene: np.ndarray, first_rows: np.ndarray) -> Self:
        """The same on any device. An accelerator adds a zero sooner than it moves the other entries up."""
        rows = self.genes.new_tensor(row_of_gene)[self.genes]
        offsets = rows.new_tensor(first_rows).repeat_interleave(self.indptr.diff(), output_size=len(rows))
        return type(self)(self.values * (rows >= 0), rows.clamp(min=0) + offsets, self.indptr)

    def only(self, is_kept: np.ndarray) -> Self:
        """Leave out most genes once, before several tables that have only the others."""
        return self.select(np.where(is_kept, np.arange(len(is_kept), dtype=np.int32), np.int32(-1)))


@dataclass(frozen=True, eq=False)
class GeneTable:
    """One table for all cells, or several that each cell takes one of."""

    row_of_gene: np.ndarray  # negative for a gene without weights
    weights: np.ndarray  # tables x rows x columns
    _copies: dict[torch.device, torch.Tensor] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, weights: np.ndarray, genes: np.ndarray | None = None, n_genes: int = 0) -> Self:
        """From rows x columns, or several such. The rows are those of all genes, or of some `genes` of `n_genes`."""
        weights = np.ascontiguousarray(weights if weights.ndim == 3 else weights[None], np.float32)
        if genes is None:
            return cls(np.arange(weights.shape[1], dtype=np.int32), weights)
        row_of_gene = np.full(n_genes, -1, np.int32)
        row_of_gene[genes] = np.arange(len(genes))
        return cls(row_of_gene, weights)

    def __call__(self, x: Entries, which: np.ndarray | None = None) -> torch.Tensor:
        """Multiply cells, each by the table `which`. A cell is a bag of rows, weighed by its values."""
        if x.values.device.type == "mps" and torch.__version__ < "2.10":  # which has no embedding_bag there
            return self(Entries(*(each.cpu() for each in x)), which).to("mps")
        device = x.values.device
        if device not in self._copies:
            self._copies[device] = torch.from_numpy(self.weights).flatten(0, 1).to(device)
        values, rows, indptr = x.select(self.row_of_gene, None if which is None else which * self.weights.shape[1])
        weights = self._copies[device]
        return embedding_bag(rows, weights, indptr, mode="sum", per_sample_weights=values, include_last_offset=True)

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, np.ndarray]]:
        return type(self), (self.row_of_gene, self.weights)  # a worker may have another device


class MisfitTable(GeneTable):
    """Tables of all genes x four columns, of which the last takes the squares of a cell's values."""

    def sums(self, x: Entries, which: np.ndarray) -> np.ndarray:
        """Cells x those four."""
        which = which.astype(np.int64)
        if x.values.device != CPU:
            return self.sums_by_bags(x, which)
        return kernels.narrow_sums(*(array.numpy() for array in x), self.weights, which, np.argsort(which))

    def sums_by_bags(self, x: Entries, which: np.ndarray) -> np.ndarray:
        """The same on any device."""
        sums = self(x, which)
        sums[:, -1] = self(x._replace(values=x.values.square()), which)[:, -1]
        return sums.cpu().numpy()
