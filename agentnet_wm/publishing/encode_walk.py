"""From one walk to its rows, with each screen and tree read, checked and encoded once however many rows share it.

Nothing here depends on the round, so a lost race repeats none of it.
"""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from agentnet_wm.core.counts import WalkSummary
from agentnet_wm.core.errors import Problem
from agentnet_wm.core.labels import SIDES, Encoding
from agentnet_wm.dataset.walk_rows import (
    Columns,
    action_column,
    action_in,
    given_columns,
    ledger_columns,
    summarise,
    walk_columns,
)
from agentnet_wm.findings.across_walks import Move, route_of
from agentnet_wm.findings.clicks import CLICK_FACTS
from agentnet_wm.findings.findings import Sighting
from agentnet_wm.findings.inspector import Inspector
from agentnet_wm.formats.files import BadFile, read_bytes, read_tree
from agentnet_wm.formats.walks import InputFile, Observation, Transition, Walk
from agentnet_wm.publishing.digest import SideDigests, Sides, content_digest
from agentnet_wm.screens.blank import is_blank
from agentnet_wm.screens.changes import pixel_change
from agentnet_wm.screens.decoding import BadScreen, DecodedScreen, ScreenDecoder, check_screen
from agentnet_wm.screens.image_files import ScreenEncoder
from agentnet_wm.stores.log import digest_of
from agentnet_wm.trees.diffs import tree_in
from agentnet_wm.trees.nodes import MAX_TREE_BYTES, Tree, TreePastLimit, changed_nodes, parse_tree
from agentnet_wm.trees.targets import target_column


class Blob(NamedTuple):
    """Stands for a screen or a tree in a row. Siblings share theirs."""

    offset: int
    length: int


@dataclass(frozen=True)
class Spool:
    """A walk's encoded rows on disk, between the worker that made them and the one that writes their part."""

    path: Path

    def add(self, data: bytes) -> Blob:
        with self.path.open("ab") as file:
            return Blob(file.tell(), file.write(data))

    def save_rows(self, rows: list[Columns]) -> None:
        self.path.with_suffix(".rows").write_bytes(pickle.dumps(rows))

    def rows(self) -> list[Columns]:
        return list(pickle.loads(self.path.with_suffix(".rows").read_bytes()))

    def filled(self, rows: list[Columns]) -> Iterator[Columns]:
        """The rows with bytes in place of blobs."""
        with self.path.open("rb") as file:
            loaded = {}
            for blob in sorted({value for row in rows for value in row.values() if isinstance(value, Blob)}):
                file.seek(blob.offset)
                loaded[blob] = file.read(blob.length)
        for row in rows:
            yield {name: loaded[value] if isinstance(value, Blob) else value for name, value in row.items()}


def decoded_size(row: Columns) -> int:
    """What the row's screens and trees take in a reader's memory."""
    return sum(value.length for value in row.values() if isinstance(value, Blob))


@dataclass(frozen=True)
class _TreeFile:
    text: str
    sha256: str
    blob: Blob | None


@dataclass(frozen=True)
class OpenedSide:
    """One observation, opened. The blobs are None if the walk is only being checked."""

    screen: DecodedScreen | None
    screen_blob: Blob | None
    xml: _TreeFile | None
    text: _TreeFile | None
    tree: Tree | None

    @property
    def hash(self) -> str | None:
        return self.screen.hash if self.screen else None

    @cached_property
    def is_blank(self) -> bool:
        return bool(self.screen and is_blank(self.screen.pixels))

    @property
    def size(self) -> tuple[int, int] | None:
        return (self.screen.pixels.shape[1], self.screen.pixels.shape[0]) if self.screen else None

    @property
    def digests(self) -> SideDigests:
        xml, text = (file.sha256 if file else None for file in (self.xml, self.text))
        return SideDigests(self.screen.identity if self.screen else None, xml, text)


class WalkFiles:
    def __init__(self, spool: Spool | None, keep_bytes: bool, encoding: Encoding = "png") -> None:
        self.faults: dict[Problem, str] = {}
        """Each with the name of the file that has it."""
        self._spool = spool
        self._decoder = ScreenDecoder()
        self._encoder = ScreenEncoder(keep_bytes, encoding)
        self._last_tree: tuple[str, Tree | None] = "", None
        self._blobs: dict[str, Blob] = {}

    def open(self, observation: Observation) -> OpenedSide | None:
        """None, with `faults` extended, if the screen is unusable."""
        xml, text = self._text(observation.xml), self._text(observation.text)
        tree = self._tree(observation.xml, xml) if observation.xml and xml else None
        if observation.screen is None:
            return OpenedSide(None, None, xml, text, tree)
        with _reported(observation.screen, self.faults):
            data = read_bytes(_path(observation.screen))
            screen = self._decoder.decode(data)
            blob = self._blob(self._encoder.stored_name(screen, data), lambda: self._encoder.stored(screen, data))
            return OpenedSide(screen, blob, xml, text, tree)
        return None

    def _text(self, file: InputFile | None) -> _TreeFile | None:
        if file:
            with _reported(file, self.faults):
                text = read_tree(file, MAX_TREE_BYTES)
                sha256 = digest_of(text)
                return _TreeFile(text, sha256, self._blob(sha256, text.encode))
        return None

    def _tree(self, file: InputFile, xml: _TreeFile) -> Tree | None:
        """Parsed even if the walk is not stored, so that both halves refuse the same batches."""
        if self._last_tree[0] != xml.sha256:  # a step's `before` is usually the last one's `after`
            with _reported(file, self.faults):
                self._last_tree = xml.sha256, parse_tree(xml.text)
        return self._last_tree[1]

    def _blob(self, key: str, make: Callable[[], bytes]) -> Blob | None:
        if self._spool and key not in self._blobs:
            self._blobs[key] = self._spool.add(make())
        return self._blobs.get(key)


def check_files(observations: list[Observation]) -> list[Problem]:
    """The faults that show without decoding, for a batch that is going to be refused anyway."""
    faults: dict[Problem, str] = {}
    for observation in dict.fromkeys(observations):
        for screen in filter(None, [observation.screen]):
            with _reported(screen, faults):
                check_screen(read_bytes(screen.path))
        for tree in filter(None, (observation.xml, observation.text)):
            with _reported(tree, faults):
                read_tree(tree, MAX_TREE_BYTES)
    return list(faults)


def _path(file: InputFile) -> Path:
    if file.fault:
        raise BadFile(file.fault)
    return file.path


@contextmanager
def _reported(file: InputFile, faults: dict[Problem, str]) -> Iterator[None]:
    try:
        yield
    except (BadFile, BadScreen, TreePastLimit) as fault:
        faults[file.named_by.problem(f"{file.name} {fault}")] = file.name


@dataclass(frozen=True)
class EncodeJob:
    walk: Walk
    spool: Spool | None
    """None to check the walk and make its ledger row, without the work of encoding it."""
    keep_bytes: bool = False
    encoding: Encoding = "png"
    rows_only: bool = False
    """Whether the spool gets the rows without their screens and trees."""


@dataclass(frozen=True)
class EncodedWalk:
    summary: WalkSummary
    ledger_row: Columns
    spool: Spool | None
    decoded_size: int
    problems: tuple[Problem, ...]
    bad_files: frozenset[str]
    sightings: tuple[Sighting, ...] = ()
    screens: frozenset[str] = frozenset()
    """Their hashes, for a walk whose identity may state them."""
    sides: Sides = ()
    """For a walk that is only checked, as one is that may be a repeat."""
    click_facts: pa.RecordBatch | None = None
    """A few columns of its rows, stored or not, from which the gate tells whether the actions fit the screens."""


def encode_walk(job: EncodeJob) -> EncodedWalk:
    walk, files = job.walk, WalkFiles(None if job.rows_only else job.spool, job.keep_bytes, job.encoding)
    shared, inspector = walk_columns(walk), Inspector(walk.trajectory_id)
    inspector.description(walk.fields, walk.extra)
    inspector.lost_actions(walk.lost)
    moves: list[Move] = []
    rows: dict[int, Columns] = {}
    sides = []
    start, before = None, None
    # Main comes last in each step, as its `after` is usually the next `before` and then decodes in no time.
    for place, transition in sorted(enumerate(walk.transitions), key=lambda pair: _main_last(pair[1])):
        if transition.before != start:
            start, before = transition.before, files.open(transition.before)
        after = files.open(transition.after)
        if before and after:
            sides.append((place, before.digests, after.digests))
            moves.append((transition.fields.executed, before.hash, after.hash))
            _inspect(inspector, transition, before, after)
            derived = (derived_columns if job.spool else _from_screens)(transition, before, after)
            rows[place] = shared | given_columns(transition) | derived
    in_order = [rows[place] for place in sorted(rows)]
    if job.spool:
        job.spool.save_rows(in_order)

    summary = replace(summarise(walk, content_digest(walk, sides)), route=route_of(moves))
    screens = frozenset(screen for move in moves for screen in move[1:] if screen)
    return EncodedWalk(
        summary,
        ledger_columns(walk, summary) | {"distinct_screens": len(screens)},
        job.spool,
        decoded_size=sum(map(decoded_size, rows.values())),
        problems=tuple(files.faults),
        bad_files=frozenset(files.faults.values()),
        sightings=tuple(inspector.sightings),
        screens=screens if walk.identity.stated else frozenset(),
        sides=() if job.spool else sides,
        click_facts=pa.RecordBatch.from_pylist(in_order, CLICK_FACTS),
    )


def _inspect(inspector: Inspector, transition: Transition, before: OpenedSide, after: OpenedSide) -> None:
    row, given = transition.links.transition_id, transition.fields
    action = action_in(transition, before.size)
    inspector.action(row, given.executed, action, before.size)
    inspector.texts(row, "action_nl", given.action_nl)
    inspector.texts(row, "extra", transition.extra)
    inspector.typing(row, action, lambda: before.tree)
    for side, opened, named in zip(SIDES, (before, after), transition.sides, strict=True):
        inspector.screen(row, side, opened.is_blank)
        if opened.xml:
            inspector.tree(row, side, opened.tree)
        for tree, file in ((opened.xml, named.xml), (opened.text, named.text)):
            if tree and file:
                inspector.tree_text(row, side, tree.text, file.name)


def _main_last(transition: Transition) -> tuple[int, bool]:
    return transition.fields.step, transition.fields.transition_role == "main"


def derived_columns(transition: Transition, before: OpenedSide, after: OpenedSide) -> Columns:
    given, point = transition.fields.action_target, action_in(transition, before.size).point
    return _from_screens(transition, before, after) | {
        "action_target": given.model_dump() if given else target_column(before.tree, point, before.size),
        "changed_nodes": None if transition.in_terminal else changed_nodes(*_to_compare(before, after)),
    }


def _from_screens(transition: Transition, before: OpenedSide, after: OpenedSide) -> Columns:
    change = pixel_change(before.screen.pixels, after.screen.pixels) if before.screen and after.screen else None
    return {
        "action": action_column(transition, before.size),
        **_side("before", before),
        **_side("after", after),
        "changed_pixels": change and change.pixels,
        "changed_boxes": change and [box._asdict() for box in change.boxes],
    }


def _to_compare(before: OpenedSide, after: OpenedSide) -> tuple[Tree | None, ...]:
    if (before.xml and after.xml and before.xml.text and after.xml.text) or not (before.text and after.text):
        return before.tree, after.tree
    return tree_in(before.text.text), tree_in(after.text.text)


def _side(side: str, opened: OpenedSide) -> Columns:
    width, height = opened.size or (None, None)
    return {
        side: opened.screen_blob,
        f"{side}_a11y_xml": opened.xml and opened.xml.blob,
        f"{side}_a11y_text": opened.text and opened.text.blob,
        f"{side}_width": width,
        f"{side}_height": height,
        f"{side}_hash": opened.hash,
    }
