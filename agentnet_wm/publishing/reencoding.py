"""A round's files with their screens in another encoding. Every other value stays as it is."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
from blake3 import blake3

from agentnet_wm.core.columns import columns_of
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import OUTCOMES, SIDES, Encoding
from agentnet_wm.dataset.walk_rows import Columns
from agentnet_wm.publishing.encode_walk import Blob, Spool
from agentnet_wm.publishing.parts import Round, Slot, row_groups, rows_of_part, with_new_parts, write_part
from agentnet_wm.publishing.workers import Workers
from agentnet_wm.screens.decoding import BadScreen, ScreenDecoder
from agentnet_wm.screens.image_files import ScreenEncoder
from agentnet_wm.stores.log import StoredFile


@dataclass(frozen=True)
class Reencoding:
    source: str
    """Its location, for messages."""
    format: int
    encoding: Encoding

    def files(
        self, files: Mapping[StoredFile, Path], number: int, workers: Workers, scratch: Path
    ) -> dict[StoredFile, Path]:
        """Those of round `number`, in the same order."""
        (scratch := scratch / "reencoded").mkdir()
        parts = [file for file in files if file.config == "default"]
        jobs = [
            (files[part], Slot.of(part, scratch), Round(number, OUTCOMES, self.format, self.encoding)) for part in parts
        ]
        written = dict(
            zip(parts, workers.map(self._part, jobs, [part.rows for part in parts], "Encoding"), strict=True)
        )
        return with_new_parts(files, written, scratch, self.source)

    def _part(self, job: tuple[Path, Slot, Round]) -> tuple[StoredFile, Path, pa.Table]:
        """By way of spools, as in an append, since the row groups are cut by the size of the new files."""
        path, slot, round = job
        with tempfile.TemporaryDirectory(dir=slot.scratch) as folder:
            walks = groupby(rows_of_part(path), lambda row: row["trajectory_id"])
            spools = [self._spooled(rows, Spool(Path(folder, str(place)))) for place, (_, rows) in enumerate(walks)]
            return write_part(row_groups(spools, round), slot, self.format, self.encoding)

    def _spooled(self, rows: Iterable[Columns], spool: Spool) -> Spool:
        decoder, encoder = ScreenDecoder(), ScreenEncoder(encoding=self.encoding)
        bulky = [column.name for column in columns_of("default", self.format) if column.bulky]
        blobs: dict[tuple[object, bytes], Blob] = {}

        def blob(row: Columns, name: str) -> Blob | None:
            value: Any = row.get(name)
            if value is None:
                return None
            data = (value["bytes"] or b"") if name in SIDES else value.encode()
            if (key := (row.get(f"{name}_hash"), blake3(data).digest())) not in blobs:
                blobs[key] = spool.add(screen_file(row, name, data) if name in SIDES else data)
            return blobs[key]

        def screen_file(row: Columns, side: str, file: bytes) -> bytes:
            try:
                screen = decoder.decode(file)
                if screen.plain and screen.hash != row[f"{side}_hash"]:
                    raise BadScreen("does not have the pixels that its row describes.")
            except BadScreen as fault:
                raise Error(f"{self.source}: `{side}` of {row['transition_id']} {fault}") from None
            return encoder.stored(screen, file)

        spool.path.touch()
        spool.save_rows([row | {name: blob(row, name) for name in bulky} for row in rows])
        return spool
