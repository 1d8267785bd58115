"""The one place where a cell gets its status, its reason and its annotation."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from uqt._query.populations import Findings, Populations
from uqt._schema import ARTEFACTS, POOR, REASONS, STATUSES, is_among
from uqt._words import renamed_cells, state_name, status_word


class Decision(NamedTuple):
    """The columns of that name."""

    status: pd.Categorical
    reason: pd.Categorical
    annotation: pd.Categorical


def decide(cells: Findings, populations: Populations | None) -> Decision:
    """A population speaks only for those of its cells that are neither confident nor poor."""
    is_poor = is_among(cells.reason, POOR)
    is_open = ~cells.is_confident & ~is_poor
    kinds = pd.Series(dtype=object) if populations is None else populations.found["kind"]
    codes = np.full(len(is_open), -1) if populations is None else populations.found_codes
    new_type, state, doublets = (
        is_open & np.append(kinds == kind, False)[codes] for kind in ("new type", "new state", "doublets")
    )

    # The score takes a type that the reference lacks for a mixture of two that it has.
    reason = cells.reason.copy()
    reason[new_type & is_among(reason, ["doublet"])] = REASONS.index("unusual neighbours")
    reason[doublets] = REASONS.index("doublet")
    is_doublet = is_among(reason, ["doublet"])
    is_novel = new_type | (cells.is_unlike & ~state & ~is_among(reason, ARTEFACTS))
    status = np.where(cells.is_confident, STATUSES.index("confident"), STATUSES.index("ambiguous"))
    status[is_novel] = STATUSES.index("novel")

    nodes = list(cells.trusted.categories)
    words = [status_word(word, nodes) for word in ("ambiguous", "novel", "doublet", "low quality")]
    word = np.select([is_poor, is_doublet, is_novel], [3, 2, 1], 0)
    is_named = cells.trusted.notna() & ~(is_open & (codes >= 0))
    annotation = pd.Categorical.from_codes(np.where(is_named, cells.trusted.codes, len(nodes) + word), nodes + words)
    new_names = [name if name.startswith("novel") else f"novel {name}" for name in kinds.index]
    annotation = renamed_cells(annotation, new_type, codes[new_type], new_names)
    state &= ~is_doublet
    distinct, pairs = np.unique(np.column_stack([cells.label.codes, codes])[state], axis=0, return_inverse=True)
    state_names = [state_name(cells.label.categories[label], kinds.index[code]) for label, code in distinct]
    annotation = renamed_cells(annotation, state, pairs.ravel(), state_names)

    status[cells.label.isna()] = -1
    annotation[cells.label.isna()] = np.nan
    return Decision(
        status=pd.Categorical.from_codes(status, STATUSES),
        reason=pd.Categorical.from_codes(reason, REASONS),
        annotation=annotation.remove_unused_categories(),
    )
