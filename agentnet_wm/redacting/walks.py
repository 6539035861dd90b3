"""A walk without its private values."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from blake3 import blake3

from agentnet_wm.actions.canonical import code_of
from agentnet_wm.actions.gestures import Type
from agentnet_wm.core.account import Candidate
from agentnet_wm.core.counts import grouped
from agentnet_wm.core.errors import Error
from agentnet_wm.core.geometry import Box
from agentnet_wm.dataset.walk_rows import action_in
from agentnet_wm.findings.findings import Sighting
from agentnet_wm.findings.on_screens import Sought
from agentnet_wm.findings.secrets import GIVEN, TYPED_PASSWORD, Match, masked
from agentnet_wm.findings.typing import Typing, typed_by
from agentnet_wm.formats.fields import WalkFields
from agentnet_wm.formats.files import read_bytes, read_tree
from agentnet_wm.formats.walks import REDACTED, InputFile, Observation, Transition, Walk
from agentnet_wm.redacting.screens import Painter
from agentnet_wm.redacting.texts import Placeholders, TextCleaner
from agentnet_wm.screens.ocr import INSTALL, ScreenReader, can_read

_IDS = {"trajectory_id", "split_key"}
_LABELS = {"judged_outcome", "judged_behaviour"}
_QUOTED = re.compile(r"""(["'])(?:\\.|(?!\1)[^\\])*+\1(?!\s*:)""", re.DOTALL)
_SHORTEST_TEXT = 2
_AREA = "area"


def given_texts(text: str | Iterable[str]) -> list[Match]:
    """It also refuses to begin without the extra."""
    if not can_read():
        raise Error(f"Redacting has to read the screens. Install the extra: {INSTALL}")
    texts = [each.strip() for each in ([text] if isinstance(text, str) else text)]
    if any(sum(map(str.isalnum, each)) < _SHORTEST_TEXT for each in texts):
        raise Error(f"--text needs at least {_SHORTEST_TEXT} letters or digits. For a single sign, use --box.")
    return [Match("personal-data", GIVEN, each) for each in texts]


class Redaction:
    def __init__(
        self,
        sightings: Sequence[Sighting],
        texts: Sequence[Match],
        cache_dir: Path,
        earlier: Iterable[Mapping[str, object]] = (),
    ) -> None:
        """`earlier` is each walk's `extra`, which tells of any redaction before this one."""
        values = [*texts, *(each.match for each in sightings if each.match)]
        taken = sum(sum(counts_in(extra).values()) for extra in earlier)
        self.placeholders, self._sought = Placeholders(values, taken), Sought(values)
        self._by_walk = grouped((each for each in sightings if each.match), lambda each: each.trajectory_id)
        self._reader, self.texts, self._used = ScreenReader(cache_dir), texts, set[Match]()

    def cleaner(self) -> TextCleaner:
        """For what belongs to no walk."""
        return TextCleaner(self.placeholders, (), ())

    def candidate(self, candidate: Candidate) -> Candidate:
        return candidate.model_copy(update=self.cleaner().json(candidate.model_dump(include={"verdict", "detail"})))

    def walk(self, walk: Walk, folder: Path, boxes: Sequence[Box] = ()) -> Walk:
        """The very same one if it has nothing to hide. Files that change are written to `folder`."""
        own = self._by_walk.get(walk.trajectory_id, ())
        screens = dict.fromkeys(side.screen.path for row in walk.transitions for side in row.sides if side.screen)
        known = {each.match for each in own if each.match}
        painter = Painter(self._reader, self._sought, known, [partial(read_bytes, path) for path in screens])
        cleaner = TextCleaner(self.placeholders, known, boxes)
        ids = [walk.trajectory_id, walk.split_key, *(str(v) for row in walk.transitions for v in _state_ids(row))]
        if any(map(self.placeholders.pattern.search, ids)):
            raise Error(
                f"An id of the walk {cleaner.text(walk.trajectory_id)} holds a value that is to be redacted, and ids "
                "never change. Rename it in the batch, or erase it from the copy."
            )
        pieces = self._typed_in_pieces(walk, own, cleaner)

        def written(file: InputFile, data: bytes) -> InputFile:
            (path := folder / blake3(data).hexdigest(16)).write_bytes(data)
            return replace(file, path=path, content=None)

        @cache
        def screen(file: InputFile | None) -> InputFile | None:
            return written(file, new) if file and (new := painter.painted(read_bytes(file.path), boxes)) else file

        @cache
        def tree(file: InputFile | None) -> InputFile | None:
            is_changed = file and (new := cleaner.tree(old := read_tree(file))) != old
            return written(file, new.encode()) if file and is_changed else file

        rows = []
        for row in walk.transitions:
            before, after = (Observation(screen(side.screen), tree(side.xml), tree(side.text)) for side in row.sides)
            rows.append(replace(_row(row, pieces[row.links.transition_id], cleaner), before=before, after=after))
        values = walk.fields.model_dump(exclude_none=True)
        values |= {name: cleaner.json(value) for name, value in values.items() if name not in _IDS | _LABELS}
        extra = cleaner.json({key: value for key, value in walk.extra.items() if key != REDACTED})
        if not ((used := cleaner.used | painter.used) or boxes):
            return walk
        self._used |= used
        # It is a digest of the task's files, against which a guess at a value could be tried.
        fields = WalkFields.model_validate(values | {"environment_hash": None})
        wholes = (self.placeholders.whole.get(match, match) for match in used)
        kinds = {self.placeholders.names.get(match, match): match.kind for match in sorted(wholes)}
        counts = counts_in(walk.extra) + Counter(kinds.values()) + Counter({_AREA: len(boxes)})
        return replace(walk, fields=fields, extra=extra | {REDACTED: dict(counts)}, transitions=tuple(rows))

    def check(self, walks: Iterable[Walk], sightings: Iterable[Sighting]) -> None:
        """Of redacted walks, with what the gate sees in them. It raises if a value is still there."""
        left = [f"{each.transition_id or each.trajectory_id} ({each.detail})" for each in sightings if each.match]
        for walk in walks:
            texts: list[object] = [
                list(walk.fields.model_dump(exclude=_LABELS).values()),
                {k: v for k, v in walk.extra.items() if k != REDACTED},
            ]
            texts += ([row.fields.action_nl, row.extra] for row in walk.transitions)
            (cleaner := self.cleaner()).json(texts)
            for row in walk.transitions:
                cleaner.json([typed_by(gesture, action) for action in [action_in(row)] for gesture in action.gestures])
            left += (f"{walk.trajectory_id} ({match.kind}, in a text)" for match in cleaner.used)
            for side in dict.fromkeys(side for row in walk.transitions for side in row.sides):
                lines = self._reader.lines(read_bytes(side.screen.path)) if side.screen else ()
                left += (f"{walk.trajectory_id} ({m.kind}, on a screen)" for m, _ in self._sought.on(lines))
                for file in filter(None, (side.xml, side.text)):
                    if cleaner.tree(text := read_tree(file)) != text:
                        left.append(f"{walk.trajectory_id} (in {file.name})")
        if left:
            shown = "; ".join(list(dict.fromkeys(map(self.cleaner().text, left)))[:5])
            raise Error(f"A value is still there after redacting, so nothing was kept. See {masked(shown)}.")

    def unfound(self) -> list[str]:
        """A misspelt name would pass for a redacted one."""
        places = (place for place, match in enumerate(self.texts, 1) if match not in self._used)
        return [f"Text number {place} of --text was found nowhere. Check its spelling." for place in places]

    def _typed_in_pieces(
        self, walk: Walk, own: Sequence[Sighting], cleaner: TextCleaner
    ) -> Mapping[str, list[tuple[str, Match]]]:
        """By row, what it typed of a value that no search of its own text would find."""
        pieces, typing = defaultdict[str, list[tuple[str, Match]]](list), Typing()
        for each in own:
            if each.match and each.match.kind == TYPED_PASSWORD:
                pieces[str(each.transition_id)].append((each.match.value, each.match))
        for row in (row for row in walk.transitions if row.fields.transition_role == "main"):
            typing.add(row.links.transition_id, action_in(row))
        for found in self.placeholders.pattern.finditer(typing.text):
            match = self.placeholders.match_of(found)
            if (parts := list(typing.pieces(*found.span())))[1:]:
                cleaner.typed_slowly.add(match)
                for name, part in parts:
                    pieces[name].append((part, match))
        return pieces


def _row(row: Transition, pieces: Sequence[tuple[str, Match]], cleaner: TextCleaner) -> Transition:
    action, given = action_in(row), row.fields
    said: list[object] = [given.action_nl, row.extra]
    # Outside its quotes, code has only numbers and names, which a short value must not harm.
    is_code = not row.in_terminal and action.kind != "unparsed"
    executed = _QUOTED.sub(lambda found: cleaner.text(found[0]), given.executed) if is_code else given.executed
    executed = cleaner.text(executed) if not is_code or "#" in executed else executed
    if pieces:
        executed = _retyped(row, pieces, cleaner)
        for part, match in pieces:
            said = _without_word(said, part.strip(), cleaner.name_of(match))
    words, extra = cleaner.json(said)
    changes = {"executed": executed, "action_nl": words}
    if (target := given.action_target) and target.name:
        is_hidden = cleaner.is_in_a_box(Box(**target.bounds.model_dump()) if target.bounds else None)
        changes["action_target"] = target.model_copy(update={"name": None if is_hidden else cleaner.text(target.name)})
    return replace(row, fields=given.model_copy(update=changes), extra=extra)


def _retyped(row: Transition, pieces: Sequence[tuple[str, Match]], cleaner: TextCleaner) -> str:
    """A piece may be one letter, or pressed as a key, so the action is written anew from its gestures."""
    action, gestures = action_in(row), []
    for gesture in action.gestures:
        text = was = typed_by(gesture, action)
        for part, match in pieces:
            if part in text:
                text = cleaner.name_of(match).join(text.rsplit(part, 1))
            elif text.strip() and text in part:
                text = cleaner.name_of(match)
        gestures.append(gesture if (text := cleaner.text(text)) == was else Type(text))
    return code_of(replace(action, gestures=tuple(gestures)))


def _without_word(value: Any, word: str, name: str) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_word(inner, word, name) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_without_word(inner, word, name) for inner in value]
    return re.sub(rf"(?<![\w-]){re.escape(word)}(?![\w-])", name, value) if word and isinstance(value, str) else value


def _state_ids(row: Transition) -> Iterator[str]:
    return filter(None, (row.fields.state_id, row.fields.next_state_id))


def counts_in(extra: Mapping[str, object]) -> Counter[str]:
    said = extra.get(REDACTED)
    return Counter({kind: n for kind, n in said.items() if isinstance(n, int)} if isinstance(said, dict) else {})
