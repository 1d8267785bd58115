"""Running torch code over rows: devices, blocks and seeds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

CPU = torch.device("cpu")

# Large enough to hide the cost of a call, small enough for intermediate results to stay in the cache.
# An accelerator has no such cache to fit, and only its memory bounds a block.
_BLOCK_ROWS = {"cpu": 1024, "cuda": 16_384, "mps": 8192}
_BLOCK_VALUES = {"cpu": 2**23, "cuda": 2**27, "mps": 2**25}
# Matrix products round differently for a few rows than for many, so short blocks are padded with a copy.
_ROW_MULTIPLE = 64


def resolve_device(device: str | torch.device | None) -> torch.device:
    """Return the device asked for; for `None`, CUDA where there is one and otherwise the CPU."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind = str(device).partition(":")[0]
    if kind not in _BLOCK_ROWS:
        raise ValueError(f"device={device!r} is not known. Use 'cpu', 'cuda', 'mps' or None.")
    if not getattr(torch, kind).is_available():
        raise ValueError(f"device={device!r} is not available to torch on this machine. Use device='cpu'.")
    return torch.device(device)


def to_tensors(arrays: Mapping[str, np.ndarray], device: torch.device) -> dict[str, torch.Tensor]:
    """Copy arrays to a device."""
    return {name: torch.tensor(array, device=device) for name, array in arrays.items()}


def to_arrays(tensors: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    """Copy tensors from their device."""
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def torch_generator(rng: np.random.Generator, device: torch.device) -> torch.Generator:
    """Seed a private generator, which leaves torch's global one as the caller set it."""
    return torch.Generator(device).manual_seed(int(rng.integers(2**63)))


@contextmanager
def seeded(rng: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators for code that takes no other, and put them back afterwards."""
    seed, accelerators = int(rng.integers(2**63)), [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        torch.default_generator.manual_seed(seed)
        for accelerator in accelerators:
            state = torch.Generator(accelerator).manual_seed(seed).get_state()
            getattr(torch, device.type).set_rng_state(state, accelerator)
        yield


@contextmanager
def own_precision(device: torch.device) -> Iterator[None]:
    """Compute in float32, whatever type, autocast and TF32 the caller has set, and put those back afterwards."""
    theirs = torch.get_default_dtype()
    with ExitStack() as restore:
        restore.enter_context(torch.autocast(device.type, enabled=False))
        if theirs != torch.float32:
            restore.callback(torch.set_default_dtype, theirs)
            torch.set_default_dtype(torch.float32)
        _without_tf32(restore)
        yield


def _without_tf32(restore: ExitStack) -> None:
    try:
        theirs = torch.get_float32_matmul_precision()
    except RuntimeError:  # it was set for each backend, as torch allows since 2.9
        for backend in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):  # type: ignore[attr-defined]
            restore.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            backend.fp32_precision = "ieee"
        return
    if theirs != "highest":
        restore.callback(torch.set_float32_matmul_precision, theirs)
        torch.set_float32_matmul_precision("highest")


def squared_distances(x: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    """Rows x centres, as one matrix product. Rounding can leave a value slightly below zero."""
    rows = torch.cat([x, x.square().sum(1, keepdim=True), torch.ones_like(x[:, :1])], 1)
    columns = torch.cat([-2 * centres, torch.ones_like(centres[:, :1]), centres.square().sum(1, keepdim=True)], 1)
    return rows @ columns.T


def over_blocks(
    function: Callable[..., Sequence[torch.Tensor]],
    *arrays: np.ndarray | torch.Tensor,
    device: torch.device,
    values_per_row: int = 1,
    target: torch.device | None = None,
) -> list[torch.Tensor]:
    """Apply a row-wise function to the same block of each array at a time, and join its results along the rows.

    They stay on the device, unless there is another `target`.
    """
    results: list[torch.Tensor] = []
    n_rows, max_rows = len(arrays[0]), _BLOCK_VALUES[device.type] // values_per_row
    step = min(_BLOCK_ROWS[device.type], max(1, max_rows // _ROW_MULTIPLE) * _ROW_MULTIPLE)
    with torch.no_grad(), own_precision(device):
        for start in range(0, max(n_rows, 1), step):
            parts = function(*(_padded(array[start : start + step], device) for array in arrays))
            if not results:
                results = [part.new_empty((n_rows, *part.shape[1:]), device=target or device) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[start : start + step] = part[: n_rows - start]
    return results


def map_blocks(
    function: Callable[..., Sequence[torch.Tensor]],
    *arrays: np.ndarray | torch.Tensor,
    device: torch.device,
    values_per_row: int = 1,
) -> list[np.ndarray]:
    """The same, to arrays."""
    results = over_blocks(function, *arrays, device=device, values_per_row=values_per_row, target=CPU)
    return [result.numpy() for result in results]


def _padded(rows: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    block = torch.from_numpy(np.array(rows, np.float32)).to(device) if isinstance(rows, np.ndarray) else rows
    if not len(block):
        return block.new_zeros((_ROW_MULTIPLE, *block.shape[1:]))
    if n_missing := -len(block) % _ROW_MULTIPLE:
        return torch.cat([block, block[:1].expand(n_missing, *block.shape[1:])])  # a pipeline may refuse zeros
    return block
