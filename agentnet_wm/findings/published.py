"""The findings of a published dataset: from its tables, and on request from its trees and screens."""

import json
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import filterfalse
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from agentnet_wm.actions.parser import parse_action
from agentnet_wm.actions.terminal import terminal_action
from agentnet_wm.core.account import Account
from agentnet_wm.core.counts import grouped
from agentnet_wm.core.labels import SIDES
from agentnet_wm.core.work import progress_bar
from agentnet_wm.dataset.ledger import LedgerRow
from agentnet_wm.dataset.rows import Block, Row, block_spans, may_be_commands, rows_in
from agentnet_wm.dataset.source import Source
from agentnet_wm.findings.across_walks import alike_in, duplicates, routes_in, spellings
from agentnet_wm.findings.findings import Finding, Sighting, counted
from agentnet_wm.findings.inspector import Inspector
from agentnet_wm.findings.limits import Limits
from agentnet_wm.findings.misplaced import for_a_dataset, misplaced
from agentnet_wm.findings.screens import ScreenSearch, Shown
from agentnet_wm.findings.secrets import WORTH_A_LOOK
from agentnet_wm.formats.options import BatchOptions
from agentnet_wm.screens.blank import blank_hashes, is_blank
from agentnet_wm.screens.decoding import ScreenDecoder
from agentnet_wm.stores.cache import cache_root
from agentnet_wm.trees.diffs import tree_in

# For these, the stored point says all there is to say.
_SIMPLE_KINDS = (
    "click",
    "double_click",
    "triple_click",
    "right_click",
    "middle_click",
    "move",
    "scroll",
    "wait",
    "done",
)


def judged(
    sightings: Sequence[Sighting], walks: Sequence[LedgerRow], account: Account, limits: Limits
) -> tuple[list[Finding], list[str]]:
    """The findings, and which of them are past their limits. What the log allows in a round is not, by default."""
    summaries, rounds = [walk.summary for walk in walks], {walk.id: f"round{walk.round}" for walk in walks}
    stored = [walk.summary for walk in walks if walk.stored and not walk.summary.erased]
    count = partial(counted, walks=summaries, rows=stored, candidates=len(account.candidates))
    allowed = grouped(account.allowed, lambda pair: pair[0])

    def is_allowed(each: Sighting) -> bool:
        own = allowed.get(each.name, ())
        return bool(own) if each.in_candidate else (each.name, rounds[each.trajectory_id]) in own

    findings, unallowed = count(sightings), count(filterfalse(is_allowed, sightings))
    rest = [finding for finding in findings if all(finding.name != other.name for other in unallowed)]
    return findings, for_a_dataset(limits.stops(unallowed) + limits.stops(rest, were_allowed=True))


def sightings_in(
    source: Source, walks: Sequence[LedgerRow], index: pa.Table, trees: bool, screens: bool, progress: bool
) -> list[Sighting]:
    """`index` has the rows of these `walks`, examined."""
    inspectors = {walk.id: Inspector(walk.id) for walk in walks}
    for walk in walks:
        inspectors[walk.id].description(walk.fields, walk.extra)
    for batch in index.to_batches():
        _inspect_index(batch, inspectors)
    if trees or screens:
        with progress_bar("Scanning", len(index), progress) as bar:
            previous: set[str] = set()
            for block, rows in _blocks(index):
                names = {row.trajectory_id for row in rows}
                for name in previous - names:
                    inspectors[name].forget_texts()
                previous = names
                if trees:
                    _inspect_trees(source, block, rows, inspectors)
                if screens:
                    _inspect_screens(source, block, rows, inspectors)
                bar.update(len(rows))
    summaries = [walk.summary for walk in walks]
    sightings = [sighting for inspector in inspectors.values() for sighting in inspector.sightings]
    sightings += (*duplicates(routes_in(index, alike_in(index)), {}), *spellings(summaries, ()))
    stored = [walk for walk in walks if walk.stored and walk.summary.rows]
    sightings += misplaced(index, {walk.id: walk.fields for walk in stored}, {walk.id: walk.round for walk in stored})
    return sightings


def on_screens(source: Source, index: pa.Table, known: Sequence[Sighting], options: BatchOptions) -> list[Sighting]:
    """What the text on these rows' screens shows. It needs the extra."""
    search, found = ScreenSearch(known, cache_root(options.cache_dir), options.workers), list[Sighting]()
    with progress_bar("Reading screens", len(index), options.progress) as bar:
        for block, rows in _blocks(index):
            files = {side: source.screens.files(block, side) for side in SIDES}
            found += search.sightings(
                [
                    Shown(row.trajectory_id, row.transition_id, side, screen.hash, partial(files[side].of, row))
                    for row in rows
                    for side in SIDES
                    if (screen := getattr(row, side))
                ]
            )
            bar.update(len(rows))
    return found


def with_screens(index: pa.Table) -> list[str]:
    """The ids of the walks that have any."""
    has_one = pc.or_(*(pc.is_valid(index[f"{side}_hash"]) for side in SIDES))
    return list(index["trajectory_id"].filter(has_one).unique().to_pylist())


def _inspect_index(rows: pa.RecordBatch, inspectors: dict[str, Inspector]) -> None:
    """Arrow first picks out the few rows that need a look."""

    def among(wanted: pa.Array, *columns: pa.Array) -> Iterator[tuple[Inspector, str, list[Any]]]:
        lists = (
            column.filter(wanted).to_pylist() for column in (rows["trajectory_id"], rows["transition_id"], *columns)
        )
        return ((inspectors[walk], row, values) for walk, row, *values in zip(*lists, strict=True))

    executed, kind, x, y = (pc.struct_field(rows["action"], name) for name in ("executed", "kind", "x", "y"))
    width, height = rows["before_width"], rows["before_height"]
    odd = (pc.less_equal(x, 1), pc.less(y, 0), pc.greater(x, width), pc.greater(y, height), _worth_a_look(executed))
    doubtful = pc.invert(pc.is_in(kind, pa.array(_SIMPLE_KINDS)))
    for each in odd:
        doubtful = pc.or_kleene(doubtful, each)
    for inspector, row, (code, is_typed, *sides) in among(doubtful, executed, may_be_commands(rows), width, height):
        size = None if None in sides else (sides[0], sides[1])
        inspector.action(row, code, terminal_action(code) if is_typed else parse_action(code, size), size)
    for inspector, row, (text,) in among(_worth_a_look(rows["action_nl"]), rows["action_nl"]):
        inspector.texts(row, "action_nl", text)
    for inspector, row, (text,) in among(_worth_a_look(rows["extra"]), rows["extra"]):
        inspector.texts(row, "extra", json.loads(text))
    for side in SIDES:
        sizes = pa.table(rows.select([f"{side}_width", f"{side}_height"]).drop_null())
        distinct = sizes.group_by(sizes.column_names).aggregate([]).to_pylist()
        blank = pa.array([each for size in distinct for each in blank_hashes(*size.values())], pa.string())
        for inspector, row, _ in among(pc.is_in(rows[f"{side}_hash"], blank)):
            inspector.screen(row, side, is_blank=True)


def _worth_a_look(texts: pa.Array) -> pa.Array:
    return pc.match_substring_regex(texts, WORTH_A_LOOK)


def _blocks(index: pa.Table) -> Iterator[tuple[Block, list[Row]]]:
    for batch in index.to_batches():
        for block, span in block_spans(batch).items():
            yield block, rows_in(batch[span.start : span.stop])


def _inspect_trees(source: Source, block: Block, rows: list[Row], inspectors: dict[str, Inspector]) -> None:
    held, parsed = source.trees.read(block), lru_cache(2)(tree_in)
    for row in rows:
        inspector, trees = inspectors[row.trajectory_id], held.of(row)
        for side, xml, text in zip(SIDES, trees[::2], trees[1::2], strict=True):
            for each in filter(None, (xml, text)):
                inspector.tree_text(row.transition_id, side, each)
            if xml is not None and row.changed_nodes is None:  # otherwise both were read when it was published
                inspector.tree(row.transition_id, side, parsed(xml))
        inspector.typing(row.transition_id, row.action, partial(parsed, trees.before_a11y_xml))


def _inspect_screens(source: Source, block: Block, rows: list[Row], inspectors: dict[str, Inspector]) -> None:
    decoder = ScreenDecoder()
    is_blank_file = cache(lambda data: is_blank(decoder.pixels(data)))
    for side in SIDES:
        files = source.screens.files(block, side)
        for row in (row for row in rows if getattr(row, side)):
            inspectors[row.trajectory_id].screen(row.transition_id, side, is_blank_file(bytes(files.view(row))))
