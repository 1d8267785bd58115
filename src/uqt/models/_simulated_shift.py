"""Training cells as a new batch might show them."""

import numpy as np
import torch

from uqt._uncertainty.geometry import within_class_covariance

_NOISE_POOL = 16_384


class ShiftSimulator:
    """Draws cells that keep their label but drift towards other cells and get noise shaped like the classes' spread.

    Most cells move a little and a few move far, so a network stays sharp on clean data and learns to doubt the rest.
    """

    #: The noise's covariance is this share of the within-class covariance, and an `independent` one of its diagonal.
    correlated = 0.8

    def __init__(
        self,
        x: np.ndarray,
        y: np.ndarray,
        class_balance: float,
        drift: float,
        noise: float,
        independent: float,
        generator: torch.Generator,
    ) -> None:
        self._generator, self._drift, device = generator, drift, generator.device
        sizes = np.bincount(y)
        self._x = torch.as_tensor(x, device=device)
        self._by_class = torch.as_tensor(np.argsort(y, kind="stable"), device=device)
        self._sizes = torch.as_tensor(sizes, device=device)
        self._starts = self._sizes.cumsum(0) - self._sizes
        self._class_weights = self._sizes.float() ** (1 - class_balance)

        covariance = within_class_covariance(x, y)
        variances, axes = np.linalg.eigh(self.correlated * covariance + independent * np.diag(np.diag(covariance)))
        shape = torch.tensor((noise * axes * np.sqrt(variances.clip(0))).T, dtype=torch.float32, device=device)
        # Drawing fresh correlated noise at every step would cost as much as the network.
        self._noise = torch.randn(_NOISE_POOL, x.shape[1], generator=generator, device=device) @ shape

    def draw(self, *shape: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Return cells of `shape` x features, and their labels."""
        n = int(np.prod(shape))
        labels = torch.multinomial(self._class_weights, n, replacement=True, generator=self._generator)
        picks = self._by_class[self._starts[labels] + self._integers(2**31, n) % self._sizes[labels]]
        rows = self._x.index_select(0, picks)
        u, v = torch.rand(2, n, 1, generator=self._generator, device=rows.device)
        rows.lerp_(self._x.index_select(0, self._integers(len(self._x), n)), self._drift * u * u)
        rows.addcmul_(self._noise.index_select(0, self._integers(_NOISE_POOL, n)), v)
        return rows.view(*shape, -1), labels.view(shape)

    def _integers(self, high: int, n: int) -> torch.Tensor:
        return torch.randint(high, (n,), generator=self._generator, device=self._x.device)
