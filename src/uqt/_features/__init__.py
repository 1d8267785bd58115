"""From a matrix as users store it to the features that a classifier takes."""

from uqt._features.counts import Counts
from uqt._features.embedding import Embedding
from uqt._features.expression import Expression
from uqt._features.preprocessor import Preprocessor

#: The kinds of features, by the name that `features=` takes.
FEATURES: dict[str, type[Preprocessor]] = {
    "embedding": Embedding,
    "counts": Counts,
    "expression": Expression,
}
