"""The local cache. Everything in it is derived, is checked before use, and is made again if it has been cleared."""

import errno
import hashlib
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

import tenacity
from filelock import FileLock, Timeout
from xxhash import xxh3_128

from agentnet_wm.core.errors import CacheError, Error
from agentnet_wm.stores.cache_limit import KINDS as KINDS
from agentnet_wm.stores.cache_limit import make_room, note_use
from agentnet_wm.stores.log import StoredFile

REOPENED = ("rows", "joins", "arrow", "prompts")
"""Spawned workers and `datasets` open these files by name, and could not make them again. So clearing spares them."""

_Result = TypeVar("_Result")

_MOST_CLEARINGS = 5
_checked: dict[Path, tuple[int, ...]] = {}
_claims: dict[Path, int | None] = {}  # they last as long as the process


class Cleared(CacheError):
    def __init__(self, *_: object) -> None:
        super().__init__("The cache was cleared while it was in use. Run this again once the clearing has ended.")


def cache_root(cache_dir: str | os.PathLike[str] | None = None) -> Path:
    if chosen := cache_dir or os.environ.get("AGENTNET_WM_CACHE"):
        return Path(chosen).expanduser().absolute()
    from huggingface_hub import constants  # only now, to keep `info` on a folder quick

    return Path(constants.HF_HOME).absolute() / "agentnet-wm"


def sizes(root: Path) -> dict[str, int]:
    found = dict.fromkeys(KINDS, 0)
    for kind in KINDS:
        for path in (Path(parent, name) for parent, _, names in os.walk(root / kind) for name in names):
            with suppress(FileNotFoundError):  # a running reader's
                found[kind] += path.stat().st_size
    return found


def download_path(root: Path, file: StoredFile) -> Path:
    return root / "files" / f"{file.sha256}.parquet"


def is_downloaded(root: Path, file: StoredFile) -> bool:
    return is_intact(download_path(root, file))


def downloaded(root: Path, file: StoredFile, download: Callable[[Path], Path]) -> Path:
    return read_cached(download_path(root, file), download, Path)


def open_downloaded(root: Path, file: StoredFile) -> BinaryIO | None:
    with suppress(FileNotFoundError):
        return download_path(root, file).open("rb") if is_downloaded(root, file) else None
    return None


def read_cached(path: Path, make: Callable[[Path], Path], read: Callable[[Path], _Result]) -> _Result:
    """`make` may run more than once. What `read` has opened or mapped outlives the file's name."""
    return despite_clearing(lambda: read(cached(path, make)))


def despite_clearing(use: Callable[[], _Result]) -> _Result:
    """`use` makes what it needs of the cache, so if that goes meanwhile it only has to start again."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type((Cleared, FileNotFoundError)),
        wait=tenacity.wait_exponential(0.01),
        stop=tenacity.stop_after_attempt(_MOST_CLEARINGS),
    )
    try:
        return retrying(use)
    except tenacity.RetryError as error:
        raise CacheError(str(Cleared())) from error.last_attempt.exception()  # which no caller tries yet again


def cached(path: Path, make: Callable[[Path], Path], again: bool = False) -> Path:
    """`path`, made at most once however many processes ask, and made again if it is damaged.

    `make` gets a folder, and returns a file in it.
    """
    if path.parent.name in REOPENED and path.parent not in _claims:
        with suppress(OSError):  # a cache that is read-only cannot be cleared either
            path.parent.mkdir(parents=True, exist_ok=True)
            _claims[path.parent] = claim(path.parent)
    if again or not is_intact(path):
        with locked(path.with_name(f"{path.name}.lock")):
            if again or not is_intact(path):
                with workshop(path.with_name(f"{path.name}.making")) as folder:
                    made = make(folder)
                    seal(made).replace(_seal_of(path))  # first, so that no file of ours is ever without one
                    made.replace(path)
                    _checked[path] = stamp_of(path)
    return path


@contextmanager
def workshop(place: Path) -> Iterator[Path]:
    """A folder to make a file in, under a lock. Clearing takes the lock too, so each maker needs its own folder."""
    shutil.rmtree(place, ignore_errors=True)  # what a killed one left
    if (root := _root_of(place)) != place:
        make_room(root)
    folder = place / uuid.uuid4().hex
    try:
        folder.mkdir(parents=True)
        yield folder
    except (Error, OSError) as error:
        if _has_gone(error) or (isinstance(error, Error) and not folder.exists()):
            raise Cleared from error
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            place.rmdir()


def seal(path: Path) -> Path:
    """Write its checksum beside it. Nothing here is synced, so a power cut may damage a file that looks whole."""
    _seal_of(path).write_bytes(_checksum(path))
    return _seal_of(path)


def is_intact(path: Path) -> bool:
    """Whether it is there, and matches its seal. Each process reads it whole once, and again if it was written to."""
    try:
        if _checked.get(path) != (stamp := stamp_of(path)):
            if _seal_of(path).read_bytes() != _checksum(path):
                return False
            _checked[path] = stamp
            if (root := _root_of(path)) != path:
                note_use(root, _seal_of(path))
    except OSError:
        return False
    return True


@contextmanager
def locked(lock: Path, timeout: float = -1) -> Iterator[None]:
    """For writing beside `lock`."""
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        held = FileLock(lock).acquire(timeout)
    except Timeout:
        raise
    except OSError as error:
        was_cleared = _has_gone(error) and _root_of(lock).is_dir()
        raise Cleared() if was_cleared else _unwritable(lock, error) from error
    with held, writing_in(lock.parent):
        yield


def claim(folder: Path, alone: bool = False) -> int | None:
    """A descriptor that holds the folder until it is closed. Readers share it, and None says that one still has it."""
    descriptor = os.open(folder.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o666)
    if sys.platform != "win32":  # which refuses to delete a mapped file anyway
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        except BlockingIOError:
            os.close(descriptor)
            return None
    return descriptor


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Tells a full or read-only cache from trouble with whatever else is read or written meanwhile."""
    try:
        yield
    except OSError as error:
        if (written := error.filename2 or error.filename) is None:
            ours = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        else:
            ours = error.errno != errno.ENOENT and Path(os.fsdecode(written)).is_relative_to(folder)
        if not ours:
            raise
        raise _unwritable(folder, error) from error


def _has_gone(error: Exception) -> bool:
    """`mkdir(exist_ok=True)` says that a folder exists if that is removed between its two looks at it."""
    if isinstance(error, FileExistsError) and error.filename:
        return Path(error.filename).is_dir() or not os.path.lexists(error.filename)
    return isinstance(error, FileNotFoundError)


def _root_of(inside: Path) -> Path:
    return next((path.parent for path in (inside, *inside.parents) if path.name in KINDS), inside)


def _unwritable(inside: Path, error: OSError) -> CacheError:
    root = _root_of(inside)
    return CacheError(
        f"The cache in {root} could not be written ({os.strerror(error.errno) if error.errno else error}). What was "
        "finished is kept. Make room (`agentnet-wm cache` shows the sizes), or set AGENTNET_WM_CACHE to another folder."
    )


def _seal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.seal")


def _checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest().encode()


def stamp_of(path: Path) -> tuple[int, ...]:
    """It changes whenever the file is written to."""
    facts = path.stat()
    return facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
