"""The classes of uqt's warnings, to filter them by.

Examples
--------
>>> import warnings
>>> warnings.simplefilter("error", uqt.exceptions.MappingWarning)
"""

__all__ = [
    "CalibrationWarning",
    "EvaluationWarning",
    "GeneWarning",
    "InputWarning",
    "MappingWarning",
    "ScaleWarning",
    "SpareRowsWarning",
    "TrainingWarning",
    "UqtWarning",
]


class UqtWarning(UserWarning):
    """Any warning of uqt's."""


class InputWarning(UqtWarning):
    """Part of a file or an object was left out, or looks mistaken."""


class SpareRowsWarning(InputWarning):
    """A sample sheet lists samples that were not read."""


class GeneWarning(UqtWarning):
    """The query lacks genes that the model uses."""


class ScaleWarning(UqtWarning):
    """Expression is in other units than the reference's, or in units that depend on the cohort."""


class TrainingWarning(UqtWarning):
    """Fitting fell short of what was asked."""


class CalibrationWarning(UqtWarning):
    """A requested rate cannot be shown to hold."""


class MappingWarning(UqtWarning):
    """A query batch was not brought into line with the reference."""


class EvaluationWarning(UqtWarning):
    """A score or a comparison is undefined, biased or incomplete."""
