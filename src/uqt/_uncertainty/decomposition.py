"""Splitting predictive uncertainty into the model's and the data's share."""

import math

import torch


def entropy(proba: torch.Tensor) -> torch.Tensor:
    """Entropy over the last axis, from 0 to 1."""
    return proba.clamp_min(1e-30).log_().mul_(proba).sum(-1).div_(-math.log(proba.shape[-1])).clamp_(0, 1)


def sum_up(draws: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Turn draws x cells x classes of probabilities into their mean, and the share of its entropy between the draws.

    That share of the entropy is the mutual information. One draw cannot be split, and gives NaN.
    """
    proba = draws.mean(0)
    if len(draws) == 1:
        return proba, torch.full_like(proba[:, 0], math.nan)
    total = entropy(proba)
    return proba, ((total - entropy(draws).mean(0)) / total.clamp_min(1e-30)).clamp_(0, 1)


def expected_entropy(proba: torch.Tensor, concentration: torch.Tensor) -> torch.Tensor:
    """The mean entropy, from 0 to 1, of a Dirichlet distribution with the mean `proba` (Charpentier et al. 2020)."""
    counts = (proba * concentration[:, None]).add_(1).digamma_()
    return counts.neg_().add_((concentration[:, None] + 1).digamma_()).mul_(proba).sum(1).div_(math.log(proba.shape[1]))
