"""From the steps of a Harbor trial to its actions, each with the text or the screen on either side.

A result belongs to the call whose id it has, whichever step it is logged in. A step that only takes a screenshot is no
transition, but lends it to its neighbours. A zoomed image is no screen. Stages follow each other with a gap in `step`.
"""

import json
import re
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise

from agentnet_wm.actions.scales import PointScale
from agentnet_wm.formats.atif import AtifStep, Result, ToolCall, image_in, text_in
from agentnet_wm.formats.fields import MAX_ACTION_CHARACTERS
from agentnet_wm.formats.files import Json, check_storable
from agentnet_wm.formats.harbor_calls import Tools
from agentnet_wm.formats.layout import RESTORE, WalkFolder
from agentnet_wm.formats.points import size_of
from agentnet_wm.formats.sequences import Act
from agentnet_wm.formats.walks import InputFile, Observation, Origin

# Terminus, Harbor's own agent, puts these words around the task and around what the terminal shows.
_PROMPT = re.compile(r"^Task Description:\n(.*)\nCurrent terminal state:\n(.*)", re.DOTALL | re.MULTILINE)
_HEADING = re.compile(r"^(?:New Terminal Output|Current Terminal Screen):\n", re.MULTILINE)
_QUESTION = "\nAre you sure you want to mark the task as complete?"
_MOST_OBJECTS = 20  # in a reply, before the one with the commands
_COMPLAINT = "Previous response had parsing errors"
# Its desktop agent opens the start page before it takes its first screenshot, which no step names.
_FIRST_SCREEN, _START_PAGE = "screenshot_init.webp", "call_start_url_navigation"
_FAILED = re.compile(
    r"^(Action '\w+' failed: |The following action timed out after |\{'status': 'recovered')", re.MULTILINE
)
_WORKED = (None, "success", "ok", "completed")


@dataclass(frozen=True)
class Stage:
    """One run of the agent. A trial has several if its task has steps, and only then do they have names."""

    name: str | None
    folder: WalkFolder
    file: InputFile
    steps: Sequence[AtifStep]


@dataclass(frozen=True)
class _Seen:
    text: str = ""
    screen: InputFile | None = None


@dataclass
class _Turn:
    """A step, with each result under the call whose id it has, whichever step that was logged in."""

    step: AtifStep
    calls: list[tuple[ToolCall, list[Result]]]
    shared: list[Result] = field(default_factory=list)
    """Those that name no call, and so are of the whole step."""
    stray: list[Result] = field(default_factory=list)
    """Those that name a call which is not on record."""

    @property
    def ran(self) -> list[tuple[ToolCall, list[Result]]]:
        return [pair for pair in self.calls if not any(each.status == "not_executed" for each in self.of(pair[1]))]

    def of(self, own: list[Result]) -> list[Result]:
        """What tells how a call went. The results of a step with one call need not name it."""
        return own if self.calls[1:] else [*own, *self.shared]

    @property
    def results(self) -> list[Result]:
        return [*(result for _, own in self.ran for result in own), *self.shared]


@dataclass
class _Move:
    number: int
    stage: Stage
    turn: _Turn
    before: _Seen
    after: _Seen | None
    messages: list[Json]


class TrialSteps:
    def __init__(self, stages: Sequence[Stage], agent: str, model: str, points: PointScale | None) -> None:
        calls = [call for stage in stages for step in stage.steps for call in step.calls]
        self._tools, self._is_terminus = Tools(agent, model, calls, points), "terminus" in agent
        self.on_desktop = any(map(self._tools.on_desktop, calls))
        self.calls = tuple(
            [call.model_dump(exclude_none=True) for call in step.calls] for stage in stages for step in stage.steps
        )
        self.instructions: list[str] = []
        self.messages: list[Json] = []
        """What was said beside the actions. Each row takes those that came before it, and the rest stay here."""
        self._moves, self._number = list[_Move](), 0
        self._any_screen: InputFile | None = None
        for stage in stages:
            self._follow(stage)
            self._number += 1  # a gap, since the next stage's set-up changes the state
        self.acts = list(map(self._act, self._moves))
        self.points_lost = self._tools.points_lost
        self.only_writes_commands = not self.acts and any(
            said.source == "agent" != answer.source and "```" in text_in(said.message)
            for stage in stages
            for said, answer in pairwise(stage.steps)
        )

    def _follow(self, stage: Stage) -> None:
        now, first = _Seen(), len(self._moves)
        start = stage.folder.screen(_FIRST_SCREEN, Origin(stage.file.name)) if self._tools.is_harbors else None

        def saw(screen: InputFile | None) -> _Seen:
            """A screenshot that is taken on its own shows what the last action led to."""
            if screen and self._moves[first:] and not now.screen and (last := self._moves[-1]).after:
                last.after = replace(last.after, screen=screen)
            self._any_screen = self._any_screen or screen
            return replace(now, screen=screen or now.screen)

        for turn in self._turns(stage.steps):
            step, said = turn.step, text_in(turn.step.message)
            if step.source == "agent" and not any(call.tool_call_id == _START_PAGE for call in step.calls):
                now, start = saw(start), None
            acts = not all(self._tools.only_looks(call) for call, _ in turn.ran)
            if step.source == "agent" and (acts or (turn.shared and not turn.calls and not self._complains(turn))):
                now = self._move(stage, turn, now)
                continue
            if step.source == "agent" or self._moves[first:]:
                self.messages += [{"source": step.source, "text": said}] * bool(said)
            elif step.source == "user":
                now = replace(now, text=self._prompted(said))
            now = saw(self._screen(stage, self._screenshot(turn) if turn.calls else image_in(step.message)))

    def _turns(self, steps: Sequence[AtifStep]) -> list[_Turn]:
        turns, by_id = [], dict[str | None, list[Result]]()
        for step in steps:
            turns.append(turn := _Turn(step, [(call, []) for call in step.calls]))
            by_id |= {call.tool_call_id: own for call, own in turn.calls} | {None: turn.shared}
            for result in step.results:
                # Some agents give every call one id. Their results then come in order.
                waiting = (own for call, own in turn.calls if call.tool_call_id == result.source_call_id and not own)
                usual = by_id.get(result.source_call_id, turn.stray)
                (usual if result.source_call_id is None else next(waiting, usual)).append(result)
            if self._is_terminus and step.source == "agent" and not step.calls and not self._complains(turn):
                turn.calls = [(call, []) for call in _calls_in_reply(text_in(step.message))]
        return turns

    def _complains(self, turn: _Turn) -> bool:
        """Whether the runner could not read the model's reply, and so ran nothing."""
        said = "".join(text_in(result.content) for result in turn.shared)
        return self._tools.is_harbors or (self._is_terminus and said.startswith(_COMPLAINT))

    def _move(self, stage: Stage, turn: _Turn, before: _Seen) -> _Seen:
        text = "\n".join(self._shown(text_in(result.content)) for result in turn.results)
        after = _Seen(text, self._screen(stage, self._screenshot(turn)))
        self._moves.append(
            _Move(self._number, stage, turn, before, after if turn.calls and turn.results else None, self.messages)
        )
        self._number, self.messages, self._any_screen = self._number + 1, [], self._any_screen or after.screen
        return after

    def _screenshot(self, turn: _Turn) -> str | None:
        """The last one, if no call acted after it. A zoom is only part of a screen, and a picture file is none."""
        tools, shared = self._tools, turn.shared
        for call, own in reversed(turn.ran):
            images = [image for result in (*own, *shared) if (image := image_in(result.content))]
            if tools.zooms(call):
                shared = []
            elif images and (tools.on_desktop(call) or tools.ends(call)):
                return images[-1]
            elif not (tools.only_looks(call) or tools.ends(call)):
                break
        return None

    def _prompted(self, message: str) -> str:
        """Notes the instruction, and returns what the terminal showed."""
        match = _PROMPT.search(message) if self._is_terminus else None
        self.instructions += filter(None, [(match[1] if match else message).strip()])
        return self._shown(match[2]) if match else ""

    def _shown(self, text: str) -> str:
        return _HEADING.split(text, 1)[-1].partition(_QUESTION)[0].strip("\n") if self._is_terminus else text

    def _screen(self, stage: Stage, path: str | None) -> InputFile | None:
        origin = Origin(stage.file.name)
        screen = stage.folder.screen(path, origin) if path and self.on_desktop else None
        if path and self.on_desktop and not screen:
            stage.folder.problems.append(origin.problem(f"the screenshot {reprlib.repr(path)} is missing. {RESTORE}"))
        return screen

    def _code(self, move: _Move) -> str:
        """A line for each call that ran. Waiting and ending count only if the step does nothing else."""
        tools, codes = self._tools, []
        size = size_of(move.before.screen or self._any_screen) if self.on_desktop else None
        for call, own in (pair for pair in move.turn.ran if not tools.only_looks(pair[0])):
            results = move.turn.of(own)
            has_failed = any(each.status not in _WORKED or _FAILED.search(text_in(each.content)) for each in results)
            # A command that fails has still run. There is no telling how much of a gesture has.
            codes.append(f"failed: {call.quoted}" if has_failed and tools.on_desktop(call) else tools.code(call, size))
        return "\n".join([code for code in codes if code not in ("WAIT", "DONE")] or codes[-1:])

    def _act(self, move: _Move) -> Act:
        step, file, after = move.turn.step, move.stage.file, move.after
        has_screens = bool(move.before.screen and after and after.screen)
        more = {
            "stage": move.stage.name,
            "result": after and has_screens and after.text,
            "messages": move.messages,
            "not_executed": [call.tool_call_id for call, own in move.turn.calls if (call, own) not in move.turn.ran],
            "other_results": [text_in(result.content) for result in move.turn.stray],
        }
        extra = step.model_dump(include={"step_id", "timestamp", "reasoning_content", "tool_calls"}, exclude_none=True)
        extra |= {key: value for key, value in more.items() if value}

        def side(seen: _Seen) -> Observation:
            text = replace(file, content=seen.text, in_place_of_screen=True)
            return Observation(seen.screen, None, None) if has_screens else Observation(None, None, text)

        code, said = self._code(move)[:MAX_ACTION_CHARACTERS], text_in(step.message) or None  # `extra` has it whole
        return Act(move.number, code, said, side(move.before), side(after) if after else None, extra, Origin(file.name))


def _calls_in_reply(reply: str) -> Iterator[ToolCall]:
    """With `raw_content`, Terminus records only the model's reply. A command in JSON may hold XML, and the reverse."""
    before, is_xml, xml = reply.partition("<response>")
    if read := _in_json(reply, len(before)) or (is_xml and _in_xml(xml)):
        typed, is_done = read
        for keys in typed or [""] * (not is_done):
            yield ToolCall(function_name="bash_command", arguments={"keystrokes": keys})
        yield from [ToolCall(function_name="mark_task_complete")] * is_done


def _in_json(reply: str, end: int) -> tuple[list[str], bool] | None:
    """From the first object that has commands. Terminus adds a last brace that is missing."""
    for start in islice(re.finditer(r'\{\s*"', reply[:end]), _MOST_OBJECTS):
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            said = json.JSONDecoder(strict=False).raw_decode(reply + "}", start.start())[0]
            check_storable(typed := [each["keystrokes"] for each in said["commands"]])
            return typed, str(said.get("task_complete")).lower() in ("true", "1", "yes")
    return None


def _in_xml(reply: str) -> tuple[list[str], bool]:
    commands = reply.partition("<commands>")[2].partition("</commands>")[0]
    is_done = re.search(r"<task_complete>\s*true\s*</task_complete>", reply, re.IGNORECASE)
    return re.findall(r"<keystrokes[^>]*>(.*?)</keystrokes>", commands, re.DOTALL), bool(is_done)
