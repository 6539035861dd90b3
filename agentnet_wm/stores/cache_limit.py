"""Keeping the cache within its limit, by deleting what was used longest ago.

Whatever was used since a program that is still running first used the cache is spared. Each such program holds a lock
on one file, from the byte that is numbered as the second of that first use onwards.
"""

import math
import os
import shutil
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentnet_wm.core.errors import Error

KINDS = {
    "tiles": "Screens for pairs, windows, siblings and prompts",
    "trees": "Their trees",
    "words": "The text that was read on screens",
    "rows": "Selections, for spawned workers",
    "joins": "Tables of your own that were joined",
    "arrow": "Parts prepared for `datasets`",
    "prompts": "Text-only prompts",
    "tables": "The text of other people's datasets, and what their screens and trees showed",
    "unpacked": "Their screens and trees, where rows are shuffled or an archive is compressed",
    "files": "Files from the Hub and object stores",
    "logs": "Logs and lists of files seen on the Hub, for opening offline",
    "scratch": "The work of running appends, and what failed ones finished",
}

VARIABLE = "AGENTNET_WM_CACHE_GB"

_SHARE_OF_THE_DISK = 0.25
_NEVER = ("scratch", "logs")  # which cannot be made again, or not offline
_SECONDS_BETWEEN = 30

_readers: dict[Path, tuple[int, int]] = {}
"""By cache, this process's descriptor and its first second. Closing any descriptor of that file would end its lock."""
_last_trimmed: dict[Path, float] = {}


class WillNotFit(UserWarning):
    """What is about to be cached is probably larger than the free disk."""


def limit_of(root: Path) -> int:
    if not (given := os.environ.get(VARIABLE)):
        return int(_SHARE_OF_THE_DISK * shutil.disk_usage(_nearest(root)).total)
    with suppress(ValueError):
        if 0 <= (gigabytes := float(given)) < math.inf:
            return int(gigabytes * 1e9)
    raise Error(f"{VARIABLE} should be a number of gigabytes, such as 50; found {given!r}.")


def note_use(root: Path, mark: Path) -> None:
    """`mark` is a file's seal, or the folder of files that have none."""
    with suppress(OSError):  # a cache that is read-only cannot be trimmed either
        _register(root)
        os.utime(mark)


def make_room(root: Path, needed: int = 0, what: str = "") -> None:
    """Before something is made. With an estimate of its size, it also says if that will not fit."""
    if not needed and time.monotonic() < _last_trimmed.get(root, -math.inf) + _SECONDS_BETWEEN:
        return
    _last_trimmed[root], limit = time.monotonic(), limit_of(root)
    with suppress(OSError):
        _register(root)
        held = sorted(_held(root))
        excess = needed + max(sum(size for _, size, _ in held) - limit, -shutil.disk_usage(root).free)
        for used, size, files in held:
            if excess <= 0 or _is_anyones(root, used):
                break
            for file in files:
                file.unlink(missing_ok=True)
            excess -= size
    if needed > (free := shutil.disk_usage(_nearest(root)).free):
        warnings.warn(
            f"{what} may take about {needed / 1e9:,.1f} GB in {root}, where {free / 1e9:,.1f} GB are free. Set "
            "AGENTNET_WM_CACHE to a larger disk, select fewer rows, or stream them.",
            WillNotFit,
            stacklevel=2,
        )


def _held(root: Path) -> Iterator[tuple[int, int, tuple[Path, ...]]]:
    """Only our own files, each with the second of its last use and its size."""
    for parent, _, names in (each for kind in KINDS if kind not in _NEVER for each in os.walk(root / kind)):
        for path in (Path(parent, name) for name in names if name.endswith((".seal", ".tiles"))):
            file, mark = (path.with_suffix(""), path) if path.suffix == ".seal" else (path, path.parent)
            with suppress(FileNotFoundError):
                yield int(mark.stat().st_mtime), file.stat().st_size, (file, path)


def _register(root: Path) -> None:
    if root not in _readers:
        start = int(time.time()) - 1  # a file's clock is a little coarser
        (root / "scratch").mkdir(parents=True, exist_ok=True)  # clearing leaves that folder
        _readers[root] = (descriptor := os.open(root / "scratch/readers.lock", os.O_RDWR | os.O_CREAT, 0o666)), start
        if sys.platform != "win32":  # which refuses to delete a mapped file anyway
            import fcntl

            fcntl.lockf(descriptor, fcntl.LOCK_SH, 0, start)


def _is_anyones(root: Path, used: int) -> bool:
    descriptor, start = _readers[root]
    if used < start and sys.platform != "win32":
        import fcntl

        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, used)
        except OSError:
            return True
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, used)
    return used >= start


def _nearest(folder: Path) -> Path:
    return next(each for each in (folder, *folder.parents) if each.exists())
