"""Splitting predictive uncertainty into the model's and the data's share."""

import math

import torch


def decompose(draws: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Turn draws x cells x classes of probabilities into their mean, its entropy, and the draws' mean entropy.

    The entropies, in [0, 1], are predictive and data uncertainty, and their difference is the mutual information. One
    draw cannot be split, and gives NaN for the last.
    """
    proba = draws.mean(0)
    predictive = _entropy(proba)
    if len(draws) == 1:
        return proba, predictive, torch.full_like(predictive, math.nan)
    return proba, predictive, torch.minimum(_entropy(draws).mean(0), predictive)


def smooth(draws: torch.Tensor, share: torch.Tensor) -> None:
    """Move a `share` of each cell's probability to a guess, in place.

    Each draw guesses its own slice of the classes. Their mean is uniform, so no label changes.
    """
    n_draws, _, n_classes = draws.shape
    edges = torch.linspace(0, n_draws, n_classes + 1, device=draws.device)
    guesses = (edges - torch.arange(n_draws, device=draws.device)[:, None]).clamp_(0, 1).diff()
    draws.lerp_(guesses[:, None], share[:, None])


def _entropy(proba: torch.Tensor) -> torch.Tensor:
    return proba.clamp_min(1e-30).log_().mul_(proba).sum(-1).div_(-math.log(proba.shape[-1])).clamp_(0, 1)
