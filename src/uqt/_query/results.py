"""The results of a run, gathered a chunk of cells at a time under the names that they are stored by."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from uqt._query.decision import Decision
from uqt._query.populations import Populations
from uqt._schema import MATRICES
from uqt._views.matrix import as_slice


@dataclass
class Results:
    """Everything that one run says of its cells."""

    n_cells: int
    keep_probabilities: bool
    #: Arrays with one entry a cell. After a run on Dask, those with a column a class are lazy.
    columns: dict[str, Any] = field(default_factory=dict)
    #: Plain values that describe the run: rates, thresholds and the like.
    details: dict[str, Any] = field(default_factory=dict)
    decision: Decision | None = None
    populations: Populations | None = None

    def __post_init__(self) -> None:
        self.in_query = np.ones(self.n_cells, bool)
        self.done = np.zeros(self.n_cells, bool)

    def put(self, positions: np.ndarray, named: dict[str, np.ndarray]) -> None:
        """Record the results of the cells at increasing `positions`."""
        place = as_slice(positions)
        for name, values in named.items():
            if name in MATRICES and not self.keep_probabilities:
                continue
            if name not in self.columns:
                self.columns[name] = np.empty((self.n_cells, *values.shape[1:]), values.dtype)
            self.columns[name][place] = values
        self.done[place] = True
