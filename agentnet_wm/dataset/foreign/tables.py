"""One file of rows, whether it is Parquet or the Arrow that `save_to_disk` writes."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from agentnet_wm.core.errors import Error
from agentnet_wm.dataset.foreign.files import ForeignFiles
from agentnet_wm.dataset.rows import mapped
from agentnet_wm.formats.files import BadFile, refuse_pointer
from agentnet_wm.stores.cache import read_cached
from agentnet_wm.stores.store import PlainFile

_ROWS_AT_ONCE = 32
_LARGEST_POINTER = 1024


class ParquetTable:
    def __init__(self, files: ForeignFiles, file: PlainFile) -> None:
        self._files, self._file = files, file
        footer = self._footer()
        self.schema, self.metadata = footer.schema.to_arrow_schema(), footer.metadata or {}
        self.groups: list[int] = [footer.row_group(number).num_rows for number in range(footer.num_row_groups)]

    def read(self, names: list[str], group: int | None = None) -> pa.Table:
        with self._files.open(self._file) as file:
            parquet = pq.ParquetFile(file, metadata=self._footer(), pre_buffer=True, page_checksum_verification=True)
            if group is None:
                return parquet.read(names, use_threads=False)
            return parquet.read_row_group(group, names, use_threads=False)

    def pieces(self, group: int, name: str) -> Iterator[pa.Table]:
        with self._files.open(self._file) as file:
            parquet = pq.ParquetFile(file, metadata=self._footer(), buffer_size=1 << 24, pre_buffer=False)
            yield from map(pa.table, parquet.iter_batches(_ROWS_AT_ONCE, [group], [name], use_threads=False))

    def items_in(self, group: int, name: str) -> int | None:
        """Of a column of lists, without reading it. An empty list counts as one."""
        chunks = map(self._footer().row_group(group).column, range(self._footer().num_columns))
        return next((int(each.num_values) for each in chunks if each.path_in_schema.startswith(f"{name}.")), None)

    def _footer(self) -> pq.FileMetaData:
        def fetch(folder: Path) -> Path:
            with _opened(self._files, self._file) as file:
                footer = pq.read_metadata(file)
            footer.write_metadata_file(str(folder / "footer"))
            return folder / "footer"

        return read_cached(self._files.cache_path(self._file, "footer"), fetch, pq.read_metadata)


class ArrowTable:
    """It has no footer to find a row by, so one that is not local is downloaded whole."""

    def __init__(self, files: ForeignFiles, file: PlainFile) -> None:
        self._files, self._file = files, file
        table = self._table()
        self.schema, self.metadata = table.schema, table.schema.metadata or {}
        self.groups: list[int] = [len(batch) for batch in table.to_batches()]

    def read(self, names: list[str], group: int | None = None) -> pa.Table:
        table = self._table()
        table = table if group is None else pa.table(table.to_batches()[group])
        return table.select([name for name in table.column_names if any(f"{n}.".startswith(f"{name}.") for n in names)])

    def pieces(self, group: int, name: str) -> Iterator[pa.Table]:
        yield self.read([name], group)

    def items_in(self, group: int, name: str) -> int | None:
        return int(pc.sum(pc.list_value_length(self.read([name], group)[name])).as_py() or 0)

    def _table(self) -> pa.Table:
        def download(folder: Path) -> Path:
            with (folder / "table").open("wb") as copy:
                shutil.copyfileobj(file, copy)
            return folder / "table"

        with _opened(self._files, self._file) as file:
            is_local = (path := Path(self._files.location, self._file.name)).is_file()
            held = mapped(path) if is_local else read_cached(self._files.cache_path(self._file), download, mapped)
            return pa.ipc.open_stream(held).read_all()


@contextmanager
def _opened(files: ForeignFiles, plain: PlainFile) -> Iterator[BinaryIO]:
    with files.open(plain) as file:
        try:
            refuse_pointer(file.read() if plain.size <= _LARGEST_POINTER else b"")
        except BadFile as fault:
            raise Error(f"{files.location}: {plain.name} {fault}") from None
        file.seek(0)
        yield file
