"""TensorFlow's files of examples, read as a stream."""

import gzip
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import google_crc32c

from agentnet_wm.core.errors import BatchError
from agentnet_wm.formats.archives import streamed
from agentnet_wm.formats.files import BadFile, refuse_pointer
from agentnet_wm.formats.layout import folders_under, is_junk
from agentnet_wm.formats.walks import Origin

_NAME = re.compile(r".*(-\d+-of-\d+|\.tfrecords?)(\.gz)?", re.IGNORECASE)
_MOST_BYTES = 1 << 30
_HEADER, _HEADER_SIZE = "<QI", 12

Example = dict[str, list[Any]]
Fields = defaultdict[int, list[Any]]


def record_files(root: Path) -> list[Path]:
    if root.is_file():
        return [root]
    named = (folder / name for folder, _, names in folders_under(root) for name in names if not is_junk(name))
    return [path for path in named if _NAME.fullmatch(path.name)]


def first_has(root: Path, feature: str) -> bool:
    try:
        return any(feature in next(examples_in(path), (0, {}))[1] for path in record_files(root)[:1])
    except BatchError:
        return False


def examples_in(path: Path) -> Iterator[tuple[Origin, Example]]:
    """No record after a damaged one can be found, so that raises."""
    number = 1
    try:
        with streamed(path) as raw:
            refuse_pointer(start := raw.read(32))
            raw.seek(0)
            file: Any = gzip.GzipFile(fileobj=raw) if start.startswith(b"\x1f\x8b") else raw
            while record := _record(file):
                yield Origin(f"{path.name} record {number}"), _example(record)
                number += 1
        return
    except EOFError:
        cause = "is cut short. Download the file again."
    except BadFile as fault:
        cause = str(fault)
    except (OSError, zlib.error, ValueError, IndexError, TypeError, struct.error) as error:
        cause = f"is damaged, or is no TFRecord example ({error}). Download the file again."
    raise BatchError([Origin(f"{path.name} record {number}").problem(f"the record {cause}")])


def _record(file: IO[bytes]) -> bytes | None:
    if not (header := file.read(_HEADER_SIZE)):
        return None
    if len(header) < _HEADER_SIZE:
        raise EOFError
    size, check = struct.unpack(_HEADER, header)
    if check != _checksum(header[:8]) or size > _MOST_BYTES:
        raise ValueError("its length does not match its checksum")
    if len(record := file.read(size)) + len(last := file.read(4)) < size + 4:
        raise EOFError
    if int.from_bytes(last, "little") != _checksum(record):
        raise ValueError("it does not match its checksum")
    return record


def _checksum(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _example(record: bytes) -> Example:
    found = {}
    for entry in map(fields_of, fields_of(last(fields_of(record), 1))[1]):
        kinds = fields_of(last(entry, 2))
        texts, floats, numbers = (fields_of(last(kinds, kind))[1] for kind in (1, 2, 3))
        fractions = [value for (value,) in struct.iter_unpack("<f", b"".join(floats))]
        found[str(last(entry, 1), "utf-8")] = [*map(bytes, texts), *fractions, *numbers_in(numbers)]
    return found


def fields_of(message: bytes | memoryview) -> Fields:
    """A protocol buffer's values, by their field's number. The library would need each message's classes."""
    view, at, found = memoryview(message), 0, Fields(list)
    while at < len(view):
        key, at = _number(view, at)
        size, at = _number(view, at) if key & 7 in (0, 2) else ({1: 8, 5: 4}.get(key & 7, -1), at)
        if key & 7 and not 0 <= size <= len(view) - at:
            raise ValueError("a field runs past its message")
        found[key >> 3].append(view[at : (at := at + size)] if key & 7 else size)
    return found


def last(fields: Fields, number: int, default: Any = b"") -> Any:
    return fields[number][-1] if fields[number] else default


def numbers_in(values: list[Any]) -> Iterator[int]:
    """Of a repeated field, packed or not."""
    for value in values:
        at = 0
        if isinstance(value, int):
            yield value
        while not isinstance(value, int) and at < len(value):
            number, at = _number(value, at)
            yield number


def _number(view: memoryview, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        number, at = number | (view[at] & 0x7F) << shift, at + 1
        if view[at - 1] < 0x80:
            return number - (number >> 63 << 64), at
    raise ValueError("a number is too long")
