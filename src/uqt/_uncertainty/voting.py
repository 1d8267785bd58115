"""Joining the probabilities that two voters give, and reading the winner. Cells x classes stay on their device."""

import numpy as np
import torch

from uqt._compute import map_blocks
from uqt._schema import LabelTree, Top


def top_labels(proba: torch.Tensor, agreement: torch.Tensor | None, tree: LabelTree) -> Top:
    """From cells x classes, and from a second opinion on them if there is one."""
    parents = [proba.new_tensor(tree.parents(level)) for level in range(len(tree.levels) - 1, 0, -1)]

    def tops(*blocks: torch.Tensor) -> list[torch.Tensor]:
        levels = [_top_two(blocks[0], blocks[-1])]
        for membership in parents:
            blocks = tuple((block @ membership).clamp_(max=1) for block in blocks)
            levels.insert(0, _top_two(blocks[0], blocks[-1]))
        return [torch.stack(values, 1) for values in zip(*levels, strict=True)]

    opinions = [proba] if agreement is None else [proba, agreement]
    return Top(*map_blocks(tops, *opinions, device=proba.device, values_per_row=proba.shape[1]))


def _top_two(proba: torch.Tensor, agreement: torch.Tensor) -> tuple[torch.Tensor, ...]:
    confidence, label = proba.max(1)
    second, runner_up = proba.scatter(1, label[:, None], -1).max(1)
    margin = confidence.clamp_min(1e-30).log_() - second.clamp_(min=1e-30).log_()
    return label.short(), runner_up.short(), confidence, margin, agreement.gather(1, label[:, None])[:, 0]


def with_abstentions(votes: torch.Tensor, abstains: np.ndarray, proba: torch.Tensor) -> torch.Tensor:
    """Leave the classes that a voter knows too little of their share in `proba`, and give its votes the rest."""
    if not abstains.any():
        return votes
    kept = proba * proba.new_tensor(abstains)
    votes = votes * proba.new_tensor(~abstains)
    rest = 1 - kept.sum(1, keepdim=True).clamp_(max=1)
    return kept.addcmul_(votes, rest / votes.sum(1, keepdim=True).clamp_(min=1e-30))


def geometric_mean(first: torch.Tensor, second: torch.Tensor, floor: float) -> tuple[torch.Tensor, np.ndarray]:
    """Return the normalised geometric mean of two cells x classes, and the Bhattacharyya distance between them.

    The second voter spreads a share `floor` over all classes, so that it cannot rule one out.
    """
    product = (second + floor / second.shape[1]).mul_(first).sqrt_()
    overlap = product.sum(1, keepdim=True)
    return product.div_(overlap), -np.log(overlap[:, 0].cpu().numpy()).clip(max=0)
