"""The words of `uqt_annotation` that are no labels."""

import re
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

_STATE = re.compile(r"(.+) \(state( .+)?\)", re.DOTALL)
_WORDS = re.compile(
    r"(ambiguous|mixed|doublets?( \d+)?|low quality|(novel|state|(novel )?candidate)( \d+)?)( \(status\))?"
)


def status_word(word: str, labels: Collection[object]) -> str:
    """A word such as `novel`, kept apart from a type of that name."""
    return f"{word} (status)" if word in labels else word


def is_own_word(name: str) -> bool:
    """Whether uqt calls cells so that it cannot name."""
    return _WORDS.fullmatch(name) is not None


def state_name(label: object, population: str) -> str:
    """A state's annotation starts with its type."""
    return f"{label} (state {population.removeprefix('state ')})"


def type_of_state(name: object, labels: Collection[str]) -> str | None:
    """The type that an annotation is a state of, if it is one."""
    match = _STATE.fullmatch(str(name))
    return match[1] if match and match[1] in labels and name not in labels else None


def states_among(names: Iterable[str], labels: Iterable[object]) -> list[str]:
    """Those annotations that are states."""
    known = set(map(str, labels))
    return [name for name in names if type_of_state(name, known)]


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
        if (label := type_of_state(name, known)) is not None:
            return f"{label} (state)"
        is_population = name.startswith("novel ") and name not in known and "|" not in name
        return status_word("novel", known) if is_population else name

    return pd.Categorical(pd.Series(annotation).map(plain, na_action="ignore"))
