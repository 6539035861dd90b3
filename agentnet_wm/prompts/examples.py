"""Which rows of a selection become examples, and each one's prompt, screens and completion."""

import random
import reprlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import pairwise
from pathlib import Path
from string import ascii_uppercase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agentnet_wm.core.errors import BatchError, Error, Problem, whole_number
from agentnet_wm.core.labels import SIDES, Side
from agentnet_wm.core.text import is_text, many
from agentnet_wm.dataset.chains import Chains
from agentnet_wm.dataset.origins import DATASET
from agentnet_wm.dataset.rows import (
    BLOCK_COLUMNS,
    Block,
    Places,
    Row,
    SharedBatch,
    action_kinds,
    block_edges,
    has_screens,
    one_batch,
    runs,
)
from agentnet_wm.dataset.selection import Selection
from agentnet_wm.dataset.source import Source
from agentnet_wm.dataset.terminals import lines_showing, terminal_rows
from agentnet_wm.dataset.trees import BlockTrees, RowTrees
from agentnet_wm.formats.files import respelled, streamed_json_lines
from agentnet_wm.formats.walks import Origin
from agentnet_wm.prompts.templates import Piece, inert, without_media_tags
from agentnet_wm.prompts.wording import TURNS, Asked, Turns, Wording
from agentnet_wm.screens.noise import change_classes
from agentnet_wm.screens.sizes import Size
from agentnet_wm.stores.locations import Location
from agentnet_wm.trees.diffs import diff_between, showing_in

_showing = lru_cache(maxsize=2)(showing_in)  # siblings share their `before`

_OF_TREES = ("_to_diff", "_to_tree")
_TARGETS = pa.schema([("id", pa.string()), ("text", pa.large_string())])

Targets = Mapping[str, str] | Location


@dataclass(frozen=True)
class Example:
    split: str
    turns: Turns
    prompt: list[Piece]
    completion: str
    labels: dict[str, object]
    """What a prediction has to repeat, to be scored: `transition_id`, and for a choice `offered_outcomes`."""

    @property
    def screens(self) -> list[tuple[Row, Side]]:
        return [piece for piece in self.prompt if not isinstance(piece, str)]


class Examples:
    """`Snapshot.prompts` describes the arguments. It holds no source, so it can go to a worker."""

    def __init__(
        self,
        data: Selection,
        task: str = "screen_to_diff",
        size: Size = None,
        coordinates: str = "pixels",
        prompt: str | None = None,
        targets: Targets | None = None,
        choices: int = 4,
        seed: int = 0,
        turns: int = TURNS,
        progress: bool = False,
    ) -> None:
        joins = {name: join for join in data.joins for name in join.small_names if prompt is not None}
        self.wording = Wording(task, size, coordinates, prompt, turns, list(joins), data.source.examiner.has_everything)
        self.task, self.template, self.coordinates = task, self.wording.template, self.wording.coordinates
        self._choices, self._seed = whole_number("choices", choices, least=2), whole_number("seed", seed, least=0)
        if choices > len(ascii_uppercase):
            raise Error(f"choices must be at most {len(ascii_uppercase)}, as each gets a letter.")
        texts = None if targets is None else _read_targets(targets, data.source)
        self._of_trees = texts is None and task.endswith(_OF_TREES)
        self._next_texts = texts is None and task == "text_to_text"
        needs_after = self._of_trees or self._next_texts
        self.tree_sides = SIDES if needs_after else SIDES[:1] if "tree" in self.template.fields else ()
        rows, self._places = self._plan(data, texts, progress)
        if data.shares and data.origins:
            self._places = _by_shares(self._places, data.origins.column(DATASET, rows), data.shares, self._seed)
        self.joined = {name: f"joined {name}" for name in sorted(self.template.fields & joins.keys())}
        """The user's own columns that the prompt shows, and what they are called among the `rows`."""
        for name, column in self.joined.items():
            rows = rows.append_column(column, joins[name].column(name, rows).combine_chunks())
        self.screens, self.trees, self.cache_dir = data.source.screens, data.source.trees, data.source.cache_dir
        self._past = None
        if self.wording.turns:
            past = data.source.examiner.examined(Chains(data, self.wording.turns + 1).rows, self.wording.needs_screens)
            self._past, rows = (
                SharedBatch(_with_parents(one_batch(past), past), self.cache_dir),
                _with_parents(rows, past),
            )
        self.rows = SharedBatch(rows, self.cache_dir)
        self._steps = runs(rows, *BLOCK_COLUMNS, "trajectory_id", "step")

    def __len__(self) -> int:
        return len(self._places)

    @property
    def ids(self) -> pa.Array:
        return self.rows.batch["transition_id"].take(self._places)

    @property
    def places(self) -> Places:
        """Among the `rows`."""
        return self._places

    def blocks(self) -> list[range]:
        """For each block of the source, the numbers of the examples in it."""
        edges = np.unique(np.searchsorted(self._places, block_edges(self.rows.batch)))
        return [range(start, stop) for start, stop in pairwise(edges.tolist())]

    def row(self, number: int) -> Row:
        return self.rows.rows([int(self._places[number])])[0]

    def read(self, block: range) -> Iterator[Example]:
        """The examples of one of the `blocks`."""
        rows = self.rows.rows(self._places[block.start : block.stop])
        trees = self.trees.to_compare(rows[0].block, self.tree_sides)
        earlier = cache(partial(self.trees.to_compare, sides=SIDES[:1]))
        for number, row in zip(block, rows, strict=True):
            yield self.example(number, row, trees.of(row), self._before(row, earlier))

    def example(self, number: int, row: Row, trees: RowTrees, past: Sequence[Asked] = ()) -> Example:
        """`trees` has those of the `tree_sides`."""
        pair = trees.pair if self._of_trees else (trees.before_a11y_xml or trees.before_a11y_text, None)
        is_terminal = row.columns["is_terminal"]
        tree = trees.before_a11y_text if is_terminal else pair[0]
        answer = self.wording.code(step := Asked(row.before, tree, row.executed, row.is_command, is_terminal))
        texts = row.columns | {name: row.columns[column] for name, column in self.joined.items()}
        values: dict[str, Sequence[Piece]] = {side: [(row, side)] for side in SIDES}
        labels: dict[str, object] = {"transition_id": row.transition_id}
        if self.task == "choose_outcome":
            options = self.rows.rows(self.offered(number))
            lettered = zip(ascii_uppercase, options, strict=False)
            values["outcomes"] = [piece for letter, each in lettered for piece in (f"\n{letter}: ", (each, "after"))]
            labels["offered_outcomes"] = names = [each.transition_id for each in options]
            answer = ascii_uppercase[names.index(row.transition_id)]
        elif self._next_texts:
            answer = trees.after_a11y_text or ""
        elif self._of_trees and self.task == "tree_to_tree":
            answer = self.wording.outline(pair[1], row.after or row.before)
        elif self._of_trees and is_terminal:
            answer = str(diff_between(lines_showing(trees.before_a11y_text), lines_showing(trees.after_a11y_text)))
        elif self._of_trees:
            answer = str(diff_between(*map(_showing, pair)))
        target = self.rows.batch["target"][self._places[number]].as_py()
        completion = inert(answer) if target is None else without_media_tags(target)
        turns, prompt = self.wording.prompt(step, past, texts, values)
        return Example(row.split, turns, prompt, completion, labels)

    def _before(self, row: Row, trees: Callable[[Block], BlockTrees]) -> list[Asked]:
        """The steps that its earlier turns show, newest first."""
        found = list[Asked]()
        while self._past and len(found) < self.wording.turns and (place := row.columns["parent"]) is not None:
            [row] = self._past.rows([place])
            found.append(Asked(row.before, trees(row.block).of(row).pair[0], row.executed))
        return found

    def offered(self, number: int) -> list[int]:
        """The places of the rows whose outcomes `choose_outcome` offers, in the order of their letters.

        The draw depends only on the seed and the row, so it is the same in every selection and every round.
        """
        place = int(self._places[number])
        step = np.searchsorted(self._steps, place, "right")
        first, stop = self._steps[step - 1 : step + 1].tolist()
        states, outcomes = (self.rows.batch[name][first:stop].to_pylist() for name in ("state", "outcome"))
        others = {outcomes[own]: first + own for own, state in enumerate(states) if state == states[place - first]}
        del others[outcomes[place - first]]
        chance = random.Random(f"{self._seed} {self.rows.batch['transition_id'][place].as_py()}")
        offered = chance.sample(list(others.values()), min(len(others), self._choices - 1))
        offered.insert(chance.randrange(len(offered) + 1), place)
        return offered

    def _plan(
        self, data: Selection, targets: Mapping[str, str] | None, progress: bool
    ) -> tuple[pa.RecordBatch, Places]:
        """The rows to read, with `target`, `is_terminal` and for a choice `outcome`; and the examples' places.

        It takes only the index, examined as far as the task needs.
        """
        if self.task == "choose_outcome":
            rows = _with_siblings(data, progress)
        else:
            rows = data.examined(self.wording.needs_screens, progress)
        ids = rows["transition_id"]
        given = pa.table({"id": list(targets or ()), "text": list((targets or {}).values())}, _TARGETS)
        rows = rows.append_column("target", given["text"].take(pc.index_in(ids, given["id"])))
        rows = rows.append_column("is_terminal", terminal_rows(data.source, rows))
        kept, reasons = np.asarray(pc.is_in(ids, data.index["transition_id"])), []
        for reason, met in self._needs(rows, targets is not None):
            if lost := np.count_nonzero(kept & ~np.asarray(met)):
                kept = kept & np.asarray(met)
                reasons.append(f"{many(int(lost), 'row')} with {reason}")
        if not kept.any():
            found = f"No row can serve {self.task}: the selection has {' and '.join(reasons) or 'none'}."
            needs_pixels = self.template.sides and pc.any(rows["is_terminal"]).as_py()
            raise Error(f"{found} A terminal's rows serve text_to_text and tree_to_diff." if needs_pixels else found)
        if reasons:
            warnings.warn(f"Left out of {self.task}: {' and '.join(reasons)}.", RowsLeftOut, stacklevel=4)
        if self.task == "choose_outcome":
            rows, kept = rows.filter(shown := has_screens(rows)), kept[np.asarray(shown)]
            return one_batch(rows), np.flatnonzero(kept)
        return one_batch(rows.filter(kept)), np.arange(np.count_nonzero(kept))

    def _needs(self, rows: pa.Table, has_targets: bool) -> Iterator[tuple[str, pa.ChunkedArray]]:
        """Why a row may be left out, and which rows are not."""
        terminal = rows["is_terminal"]
        if self.task == "text_to_text":
            yield "no terminal's text", terminal
        if self.wording.needs_screens:  # a command has no points to rescale
            yield "no screens", has_screens(rows) if self.template.sides else pc.or_(has_screens(rows), terminal)
        if has_targets:
            yield "no target", pc.is_valid(rows["target"])
        elif self.task == "tree_to_tree":
            yield "a missing or cut tree", pc.is_valid(rows["changed_nodes"])
        elif self.task.endswith("_to_diff"):
            yield "a missing or cut tree", pc.or_(pc.is_valid(rows["changed_nodes"]), terminal)
        if self.coordinates.moves_points:
            yield "an action whose points cannot be rescaled", pc.not_equal(action_kinds(rows), "unparsed")
        if self.task == "choose_outcome":
            counts = rows.filter(has_screens(rows)).group_by("state").aggregate([("outcome", "count_distinct")])
            forks = counts["state"].filter(pc.greater(counts["outcome_count_distinct"], 1))
            yield "no sibling with another outcome", pc.is_in(rows["state"], forks)


def _with_parents(rows: pa.RecordBatch, among: pa.Table) -> pa.RecordBatch:
    return rows.append_column("parent", pc.index_in(rows["parent_transition_id"], among["transition_id"]))


def _by_shares(places: Places, datasets: pa.ChunkedArray, shares: Mapping[str, float], seed: int) -> Places:
    """As many as there were. A dataset's rows all come before any comes again."""
    names, chance = np.array(datasets.take(places).to_pylist(), object), np.random.default_rng(seed)
    present = {name: share for name, share in shares.items() if share and (names == name).any()}
    ends = np.round(np.cumsum([0, *present.values()]) / (sum(present.values()) or 1) * len(places)).astype(int)
    drawn = [
        np.resize(chance.permutation(places[names == name]), n) for name, n in zip(present, np.diff(ends), strict=True)
    ]
    if not drawn:
        raise Error("Every dataset that has a row for this task has the share 0.")
    return np.sort(np.concatenate(drawn))


class RowsLeftOut(UserWarning):
    """Some selected rows cannot serve the task."""


def _with_siblings(data: Selection, progress: bool) -> pa.Table:
    """Siblings are offered whether or not they are selected. All that changed nothing are one outcome."""
    rows = data.source.index
    rows = rows.filter(pc.is_in(_steps(rows), _steps(data.index).unique()))
    rows = data.source.examiner.examined(rows, progress=progress)
    classes = pa.chunked_array(map(change_classes, rows.to_batches()), pa.string())
    outcomes = pc.if_else(pc.is_in(classes, pa.array(["identical", "noise"])), "", rows["after_hash"])
    states = pc.binary_join_element_wise(_steps(rows), rows["before_hash"], "/")
    return rows.append_column("state", states).append_column("outcome", outcomes)


def _steps(rows: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(rows["trajectory_id"], rows["step"].cast(pa.string()), "/")


def _read_targets(given: Targets, source: Source) -> dict[str, str]:
    """They may cover more than the selection, but not more than the dataset."""
    targets = dict(given) if isinstance(given, Mapping) else _targets_in(Path(given))
    for name, target in targets.items():
        if not (isinstance(name, str) and isinstance(target, str) and is_text(target)):
            raise Error(f"Expected targets that map a transition_id to text; found {reprlib.repr({name: target})}.")
    if unknown := source.unknown(targets):
        raise Error(f"{len(unknown):,} of the targets name no transition of this dataset, such as {unknown[0]!r}.")
    return targets


def _targets_in(path: Path) -> dict[str, str]:
    targets: dict[str, tuple[str, Origin]] = {}
    problems: list[Problem] = []
    for origin, values, faults in streamed_json_lines(path):
        problems += faults
        if values is None:
            continue
        name, target = map(respelled(values, ("transition_id", "target")).get, ("transition_id", "target"))
        if not (isinstance(name, str) and isinstance(target, str)):
            problems.append(origin.problem("expected transition_id and target, both text."))
        elif (first := targets.setdefault(name, (target, origin))[1]) != origin:
            problems.append(origin.problem(f"{name} also has a target on line {first.line}. Keep one."))
    if problems:
        raise BatchError(problems, path.name)
    return {name: target for name, (target, _) in targets.items()}
