"""Working on several chunks of sparse cells at once. SciPy gives each of its steps one core."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_MOST_THREADS = 4  # each holds a chunk

T = TypeVar("T")
R = TypeVar("R")


def in_threads(function: Callable[[T], R], chunks: Sequence[T]) -> Iterator[R]:
    """Map in order, on no more threads than the caller allows torch."""
    import torch

    from uqt._compute import own_precision

    if (n_threads := min(torch.get_num_threads(), _MOST_THREADS, len(chunks))) < 2:
        yield from map(function, chunks)
        return
    with own_precision(torch.device("cpu")), ThreadPoolExecutor(n_threads) as pool:
        yield from pool.map(function, chunks)
