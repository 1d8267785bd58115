"""The words of `uqt_annotation` that are no labels."""

import re
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from uqt._schema import KINDS

_IN_POPULATION = re.compile(r"(.+) \((state|novel)( .+)?\)", re.DOTALL)
_WORDS = re.compile(
    r"(ambiguous|mixed|doublets?( \d+)?|low quality|(novel|state|(novel )?candidate)( \d+)?)( \(status\))?"
)


def status_word(word: str, labels: Collection[object]) -> str:
    """A word such as `novel`, kept apart from a type of that name."""
    return f"{word} (status)" if word in labels else word


def is_own_word(name: str) -> bool:
    """Whether uqt calls cells so that it cannot name."""
    return _WORDS.fullmatch(name) is not None


def in_population(name: str | None, population: str, kind: str) -> str:
    """The annotation of a population's cells that have this trusted name, as in `T or NK (novel 1)`."""
    suffix = f"{KINDS[kind]} {population.removeprefix(f'{KINDS[kind]} ')}"
    return suffix if name is None else f"{name} ({suffix})"


def is_in_population(name: str) -> bool:
    """Whether it is a name followed by the number of a state or a new type."""
    match = _IN_POPULATION.fullmatch(name)
    return match is not None and re.fullmatch(r"( \d+)?", match[3] or "") is not None


def name_before(annotation: object, word: str, labels: Collection[str]) -> str | None:
    """The label that an annotation is a `"state"` of, or the lineage that it is `"novel"` in, if it is."""
    match = _IN_POPULATION.fullmatch(str(annotation))
    return match[1] if match and match[2] == word and match[1] in labels and annotation not in labels else None


def states_among(names: Iterable[str], labels: Iterable[object]) -> list[str]:
    """Those annotations that are states."""
    known = set(map(str, labels))
    return [name for name in names if name_before(name, "state", known)]


def renamed_cells(annotation: pd.Categorical, cells: np.ndarray, codes: np.ndarray, names: list[str]) -> pd.Categorical:
    """Give some cells the `names` at their `codes`."""
    categories = pd.Index(list(dict.fromkeys([*annotation.categories, *names])))
    new_codes = annotation.codes.astype(np.int32)
    new_codes[cells] = categories.get_indexer(names)[codes]
    return pd.Categorical.from_codes(new_codes, categories)


def without_numbers(annotation: pd.Categorical, labels: Collection[object]) -> pd.Categorical:
    """Drop the populations' names, which mean something else in each of several runs."""
    known = set(map(str, labels))

    def plain(name: str) -> str:
        if name in known:
            return name
        if match := _IN_POPULATION.fullmatch(name):
            return f"{match[1]} ({match[2]})"
        return status_word("novel", known) if name.startswith("novel ") and "|" not in name else name

    return pd.Categorical(pd.Series(annotation).map(plain, na_action="ignore"))
