"""A source's screens: straight from its storage, or from the tile cache.

The cache holds, for each size and each file of the source, the screens that some selection has needed. Tile files are
only ever added to it, whole, under a lock. So a new round or a wider selection builds only what is lacking, several
ranks share the work, and a build that dies leaves nothing that a reader could take for finished.
A tile file that turns out to be damaged is deleted, and its screens are built again.
"""

import re
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import as_completed
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Never

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from filelock import Timeout
from tqdm import tqdm

from agentnet_wm.core.counts import grouped
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import SIDES, Side
from agentnet_wm.core.work import Threads, in_worker_process, progress_bar, usable_cores
from agentnet_wm.dataset.rows import Block, Places, Row, SharedBatch, block_edges, by_file, one_batch, rows_in
from agentnet_wm.dataset.storage import Examiner, Storage
from agentnet_wm.screens.cache_file import DamagedTiles, TiledPicture, TiledScreen, TileFile, TileWriter
from agentnet_wm.screens.decoding import BadScreen
from agentnet_wm.screens.image_files import portable
from agentnet_wm.screens.lazy_arrays import Picture
from agentnet_wm.screens.screen_set import ScreenSet
from agentnet_wm.screens.sizes import RESIZED_BY, Geometry, Native
from agentnet_wm.stores.cache import despite_clearing, locked, workshop, writing_in
from agentnet_wm.stores.cache_limit import make_room, note_use

_LAYOUT = 2  # of the cache's files, and of the resizing. Raising it starts a new cache.
_LARGER = 5  # than what is stored, about
_MOST_REPAIRS = 10
_WORTH_RELEASING = 8 << 20


@dataclass(frozen=True)
class Screens:
    storage: Storage
    examiner: Examiner
    cache_dir: Path

    def files(self, block: Block, side: Side) -> "ImageFiles":
        return ImageFiles(self._read(block, [side])[side])

    def read(self, wanted: Sequence[tuple[Row, Side]], geometry: Geometry) -> ScreenSet:
        """From rows of one block. Name a screen once for each time that it will be painted."""
        block, sides = wanted[0][0].block, sorted({side for _, side in wanted})
        where = f"{self.storage.facts(block.file).location}: a screen in {block.file}"
        named, decoded = [row.screen(side) for row, side in wanted], self.examiner.decoded(block)
        if all(screen.hash in decoded for screen in named):
            return ScreenSet([(screen, decoded[screen.hash]) for screen in named], geometry, where)
        table = self._read(block, sides)
        files = {side: ImageFiles(table[side]) for side in sides}
        screens = ScreenSet([(row.screen(side), files[side].view(row)) for row, side in wanted], geometry, where)
        if table.get_total_buffer_size() > _WORTH_RELEASING:
            del table, files
            pa.default_memory_pool().release_unused()  # or Arrow would sit on it while NumPy asks the system for more
        return screens

    def cached(
        self, rows: pa.RecordBatch, geometry: Geometry, progress: bool, sides: Sequence[Side] = SIDES
    ) -> "TileCache":
        """It first adds to the cache whatever that lacks, and examines the rows on the way."""
        builds = [_Build(self, file, some, sides, geometry) for file, some in by_file(rows).items()]
        if lacking := [build for build in builds if not build.is_done()]:
            stored = sum(build.stored_bytes for build in lacking)
            make_room(self.cache_dir, stored * (_LARGER if geometry == Native() else 1), "The tile cache")
        _run(lacking, progress)
        examined = SharedBatch(one_batch(self.examiner.examined(pa.table(rows))), self.cache_dir)
        return TileCache(self, examined, sides, geometry)

    def folder(self, file: str, geometry: Geometry) -> Path:
        resizer = "" if isinstance(geometry, Native) else RESIZED_BY
        size = "-".join(re.findall(r"\w+", f"v{_LAYOUT} {geometry!r} {resizer}".lower()))
        return self.cache_dir / "tiles" / size / self.storage.facts(file).digest

    def _read(self, block: Block, sides: Sequence[Side]) -> pa.Table:
        return self.storage.read(block, sides, repeated=["before"])  # siblings share it


class ImageFiles:
    """One side of every row of a block."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        files = pc.struct_field(column, "bytes")
        self._files = files if pa.types.is_dictionary(files.type) else files.cast(pa.binary())

    def view(self, row: Row) -> memoryview:
        """It is empty if the row has no screen. Indexing would copy the file, and slicing does not."""
        file = self._files.slice(row.place_in_block, 1).chunk(0)
        if file.null_count:
            return memoryview(b"")
        if isinstance(file, pa.DictionaryArray):
            file = file.dictionary.slice(file.indices[0].as_py(), 1)
        _, offsets, data = file.buffers()
        start, stop = np.frombuffer(offsets, np.int32, 2, 4 * file.offset)
        return memoryview(data or b"").cast("B")[start:stop]

    def of(self, row: Row) -> bytes:
        """For code that passes the file on to other programs. A tiled screen comes as PNG."""
        if not (file := self.view(row)):
            raise Error(f"A screen of {row.transition_id} is empty.")
        try:
            return portable(bytes(file))
        except BadScreen as fault:
            raise Error(f"A screen of {row.transition_id} {fault}") from None


class TileCache:
    def __init__(self, screens: Screens, rows: SharedBatch, sides: Sequence[Side], geometry: Geometry) -> None:
        self.rows, self._screens, self._sides, self._geometry = rows, screens, sides, geometry
        self._opened: dict[str, list[TileFile]] = {}
        # Where each row's screens were found. Zeros take no memory until they are written, and a file of 0 is none.
        self._found = {side: np.zeros((len(rows), len(TiledScreen._fields)), np.int64) for side in sides}
        self._files: dict[int, TileFile] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return TileCache, (self._screens, self.rows, self._sides, self._geometry)

    def picture(self, row: Row, side: Side) -> Picture:
        [[file, *where]] = self._find(row.block.file, [row.screen(side).hash]).tolist()
        return TiledPicture(TiledScreen(self._files[file], *where))

    def screens(self, places: Places, side: Side) -> list[TiledScreen]:
        """Those of the `rows` at these places, which must have them."""
        if not (found := self._found[side][places])[:, 0].all():
            lacking = np.flatnonzero(found[:, 0] == 0)
            files, hashes = self.rows.values(places[lacking], ["part", f"{side}_hash"]).values()
            for file, own in grouped(range(len(files)), files.__getitem__).items():
                found[lacking[own]] = self._find(file, [hashes[number] for number in own])
            if not in_worker_process():
                self._found[side][places] = found
        return [TiledScreen(self._files[file], offset, height, width) for file, offset, height, width in found.tolist()]

    def _find(self, file: str, hashes: list[str]) -> Places:
        found, names = np.zeros((len(hashes), len(TiledScreen._fields)), np.int64), np.array(hashes, "S32")
        for _ in range(_MOST_REPAIRS):
            if (opened := self._opened.get(file)) is None:
                opened = self._opened[file] = _tile_files(self._screens.folder(file, self._geometry))
            try:
                for tiles in opened:
                    is_here, where = tiles.find(names)
                    self._files[id(tiles)], found[is_here, 0], found[is_here, 1:] = tiles, id(tiles), where
                    if found[:, 0].all():
                        return found
            except DamagedTiles:
                _discard(tiles.path)
            _run([_Build(self._screens, file, by_file(self.rows.batch)[file], self._sides, self._geometry)], False)
            self._opened.pop(file, None)
        raise Error(
            f"The cache in {self._screens.cache_dir} was cleared or damaged each time that it had been built. "
            "Check that disk, and that nothing keeps clearing it."
        )


def _tile_files(folder: Path) -> list[TileFile]:
    files = []
    note_use(folder.parents[2], folder)
    for path in despite_clearing(lambda: sorted(folder.glob("*.tiles"))):
        try:
            with suppress(FileNotFoundError):  # another process has discarded it
                files.append(TileFile(path))
        except DamagedTiles:
            _discard(path)
    return files


def _discard(path: Path) -> None:
    with writing_in(path.parent):
        path.unlink(missing_ok=True)


class _Build:
    """The tiles of one file of the source."""

    def __init__(
        self, screens: Screens, file: str, rows: pa.RecordBatch, sides: Sequence[Side], geometry: Geometry
    ) -> None:
        self.rows, self.files = rows, list[TileFile]()
        self._screens, self._sides, self._geometry = screens, sides, geometry
        self._folder, facts = screens.folder(file, geometry), screens.storage.facts(file)
        self.stored_bytes = facts.size * len(rows) // max(1, facts.rows)

    def is_done(self) -> bool:
        self.files = _tile_files(self._folder)
        if not self._screens.examiner.is_done(rows := pa.table(self.rows)):
            return False
        rows, held = self._screens.examiner.examined(rows), self._held()
        return not any(
            pc.is_in(rows[f"{side}_hash"].drop_null(), held).combine_chunks().false_count for side in self._sides
        )

    def run(self, bar: "tqdm[Never]", stop: threading.Event) -> bool:
        """Whether it is done, which it is not if someone else holds the lock."""
        with suppress(Timeout), locked(self._folder / "lock", timeout=0.05):
            if not self.is_done():
                self._write(bar, stop)
                return self.is_done()
            bar.update(len(self.rows))
            return True
        return False

    def _held(self) -> pa.Array:
        return pa.array(np.concatenate([file.hashes for file in self.files] or [np.empty(0, "S32")])).cast(pa.string())

    def _write(self, bar: "tqdm[Never]", stop: threading.Event) -> None:
        held = set(self._held().to_pylist())
        at_first = len(held)
        with workshop(self._folder / "unfinished") as folder:
            with (folder / "tiles").open("wb", buffering=1 << 20) as file:
                writer = TileWriter(file)
                for start, end in pairwise(block_edges(self.rows).tolist()):
                    if stop.is_set():
                        return
                    rows = self._screens.examiner.examined(pa.table(self.rows[start:end]))
                    self._add_block(rows_in(rows), held, writer)
                    bar.update(end - start)
                if len(held) == at_first:  # only examining was left to do
                    return
                writer.finish()
            (folder / "tiles").replace(self._folder / f"{folder.name}.tiles")

    def _add_block(self, rows: list[Row], held: set[str], writer: TileWriter) -> None:
        places = {getattr(row, side): (row, side) for row in rows for side in self._sides}
        if wanted := {screen: place for screen, place in places.items() if screen and screen.hash not in held}:
            self._screens.read(list(wanted.values()), self._geometry).add_to(writer)
            held |= {screen.hash for screen in wanted}


def _run(builds: list[_Build], progress: bool) -> None:
    """A thread per core. Each passes over the builds that another process is running, and comes back to them."""
    pending = deque(sorted(builds, key=lambda build: -len(build.rows)))

    def work() -> None:
        while not pool.stopping.is_set():
            try:
                build = pending.popleft()
            except IndexError:
                return
            if not despite_clearing(partial(build.run, bar, pool.stopping)):
                pending.append(build)

    total = sum(len(build.rows) for build in builds)
    bar = progress_bar("Caching screens", total, progress)
    with bar, Threads(usable_cores()) as pool:
        for future in as_completed([pool.submit(work) for _ in range(min(usable_cores(), len(builds)))]):
            future.result()
