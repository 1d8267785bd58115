"""Compiling loops with numba. Each frees the interpreter, so that chunks of cells can run in threads."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from numba import njit


def compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile at the first call, and keep the code on disk for later processes."""
    jit = partial(njit, function, nogil=True, error_model="numpy", **options)
    try:
        dispatcher: Any = jit(cache=True)
    except RuntimeError:  # a read-only container has no folder to keep it in
        return jit()
    save = dispatcher._cache.save_overload

    def save_if_possible(*code: Any) -> None:
        with suppress(OSError):  # a full disk or a quota costs only the next process's time
            save(*code)

    dispatcher._cache.save_overload = save_if_possible
    return dispatcher


def vectorised(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same, with sums taken in any order, which lets the processor take several terms at once."""
    return compiled(function, fastmath={"reassoc", "contract", "nsz"})
