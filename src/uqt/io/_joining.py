"""Finding the column of a table that names the cells or the samples."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from uqt._messages import listing
from uqt._views.gene_names import are_numbers, counts_up
from uqt.io._vocabulary import ID_COLUMNS, plain

#: The title that R, pandas or uqt give the rows' names.
UNTITLED = re.compile(r"|X|index|column_1|Unnamed: \d+|row\.?names")


class Join(NamedTuple):
    """A column's ids and the object's own names, spelt alike."""

    title: str
    ids: pd.Index
    names: pd.Index

    @property
    def positions(self) -> np.ndarray:
        """Each row's position among the names; -1 for a stranger."""
        first = np.flatnonzero(~self.names.duplicated())
        return np.append(first, -1)[self.names[first].get_indexer(self.ids)]


def join_by_id(spellings: Iterable[Iterable[Join]], option: str) -> Join:
    """Take the column that names most, if no other that names about as many pairs the rows differently.

    The `spellings` get ever looser, and are tried until all rows are found. The `option` names the column instead.
    """
    joins: dict[str, Join] = {}
    n_found: dict[str, int] = {}
    for spelling in spellings:
        for join in spelling:
            n = join.ids[join.positions >= 0].nunique()
            if n > n_found.get(join.title, -1):
                joins[join.title] = join
                n_found[join.title] = n
        if any(n_found[title] == min(len(join.ids), len(join.names)) for title, join in joins.items()):
            break
    ranked = [joins[title] for title in sorted(joins, key=lambda title: -n_found[title])]
    fitting = [join for join in ranked if n_found[join.title] > n_found[ranked[0].title] / 2] or ranked[:1]
    most_distinct = max(join.ids.nunique() for join in fitting)
    fitting = [join for join in fitting if join.ids.nunique() >= 0.9 * most_distinct]  # as no measurement is
    has_titled = any(plain(join.title) in ID_COLUMNS for join in fitting)
    candidates = [join for join in fitting if not (has_titled and _are_row_numbers(join))]
    for best, *others in filter(None, [candidates, list(filter(_is_titled_as_id, candidates))]):
        if all(_agree(best.positions, other.positions) for other in others):
            return best
    raise ValueError(
        f"The columns {listing(join.title for join in candidates)} could each hold the ids, and pair the rows "
        f"differently. Name the right one with {option}."
    )


def _are_row_numbers(join: Join) -> bool:
    return UNTITLED.fullmatch(join.title) is not None and counts_up(join.ids.tolist())


def _is_titled_as_id(join: Join) -> bool:
    """Numbers under such a title may count anything."""
    is_titled = plain(join.title) in ID_COLUMNS or UNTITLED.fullmatch(join.title) is not None
    return is_titled and not are_numbers(join.ids.tolist())


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(((first == second) | (first < 0) | (second < 0)).all())
