"""A model that writes new tasks, builds those of recordings, and rebuilds those that the reviewer rejects."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agentnet_wm.collect.applications.records import Applications
from agentnet_wm.collect.chat import BadReply, Chat, object_in
from agentnet_wm.collect.review import Rejected
from agentnet_wm.collect.tasks import NEEDS_A_MODEL
from agentnet_wm.formats.files import Json, check_storable

_TEXTS = {"type": "array", "items": {"type": "string"}}
_NAMED_TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}
_MADE = {
    "type": "object",
    "properties": {"from": {"type": "string"}},
    "required": ["from"],
    "additionalProperties": False,
}
_FILES = {"type": "object", "additionalProperties": {"anyOf": [{"type": "string"}, _MADE]}}
_FIELDS = {
    "instruction": {"type": "string"},
    "hint_text": {"type": "string"},
    "files": _FILES,
    "site_files": _FILES,
    "setup": _TEXTS,
    "launch": _TEXTS,
    "conditions": _NAMED_TEXTS,
    "guards": _TEXTS,
    "solution": _TEXTS,
}
_SCHEMA = {"type": "object", "properties": _FIELDS, "required": ["instruction", "conditions", "solution"]}
_SYSTEM = """You write tasks for an agent that works {where}, in /home/user, with no network.
- instruction: what a person would ask for. It names every file that the agent should use.
- files: the text of each file in the home folder, by its path. setup: shell commands that prepare the rest.
- {launch}
- conditions: shell commands by name. Each exits 0 when its part is done. A name gives no solution away.
- guards: the names of the conditions that hold from the start, and must still hold at the end.
- solution: {actions}, which meet every condition.
Leave all the work to the agent: no goal may be met at the start, no answer or checker may lie in a file, and there \
may be no way that is far shorter than the solution. Reply with one JSON object that has these fields."""
_IN_A_TERMINAL = {
    "where": "in a bash terminal",
    "launch": "launch and site_files: leave them out.",
    "actions": "command lines",
}
_ON_A_DESKTOP = {
    "where": "on a Linux desktop",
    "launch": """launch: shell commands that open the applications, with the files to show. There are {}.
- For a real file, give {{"from": text}} in place of its text: HTML for .docx, .odt and .pdf; CSV, with formulas, for \
.xlsx and .ods; for .pptx and .odp, slides with an empty line between them, each a title and its points; SVG for .png \
and .jpg; an ffmpeg source such as testsrc=duration=3 or sine=duration=3 for .mp4, .mp3 and .wav.
- site_files: the files of a web site at http://localhost:8000/. Each request is a line of /tmp/site.log.
- In a condition, `text-of FILE` prints the paragraphs of a document or of slides, or a sheet as CSV, and \
`text-of --xml FILE` prints its XML. The applications keep their settings in /tmp/config.""",
    "actions": "pyautogui calls, best by keyboard",
}
_MOST_EARLIER = 30
_CONDITIONS_IN_A_POOL = {"v1": "one condition", "v2": "two conditions"}


@dataclass(frozen=True)
class TaskWriter:
    chat: Chat
    applications: Applications | None
    """A terminal has none."""

    def write(self, example: Json, cell: Mapping[str, str | None], earlier: Sequence[str]) -> Json:
        """`earlier` are the instructions that the cell has already."""
        unlike = "\n".join(earlier[-_MOST_EARLIER:])
        asked = f"Write a new task for {json.dumps(cell)}, in the setting of this example:\n{_shown(example)}"
        return self._ask(f"{asked}\nIt should ask for something else than these do:\n{unlike}")

    def rebuild(self, task: Json, rejection: Rejected) -> Json:
        if _is_a_recordings(task) and not task.get("conditions"):
            count = _CONDITIONS_IN_A_POOL.get(str(task.get("pool")), "the conditions that it takes")
            asked = f"A person did this task, by the route in hint_text:\n{_shown(task)}\nBuild all that it names"
            return self._ask(
                f"{asked}, as it was before they began. Keep the instruction. Give {count}, besides guards."
            )
        why = f"A reviewer ran it and rejected it ({rejection.verdict}): {rejection.detail}"
        return self._ask(f"Rebuild this task:\n{_shown(task)}\n{why}\nChange only what that takes.")

    def _ask(self, asked: str) -> Json:
        commands = ", ".join(each.launch for each in (self.applications or {}).values() if each.launch)
        setting = _ON_A_DESKTOP | {"launch": _ON_A_DESKTOP["launch"].format(commands)} if commands else _IN_A_TERMINAL
        system = _SYSTEM.format(**setting)
        return self.chat.ask(system, [asked], _read, _SCHEMA, temperature=1)[0]


def rewritten(task: Json, script: Json) -> Json:
    """The task's ids and labels, with what the model wrote. What a person asked and did is never rewritten."""
    kept = {key: task[key] for key in ("instruction", "hint_text") if key in task and _is_a_recordings(task)}
    return {key: value for key, value in task.items() if key not in (*_FIELDS, NEEDS_A_MODEL)} | script | kept


def _is_a_recordings(task: Json) -> bool:
    return "human_steps" in task


def _shown(task: Json) -> str:
    return json.dumps({key: task[key] for key in _FIELDS if key in task}, ensure_ascii=False)


def _is_text_or_made(content: object) -> bool:
    """A file that is given by its path would be read from this machine."""
    return isinstance(content, str) or (isinstance(content, dict) and list(content) == ["from"])


def _read(text: str) -> Json:
    script = {key: value for key, value in object_in(text).items() if key in _FIELDS}
    for key in ("files", "site_files"):
        if not (isinstance(files := script.get(key) or {}, dict) and all(map(_is_text_or_made, files.values()))):
            raise BadReply(f'{key} should map each path to its text, or to {{"from": text}}')
    try:
        check_storable(script)
    except (ValueError, RecursionError):
        raise BadReply("it holds something that is not text") from None
    return script
