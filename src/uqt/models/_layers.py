"""Layers of the papers' networks. Each holds several independent members, as members x cells x features."""

import math

import torch
from torch import nn
from torch.nn import functional as F

from uqt.models._base import Tensors


class Linear(nn.Module):
    """A linear layer; with a `bound`, its weight is W / max(1, spectral norm / bound)."""

    left: torch.Tensor

    def __init__(self, n_in: int, n_out: int, bound: float | None = None, members: int = 1) -> None:
        super().__init__()
        self.bound = bound
        self.weight = nn.Parameter(torch.empty(members, n_in, n_out).uniform_(-1, 1) / math.sqrt(n_in))
        self.bias = nn.Parameter(torch.zeros(members, 1, n_out))
        self.register_buffer("left", F.normalize(torch.randn(members, 1, n_in), dim=2))

    def bounded_weight(self) -> torch.Tensor:
        """The weight in use. While training, each call takes one step of power iteration."""
        if self.bound is None:
            return self.weight
        if self.training:
            with torch.no_grad():
                self.left = F.normalize(self.left @ self.weight @ self.weight.mT, dim=2)
        return self.weight / ((self.left @ self.weight).norm(dim=2, keepdim=True) / self.bound).clamp(min=1)

    def converge(self) -> None:
        """Finish the power iteration, so that the bound holds exactly."""
        if self.bound is not None:
            self.left = torch.linalg.svd(self.weight.detach().cpu(), full_matrices=False).U[:, None, :, 0].to(self.left)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Apply each member to its cells."""
        return torch.baddbmm(self.bias, x, self.bounded_weight())


class NormalisedLinear(nn.Module):
    """A linear layer and batch normalisation. With a `bound`, neither stretches distances by more than that."""

    def __init__(self, n_in: int, n_out: int, bound: float | None, members: int) -> None:
        super().__init__()
        self.linear = Linear(n_in, n_out, bound, members)
        self.norm = nn.BatchNorm1d(members * n_out, affine=False)
        self.gain = nn.Parameter(torch.ones(members, 1, n_out))
        self.offset = nn.Parameter(torch.zeros(members, 1, n_out))

    def bounded_gain(self) -> torch.Tensor:
        """The normalisation's gain, divided by max(1, its Lipschitz constant / bound)."""
        if self.linear.bound is None:
            return self.gain
        stretch = (self.gain.abs() / self.running_spread()).amax(2, keepdim=True)
        return self.gain / (stretch / self.linear.bound).clamp(min=1)

    def running_spread(self) -> torch.Tensor:
        """What the normalisation divides by at prediction."""
        assert self.norm.running_var is not None
        return (self.norm.running_var + self.norm.eps).sqrt().view_as(self.gain)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Apply each member to its cells."""
        side_by_side = self.linear(x).transpose(0, 1)
        normalised = self.norm(side_by_side.flatten(1)).view(side_by_side.shape).transpose(0, 1)
        return torch.addcmul(self.offset, normalised, self.bounded_gain())

    def folded(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The weight and bias of the one linear map that both steps make at prediction."""
        assert self.norm.running_mean is not None
        factor = self.bounded_gain() / self.running_spread()
        centred_bias = self.linear.bias - self.norm.running_mean.view_as(factor)
        return self.linear.bounded_weight() * factor, centred_bias * factor + self.offset


class ResidualStack(nn.Module):
    """h = W x + b, then blocks of h <- h + dropout(ReLU(W h + b))."""

    def __init__(self, n_in: int, width: int, n_blocks: int, dropout: float, bound: float | None) -> None:
        super().__init__()
        self.dropout = dropout
        self.first = Linear(n_in, width, bound)
        self.blocks = Linear(width, width, bound, members=n_blocks)

    def weights(self) -> Tensors:
        """What `residual_features` needs."""
        return {
            "first_weight": self.first.bounded_weight()[0],
            "first_bias": self.first.bias[0],
            "block_weights": self.blocks.bounded_weight(),
            "block_biases": self.blocks.bias,
        }

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Map cells to features."""
        return residual_features(self.weights(), x, self.dropout if self.training else 0)


def residual_features(weights: Tensors, x: torch.Tensor, dropout: float = 0) -> torch.Tensor:
    """Run a `ResidualStack` from its weights."""
    h = torch.addmm(weights["first_bias"], x, weights["first_weight"])
    for weight, bias in zip(weights["block_weights"], weights["block_biases"], strict=True):
        h = h + drop(torch.addmm(bias, h, weight).relu_(), dropout)
    return h


def drop(x: torch.Tensor, rate: float) -> torch.Tensor:
    """Dropout. On a CPU, comparing uniform numbers is quicker than torch's Bernoulli draws."""
    return x * torch.rand_like(x).ge_(rate).div_(1 - rate) if rate else x


def antithetic_noise(*shape: int, dim: int) -> torch.Tensor:
    """Gaussian noise in opposite pairs along `dim`, so that a few fixed draws favour no class."""
    noise = torch.randn(shape)
    return torch.stack([noise, -noise], dim + 1).flatten(dim, dim + 1).narrow(dim, 0, shape[dim]).contiguous()
