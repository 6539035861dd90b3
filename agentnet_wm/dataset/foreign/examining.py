"""What takes a row's screens or trees to know. It is worked out a block at a time, when first needed, and cached."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from agentnet_wm.actions.canonical import canonical
from agentnet_wm.actions.parser import parse_action
from agentnet_wm.actions.scales import STATED_SCALE
from agentnet_wm.core.columns import FROM_SCREENS, FROM_TREES, arrow_schema
from agentnet_wm.core.counts import grouped
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import SIDES
from agentnet_wm.core.work import Threads, progress_bar, usable_cores
from agentnet_wm.dataset.foreign.blocks import BlockReader, Value
from agentnet_wm.dataset.foreign.mapping import BULKY
from agentnet_wm.dataset.rows import BLOCK_COLUMNS, Block, SharedBatch, block_spans, one_batch, rows_in
from agentnet_wm.dataset.storage import Examiner, FileFacts
from agentnet_wm.dataset.trees import RowTrees
from agentnet_wm.formats.files import BadFile
from agentnet_wm.screens.changes import pixel_change
from agentnet_wm.screens.decoding import BadScreen, DecodedScreen, ScreenDecoder, screen_size
from agentnet_wm.screens.packing import Packer
from agentnet_wm.screens.tile_table import StoredTiles
from agentnet_wm.stores.cache import is_intact, read_cached
from agentnet_wm.trees.diffs import tree_in
from agentnet_wm.trees.nodes import changed_nodes
from agentnet_wm.trees.targets import target_column

_OF_SCREENS = (*FROM_SCREENS, "action")  # whose points may be on another scale

_Facts = dict[str, Any]
_Stage = Literal["trees-alone", "trees-to-scale", "screens"]


@dataclass(frozen=True)
class ForeignStorage(Examiner):
    """A fault in a screen or a tree is kept with its row, and raised only for a reader that asks for that row."""

    has_everything = False

    reader: BlockReader
    index: SharedBatch
    files: dict[str, FileFacts]
    cache_dir: Path

    def facts(self, file: str) -> FileFacts:
        return self.files[file]

    def fetch(self, file: str) -> None:
        """Nothing is copied: its blocks are read where they lie."""

    def read(self, block: Block, columns: Sequence[str], repeated: Sequence[str] = ()) -> pa.Table:
        rows, kinds = pa.table(self._rows(block)), arrow_schema("default")
        if set(columns) & {*FROM_TREES, *FROM_SCREENS}:
            rows = self.examined(rows, screens=bool(set(columns) & set(FROM_SCREENS)))
        for ours, values in self.reader.values(block, [name for name in columns if name in BULKY]).items():
            files = [value if isinstance(value, bytes) else None for value in values]
            cells = [file and {"bytes": file} for file in files] if ours in SIDES else files
            rows = rows.append_column(ours, pa.array(cells, kinds.field(ours).type))
        return rows.select(columns)

    def is_done(self, rows: pa.Table) -> bool:
        return all(is_intact(self._path(block, stage)) for block in _blocks(rows) for stage in self._stages(True))

    def examined(self, rows: pa.Table, screens: bool = True, progress: bool = False) -> pa.Table:
        if not len(rows):
            return rows
        blocks, stages = _blocks(rows), self._stages(screens)
        if lacking := [block for block in blocks if not all(is_intact(self._path(block, each)) for each in stages)]:
            self._examine(lacking, stages, progress)
        for stage in stages:
            facts = pa.concat_tables(self._held(block, stage).take(places) for block, places in blocks.items())
            for fault in facts["fault"].drop_null()[:1].to_pylist():
                raise Error(fault)
            for name in _OF_SCREENS if stage == "screens" else FROM_TREES:
                rows = rows.set_column(rows.column_names.index(name), name, facts[name].combine_chunks())
        return rows

    def decoded(self, block: Block) -> Mapping[str, StoredTiles]:
        return self.reader.decoded(block)

    def _stages(self, screens: bool) -> list[_Stage]:
        """A tree's scale is checked against its screenshot, but no screenshot is downloaded only for that."""
        if screens:
            return ["trees-to-scale", "screens"]
        places = {facts.location for facts in self.files.values()}
        return ["trees-to-scale" if all(Path(place).is_dir() for place in places) else "trees-alone"]

    def _examine(self, blocks: list[Block], stages: Sequence[_Stage], progress: bool) -> None:
        """A thread for each file. A single one stays in this thread, which then has its last block at hand."""
        by_file = list(grouped(blocks, lambda block: block.file).values())

        def work(some: list[Block]) -> None:
            for block in (block for block in some if not pool.stopping.is_set()):
                for stage in stages:
                    self._held(block, stage)
                bar.update(len(self.reader.spans[block]))

        title = "Examining screens" if "screens" in stages else "Examining trees"
        bar = progress_bar(title, sum(len(self.reader.spans[block]) for block in blocks), progress)
        with bar, Threads(usable_cores()) as pool:
            list((pool.map if by_file[1:] else map)(work, by_file))

    def _rows(self, block: Block) -> pa.RecordBatch:
        span = self.reader.spans[block]
        return self.index.batch[span.start : span.stop]

    def _path(self, block: Block, stage: _Stage) -> Path:
        return self.cache_dir / "tables" / self.files[block.file].digest / f"{block.number}-{stage}.arrow"

    def _held(self, block: Block, stage: _Stage) -> pa.Table:
        held = read_cached(self._path(block, stage), partial(self._write, block, stage), Path.read_bytes)
        return pa.ipc.open_stream(held).read_all()

    def _write(self, block: Block, stage: _Stage, folder: Path) -> Path:
        screens = stage == "screens"
        fields = [arrow_schema("index").field(name) for name in (_OF_SCREENS if screens else FROM_TREES)]
        schema = pa.schema([*fields, ("fault", pa.string())])
        facts = list(self._of_screens(block) if screens else self._of_trees(block, stage == "trees-to-scale"))
        for name, row in zip(self._rows(block)["transition_id"].to_pylist(), facts, strict=True):
            if "fault" in row:
                row["fault"] = f"{self.files[block.file].location}: {name}: {row['fault']}"
        with pa.ipc.new_stream(str(folder / "facts"), schema) as sink:
            sink.write_table(pa.Table.from_pylist(facts, schema))
        return folder / "facts"

    def _of_screens(self, block: Block) -> Iterator[_Facts]:
        decoder, packer = ScreenDecoder(), Packer()

        @lru_cache(maxsize=2)  # siblings share their `before`
        def decoded(value: Value, side: str) -> DecodedScreen | None:
            try:
                return decoder.decode(file) if (file := _sound(value)) else None
            except (BadFile, BadScreen) as fault:
                raise BadFile(f"`{side}` {fault}") from None

        actions = self._rows(block)["action"].to_pylist()
        for action, *values in zip(actions, *self.reader.values(block, SIDES).values(), strict=True):
            try:
                before, after = map(decoded, values, SIDES)
            except BadFile as fault:
                yield {"fault": str(fault)}
                continue
            facts: _Facts = {"action": action}
            if before and STATED_SCALE.match(action["executed"]):
                code = canonical(action["executed"], (before.pixels.shape[1], before.pixels.shape[0]))
                x, y = parse_action(code).point or (None, None)
                facts["action"] = action | {"executed": code, "x": x, "y": y}
            for side, screen in zip(SIDES, (before, after), strict=True):
                if screen:
                    height, width, _ = screen.pixels.shape
                    if screen.plain and screen.hash not in (kept := self.reader.decoded(block)):
                        kept[screen.hash] = packer.packed(screen.pixels)
                    facts |= {f"{side}_width": width, f"{side}_height": height, f"{side}_hash": screen.hash}
            if before and after and (change := pixel_change(before.pixels, after.pixels)):
                facts |= {"changed_pixels": change.pixels, "changed_boxes": [box._asdict() for box in change.boxes]}
            yield facts

    def _of_trees(self, block: Block, to_scale: bool) -> Iterator[_Facts]:
        parsed, columns = lru_cache(maxsize=2)(tree_in), self.reader.values(block, RowTrees._fields)
        for place, row in enumerate(rows_in(self._rows(block))):
            own = {ours: values[place] for ours, values in columns.items()}
            if faults := [f"`{ours}` {value}" for ours, value in own.items() if isinstance(value, BadFile)]:
                yield {"fault": faults[0]}
                continue
            trees = RowTrees(*(value.decode() if isinstance(value, bytes) else None for value in own.values()))
            if not (target := row.columns["action_target"]) and (tree := parsed(trees.before_a11y_xml)):
                screen = self.reader.values(block, ["before"])["before"][place] if to_scale else None
                target = target_column(tree, parse_action(row.executed, size := _size(screen)).point, size)
            yield {"action_target": target, "changed_nodes": changed_nodes(*map(parsed, trees.pair))}


def _size(screen: Value) -> tuple[int, int] | None:
    with suppress(BadScreen):  # examining the screens reports it
        return screen_size(screen) if isinstance(screen, bytes) else None
    return None


def _sound(value: Value) -> bytes | None:
    if isinstance(value, BadFile):
        raise value
    return value


def _blocks(rows: pa.Table) -> dict[Block, pa.Array]:
    """The places of these rows in each block. The rows must be in the index's order."""
    located = one_batch(rows.select([*BLOCK_COLUMNS, "row_in_group"]))
    return {block: located["row_in_group"][span.start : span.stop] for block, span in block_spans(located).items()}
