"""Batches in a `DataLoader`'s worker, painted straight into memory that the main process can map.

torch would copy each batch into new shared memory, and getting that from the system takes longer than painting it.
So a worker uses its blocks again. Each use opens the block anew and locks it, and the system keeps that lock until
every process has closed its tensor.
"""

import math
import mmap
import os
import sys
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from agentnet_wm.screens.lazy_arrays import Array, Picture
from agentnet_wm.training.pytorch import import_torch
from agentnet_wm.training.ranks import worker_share

_WORTH_SHARING = 1 << 20
_MOST_BLOCKS = 32  # beyond that, someone is keeping the batches


class _Block(NamedTuple):
    owner: int
    descriptor: int
    memory: mmap.mmap


_blocks: list[_Block] = []
_leases: dict[int, int] = {}
"""By the id of an array that is a whole block, the descriptor that holds its lock."""


def painted_for_a_batch(picture: Picture) -> Array:
    size = math.prod(picture.shape) * picture.dtype.itemsize
    if size < _WORTH_SHARING or sys.platform != "linux" or not worker_share() or not (leased := _leased(size)):
        return picture.array()
    memory, descriptor = leased
    lease = np.frombuffer(memory, picture.dtype, math.prod(picture.shape))
    _leases[id(lease)] = descriptor
    weakref.finalize(lease, lambda key: os.close(_leases.pop(key)), id(lease))
    return picture.fill(lease.reshape(picture.shape))


def _leased(size: int) -> tuple[mmap.mmap, int] | None:
    import fcntl

    owner = hash((os.getpid(), threading.get_ident()))
    for block in [each for each in _blocks if each.owner == owner and size <= len(each.memory) <= 2 * size] + [None]:
        with suppress(OSError):  # it is in use, or the system has no such memory
            if not (own := block) and len(_blocks) < _MOST_BLOCKS:
                os.ftruncate(new := os.memfd_create("agentnet-wm"), size)
                _blocks.append(own := _Block(owner, new, mmap.mmap(new, size)))
            if own:
                with open(f"/proc/self/fd/{own.descriptor}", "r+b", 0) as file:  # noqa: PTH123
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return own.memory, os.dup(file.fileno())
    return None


def as_one(arrays: Sequence[Any]) -> Array | None:
    """The batch that these arrays were painted in, if they are still its rows."""
    whole = getattr(arrays[0], "base", None)
    if not (isinstance(whole, np.ndarray) and whole.ndim == 1 and whole.size == len(arrays) * arrays[0].size):
        return None
    batch = whole.reshape(len(arrays), *arrays[0].shape)
    pairs = zip(batch, arrays, strict=True)
    return (
        batch
        if all(row.__array_interface__ == getattr(each, "__array_interface__", None) for row, each in pairs)
        else None
    )


def as_tensor(array: Array) -> Any:
    torch = import_torch()
    tensor = torch.from_numpy(array)
    if (descriptor := _leases.get(id(array.base))) is None or array.size != getattr(array.base, "size", None):
        return tensor
    # It is how torch itself rebuilds a worker's tensor. No public call maps a descriptor.
    storage = torch.UntypedStorage._new_shared_fd_cpu(descriptor, array.nbytes)
    return torch.empty(0, dtype=tensor.dtype).set_(storage, 0, tensor.shape, tensor.stride())
