"""The results of a run, gathered a chunk of cells at a time under the names that they are stored by."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from uqt._annotator.scores import Decisions
from uqt._features.matrix import as_slice
from uqt._schema import LabelTree


@dataclass
class Results:
    """Everything that one run says of its cells."""

    n_cells: int
    tree: LabelTree
    keep_probabilities: bool
    #: Arrays with one entry a cell. After a run on Dask, those with a column a class are lazy.
    columns: dict[str, Any] = field(default_factory=dict)
    #: Plain values that describe the run: rates, thresholds and the like.
    details: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.done = np.zeros(self.n_cells, bool)

    def put(self, positions: np.ndarray, decisions: Decisions) -> None:
        """Record the decisions on the cells at increasing `positions`."""
        place = as_slice(positions)
        for name, values in self._named(decisions).items():
            if name not in self.columns:
                self.columns[name] = np.empty((self.n_cells, *values.shape[1:]), values.dtype)
            self.columns[name][place] = values
        self.done[place] = True

    def _named(self, decisions: Decisions) -> dict[str, np.ndarray]:
        scores, finest = decisions.scores, decisions.levels[-1]
        named = {
            "label": finest.label,
            "confidence": finest.confidence,
            "status": decisions.status,
            "predictive_uncertainty": scores.predictive_uncertainty,
            "model_uncertainty": scores.predictive_uncertainty - scores.data_uncertainty,
            "data_uncertainty": scores.data_uncertainty,
            "novelty": scores.novelty,
            "novelty_pvalue": decisions.novelty_pvalue,
            "runner_up": decisions.runner_up,
        }
        if len(decisions.levels) > 1:
            named["resolved_label"] = np.full(len(finest.label), -1, np.int16)
            for i, (name, level) in enumerate(zip(self.tree.levels, decisions.levels, strict=True)):
                named |= {f"label_{name}": level.label, f"confidence_{name}": level.confidence}
                named["resolved_label"][level.accepted] = self.tree.among_all_nodes(i)[level.label[level.accepted]]
        return named | ({"proba": scores.proba, "set": decisions.set} if self.keep_probabilities else {})
