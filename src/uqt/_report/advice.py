"""What to do next, given how a run went."""

from collections.abc import Mapping
from typing import Any

from uqt._messages import listing
from uqt._schema import SIMULATED

REASONS = {
    "no counts": "Nothing was measured.",
    "low quality": "It is dying or nearly empty, or shows far fewer genes than its type.",
    "normal tissue": "It looks like tissue without tumour.",
    "normal tissue or unseen cancer": "Normal tissue, or a cancer that the reference lacks.",
    "failed mapping": "Its whole batch is unlike the reference.",
    "doublet": "Two cells of different types in one droplet: its label and its runner-up.",
    "unlike the reference": "A new type or state, or a batch effect.",
    "genes disagree": "Its genes do not fit the type that it is closest to.",
    "unusual neighbours": "Other cells fit its label much better, so it may be of a close relative of that type.",
    "like an excluded type": "It most resembles a type that was ruled out.",
    "between types": "More than one type fits.",
    "error rate not shown": "The labelled cells could not show so low an error rate.",
    "below threshold": "One type leads, but not by enough.",
    "no background": "The model has seen no normal tissue, so it cannot rule that out.",
}
_MANY_AMBIGUOUS = 0.2


def next_steps(page: Mapping[str, Any]) -> list[str]:
    """The steps that fit this run, the most urgent first."""
    record, unit, steps = page["record"], page["unit"], []
    failed, shifted = (
        [batch["name"] for batch in page["batches"] if batch["verdict"] == v] for v in ("failed", "shifted")
    )
    n_ambiguous = 0
    if pooled := page["pooled"]:  # labelling doublets and poor cells would not help
        n_ambiguous = pooled["statuses"].get("ambiguous", 0) - pooled["n_doublets"] - pooled["n_poor"]
    if failed:
        steps.append(f"Check the genes, units, species and tissue of {listing(failed)}, and annotate again.")
    has_guarantee = "n_calibration_rows" in record.reference
    # Tissue samples do not adapt by default, and a guarantee covers only runs like its own.
    if shifted and not record.adapt and unit == "cell" and not has_guarantee:
        steps.append(
            f"Annotate again with adapt=True (--adapt), which helps shifted batches such as {listing(shifted, 5)}."
        )
    if missing := record.missing_genes:
        steps.append(
            f"The data lack {len(missing):,} of the model's genes ({listing(missing, 5)}). Give all genes, if you have "
            "them."
        )
    if record.converted_from:
        steps.append(f"The values looked like {record.converted_from} and were converted, but not for gene length.")
    if any(population["kind"] == "new type" for population in page["new"].get("population") or ()):
        steps.append("Look up each new type's genes. If it is real, name it with uqt.tl.update.")
    if unit == "sample":
        if record.organs is None:
            steps.append(
                "The model has not seen normal tissue, and takes a biopsy that is mostly liver or lung for that "
                "organ's cancer. Fit with background=, or pass background=False if no sample holds normal tissue."
            )
        return [*steps, "uqt is for research. It is not a diagnostic test."]
    if n_ambiguous > _MANY_AMBIGUOUS * page["n"]:
        steps.append("Many cells are ambiguous. Label the hundred that uqt.tl.suggest picks, and run uqt.tl.update.")
    if not has_guarantee:
        basis = "cells simulated from mean profiles" if SIMULATED in record.reference else "the reference"
        steps.append(
            f"The error rate is an estimate that rests on {basis}. For a guarantee, label a few "
            "hundred random cells for uqt.tl.calibrate."
        )
    return steps
