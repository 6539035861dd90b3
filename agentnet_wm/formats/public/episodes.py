"""What these readers share. A dataset may be far larger than memory, so an episode is unpacked only when it is due."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from blake3 import blake3

from agentnet_wm.actions.canonical import canonical
from agentnet_wm.core.errors import BatchError, Error, Problem
from agentnet_wm.core.labels import SPLIT_ALIASES, SPLITS, Split
from agentnet_wm.formats.files import BadFile, Json, read_text
from agentnet_wm.formats.options import BatchOptions
from agentnet_wm.formats.points import ORIGINAL
from agentnet_wm.formats.sequences import Act, reading_of
from agentnet_wm.formats.walks import PLATFORM, Identity, InputFile, Observation, Origin, Reading, Remarks
from agentnet_wm.trees.nodes import text_of_xml


class Step(NamedTuple):
    """A screen, and the action that was taken on it."""

    number: int
    screen: bytes | InputFile | None
    tree: Element | None = None
    code: str | None = None
    """In pixels. None for a last screen."""
    original: object = None
    said: str | None = None
    extra: Json | None = None


@dataclass(frozen=True)
class Episode:
    fields: Json
    """Of its walk, with `trajectory_id` and `split_key`."""
    extra: Json
    platform: str
    split: Split | None
    origin: Origin
    steps: Callable[[], Iterable[Step]]
    """It raises `BadFile` or `ValueError` for a record that is not as its makers describe."""

    @property
    def id(self) -> str:
        return str(self.fields["trajectory_id"])

    def unpacked(self, room: Path, keep_broken: bool) -> Reading:
        """Its screens and trees are written to `room`."""
        problems = list[Problem]()
        try:
            steps = [(step, self._observation(step, room)) for step in self.steps()]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            problems.append(self.origin.problem(f"{self.id} cannot be read: {cause}. {_ADVICE}"))
            steps = []
        acts = []
        for (step, before), (following, after) in pairwise([*steps, (Step(-1, None), None)]):
            if step.code is not None:
                original = {ORIGINAL: json.dumps(step.original, ensure_ascii=False)} if step.original else {}
                after = after if following.number == step.number + 1 else None
                extra = (step.extra or {}) | original
                acts.append(Act(step.number, canonical(step.code), step.said, before, after, extra, self.origin))
        extra = self.extra | {PLATFORM: self.platform}
        reading = reading_of(self.fields, extra, acts, self.origin, Remarks(problems), keep_broken)
        # An episode whose every action lacks a screen is still counted, and stops no round.
        return reading.with_walk(kept_split=self.split, lost=None, identity=Identity(stated=("screens", "instruction")))

    def _observation(self, step: Step, room: Path) -> Observation | None:
        def written(data: bytes, what: str) -> InputFile:
            (path := room / blake3(data).hexdigest(16)).write_bytes(data)
            return InputFile(path, f"the {what} of step {step.number} of {self.id}", self.origin)

        screen = written(step.screen, "screen") if isinstance(step.screen, bytes) else step.screen
        xml = None if step.tree is None else text_of_xml(step.tree)
        return Observation(screen, written(xml.encode(), "tree") if xml else None, None) if screen else None


_ADVICE = "Download it again, or pass --keep-broken to record this walk as invalid."


def official_splits(root: Path, names: Sequence[str], options: BatchOptions) -> Callable[[object], Split | None]:
    """From the first of these files that lies in `root` or just above. What it does not list goes to train."""
    if options.resplit:
        return lambda _: None
    folders = [root, *root.parents[: 1 + root.is_file()]]
    if not (path := next((folder / name for folder in folders for name in names if (folder / name).is_file()), None)):
        raise Error(
            f"The dataset's own splits are in {names[0]}, and that is not in {root} or beside it. Put it there, or "
            "pass --resplit to split by our rule, which may put its test episodes in train for good."
        )
    try:
        named = {name.strip().lower(): ids for name, ids in json.loads(read_text(path, 1 << 29)).items()}
        given = {SPLIT_ALIASES.get(name, name): ids for name, ids in named.items()}
        splits = {_plain(each): split for split in SPLITS[1:] for each in given.get(split, ())}
        if not given.keys() & SPLITS:
            raise ValueError("it names no split")
    except (BadFile, ValueError, TypeError, AttributeError) as error:
        raise BatchError([Problem(path.name, None, f"expected lists of episodes by split ({error}).")]) from None
    return lambda episode: splits.get(_plain(episode), "train")


def _plain(episode: object) -> str:
    return str(episode).removesuffix(".json").removesuffix(".0")


def by_a_person(source: str, episode: object, instruction: object, **more: object) -> Json:
    """It has no verdict: nobody judged whether the person did the task."""
    name = f"{source}-{episode}"
    said = {"instruction": instruction, "source": source, "policy_model": "human"}
    return {"trajectory_id": name, "split_key": name, **said, **more}
