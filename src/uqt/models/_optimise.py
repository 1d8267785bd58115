"""The one training loop."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
from torch.optim.lr_scheduler import CosineAnnealingLR, OneCycleLR

from uqt._messages import track


def minimise(
    loss: Callable[[], torch.Tensor],
    parameters: Iterable[torch.Tensor] | Iterable[dict[str, Any]],
    *,
    n_steps: int,
    learning_rate: float,
    weight_decay: float,
    schedule: Literal["cosine", "one cycle"],
    should_stop: Callable[[int], bool] = lambda _: False,
) -> None:
    """Run AdamW on `parameters` in place. After each step, `should_stop` gets the number of steps taken."""
    optimiser = torch.optim.AdamW(parameters, learning_rate, weight_decay=weight_decay, fused=True)
    if schedule == "cosine":
        rates: Any = CosineAnnealingLR(optimiser, n_steps)
    else:
        rates = OneCycleLR(optimiser, learning_rate, total_steps=n_steps)
    for step in track(range(1, n_steps + 1)):
        optimiser.zero_grad()
        with torch.enable_grad():
            loss().backward()
        optimiser.step()
        rates.step()
        if should_stop(step):
            break
